/* A round trip by NCCL's send and receive, if NCCL is found at run time. */
#include "contrib/bench/windows/windows.h"

#include <dlfcn.h>

enum { NCCL_BYTE = 1 };

typedef struct nccl_id {
    char bytes[128];
} nccl_id_t;

typedef int transfer_t(CUdeviceptr data, size_t count, int type, int peer, void *comm,
                       CUstream stream);

static struct {
    int (*GetUniqueId)(nccl_id_t *id);
    int (*CommInitRank)(void **comm, int size, nccl_id_t id, int rank);
    int (*CommAbort)(void *comm);
    transfer_t *Send;
    transfer_t *Recv;
} nccl;

static void *comm;

bool nccl_open(void)
{
    void *library = bench.simulated ? NULL : dlopen("libnccl.so.2", RTLD_NOW);
    nccl_id_t id = {{0}};

#define RESOLVE(name) (*(void **)&nccl.name = dlsym(library, "nccl" #name))
    if (!bench_all(library != NULL && RESOLVE(GetUniqueId) && RESOLVE(CommInitRank) &&
                   RESOLVE(CommAbort) && RESOLVE(Send) && RESOLVE(Recv))) {
        return false;
    }
#undef RESOLVE
    if (bench.rank == 0) {
        nccl.GetUniqueId(&id);
    }
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
    return bench_all(nccl.CommInitRank(&comm, bench.size, id, bench.rank) == 0);
}

/* Both calls are enqueued before the one sync, which is NCCL's best. */
void nccl_trip(size_t bytes)
{
    for (int step = 0; step < 2; step++) {
        if ((step == bench.rank ? nccl.Send(INPUT, bytes, NCCL_BYTE, OTHER, comm, bench.stream)
                                : nccl.Recv(OUTPUT, bytes, NCCL_BYTE, OTHER, comm, bench.stream))) {
            bench_fail("NCCL failed");
        }
    }
    CUDA(cuStreamSynchronize(bench.stream));
}

void nccl_close(void)
{
    nccl.CommAbort(comm);
}
