/* Carries a team's out-of-band messages, as point-to-point messages on reserved tags. */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include "ompi/mca/pml/pml.h"
#include "ompi/request/request.h"

typedef mca_common_gpucoll_oob_context_t oob_context_t;

enum {
    /* Added for an intercommunicator, whose local communicator has agreements of its own. */
    TAGS_BETWEEN_GROUPS = -2,
    /* Added for the backward tag. A call takes all its messages, so the two uses never meet. */
    TAGS_BACKWARD = -2,
};

static gpucoll_status_t status_of(int error)
{
    return error == OMPI_SUCCESS
               ? GPUCOLL_OK
               : gpucoll_fail(GPUCOLL_ERR_MESSAGE, "a message between ranks failed with error %d",
                              error);
}

static int tag_of(const oob_context_t *oob_context, gpucoll_oob_tag_t oob_tag)
{
    const int tags[] = {[GPUCOLL_OOB_TAG_FORWARD] = oob_context->tag,
                        [GPUCOLL_OOB_TAG_BACKWARD] = oob_context->backward_tag,
                        [GPUCOLL_OOB_TAG_SIGNAL] = oob_context->backward_tag + TAGS_BACKWARD,
                        [GPUCOLL_OOB_TAG_ABORT_MESSAGE] = MCA_COMMON_GPUCOLL_TAG_ABORT_MESSAGE};

    return tags[oob_tag];
}

/*
 * An abort message may never be taken. On a communicator that is then freed, the PML would keep it
 * for the next one with that id, and count it among that one's messages. With fault tolerance,
 * though, MPI_COMM_WORLD may have been revoked long ago.
 */
static ompi_communicator_t *carrier_of(const oob_context_t *oob_context, gpucoll_oob_tag_t oob_tag)
{
    return oob_tag == GPUCOLL_OOB_TAG_ABORT_MESSAGE &&
                   mca_common_gpucoll_is_of_world(oob_context->comm) &&
                   !mca_common_gpucoll_fault_tolerance_is_on()
               ? MPI_COMM_WORLD
               : oob_context->comm;
}

static gpucoll_status_t send_message(void *state, gpucoll_oob_tag_t oob_tag, int rank,
                                     const void *data, size_t bytes,
                                     gpucoll_oob_request_t *oob_request)
{
    const oob_context_t *oob_context = state;
    ompi_communicator_t *carrier = carrier_of(oob_context, oob_tag);
    /* A team that spans nodes is all of one job. */
    const int to =
        carrier == oob_context->comm
            ? rank
            : (int)ompi_group_get_proc_name(oob_context->comm->c_remote_group, rank).vpid;
    ompi_request_t *request = NULL;
    const int error = MCA_PML_CALL(isend(data, bytes, MPI_BYTE, to, tag_of(oob_context, oob_tag),
                                         MCA_PML_BASE_SEND_STANDARD, carrier, &request));

    *oob_request = (gpucoll_oob_request_t){.request = error == OMPI_SUCCESS ? request : NULL};
    return status_of(error);
}

static gpucoll_status_t receive_message(void *state, gpucoll_oob_tag_t oob_tag, int rank,
                                        void *data, size_t bytes,
                                        gpucoll_oob_request_t *oob_request)
{
    const oob_context_t *oob_context = state;
    ompi_request_t *request = NULL;
    const int error = MCA_PML_CALL(irecv(data, bytes, MPI_BYTE, rank, tag_of(oob_context, oob_tag),
                                         oob_context->comm, &request));

    *oob_request = (gpucoll_oob_request_t){.request = error == OMPI_SUCCESS ? request : NULL};
    return status_of(error);
}

static gpucoll_status_t test_message(gpucoll_oob_request_t *oob_request)
{
    ompi_request_t *request = oob_request->request;

    if (!REQUEST_COMPLETE(request)) {
        return GPUCOLL_BUSY;
    }
    const int error = request->req_status.MPI_ERROR;

    *oob_request =
        (gpucoll_oob_request_t){.bytes = error == OMPI_SUCCESS ? request->req_status._ucount : 0};
    ompi_request_free(&request);
    return error == MPI_ERR_TRUNCATE
               ? gpucoll_fail(GPUCOLL_ERR_TRUNCATED, "a rank sends more than this one has room for")
               : status_of(error);
}

