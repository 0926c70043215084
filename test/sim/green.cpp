/*
 * Green contexts. One has streams of its own, the legacy one included. All else that is made under
 * it belongs to the primary context, and outlives it.
 */
#include "test/sim/stream.h"

#if CUDA_VERSION >= 12040

CUresult cuDeviceGetDevResource(CUdevice /*device*/, CUdevResource *resource,
                                CUdevResourceType type)
{
    SIM_ENTER();
    resource->type = type;
    resource->sm.smCount = sim::sm_count;
    return CUDA_SUCCESS;
}

CUresult cuDevResourceGenerateDesc(CUdevResourceDesc *description, CUdevResource * /*resources*/,
                                   unsigned /*count*/)
{
    SIM_ENTER();
    *description = nullptr;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, CUdevResourceDesc /*description*/, CUdevice device,
                          unsigned /*flags*/)
{
    CUcontext primary = nullptr;

    SIM_TRY(cuDevicePrimaryCtxRetain(&primary, device));
    CUcontext context = sim::create_context(device);

    context->primary = primary;
    *green = reinterpret_cast<CUgreenCtx>(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green)
{
    SIM_ENTER();
    *context = reinterpret_cast<CUcontext>(green);
    return CUDA_SUCCESS;
}

/* It stays current wherever it is. */
CUresult cuGreenCtxDestroy(CUgreenCtx green)
{
    auto *context = reinterpret_cast<CUcontext>(green);

    SIM_ENTER();
    sim::destroy_streams_of(context);
    context->id = 0;
    return cuDevicePrimaryCtxRelease(context->device);
}

CUresult cuStreamGetGreenCtx(CUstream stream, CUgreenCtx *green)
{
    SIM_ENTER_CONTEXT();
    const std::lock_guard guard(sim::streams_lock);
    CUcontext context = sim::resolve(stream)->context;

    *green = context->primary != nullptr ? reinterpret_cast<CUgreenCtx>(context) : nullptr;
    if (stream == CU_STREAM_PER_THREAD) {
        return *green != nullptr ? CUDA_ERROR_INVALID_HANDLE : CUDA_SUCCESS;
    }
    return sim::check_usable(sim::resolve(stream));
}

#endif
