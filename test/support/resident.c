/* Work that stays on a stream until the test ends it, as a persistent kernel or NCCL's does. */
#include "test/support/support.h"

static const char spinner[] = ".version 7.0\n"
                              ".target sm_70\n"
                              ".address_size 64\n"
                              ".visible .entry spin(.param .u64 flag)\n"
                              "{\n"
                              "    .reg .pred unset;\n"
                              "    .reg .u32 value;\n"
                              "    .reg .u64 address;\n"
                              "    ld.param.u64 address, [flag];\n"
                              "again:\n"
                              "    ld.volatile.u32 value, [address];\n"
                              "    setp.eq.u32 unset, value, 0;\n"
                              "    @unset bra again;\n"
                              "    ret;\n"
                              "}\n";

resident_t resident_create(void)
{
    resident_t resident = {0};
    CUmodule module;

    if (!is_simulated()) {
        CUDA(cuModuleLoadData(&module, spinner));
        CUDA(cuModuleGetFunction(&resident.kernel, module, "spin"));
    }
    CUDA(cuStreamCreate(&resident.stream, CU_STREAM_NON_BLOCKING));
    CUDA(cuMemHostAlloc((void **)&resident.flag, sizeof *resident.flag, CU_MEMHOSTALLOC_DEVICEMAP));
    return resident;
}

void resident_start(const resident_t *resident)
{
    *resident->flag = 0;
    CUDA(is_simulated() ? cuStreamWaitValue32(resident->stream, (CUdeviceptr)resident->flag, 1,
                                              CU_STREAM_WAIT_VALUE_EQ)
                        : cuLaunchKernel(resident->kernel, 1, 1, 1, 1, 1, 1, 0, resident->stream,
                                         (void *[]){(void *)&resident->flag}, NULL));
}

void resident_end(const resident_t *resident)
{
    __atomic_store_n(resident->flag, 1, __ATOMIC_RELEASE);
    CUDA(cuStreamSynchronize(resident->stream));
}
