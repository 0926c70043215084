#include "contrib/bench/calls.h"

#define ONE(side) call->side.buffer, call->side.counts[0], call->side.types[0]
#define MANY(side)                                                                                 \
    call->side.buffer, call->side.counts, call->side.displacements, call->side.types[0]
#define TYPED(side, places)                                                                        \
    call->side.buffer, call->side.counts, call->side.places, call->side.types
#define REDUCING call->send.buffer, ONE(receive), call->op

#define CASE(collective, Name, name, ...)                                                          \
    case collective:                                                                               \
        if (form == BLOCKING) {                                                                    \
            return MPI_##Name(__VA_ARGS__, comm);                                                  \
        }                                                                                          \
        return form == NONBLOCKING ? MPI_I##name(__VA_ARGS__, comm, request)                       \
                                   : PERSISTENT(Name)(__VA_ARGS__, comm, MPI_INFO_NULL, request)

int call_begin(const call_t *call, form_t form, MPI_Comm comm, MPI_Request *request)
{
    switch (call->collective) {
        CASE(BCAST, Bcast, bcast, ONE(receive), call->root);
        CASE(GATHER, Gather, gather, ONE(send), ONE(receive), call->root);
        CASE(GATHERV, Gatherv, gatherv, ONE(send), MANY(receive), call->root);
        CASE(SCATTER, Scatter, scatter, ONE(send), ONE(receive), call->root);
        CASE(SCATTERV, Scatterv, scatterv, MANY(send), ONE(receive), call->root);
        CASE(REDUCE, Reduce, reduce, REDUCING, call->root);
        CASE(ALLREDUCE, Allreduce, allreduce, REDUCING);
        CASE(REDUCE_SCATTER_BLOCK, Reduce_scatter_block, reduce_scatter_block, REDUCING);
        CASE(REDUCE_SCATTER, Reduce_scatter, reduce_scatter, call->send.buffer,
             call->receive.buffer, call->receive.counts, call->receive.types[0], call->op);
        CASE(SCAN, Scan, scan, REDUCING);
        CASE(EXSCAN, Exscan, exscan, REDUCING);
        CASE(ALLGATHER, Allgather, allgather, ONE(send), ONE(receive));
        CASE(ALLGATHERV, Allgatherv, allgatherv, ONE(send), MANY(receive));
        CASE(ALLTOALL, Alltoall, alltoall, ONE(send), ONE(receive));
        CASE(ALLTOALLV, Alltoallv, alltoallv, MANY(send), MANY(receive));
        CASE(ALLTOALLW, Alltoallw, alltoallw, TYPED(send, displacements),
             TYPED(receive, displacements));
        CASE(NEIGHBOR_ALLGATHER, Neighbor_allgather, neighbor_allgather, ONE(send), ONE(receive));
        CASE(NEIGHBOR_ALLGATHERV, Neighbor_allgatherv, neighbor_allgatherv, ONE(send),
             MANY(receive));
        CASE(NEIGHBOR_ALLTOALL, Neighbor_alltoall, neighbor_alltoall, ONE(send), ONE(receive));
        CASE(NEIGHBOR_ALLTOALLV, Neighbor_alltoallv, neighbor_alltoallv, MANY(send), MANY(receive));
        CASE(NEIGHBOR_ALLTOALLW, Neighbor_alltoallw, neighbor_alltoallw,
             TYPED(send, wide_displacements), TYPED(receive, wide_displacements));
    default:
        return MPI_ERR_ARG;
    }
}

int call_make(const call_t *call, form_t form, MPI_Comm comm)
{
    MPI_Request request = MPI_REQUEST_NULL;
    int error = call_begin(call, form, comm, &request);

    if (error == MPI_SUCCESS && form == PERSISTENT) {
        error = MPI_Start(&request);
    }
    if (error == MPI_SUCCESS) {
        error = MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (request != MPI_REQUEST_NULL) {
        MPI_Request_free(&request);
    }
    return error;
}
