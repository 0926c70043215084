/* Tells host memory from the rest, where possible without the driver. Safe on any thread. */
#ifndef GPUCOLL_CUDA_HOST_MEMORY_H
#define GPUCOLL_CUDA_HOST_MEMORY_H

#include "opal/mca/common/gpucoll/cuda/pointer.h"

/* Pageable or pinned. */
GPUCOLL_EXPORT bool gpucoll_is_host_memory(uint64_t address);

#endif
