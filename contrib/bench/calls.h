/* Any collective in any form, made from one description. The tests use it too. */
#ifndef BENCH_CALLS_H
#define BENCH_CALLS_H

#include "contrib/bench/persistent.h"

enum { MOST_PEERS = 40 };

/* In groups, which the tests rely on. */
typedef enum {
    BCAST,
    GATHER,
    GATHERV,
    SCATTER,
    SCATTERV,
    REDUCE,
    ALLREDUCE,
    REDUCE_SCATTER_BLOCK,
    REDUCE_SCATTER,
    SCAN,
    EXSCAN,
    ALLGATHER,
    ALLGATHERV,
    ALLTOALL,
    ALLTOALLV,
    ALLTOALLW,
    NEIGHBOR_ALLGATHER,
    NEIGHBOR_ALLGATHERV,
    NEIGHBOR_ALLTOALL,
    NEIGHBOR_ALLTOALLV,
    NEIGHBOR_ALLTOALLW,
    COLLECTIVES
} collective_t;

typedef enum { BLOCKING, NONBLOCKING, PERSISTENT, FORMS } form_t;

/* A call with one count or one type takes the first. */
typedef struct side {
    void *buffer;
    int counts[MOST_PEERS];
    int displacements[MOST_PEERS];
    MPI_Aint wide_displacements[MOST_PEERS];
    MPI_Datatype types[MOST_PEERS];
} side_t;

/* A broadcast uses only `receive`; a reduction takes its counts and type from there. */
typedef struct call {
    collective_t collective;
    side_t send;
    side_t receive;
    MPI_Op op;
    int root;
} call_t;

int call_begin(const call_t *call, form_t form, MPI_Comm comm, MPI_Request *request);
/* To the end, and returns the first error. */
int call_make(const call_t *call, form_t form, MPI_Comm comm);

#endif
