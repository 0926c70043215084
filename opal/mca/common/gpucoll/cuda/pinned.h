/* A few buffers of pinned memory near their GPU, for staged calls to borrow. Safe on any thread. */
#ifndef GPUCOLL_CUDA_PINNED_H
#define GPUCOLL_CUDA_PINNED_H

#include "opal/mca/common/gpucoll/cuda/context.h"

enum { GPUCOLL_STAGING_BYTES = 4 << 20 };

/* NULL when all are out, or none can be made. */
void *gpucoll_pinned_borrow(gpucoll_context_t *context);
void gpucoll_pinned_return(void *memory);
void gpucoll_pinned_close(void);

#endif
