#include "contrib/bench/nccl_library.h"

#include <dlfcn.h>

nccl_t nccl;

static bool load(void)
{
    void *library = dlopen("libnccl.so.2", RTLD_NOW);

#define RESOLVE(name) (*(void **)&nccl.name = dlsym(library, "nccl" #name))
    if (library == NULL) {
        return false;
    }
    RESOLVE(MemAlloc);
    RESOLVE(CommWindowRegister);
    return RESOLVE(GetUniqueId) && RESOLVE(CommInitRank) && RESOLVE(CommAbort) &&
           RESOLVE(AllReduce) && RESOLVE(ReduceScatter) && RESOLVE(Reduce) && RESOLVE(Broadcast) &&
           RESOLVE(Gather) && RESOLVE(Scatter) && RESOLVE(AllGather) && RESOLVE(AlltoAll) &&
           RESOLVE(Send) && RESOLVE(Recv) && RESOLVE(GroupStart) && RESOLVE(GroupEnd);
#undef RESOLVE
}

const char *nccl_open(MPI_Comm oob_context)
{
    nccl_id_t id = {{0}};

    if (nccl.comm != NULL) {
        return NULL;
    }
    if (bench.simulated || !bench_all(load())) {
        return "found no libnccl.so.2, of 2.28 or later, that can run here";
    }
    if (bench.rank == 0) {
        nccl.GetUniqueId(&id);
    }
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, oob_context);
    if (!bench_all(nccl.CommInitRank(&nccl.comm, bench.size, id, bench.rank) == 0)) {
        nccl.comm = NULL;
        return "it did not start; ranks that share a GPU need NCCL_MULTI_RANK_GPU_ENABLE=1";
    }
    return NULL;
}

/* Both calls are enqueued before the one sync, which is NCCL's best. */
void nccl_round_trip(CUdeviceptr input, CUdeviceptr output, size_t bytes)
{
    const int other = 1 - bench.rank;

    for (int step = 0; step < 2; step++) {
        if ((step == bench.rank
                 ? nccl.Send(input, bytes, NCCL_BYTE, other, nccl.comm, bench.stream)
                 : nccl.Recv(output, bytes, NCCL_BYTE, other, nccl.comm, bench.stream))) {
            bench_fail("NCCL failed");
        }
    }
    CUDA(cuStreamSynchronize(bench.stream));
}

void nccl_close(void)
{
    if (nccl.comm != NULL) {
        nccl.CommAbort(nccl.comm);
        nccl.comm = NULL;
    }
}
