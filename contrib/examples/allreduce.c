/* A plain MPI program that sums a vector in GPU memory. It knows nothing of gpucoll. */
#include <cuda.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 1 << 18 };

static void check(CUresult result)
{
    const char *name = NULL;

    if (result != CUDA_SUCCESS) {
        cuGetErrorName(result, &name);
        fprintf(stderr, "CUDA failed: %s\n", name != NULL ? name : "unknown error");
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

int main(int argc, char **argv)
{
    static float values[COUNT];
    char gpu[256];
    int rank;
    int size;
    int gpus;
    int wrong = 0;
    CUdevice device;
    CUcontext context;
    CUdeviceptr vector;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    check(cuInit(0));
    check(cuDeviceGetCount(&gpus));
    check(cuDeviceGet(&device, rank % gpus));
    check(cuDeviceGetName(gpu, sizeof gpu, device));
    check(cuDevicePrimaryCtxRetain(&context, device));
    check(cuCtxSetCurrent(context));

    for (int i = 0; i < COUNT; i++) {
        values[i] = (float)(rank + i % 100);
    }
    check(cuMemAlloc(&vector, sizeof values));
    check(cuMemcpyHtoD(vector, values, sizeof values));
    MPI_Allreduce(MPI_IN_PLACE, (void *)vector, COUNT, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    check(cuMemcpyDtoH(values, vector, sizeof values));
    check(cuMemFree(vector));

    for (int i = 0; i < COUNT; i++) {
        const int expected = size * (size - 1) / 2 + size * (i % 100);
        wrong += values[i] != (float)expected;
    }
    printf("rank %d on %s: %d sums, %d wrong\n", rank, gpu, COUNT, wrong);
    MPI_Finalize();
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
