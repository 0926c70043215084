/* NCCL, if it is found at run time: on the common buffers, and on its own registered windows. */
#include "contrib/bench/bench.h"

#include <dlfcn.h>

enum { NCCL_SUM = 0, NCCL_FLOAT = 7, NCCL_WINDOW_SYMMETRIC = 1 };

typedef struct nccl_id {
    char bytes[128];
} nccl_id_t;

static struct {
    int (*GetUniqueId)(nccl_id_t *id);
    int (*CommInitRank)(void **comm, int size, nccl_id_t id, int rank);
    int (*CommAbort)(void *comm);
    int (*AllReduce)(CUdeviceptr input, CUdeviceptr output, size_t count, int type, int op,
                     void *comm, CUstream stream);
    int (*MemAlloc)(CUdeviceptr *memory, size_t bytes);
    int (*CommWindowRegister)(void *comm, CUdeviceptr memory, size_t bytes, void **window,
                              int flags);
} nccl;

static void *comm;
static bench_buffers_t windows;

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
           RESOLVE(AllReduce);
#undef RESOLVE
}

static const bench_buffers_t *open_nccl(const char **why_not)
{
    nccl_id_t id = {{0}};

    if (comm != NULL) {
        return &bench.buffers;
    }
    if (bench.simulated || !bench_all(load())) {
        *why_not = "found no libnccl.so.2 that can run here";
        return NULL;
    }
    if (bench.rank == 0) {
        nccl.GetUniqueId(&id);
    }
    MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, bench.stock);
    if (!bench_all(nccl.CommInitRank(&comm, bench.size, id, bench.rank) == 0)) {
        *why_not = "it did not start; ranks that share a GPU need NCCL_MULTI_RANK_GPU_ENABLE=1";
        comm = NULL;
        return NULL;
    }
    return &bench.buffers;
}

static bool carve_window(CUdeviceptr *buffers)
{
    const size_t bytes =
        bench_buffer_bytes(0) + (size_t)(bench.buffer_count - 1) * bench_buffer_bytes(1);
    void *window = NULL;

    if (!bench_all(nccl.MemAlloc(&buffers[0], bytes) == 0) ||
        !bench_all(nccl.CommWindowRegister(comm, buffers[0], bytes, &window,
                                           NCCL_WINDOW_SYMMETRIC) == 0)) {
        return false;
    }
    for (int i = 1; i < bench.buffer_count; i++) {
        buffers[i] = buffers[i - 1] + bench_buffer_bytes(i - 1);
    }
    return true;
}

static const bench_buffers_t *open_windows(const char **why_not)
{
    if (open_nccl(why_not) == NULL) {
        return NULL;
    }
    if (nccl.CommWindowRegister == NULL || !carve_window(windows.inputs) ||
        !carve_window(windows.outputs)) {
        *why_not = "this NCCL registers no windows";
        return NULL;
    }
    return &windows;
}

static void sum(const bench_buffers_t *buffers, int buffer, size_t bytes)
{
    if (nccl.AllReduce(buffers->inputs[buffer], buffers->outputs[buffer], bytes / sizeof(float),
                       NCCL_FLOAT, NCCL_SUM, comm, bench.stream) != 0) {
        bench_fail("ncclAllReduce failed");
    }
    CUDA(cuStreamSynchronize(bench.stream));
}

static void allreduce_nccl(int buffer, size_t bytes)
{
    sum(&bench.buffers, buffer, bytes);
}

static void allreduce_windows(int buffer, size_t bytes)
{
    sum(&windows, buffer, bytes);
}

static void close_nccl(void)
{
    if (comm != NULL) {
        nccl.CommAbort(comm);
        comm = NULL;
    }
}

const bench_contender_t bench_nccl = {"nccl", open_nccl, allreduce_nccl, close_nccl};
const bench_contender_t bench_nccl_window = {"nccl-window", open_windows, allreduce_windows,
                                             close_nccl};
