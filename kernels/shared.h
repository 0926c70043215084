/* For functions that both C on the host and kernels compile. */
#ifndef GPUCOLL_KERNELS_SHARED_H
#define GPUCOLL_KERNELS_SHARED_H

#include <stdbool.h>

#ifdef __CUDACC__
#define GPUCOLL_SHARED_FUNCTION static __host__ __device__ __forceinline__
#else
#define GPUCOLL_SHARED_FUNCTION static inline
#endif

#endif
