/*
 *   host data                                goes to the PML as it is
 *   GPU data, on a node or long              stays where it is, and a notice goes
 *   other GPU data                           is staged, and then goes as host data
 *   host data that could pass for a notice   is copied, and a notice goes
 */
#include "ompi/mca/pml/gpucoll/pml_gpucoll_bounce.h"
#include "ompi/mca/pml/gpucoll/pml_gpucoll_op.h"

typedef mca_pml_gpucoll_request_t request_t;
typedef mca_pml_gpucoll_arguments_t arguments_t;

#define ARGUMENTS (&(arguments_t){(void *)buffer, count, type, rank, tag, comm, true, mode})

/* Without a slot, a longer message is worth the trips with which a transfer starts. */
enum { LONGEST_STAGED_BYTES = 64 << 10 };

static int post_stock(const arguments_t *a, ompi_request_t **stock)
{
    return mca_pml_gpucoll_stock.pml_isend(a->buffer, a->count, a->type, a->rank, a->tag, a->mode,
                                           a->comm, stock);
}

static arguments_t with_bytes(arguments_t arguments, void *data, size_t bytes)
{
    arguments.buffer = data;
    arguments.count = bytes;
    arguments.type = MPI_BYTE;
    return arguments;
}

static void note_error(request_t *request, const ompi_status_public_t *status)
{
    mca_pml_gpucoll_request_fail(request, status->MPI_ERROR);
}

static bool offer(request_t *request)
{
    return gpucoll_p2p_offer(&request->op, !mca_common_gpucoll_is_of_world(request->arguments.comm),
                             &request->notice.descriptor);
}

static void send_notice(request_t *request)
{
    arguments_t notice =
        with_bytes(request->arguments, &request->notice, MCA_PML_GPUCOLL_NOTICE_BYTES);
    ompi_request_t *stock;

    notice.mode = MCA_PML_BASE_SEND_STANDARD;
    request->notice.magic = MCA_PML_GPUCOLL_MAGIC;
    const int error = post_stock(&notice, &stock);

    if (error != OMPI_SUCCESS) {
        mca_pml_gpucoll_request_fail(request, error);
        gpucoll_p2p_end(&request->op);
        return;
    }
    mca_pml_gpucoll_request_follow(request, stock, note_error);
    gpucoll_p2p_start(&request->op, &request->notice.descriptor);
}

static void begin(request_t *request, mca_pml_gpucoll_peer_t *peer, const gpucoll_context_t *marked)
{
    request->notice = (mca_pml_gpucoll_notice_t){{0}};
    request->op.peer = &peer->super;
    mca_pml_gpucoll_begin_op(request, marked);
}

/* Its buffer is a bounce, which it takes over. */
static int start_escaped(request_t *request, const gpucoll_context_t *marked)
{
    request->bounce = request->arguments.buffer;
    request->is_on_gpu = false;
    begin(request, mca_pml_gpucoll_peer(request->arguments.comm, request->arguments.rank), marked);
    if (!offer(request)) {
        gpucoll_p2p_name(&request->op, &request->notice.descriptor);
    }
    send_notice(request);
    return MPI_SUCCESS;
}

/* A probe reads any message of a notice's length, which would complete a synchronous send. */
static bool needs_escape(const arguments_t *arguments)
{
    uint64_t first = 0;

    if (arguments->count * arguments->type->super.size != MCA_PML_GPUCOLL_NOTICE_BYTES) {
        return false;
    }
    mca_pml_gpucoll_copy_head(arguments, &first, sizeof first, true);
    return (first == MCA_PML_GPUCOLL_MAGIC || arguments->mode == MCA_PML_BASE_SEND_SYNCHRONOUS) &&
           mca_pml_gpucoll_peer(arguments->comm, arguments->rank)->takes_notices;
}

/* With its data copied, only a synchronous one has anything to wait for. */
static int post_on_host(const arguments_t *arguments, ompi_request_t **posted)
{
    if (!needs_escape(arguments)) {
        return post_stock(arguments, posted);
    }
    void *data = mca_pml_gpucoll_bounce_take(MCA_PML_GPUCOLL_NOTICE_BYTES);
    const arguments_t copy = with_bytes(*arguments, data, MCA_PML_GPUCOLL_NOTICE_BYTES);
    request_t *request =
        data != NULL
            ? mca_pml_gpucoll_request_create(&copy, MCA_PML_GPUCOLL_NONBLOCKING, start_escaped)
            : NULL;

    if (request == NULL) {
        if (data != NULL) {
            mca_pml_gpucoll_bounce_give_back(data, 0);
        }
        return MPI_ERR_NO_MEM;
    }
    mca_pml_gpucoll_copy_head(arguments, data, MCA_PML_GPUCOLL_NOTICE_BYTES, true);
    mca_pml_gpucoll_request_post(request, posted);
    if (arguments->mode != MCA_PML_BASE_SEND_SYNCHRONOUS) {
        ompi_request_free(posted);
        *posted = &ompi_request_empty;
    }
    return MPI_SUCCESS;
}

