/*
 * The PML receives into a buffer that has room for a notice:
 *
 *   a GPU buffer            a bounce of its length, from which a message's own data is uploaded
 *   a short one, anywhere   the request's notice
 *   another host buffer     itself. Its first bytes are saved, since a notice may stand for fewer.
 */
#include "ompi/mca/pml/gpucoll/pml_gpucoll_op.h"
#include "ompi/mca/pml/gpucoll/pml_gpucoll_probe.h"

#include <sys/param.h>

typedef mca_pml_gpucoll_request_t request_t;
typedef mca_pml_gpucoll_arguments_t arguments_t;
typedef mca_pml_gpucoll_notice_t notice_t;

#define ARGUMENTS(rank, tag, comm)                                                                 \
    (&(arguments_t){buffer, count, type, rank, tag, comm, false, MCA_PML_BASE_SEND_STANDARD})

enum { NOTICE_BYTES = MCA_PML_GPUCOLL_NOTICE_BYTES };

static size_t room_of(const arguments_t *arguments)
{
    return arguments->count * arguments->type->super.size;
}

/* Sets the status of a message of that length, and returns how much of it is taken. */
static size_t take_status(request_t *request, const ompi_status_public_t *status, size_t bytes)
{
    const size_t room = room_of(&request->arguments);

    request->super.req_status = *status;
    request->super.req_status._ucount = MIN(bytes, room);
    mca_pml_gpucoll_request_fail(request, bytes > room ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    return MIN(bytes, room);
}

static void fetch(request_t *request, const notice_t *notice, const ompi_status_public_t *status)
{
    const gpucoll_p2p_descriptor_t descriptor = notice->descriptor;

    take_status(request, status, descriptor.bytes);
    if (!request->has_op) {
        mca_pml_gpucoll_begin_op(request, NULL);
    }
    request->op.rank = status->MPI_SOURCE;
    request->op.peer = &mca_pml_gpucoll_peer(request->arguments.comm, status->MPI_SOURCE)->super;
    gpucoll_p2p_start(&request->op, &descriptor);
}

/* ob1 tells a truncated message's length, and ucx leaves that unset. */
static size_t length_of(const ompi_status_public_t *status, size_t room)
{
    if (status->_cancelled != 0) {
        return 0;
    }
    if (status->MPI_ERROR == MPI_ERR_TRUNCATE) {
        return room;
    }
    return status->MPI_ERROR == MPI_SUCCESS ? status->_ucount : 0;
}

static bool is_notice(const request_t *request, const notice_t *contents,
                      const ompi_status_public_t *status)
{
    return status->MPI_ERROR == MPI_SUCCESS && status->_cancelled == 0 &&
           mca_pml_gpucoll_is_notice(contents, status, request->arguments.comm);
}

/* What has come is in the bounce, or else in the notice. */
static void arrive_apart(request_t *request, const ompi_status_public_t *status)
{
    static const gpucoll_path_t uploaded = {NULL, "host", "-", "mpi", "it came in host memory"};
    mca_pml_gpucoll_bounce_t *bounce = request->bounce;
    const size_t length = length_of(status, room_of(&request->arguments));
    void *data = bounce != NULL ? mca_pml_gpucoll_bounce_touch(bounce, length) : &request->notice;

    if (is_notice(request, data, status)) {
        request->bounce = NULL;
        fetch(request, data, status);
        mca_pml_gpucoll_bounce_give_back(bounce);
        return;
    }
    const size_t bytes = take_status(request, status, length);

    if (!request->is_on_gpu) {
        mca_pml_gpucoll_copy_head(&request->arguments, data, bytes, false);
    } else if (bytes > 0) {
        request->path = &uploaded;
        gpucoll_p2p_start_copy(&request->op, data, bytes);
    } else {
        gpucoll_p2p_end(&request->op);
    }
}

/* It is in the program's host buffer, whose first bytes are in the notice. */
static void arrive_in_place(request_t *request, const ompi_status_public_t *status)
{
    notice_t contents = {.magic = 0};

    if (status->_ucount == NOTICE_BYTES) {
        mca_pml_gpucoll_copy_head(&request->arguments, &contents, NOTICE_BYTES, true);
    }
    if (is_notice(request, &contents, status)) {
        mca_pml_gpucoll_copy_head(&request->arguments, &request->notice, NOTICE_BYTES, false);
        fetch(request, &contents, status);
    } else {
        request->super.req_status = *status;
    }
}

/* It would not wait for the legacy stream. A bounce takes its messages too. */
static bool suits_open_mpi(request_t *request)
{
    const arguments_t *arguments = &request->arguments;

    return arguments->rank != MPI_ANY_SOURCE &&
           mca_pml_gpucoll_peer(arguments->comm, arguments->rank)->is_left_to_open_mpi &&
           gpucoll_p2p_is_ready(&request->op);
}

/* Says where the PML is to receive, and what follows unless that is apart. It begins a GPU buffer's
 * op. */
static int prepare(request_t *request, const gpucoll_context_t *marked, arguments_t *stock,
                   mca_pml_gpucoll_arrival_t **arrival)
{
    const arguments_t *arguments = &request->arguments;
    const size_t room = room_of(arguments);
    const int error = mca_pml_gpucoll_locate(request);

    *stock = *arguments;
    if (error != MPI_SUCCESS) {
        return error;
    }
    if (!request->is_on_gpu && room >= NOTICE_BYTES) {
        mca_pml_gpucoll_copy_head(arguments, &request->notice, NOTICE_BYTES, true);
        *arrival = arrive_in_place;
        return MPI_SUCCESS;
    }
    if (room > NOTICE_BYTES && (request->bounce = mca_pml_gpucoll_bounce_take(room)) == NULL) {
        return mca_pml_gpucoll_lack_memory(request);
    }
    if (request->is_on_gpu) {
        mca_pml_gpucoll_begin_op(request, marked);
        if (suits_open_mpi(request)) {
            *arrival = mca_pml_gpucoll_take_status;
            return MPI_SUCCESS;
        }
    }
    stock->buffer = request->bounce != NULL ? request->bounce->data : &request->notice;
    stock->count = MAX(room, NOTICE_BYTES);
    stock->type = MPI_BYTE;
    return MPI_SUCCESS;
}

static void follow(request_t *request, int error, ompi_request_t *stock,
                   mca_pml_gpucoll_arrival_t *arrival)
{
    if (error == OMPI_SUCCESS) {
        mca_pml_gpucoll_request_follow(request, stock, arrival);
    } else {
        arrival(request, &(ompi_status_public_t){.MPI_ERROR = error});
    }
}

/* It frees the message. */
static void receive_matched(request_t *request, mca_pml_gpucoll_message_t *message,
                            const arguments_t *to, mca_pml_gpucoll_arrival_t *arrival)
{
    if (message->stock != NULL) {
        ompi_request_t *stock = NULL;
        const int error = mca_pml_gpucoll_stock.pml_imrecv(to->buffer, to->count, to->type,
                                                           &message->stock, &stock);

        follow(request, error, stock, arrival);
    } else {
        mca_pml_gpucoll_copy_head(to, &message->contents, NOTICE_BYTES, false);
        arrival(request, &message->status);
    }
    OBJ_RELEASE(message);
}

static int start_receive(request_t *request, const gpucoll_context_t *marked)
{
    mca_pml_gpucoll_message_t *message = request->matched;
    mca_pml_gpucoll_arrival_t *arrival = arrive_apart;
    ompi_request_t *stock = NULL;
    arguments_t to;
    int error = prepare(request, marked, &to, &arrival);

    if (error != MPI_SUCCESS) {
        return error;
    }
    OPAL_THREAD_LOCK(&mca_pml_gpucoll_matching_lock);
    if (message == NULL && !opal_list_is_empty(&mca_pml_gpucoll_probed)) {
        message = mca_pml_gpucoll_take_probed(to.rank, to.tag, to.comm);
    }
    if (message == NULL) {
        error = mca_pml_gpucoll_stock.pml_irecv(to.buffer, to.count, to.type, to.rank, to.tag,
                                                to.comm, &stock);
    }
    OPAL_THREAD_UNLOCK(&mca_pml_gpucoll_matching_lock);
    if (message != NULL) {
        receive_matched(request, message, &to, arrival);
    } else {
        follow(request, error, stock, arrival);
    }
    return MPI_SUCCESS;
}

static int post(const arguments_t *arguments, mca_pml_gpucoll_form_t form,
                mca_pml_gpucoll_message_t *message, ompi_request_t **posted)
{
    request_t *request = mca_pml_gpucoll_request_create(arguments, form, start_receive);

    if (request != NULL) {
        request->matched = message;
    }
    return mca_pml_gpucoll_request_post(request, posted);
}

int mca_pml_gpucoll_recv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                         ompi_communicator_t *comm, ompi_status_public_t *status)
{
    ompi_request_t *request;

    if (mca_pml_gpucoll_is_reserved(tag)) {
        return mca_pml_gpucoll_stock.pml_recv(buffer, count, type, rank, tag, comm, status);
    }
    const int error = post(ARGUMENTS(rank, tag, comm), MCA_PML_GPUCOLL_BLOCKING, NULL, &request);

    return error == MPI_SUCCESS ? mca_pml_gpucoll_request_finish(request, status) : error;
}

