/* Modules and launches. A function is the kernel of that name, compiled for the CPU. */
#include "test/sim/sim.h"

#include <cstring>
#include <map>
#include <string>

#include "test/sim/thread.h"

struct CUmod_st {
    unsigned long long context_id;
};

struct CUfunc_st {
    const sim::Kernel *kernel;
    unsigned long long context_id;
};

namespace
{

constexpr uint32_t fatbin_magic = 0xba55ed50;

std::map<std::string, const sim::Kernel *> &kernels()
{
    static std::map<std::string, const sim::Kernel *> by_name;
    return by_name;
}

} // namespace

sim::Kernel::Kernel(const char *name, size_t bytes, unsigned threads,
                    void (*entry)(const void *)) noexcept
    : argument_bytes(bytes), max_threads(threads), body(entry)
{
    kernels()[name] = this;
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    SIM_ENTER_CONTEXT();
    SIM_TRY(sim::check_no_capture());
    if (memcmp(image, &fatbin_magic, sizeof fatbin_magic) != 0) {
        return CUDA_ERROR_INVALID_IMAGE;
    }
    sim::synchronize(sim::current());
    *module = new CUmod_st{sim::current()->id};
    return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule module)
{
    SIM_ENTER_CONTEXT();
    delete module;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name)
{
    SIM_ENTER_CONTEXT();
    const auto found = kernels().find(name);
    if (found == kernels().end()) {
        return CUDA_ERROR_NOT_FOUND;
    }
    *function = new CUfunc_st{found->second, module->context_id};
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernel(CUfunction function, unsigned blocks, unsigned grid_y, unsigned grid_z,
                        unsigned threads, unsigned block_y, unsigned block_z, unsigned /*shared*/,
                        CUstream stream, void **parameters, void ** /*extra*/)
{
    SIM_ENTER_CONTEXT();
    const sim::Kernel *kernel = function->kernel;
    if (function->context_id != sim::current()->id) {
        return CUDA_ERROR_INVALID_HANDLE;
    }
    if (blocks == 0 || threads > kernel->max_threads || grid_y * grid_z * block_y * block_z != 1) {
        return CUDA_ERROR_INVALID_VALUE;
    }
    const auto *first = static_cast<const char *>(parameters[0]);
    const std::vector<char> arguments(first, first + kernel->argument_bytes);
    return sim::enqueue(
        stream, [=] { sim::run_grid(blocks, threads, [&] { kernel->body(arguments.data()); }); });
}
