/* Contexts other than the primary one. */
#include "test/support/support.h"

#include <dlfcn.h>

CUcontext create_context(void)
{
    CUcontext created;

#if CUDA_VERSION >= 13000
    CUDA(cuCtxCreate(&created, NULL, 0, device));
#else
    CUDA(cuCtxCreate(&created, 0, device));
#endif
    return created;
}

#if CUDA_VERSION >= 12040

/* So that the programs start with an older driver too. */
#define LOOKED_UP(call) ((__typeof__(&(call)))dlsym(RTLD_DEFAULT, #call))

green_t green_create(void)
{
    CUdevResource all = {0};
    CUdevResourceDesc description;
    CUgreenCtx handle;
    CUcontext converted;

    if (LOOKED_UP(cuGreenCtxCreate) == NULL) {
        skip("the driver has no green contexts");
    }
    CUDA(LOOKED_UP(cuDeviceGetDevResource)(device, &all, CU_DEV_RESOURCE_TYPE_SM));
    CUDA(LOOKED_UP(cuDevResourceGenerateDesc)(&description, &all, 1));
    CUDA(LOOKED_UP(cuGreenCtxCreate)(&handle, description, device, CU_GREEN_CTX_DEFAULT_STREAM));
    CUDA(LOOKED_UP(cuCtxFromGreenCtx)(&converted, handle));
    CUDA(cuCtxSetCurrent(converted));
    return (green_t){handle, converted};
}

void green_destroy(green_t green)
{
    CUDA(LOOKED_UP(cuGreenCtxDestroy)(green.handle));
}

#else

green_t green_create(void)
{
    skip("the toolkit has no green contexts");
}

void green_destroy(green_t green)
{
    (void)green;
}

#endif

bool has_primary_context(void)
{
    unsigned flags;
    int active;

    CUDA(cuDevicePrimaryCtxGetState(device, &flags, &active));
    return active != 0;
}
