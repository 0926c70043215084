/* Contexts, and each thread's stack of them. */
#include "test/sim/sim.h"

#include <map>
#include <mutex>

namespace
{

thread_local std::vector<CUcontext> stack;

std::mutex primaries_lock;
auto &primaries = *new std::map<CUdevice, CUctx_st>;

void bring_to_life(CUcontext context, CUdevice device)
{
    static std::atomic<unsigned long long> last_id;

    context->device = device;
    context->legacy = sim::create_stream(context, true);
    context->id = ++last_id;
}

void wipe_out(CUcontext context)
{
    if (context->id != 0) {
        sim::destroy_streams_of(context);
        sim::remove_allocations_of(context);
        context->id = 0;
    }
}

} // namespace

CUcontext sim::current()
{
    return stack.empty() ? nullptr : stack.back();
}

CUcontext sim::owner()
{
    return current()->primary != nullptr ? current()->primary : current();
}

CUcontext sim::create_context(CUdevice device)
{
    auto *context = new CUctx_st{};

    bring_to_life(context, device);
    return context;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
    SIM_ENTER();
    if (!sim::is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    const std::lock_guard guard(primaries_lock);
    *context = &primaries[device];
    if ((*context)->id == 0) {
        bring_to_life(*context, device);
    }
    (*context)->references++;
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
    SIM_ENTER();
    const std::lock_guard guard(primaries_lock);
    CUcontext context = &primaries[device];
    if (context->references == 0) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (--context->references == 0) {
        wipe_out(context);
    }
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device)
{
    SIM_ENTER();
    const std::lock_guard guard(primaries_lock);
    wipe_out(&primaries[device]);
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active)
{
    SIM_ENTER();
    const std::lock_guard guard(primaries_lock);
    *flags = 0;
    *active = static_cast<int>(primaries[device].id != 0);
    return CUDA_SUCCESS;
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate(CUcontext *context, CUctxCreateParams * /*parameters*/, unsigned /*flags*/,
                     CUdevice device)
#else
CUresult cuCtxCreate(CUcontext *context, unsigned /*flags*/, CUdevice device)
#endif
{
    SIM_ENTER();
    if (!sim::is_device(device)) {
        return CUDA_ERROR_INVALID_DEVICE;
    }
    *context = sim::create_context(device);
    stack.push_back(*context);
    return CUDA_SUCCESS;
}

/* The handle stays allocated, so that later use of it is an error and not a crash. */
CUresult cuCtxDestroy(CUcontext context)
{
    SIM_ENTER();
    wipe_out(context);
    if (sim::current() == context) {
        stack.pop_back();
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
    SIM_ENTER();
    *context = sim::current();
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
    SIM_ENTER();
    if (!stack.empty()) {
        stack.pop_back();
    }
    if (context != nullptr) {
        stack.push_back(context);
    }
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context)
{
    SIM_ENTER();
    if (context->primary != nullptr && context->id == 0) {
        sim::fault("a green context is used after its end", reinterpret_cast<uint64_t>(context));
    }
    stack.push_back(context);
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context)
{
    SIM_ENTER();
    if (stack.empty()) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (context != nullptr) {
        *context = stack.back();
    }
    stack.pop_back();
    return CUDA_SUCCESS;
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id)
{
    SIM_ENTER();
    context = context != nullptr ? context : sim::current();
    if (context == nullptr) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    *id = context->id;
    return *id != 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
    const bool is_green = sim::current() != nullptr && sim::current()->primary != nullptr;

    SIM_TRY(sim::enter(__func__, !is_green)); /* even a destroyed one answers */
    *device = sim::current()->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *lowest, int *highest)
{
    SIM_ENTER_CONTEXT();
    *lowest = 0;
    *highest = -1;
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize()
{
    SIM_ENTER_CONTEXT();
    SIM_TRY(sim::check_no_capture());
    sim::synchronize(sim::current());
    return CUDA_SUCCESS;
}
