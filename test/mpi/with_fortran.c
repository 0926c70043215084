/* The CUDA calls of modern_fortran.f90. A failure shows there as a wrong result. */
#include <cuda.h>

void fortran_open_gpu(int rank)
{
    CUcontext context;
    int gpus = 1;

    cuInit(0);
    cuDeviceGetCount(&gpus);
    cuDevicePrimaryCtxRetain(&context, rank % gpus);
    cuCtxSetCurrent(context);
}

void *fortran_to_gpu(const double *values, int count)
{
    CUdeviceptr address = 0;

    cuMemAlloc(&address, count * sizeof *values);
    cuMemcpyHtoD(address, values, count * sizeof *values);
    return (void *)address;
}

void fortran_from_gpu(double *values, const void *address, int count)
{
    cuMemcpyDtoH(values, (CUdeviceptr)address, count * sizeof *values);
}
