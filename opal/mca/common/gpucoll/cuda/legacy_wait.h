/* Waits on the host for the legacy default stream of a context, which may be NULL. */
#ifndef GPUCOLL_CUDA_LEGACY_WAIT_H
#define GPUCOLL_CUDA_LEGACY_WAIT_H

#include "opal/mca/common/gpucoll/cuda/context.h"

GPUCOLL_EXPORT gpucoll_status_t gpucoll_legacy_await(const gpucoll_context_t *context);
/* Part of that: a green context that the caller is in has a legacy stream of its own. */
void gpucoll_green_legacy_await(const gpucoll_context_t *context);

#endif
