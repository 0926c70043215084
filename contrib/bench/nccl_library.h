/* NCCL, found at run time, so that the benchmarks build without it. */
#ifndef BENCH_NCCL_LIBRARY_H
#define BENCH_NCCL_LIBRARY_H

#include "contrib/bench/bench.h"

enum { NCCL_SUM = 0, NCCL_BYTE = 1, NCCL_FLOAT = 7, NCCL_WINDOW_SYMMETRIC = 1 };

typedef struct nccl_id {
    char bytes[128];
} nccl_id_t;

typedef int plain_t(CUdeviceptr in, CUdeviceptr out, size_t count, int type, void *comm,
                    CUstream stream);
typedef int reducing_t(CUdeviceptr in, CUdeviceptr out, size_t count, int type, int op, void *comm,
                       CUstream stream);
typedef reducing_t rooted_t; /* the root stands where the op does */
typedef int transfer_t(CUdeviceptr data, size_t count, int type, int peer, void *comm,
                       CUstream stream);

typedef struct nccl {
    int (*GetUniqueId)(nccl_id_t *id);
    int (*CommInitRank)(void **comm, int size, nccl_id_t id, int rank);
    int (*CommAbort)(void *comm);
    reducing_t *AllReduce;
    reducing_t *ReduceScatter;
    int (*Reduce)(CUdeviceptr in, CUdeviceptr out, size_t count, int type, int op, int root,
                  void *comm, CUstream stream);
    rooted_t *Broadcast;
    rooted_t *Gather;
    rooted_t *Scatter;
    plain_t *AllGather;
    plain_t *AlltoAll;
    transfer_t *Send;
    transfer_t *Recv;
    int (*GroupStart)(void);
    int (*GroupEnd)(void);
    int (*MemAlloc)(CUdeviceptr *memory, size_t bytes);
    int (*CommWindowRegister)(void *comm, CUdeviceptr memory, size_t bytes, void **window,
                              int flags);
    void *comm; /* of all ranks, between nccl_open and nccl_close */
} nccl_t;

extern nccl_t nccl;

/* Collective; `oob_context` carries its id. Returns NULL, or on all ranks why NCCL cannot run. */
const char *nccl_open(MPI_Comm oob_context);
void nccl_close(void);
/* For ranks 0 and 1: each in turn sends its input to the other's output. */
void nccl_round_trip(CUdeviceptr input, CUdeviceptr output, size_t bytes);

#endif
