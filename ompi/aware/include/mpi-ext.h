/* Open MPI's <mpi-ext.h>, for a program that links libgpucoll-aware. */
#ifndef GPUCOLL_AWARE_MPI_EXT_H
#define GPUCOLL_AWARE_MPI_EXT_H

/* Or -pedantic would warn of #include_next. */
#pragma GCC system_header

#include <mpi.h>

#include_next <mpi-ext.h>

/* Open MPI can be built without its CUDA extension. */
#ifndef MPIX_CUDA_AWARE_SUPPORT
#ifdef __cplusplus
extern "C" int MPIX_Query_cuda_support(void);
#else
int MPIX_Query_cuda_support(void);
#endif
#endif

#undef MPIX_CUDA_AWARE_SUPPORT
#define MPIX_CUDA_AWARE_SUPPORT 1

#endif
