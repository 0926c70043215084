/*
 * A maximum over a communicator, by dissemination: in each round a rank hears from one twice as far
 * off. It uses point-to-point messages alone, so it takes no place among the program's collectives.
 */
#include "ompi/mca/common/gpucoll/common_gpucoll.h"

#include <sys/param.h>

#include "ompi/mca/pml/pml.h"
#include "ompi/request/request.h"

gpucoll_status_t mca_common_gpucoll_message_status(int error)
{
    return error == OMPI_SUCCESS
               ? GPUCOLL_OK
               : gpucoll_fail(GPUCOLL_ERR_MESSAGE, "a message between ranks failed with error %d",
                              error);
}

static gpucoll_status_t start_round(mca_common_gpucoll_messenger_t *messenger, uint64_t *values,
                                    ompi_communicator_t *comm, int from, int to)
{
    messenger->awaited = from;
    GPUCOLL_TRY(mca_common_gpucoll_message_status(
        MCA_PML_CALL(irecv(messenger->received, GPUCOLL_AGREEMENT_VALUES, MPI_UINT64_T, from,
                           messenger->tag, comm, &messenger->requests[0]))));
    return mca_common_gpucoll_message_status(
        MCA_PML_CALL(isend(values, GPUCOLL_AGREEMENT_VALUES, MPI_UINT64_T, to, messenger->tag,
                           MCA_PML_BASE_SEND_STANDARD, comm, &messenger->requests[1])));
}

static gpucoll_status_t finish_round(mca_common_gpucoll_messenger_t *messenger, uint64_t *values)
{
    if (!REQUEST_COMPLETE(messenger->requests[0]) || !REQUEST_COMPLETE(messenger->requests[1])) {
        return GPUCOLL_BUSY;
    }
    GPUCOLL_TRY(mca_common_gpucoll_message_status(
        ompi_request_wait_all(2, messenger->requests, MPI_STATUSES_IGNORE)));
    for (int i = 0; i < GPUCOLL_AGREEMENT_VALUES; i++) {
        values[i] = MAX(values[i], messenger->received[i]);
    }
    return GPUCOLL_OK;
}

static int rank_at(gpucoll_circle_t circle, int place)
{
    return circle.ranks != NULL ? circle.ranks[place % circle.size] : place % circle.size;
}

static gpucoll_status_t disseminate(mca_common_gpucoll_messenger_t *messenger, uint64_t *values,
                                    ompi_communicator_t *comm, gpucoll_circle_t circle)
{
    for (;;) {
        if (messenger->distance > 0) {
            GPUCOLL_TRY(finish_round(messenger, values));
        }
        const int distance = MAX(1, 2 * messenger->distance);
        messenger->distance = distance < circle.size ? distance : 0;
        if (distance >= circle.size) {
            return GPUCOLL_OK;
        }
        GPUCOLL_TRY(start_round(messenger, values, comm,
                                rank_at(circle, circle.own + circle.size - distance),
                                rank_at(circle, circle.own + distance)));
    }
}

gpucoll_status_t mca_common_gpucoll_agree_among(void *messenger, gpucoll_circle_t circle,
                                                uint64_t *values)
{
    return disseminate(messenger, values, ((mca_common_gpucoll_messenger_t *)messenger)->comm,
                       circle);
}

/* Across two groups, only one rank of each takes part, as if they were a group of two. */
static gpucoll_status_t run_phase(mca_common_gpucoll_messenger_t *messenger, uint64_t *values,
                                  ompi_communicator_t *comm)
{
    const int rank = ompi_comm_rank(comm);
    const bool is_root = messenger->root_alone && messenger->root == MPI_ROOT;
    const int pair[] = {rank, messenger->root_alone && !is_root ? messenger->root : 0};

    return disseminate(messenger, values, comm,
                       OMPI_COMM_IS_INTER(comm)
                           ? (gpucoll_circle_t){pair, 1 + (is_root || rank == 0), 0}
                           : (gpucoll_circle_t){NULL, is_root ? 1 : ompi_comm_size(comm), rank});
}

gpucoll_status_t mca_common_gpucoll_agree(void *state, uint64_t *values)
{
    mca_common_gpucoll_messenger_t *messenger = state;
    ompi_communicator_t *comm = messenger->comm;
    const bool inter = OMPI_COMM_IS_INTER(comm);

    for (; messenger->phase < (inter ? 3 : 1); messenger->phase++) {
        GPUCOLL_TRY(
            run_phase(messenger, values, inter && messenger->phase != 1 ? messenger->local : comm));
    }
    messenger->phase = 0;
    return GPUCOLL_OK;
}

int mca_common_gpucoll_awaited(const void *state, bool *is_absent)
{
    const mca_common_gpucoll_messenger_t *messenger = state;

    *is_absent = messenger->distance == 1 && messenger->phase == 0;
    return messenger->distance > 0 && !REQUEST_COMPLETE(messenger->requests[0]) ? messenger->awaited
                                                                                : -1;
}