/* Only a receive that nothing has matched can be cancelled. */
static bool withdraw_message(gpucoll_oob_request_t *oob_request)
{
    ompi_request_t *request = oob_request->request;

    if (!REQUEST_COMPLETE(request)) {
        ompi_request_cancel(request);
    }
    const bool is_over = REQUEST_COMPLETE(request);

    ompi_request_free(&request);
    *oob_request = (gpucoll_oob_request_t){0};
    return is_over;
}

static bool take_abort_message(void *state, void *data, size_t bytes)
{
    const oob_context_t *oob_context = state;
    struct ompi_message_t *message;
    int found = 0;

    const int error = MCA_PML_CALL(improbe(MPI_ANY_SOURCE, MCA_COMMON_GPUCOLL_TAG_ABORT_MESSAGE,
                                           carrier_of(oob_context, GPUCOLL_OOB_TAG_ABORT_MESSAGE),
                                           &found, &message, MPI_STATUS_IGNORE));

    return error == OMPI_SUCCESS && found != 0 &&
           MCA_PML_CALL(mrecv(data, bytes, MPI_BYTE, &message, MPI_STATUS_IGNORE)) == OMPI_SUCCESS;
}

static gpucoll_status_t agree_among(void *state, gpucoll_subset_t subset, uint64_t *values)
{
    return gpucoll_maximum_progress(&((oob_context_t *)state)->maximum, &mca_common_gpucoll_oob,
                                    state, subset, values);
}

/* Across two groups, only one rank of each takes part, as if they were a group of two. */
static gpucoll_status_t run_phase(oob_context_t *oob_context, uint64_t *values,
                                  ompi_communicator_t *comm)
{
    const int rank = ompi_comm_rank(comm);
    const bool is_root = oob_context->root_alone && oob_context->root == MPI_ROOT;
    const int pair[] = {rank, oob_context->root_alone && !is_root ? oob_context->root : 0};

    return gpucoll_maximum_progress(
        &oob_context->maximum, &mca_common_gpucoll_oob,
        &(oob_context_t){.comm = comm, .tag = oob_context->tag},
        OMPI_COMM_IS_INTER(comm)
            ? (gpucoll_subset_t){pair, 1 + (is_root || rank == 0), 0}
            : (gpucoll_subset_t){NULL, is_root ? 1 : ompi_comm_size(comm), rank},
        values);
}

static gpucoll_status_t agree(void *state, uint64_t *values)
{
    oob_context_t *oob_context = state;
    ompi_communicator_t *comm = oob_context->comm;
    const bool inter = OMPI_COMM_IS_INTER(comm);

    for (; oob_context->phase < (inter ? 3 : 1); oob_context->phase++) {
        GPUCOLL_TRY(run_phase(oob_context, values,
                              inter && oob_context->phase != 1 ? oob_context->local : comm));
    }
    oob_context->phase = 0;
    return GPUCOLL_OK;
}

static int awaited(const void *state, bool *is_absent)
{
    const oob_context_t *oob_context = state;
    const int rank = gpucoll_maximum_awaited(&oob_context->maximum, is_absent);

    *is_absent &= oob_context->phase == 0;
    return rank;
}

const gpucoll_oob_t mca_common_gpucoll_oob = {.node_key = mca_common_gpucoll_node_key,
                                              .agree_among = agree_among,
                                              .send = send_message,
                                              .receive = receive_message,
                                              .test = test_message,
                                              .withdraw = withdraw_message,
                                              .take_abort_message = take_abort_message};

void mca_common_gpucoll_connect_team(ompi_communicator_t *comm, int tag, oob_context_t *oob_context,
                                     gpucoll_team_params_t *params)
{
    *oob_context = (oob_context_t){.comm = comm,
                                   .local = comm->c_local_comm,
                                   .tag = tag + (params->remote_size > 0 ? TAGS_BETWEEN_GROUPS : 0),
                                   .backward_tag = tag + TAGS_BACKWARD};
    params->oob_context = oob_context;
    params->agree = agree;
    params->awaited = awaited;
    params->process_of = mca_common_gpucoll_process_of;
}
