/* Makes a context current on this thread, and tells whether that can still be done. */
#include "opal/mca/common/gpucoll/cuda/context.h"

gpucoll_visit_t gpucoll_context_enter(const gpucoll_context_t *context)
{
    gpucoll_visit_t visit = {.capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    CUcontext current = NULL;

    gpucoll_driver.cuThreadExchangeStreamCaptureMode(&visit.capture_mode);
    gpucoll_driver.cuCtxGetCurrent(&current);
    visit.pushed = current != context->handle &&
                   gpucoll_driver.cuCtxPushCurrent(context->handle) == CUDA_SUCCESS;
    return visit;
}

void gpucoll_context_leave(gpucoll_visit_t visit)
{
    if (visit.pushed) {
        gpucoll_driver.cuCtxPopCurrent(NULL);
    }
    gpucoll_driver.cuThreadExchangeStreamCaptureMode(&visit.capture_mode);
}

bool gpucoll_context_lives(const gpucoll_context_t *context)
{
    return gpucoll_allocation_lives(context->witness, context->witness_id);
}
