/* Runs the parts that the options choose. */
#include "contrib/bench/messages/messages.h"

#include <stdlib.h>

#include "contrib/bench/nccl_library.h"

static void leave_out(unsigned *set, int index, const char *const *names, const char *why)
{
    if (bench_chosen(*set, index) && bench.rank == 0) {
        fprintf(stderr, "%s is left out: %s\n", names[index], why);
    }
    *set &= ~(1U << index);
}

/* It shows which Open MPI the loader found. */
static void name_the_library(void)
{
    char version[MPI_MAX_LIBRARY_VERSION_STRING];

    MPI_Get_library_version(version, &(int){0});
    if (bench.rank == 0) {
        fprintf(stderr, "%s\n", version);
    }
}

static void run_host_before_cuda(void)
{
    if (bench_all(cuCtxGetCurrent(&(CUcontext){NULL}) == CUDA_ERROR_NOT_INITIALIZED)) {
        run_host("host");
    } else if (bench.rank == 0) {
        fputs("host without CUDA is left out: a library has started it\n", stderr);
    }
}

static void run_halos_and_pingpongs(void)
{
    const char *why_not = bench_chosen(options.contenders, BY_NCCL) ? nccl_open(bench.stock) : NULL;

    if (why_not != NULL) {
        leave_out(&options.contenders, BY_NCCL, contender_names, why_not);
    }
    if (bench_chosen(options.parts, HALO)) {
        run_halos();
    }
    if (bench_chosen(options.parts, PINGPONG)) {
        run_pingpongs();
    }
    nccl_close();
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &bench.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &bench.size);
    parse_options(argc, argv);
    name_the_library();
    /* The ranks agree there, so that this never searches the queues of the timed messages. */
    MPI_Comm_dup(MPI_COMM_WORLD, &bench.stock);
    if (bench.size < 2) {
        leave_out(&options.parts, PINGPONG, part_names, "it needs two ranks");
        leave_out(&options.parts, PENDING, part_names, "it needs two ranks");
    }
    open_rows();
    if (bench_chosen(options.parts, HOST)) {
        run_host_before_cuda();
    }
    bench_gpu_open();
    if (bench_chosen(options.parts, HALO) || bench_chosen(options.parts, PINGPONG)) {
        run_halos_and_pingpongs();
    }
    if (bench_chosen(options.parts, HOST)) {
        run_host("host-after-cuda");
    }
    if (bench_chosen(options.parts, PENDING) && bench_chosen(options.contenders, BY_MPI)) {
        run_pending();
    }
    const bool right = close_rows();

    MPI_Comm_free(&bench.stock);
    MPI_Finalize();
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
