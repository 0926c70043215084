/* Two ranks pass a ball in GPU memory back and forth, each put carrying a signal. */
#include <cuda.h>
#include <mpi-ext-gpucoll.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { INTS = 1024, STROKES = 200 };

static void check(CUresult result)
{
    const char *name = NULL;

    if (result != CUDA_SUCCESS) {
        cuGetErrorName(result, &name);
        fprintf(stderr, "CUDA failed: %s\n", name != NULL ? name : "unknown error");
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

static void open_gpu(int rank)
{
    char name[256];
    CUcontext context;
    CUdevice device;
    int gpus;

    check(cuInit(0));
    check(cuDeviceGetCount(&gpus));
    check(cuDeviceGet(&device, rank % gpus));
    check(cuDeviceGetName(name, sizeof name, device));
    check(cuDevicePrimaryCtxRetain(&context, device));
    check(cuCtxSetCurrent(context));
    printf("rank %d on %s\n", rank, name);
}

int main(int argc, char **argv)
{
    int rank;
    int size;
    int wrong = 0;
    int *court; /* the ball arrives in its first half, and leaves from its second */
    MPI_Info info;
    MPI_Win win;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (size != 2) {
        fputs("ping_pong needs two ranks\n", stderr);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    open_gpu(rank);
    MPI_Info_create(&info);
    MPI_Info_set(info, "gpucoll_memory", "device");
    MPI_Win_allocate(2 * sizeof(int) * INTS, sizeof(int), info, MPI_COMM_WORLD, &court, &win);
    MPI_Info_free(&info);

    const int other = 1 - rank;

    MPI_Win_lock_all(0, win);
    for (int stroke = 0; stroke < STROKES; stroke++) {
        if (stroke % 2 == rank) {
            /* The put is ordered after this work in the default stream. */
            check(cuMemsetD32((CUdeviceptr)(court + INTS), (unsigned)stroke, INTS));
            MPIX_Put_notify(court + INTS, INTS, MPI_INT, other, 0, INTS, MPI_INT, 0, win);
            MPI_Win_flush_local(other, win);
        } else {
            int last;

            MPIX_Win_wait_notify(1, &other, &(int){1}, 0, win);
            check(cuMemcpyDtoH(&last, (CUdeviceptr)(court + INTS - 1), sizeof last));
            wrong += last != stroke;
        }
    }
    MPI_Win_unlock_all(win);
    MPI_Win_free(&win);
    printf("rank %d: %d balls, %d wrong\n", rank, STROKES / 2, wrong);
    MPI_Finalize();
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