int mca_pml_gpucoll_irecv(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                          ompi_communicator_t *comm, ompi_request_t **request)
{
    return mca_pml_gpucoll_is_reserved(tag)
               ? mca_pml_gpucoll_stock.pml_irecv(buffer, count, type, rank, tag, comm, request)
               : post(ARGUMENTS(rank, tag, comm), MCA_PML_GPUCOLL_NONBLOCKING, NULL, request);
}

int mca_pml_gpucoll_irecv_init(void *buffer, size_t count, ompi_datatype_t *type, int rank, int tag,
                               ompi_communicator_t *comm, ompi_request_t **request)
{
    if (mca_pml_gpucoll_is_reserved(tag)) {
        return mca_pml_gpucoll_stock.pml_irecv_init(buffer, count, type, rank, tag, comm, request);
    }
    return mca_pml_gpucoll_init(mca_pml_gpucoll_request_create(ARGUMENTS(rank, tag, comm),
                                                               MCA_PML_GPUCOLL_PERSISTENT,
                                                               start_receive),
                                request);
}

static bool is_ours(const ompi_message_t *message)
{
    return message->super.super.super.obj_class == OBJ_CLASS(mca_pml_gpucoll_message_t);
}

/* After an error at the call, the program still has the message. */
static int post_matched(void *buffer, size_t count, ompi_datatype_t *type, ompi_message_t **matched,
                        mca_pml_gpucoll_form_t form, ompi_request_t **request)
{
    mca_pml_gpucoll_message_t *message = (mca_pml_gpucoll_message_t *)*matched;
    const int error =
        post(ARGUMENTS(message->status.MPI_SOURCE, message->status.MPI_TAG, message->super.comm),
             form, message, request);

    if (error == MPI_SUCCESS) {
        *matched = MPI_MESSAGE_NULL;
    }
    return error;
}

int mca_pml_gpucoll_mrecv(void *buffer, size_t count, ompi_datatype_t *type,
                          ompi_message_t **message, ompi_status_public_t *status)
{
    ompi_request_t *request;

    if (!is_ours(*message)) {
        return mca_pml_gpucoll_stock.pml_mrecv(buffer, count, type, message, status);
    }
    const int error =
        post_matched(buffer, count, type, message, MCA_PML_GPUCOLL_BLOCKING, &request);

    return error == MPI_SUCCESS ? mca_pml_gpucoll_request_finish(request, status) : error;
}

int mca_pml_gpucoll_imrecv(void *buffer, size_t count, ompi_datatype_t *type,
                           ompi_message_t **message, ompi_request_t **request)
{
    return is_ours(*message)
               ? post_matched(buffer, count, type, message, MCA_PML_GPUCOLL_NONBLOCKING, request)
               : mca_pml_gpucoll_stock.pml_imrecv(buffer, count, type, message, request);
}
