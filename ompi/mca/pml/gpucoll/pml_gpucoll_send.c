/*
 *   host data                                goes to the PML as it is
 *   GPU data, on a node or long              stays where it is, and a notice goes
 *   other GPU data                           is staged, and then goes as host data
 *   the same behind a busy legacy stream     is staged later, and a carrier's notice goes now
 *   host data that could pass for a notice   is copied, and a carrier's notice goes
 *
 * A carrier is a send of our own, from a host copy, which outlives the program's.
 */
#include "ompi/mca/pml/gpucoll/pml_gpucoll_op.h"

#include "opal/mca/common/gpucoll/cuda/legacy_wait.h"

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

/* After an error the op has ended. */
static int send_notice(request_t *request)
{
    arguments_t notice =
        with_bytes(request->arguments, &request->notice, MCA_PML_GPUCOLL_NOTICE_BYTES);
    ompi_request_t *stock;

    notice.mode = MCA_PML_BASE_SEND_STANDARD;
    request->notice.magic = MCA_PML_GPUCOLL_MAGIC;
    const int error = post_stock(&notice, &stock);

    if (error == OMPI_SUCCESS) {
        mca_pml_gpucoll_request_follow(request, stock, note_error);
    } else {
        gpucoll_p2p_end(&request->op);
    }
    return error;
}

static void begin(request_t *request, mca_pml_gpucoll_peer_t *peer, const gpucoll_context_t *marked)
{
    request->notice = (mca_pml_gpucoll_notice_t){{0}};
    request->op.peer = &peer->super;
    mca_pml_gpucoll_begin_op(request, marked);
}

static int announce_carrier(request_t *carrier, const gpucoll_context_t *marked)
{
    static const gpucoll_path_t uncounted = {0};
    const size_t bytes = carrier->arguments.count;

    carrier->bounce = mca_pml_gpucoll_bounce_take(bytes);
    if (carrier->bounce == NULL) {
        return mca_pml_gpucoll_lack_memory(carrier);
    }
    carrier->arguments.buffer = mca_pml_gpucoll_bounce_touch(carrier->bounce, bytes);
    carrier->is_on_gpu = false;
    carrier->path = &uncounted;
    begin(carrier, mca_pml_gpucoll_peer(carrier->arguments.comm, carrier->arguments.rank), marked);
    gpucoll_p2p_name(&carrier->op, &carrier->notice.descriptor);
    return send_notice(carrier);
}

/* The caller fills its buffer, and then starts its op. */
static int post_carrier(const arguments_t *arguments, ompi_request_t **carrier)
{
    const arguments_t copy =
        with_bytes(*arguments, NULL, arguments->count * arguments->type->super.size);

    return mca_pml_gpucoll_request_post(
        mca_pml_gpucoll_request_create(&copy, MCA_PML_GPUCOLL_NONBLOCKING, announce_carrier),
        carrier);
}

static void start_op(request_t *request)
{
    gpucoll_p2p_start(&request->op, &request->notice.descriptor);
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
    const int error = post_carrier(arguments, posted);

    if (error != MPI_SUCCESS) {
        return error;
    }
    request_t *carrier = (request_t *)*posted;

    mca_pml_gpucoll_copy_head(arguments, carrier->arguments.buffer, MCA_PML_GPUCOLL_NOTICE_BYTES,
                              true);
    start_op(carrier);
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
    void *data = NULL;

    request->bounce = mca_pml_gpucoll_bounce_take(op->block.bytes);
    if (request->bounce != NULL) {
        data = mca_pml_gpucoll_bounce_touch(request->bounce, op->block.bytes);
    } else {
        gpucoll_failure_record(&op->failure, gpucoll_fail_no_memory());
    }
    gpucoll_p2p_stage(op, data);
    op->path = path;
    mca_pml_gpucoll_conclude_op(op);
    const arguments_t staged = with_bytes(request->arguments, data, op->block.bytes);
    const int error = request->super.req_status.MPI_ERROR;

    return error == MPI_SUCCESS ? follow_on_host(request, &staged) : error;
}