static int follow_on_host(request_t *request, const arguments_t *arguments)
{
    ompi_request_t *stock;
    const int error = post_on_host(arguments, &stock);

    if (error == MPI_SUCCESS) {
        mca_pml_gpucoll_request_follow(request, stock, note_error);
    }
    return error;
}

/* The call waits for the copy, since a later send must not overtake this one. */
static int stage(request_t *request, const char *why)
{
    const gpucoll_path_t path = {NULL, "host", "-", "mpi", why};
    gpucoll_p2p_op_t *op = &request->op;

    request->touched = op->block.bytes;
    request->bounce = mca_pml_gpucoll_bounce_take(op->block.bytes);
    if (request->bounce == NULL) {
        gpucoll_failure_record(&op->failure, gpucoll_fail_no_memory());
    }
    gpucoll_p2p_stage(op, request->bounce);
    op->path = path;
    mca_pml_gpucoll_conclude_op(op);
    const arguments_t staged = with_bytes(request->arguments, request->bounce, op->block.bytes);
    const int error = request->super.req_status.MPI_ERROR;

    return error == MPI_SUCCESS ? follow_on_host(request, &staged) : error;
}

static int start_by_open_mpi(request_t *request)
{
    ompi_request_t *stock;
    int error = mca_pml_gpucoll_leave_to_open_mpi(request);

    if (error != MPI_SUCCESS) {
        return error;
    }
    error = post_stock(&request->arguments, &stock);
    if (error == MPI_SUCCESS) {
        mca_pml_gpucoll_request_follow(request, stock, mca_pml_gpucoll_take_status);
    } else {
        mca_pml_gpucoll_take_status(request, &(ompi_status_public_t){.MPI_ERROR = error});
    }
    return MPI_SUCCESS;
}

static int start_send(request_t *request, const gpucoll_context_t *marked)
{
    const arguments_t *arguments = &request->arguments;
    const int error = mca_pml_gpucoll_locate(request);

    if (error != MPI_SUCCESS || !request->is_on_gpu) {
        return error == MPI_SUCCESS ? follow_on_host(request, arguments) : error;
    }
    mca_pml_gpucoll_peer_t *peer = mca_pml_gpucoll_peer(arguments->comm, arguments->rank);

    if (peer->is_left_to_open_mpi) {
        return start_by_open_mpi(request);
    }
    begin(request, peer, marked);
    if (arguments->mode == MCA_PML_BASE_SEND_BUFFERED || !peer->takes_notices) {
        return stage(request, peer->takes_notices ? "buffered" : peer->why_staged);
    }
    if (!offer(request)) {
        if (request->op.block.bytes <= LONGEST_STAGED_BYTES) {
            return stage(request, peer->why_staged);
        }
        gpucoll_p2p_name(&request->op, &request->notice.descriptor);
    }
    send_notice(request);
    return MPI_SUCCESS;
}

static inline bool goes_as_it_is(const void *buffer, size_t count, const ompi_datatype_t *type,
                                 int tag)
{
    return mca_pml_gpucoll_is_reserved(tag) ||
           (count * type->super.size != MCA_PML_GPUCOLL_NOTICE_BYTES &&
            mca_pml_gpucoll_is_surely_on_host(buffer, count, type));
}

int mca_pml_gpucoll_send(const void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                         mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
    ompi_request_t *request;

    if (goes_as_it_is(buffer, count, type, tag)) {
        return mca_pml_gpucoll_stock.pml_send(buffer, count, type, rank, tag, mode, comm);
    }
    const int error = mca_pml_gpucoll_request_post(
        mca_pml_gpucoll_request_create(ARGUMENTS, MCA_PML_GPUCOLL_BLOCKING, start_send), &request);

    return error == MPI_SUCCESS ? mca_pml_gpucoll_request_finish(request, MPI_STATUS_IGNORE)
                                : error;
}

int mca_pml_gpucoll_isend(const void *buffer, size_t count, ompi_datatype_t *type, int rank,
                          int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                          ompi_request_t **request)
{
    if (goes_as_it_is(buffer, count, type, tag)) {
        return mca_pml_gpucoll_stock.pml_isend(buffer, count, type, rank, tag, mode, comm, request);
    }
    return mca_pml_gpucoll_request_post(
        mca_pml_gpucoll_request_create(ARGUMENTS, MCA_PML_GPUCOLL_NONBLOCKING, start_send),
        request);
}

int mca_pml_gpucoll_isend_init(const void *buffer, size_t count, ompi_datatype_t *type, int rank,
                               int tag, mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                               ompi_request_t **request)
{
    if (goes_as_it_is(buffer, count, type, tag)) {
        return mca_pml_gpucoll_stock.pml_isend_init(buffer, count, type, rank, tag, mode, comm,
                                                    request);
    }
    return mca_pml_gpucoll_init(
        mca_pml_gpucoll_request_create(ARGUMENTS, MCA_PML_GPUCOLL_PERSISTENT, start_send), request);
}
