/* The two contenders that are MPI_Allreduce: with gpucoll, and on a communicator without it. */
#include "contrib/bench/bench.h"

#include <mpi-ext.h>

static void *staging;

MPI_Comm bench_stock_communicator(void)
{
    const int off = -1;
    MPI_T_cvar_handle priority;
    MPI_Group everyone;
    MPI_Comm comm;
    int provided;
    int index;
    int count;

    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    if (MPI_T_cvar_get_index("coll_gpucoll_priority", &index) != MPI_SUCCESS ||
        MPI_T_cvar_handle_alloc(index, NULL, &priority, &count) != MPI_SUCCESS ||
        MPI_T_cvar_write(priority, &off) != MPI_SUCCESS) {
        bench_fail("gpucoll is not loaded; `contrib/quickstart --env` prints the settings for it");
    }
    /* Made from a group, so that the world's first allreduce is still to come. */
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    MPI_Comm_create_group(MPI_COMM_WORLD, everyone, 0, &comm);
    MPI_Group_free(&everyone);
    MPI_T_cvar_handle_free(&priority);
    MPI_T_finalize();
    return comm;
}

static void sum(MPI_Comm comm, int buffer, size_t bytes)
{
    MPI_Allreduce((void *)bench.buffers.inputs[buffer], (void *)bench.buffers.outputs[buffer],
                  (int)(bytes / sizeof(float)), MPI_FLOAT, MPI_SUM, comm);
}

static const bench_buffers_t *open_gpucoll(const char **why_not)
{
    (void)why_not;
    return &bench.buffers;
}

static void allreduce_gpucoll(int buffer, size_t bytes)
{
    sum(MPI_COMM_WORLD, buffer, bytes);
}

const bench_contender_t bench_gpucoll = {"gpucoll", open_gpucoll, allreduce_gpucoll, NULL};

/* Where Open MPI cannot take GPU memory, its users copy through pinned memory themselves. */
static const bench_buffers_t *open_stock(const char **why_not)
{
    (void)why_not;
    if (MPIX_Query_cuda_support() == 0) {
        CUDA(cuMemHostAlloc(&staging, bench.max_bytes, 0));
    }
    return &bench.buffers;
}

static void allreduce_stock(int buffer, size_t bytes)
{
    if (staging == NULL) {
        sum(bench.stock, buffer, bytes);
        return;
    }
    CUDA(cuMemcpyDtoH(staging, bench.buffers.inputs[buffer], bytes));
    MPI_Allreduce(MPI_IN_PLACE, staging, (int)(bytes / sizeof(float)), MPI_FLOAT, MPI_SUM,
                  bench.stock);
    CUDA(cuMemcpyHtoD(bench.buffers.outputs[buffer], staging, bytes));
}

const bench_contender_t bench_stock = {"stock", open_stock, allreduce_stock, NULL};