static void start_carrier(gpucoll_p2p_op_t *staged)
{
    request_t *carrier = mca_pml_gpucoll_request_of(staged)->carrier;

    gpucoll_failure_record(&carrier->op.failure, gpucoll_failure_status(&staged->failure));
    start_op(carrier);
    ompi_request_free(&(ompi_request_t *){&carrier->super});
    mca_pml_gpucoll_conclude_op(staged);
}

static int stage_later(request_t *request)
{
    static const gpucoll_path_t path = {NULL, "host", "-", "mpi", "behind the default stream"};
    ompi_request_t *carrier;
    const int error = post_carrier(&request->arguments, &carrier);

    if (error != MPI_SUCCESS) {
        gpucoll_p2p_end(&request->op);
        return error;
    }
    request->carrier = (request_t *)carrier;
    request->path = &path;
    request->op.finished = start_carrier;
    gpucoll_p2p_start_copy(&request->op, request->carrier->arguments.buffer,
                           request->op.block.bytes);
    return MPI_SUCCESS;
}

/* Open MPI would not wait for the legacy stream. */
static void start_by_open_mpi(request_t *request)
{
    gpucoll_p2p_op_t *op = &request->op;
    ompi_request_t *stock;

    if (!gpucoll_p2p_is_ready(op)) {
        gpucoll_failure_record(&op->failure, gpucoll_legacy_await(op->memory.context));
    }
    if (gpucoll_failure_is_set(&op->failure)) {
        gpucoll_p2p_end(op);
        return;
    }
    const int error = post_stock(&request->arguments, &stock);

    if (error == MPI_SUCCESS) {
        mca_pml_gpucoll_request_follow(request, stock, mca_pml_gpucoll_take_status);
    } else {
        mca_pml_gpucoll_take_status(request, &(ompi_status_public_t){.MPI_ERROR = error});
    }
}

static int start_with_notices(request_t *request, const char *why_staged)
{
    const mca_pml_base_send_mode_t mode = request->arguments.mode;
    const bool is_buffered = mode == MCA_PML_BASE_SEND_BUFFERED;
    gpucoll_p2p_op_t *op = &request->op;

    if (is_buffered || !gpucoll_p2p_offer(op, !mca_common_gpucoll_is_of_world(op->comm),
                                          &request->notice.descriptor)) {
        const bool suits_staging = is_buffered || op->block.bytes <= LONGEST_STAGED_BYTES;

        if (suits_staging &&
            (request->form == MCA_PML_GPUCOLL_BLOCKING || gpucoll_p2p_is_ready(op))) {
            return stage(request, is_buffered ? "buffered" : why_staged);
        }
        if (suits_staging && mode != MCA_PML_BASE_SEND_SYNCHRONOUS) {
            return stage_later(request);
        }
        gpucoll_p2p_name(op, &request->notice.descriptor);
    }
    const int error = send_notice(request);

    if (error == MPI_SUCCESS) {
        start_op(request);
    }
    return error;
}

static int start_send(request_t *request, const gpucoll_context_t *marked)
{
    const arguments_t *arguments = &request->arguments;
    const int error = mca_pml_gpucoll_locate(request);

    if (error != MPI_SUCCESS || !request->is_on_gpu) {
        return error == MPI_SUCCESS ? follow_on_host(request, arguments) : error;
    }
    mca_pml_gpucoll_peer_t *peer = mca_pml_gpucoll_peer(arguments->comm, arguments->rank);

    begin(request, peer, marked);
    if (peer->is_left_to_open_mpi) {
        start_by_open_mpi(request);
        return MPI_SUCCESS;
    }
    return peer->takes_notices ? start_with_notices(request, peer->why_staged)
                               : stage(request, peer->why_staged);
}

static inline bool goes_as_it_is(const void *buffer, size_t count, const ompi_datatype_t *type,
                                 int tag)
{
    return mca_pml_gpucoll_is_reserved(tag) ||
           (count * type->super.size != MCA_PML_GPUCOLL_NOTICE_BYTES &&
            !mca_common_gpucoll_may_be_on_gpu(buffer, count, type));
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
