/* Initialisation, devices, errors, and failures on request. */
#include "test/sim/sim.h"

#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <random>
#include <sstream>
#include <string>
#include <sys/resource.h>

namespace
{

std::atomic<bool> initialised;
std::vector<int> visible_gpus;

std::mutex failures_lock;
std::atomic<bool> any_failures;
auto &failures = *new std::map<std::string, CUresult>;

void find_gpus()
{
    const int count = sim::gpu_count();
    const char *chosen = getenv("CUDA_VISIBLE_DEVICES");
    std::istringstream list(chosen != nullptr ? chosen : "");

    for (int gpu = 0; chosen == nullptr && gpu < count; gpu++) {
        visible_gpus.push_back(gpu);
    }
    for (int gpu = 0; list >> gpu && gpu >= 0 && gpu < count; list.ignore()) {
        visible_gpus.push_back(gpu);
    }
}

} // namespace

/* From now on the call, named without its version, returns `error`; CUDA_SUCCESS ends that. */
extern "C" __attribute__((visibility("default"))) void gpucoll_sim_fail(const char *call, int error)
{
    const std::lock_guard guard(failures_lock);
    failures[call] = static_cast<CUresult>(error);
    any_failures = true;
}

CUresult sim::requested_failure(const char *call)
{
    if (!any_failures) {
        return CUDA_SUCCESS;
    }
    const std::lock_guard guard(failures_lock);
    const auto found = failures.find(std::string(call, strcspn(call, "_")));
    return found != failures.end() ? found->second : CUDA_SUCCESS;
}

CUresult sim::enter(const char *call, bool needs_context)
{
    if (!initialised) {
        return CUDA_ERROR_NOT_INITIALIZED;
    }
    if (needs_context && current() == nullptr) {
        return CUDA_ERROR_INVALID_CONTEXT;
    }
    if (needs_context && current()->id == 0) {
        return CUDA_ERROR_CONTEXT_IS_DESTROYED;
    }
    return requested_failure(call);
}

bool sim::is_device(CUdevice device)
{
    return device >= 0 && device < static_cast<int>(visible_gpus.size());
}

int sim::physical_gpu(CUdevice device)
{
    return visible_gpus[device];
}

bool sim::can_map(CUdevice device, int owning_gpu)
{
    const int island = setting("GPUCOLL_SIM_ISLAND", gpu_count());

    return physical_gpu(device) / island == owning_gpu / island;
}

uint32_t sim::random_below(uint32_t limit)
{
    static const int seed = setting("GPUCOLL_SIM_SEED", 0);
    thread_local std::minstd_rand generator(seed * 1000 + setting("OMPI_COMM_WORLD_RANK", 0));
    return seed != 0 ? generator() % limit : 0;
}

void sim::fault(const char *what, uint64_t address)
{
    fprintf(stderr, "simulated GPU: %s at 0x%" PRIx64 "\n", what, address);
    abort();
}

CUresult cuInit(unsigned /*flags*/)
{
    static std::once_flag once;

    std::call_once(once, [] {
        /* Every allocation holds a descriptor. */
        rlimit files{};
        getrlimit(RLIMIT_NOFILE, &files);
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
        find_gpus();
        initialised = !visible_gpus.empty();
    });
    return initialised ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

CUresult cuDriverGetVersion(int *version)
{
    *version = CUDA_VERSION;
    return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
    switch (error) {
#define NAME(code)                                                                                 \
    case code:                                                                                     \
        *name = #code;                                                                             \
        return CUDA_SUCCESS;
        NAME(CUDA_SUCCESS)
        NAME(CUDA_ERROR_ALREADY_MAPPED)
        NAME(CUDA_ERROR_CONTEXT_IS_DESTROYED)
        NAME(CUDA_ERROR_INVALID_CONTEXT)
        NAME(CUDA_ERROR_INVALID_DEVICE)
        NAME(CUDA_ERROR_INVALID_IMAGE)
        NAME(CUDA_ERROR_INVALID_VALUE)
        NAME(CUDA_ERROR_LAUNCH_FAILED)
        NAME(CUDA_ERROR_NO_BINARY_FOR_GPU)
        NAME(CUDA_ERROR_NO_DEVICE)
        NAME(CUDA_ERROR_NOT_FOUND)
        NAME(CUDA_ERROR_NOT_INITIALIZED)
        NAME(CUDA_ERROR_NOT_READY)
        NAME(CUDA_ERROR_NOT_SUPPORTED)
        NAME(CUDA_ERROR_SYSTEM_NOT_READY)
        NAME(CUDA_ERROR_OUT_OF_MEMORY)
        NAME(CUDA_ERROR_PEER_ACCESS_UNSUPPORTED)
        NAME(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
        NAME(CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        NAME(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)
#undef NAME
    default:
        *name = nullptr;
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
    return cuGetErrorName(error, text);
}

CUresult cuDeviceGetCount(int *count)
{
    SIM_ENTER();
    *count = static_cast<int>(visible_gpus.size());
    return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
    SIM_ENTER();
    *device = ordinal;
    return sim::is_device(ordinal) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice /*device*/)
{
    SIM_ENTER();
    snprintf(name, length, "gpucoll simulator");
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
    SIM_ENTER();
    *uuid = {};
    snprintf(uuid->bytes, sizeof uuid->bytes, "sim %d", sim::physical_gpu(device) % 1000);
    return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice /*device*/)
{
    SIM_ENTER();
    *bytes = sim::memory_bytes;
    return CUDA_SUCCESS;
}

CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
    SIM_ENTER();
    *can = static_cast<int>(device != peer && sim::can_map(device, sim::physical_gpu(peer)));
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
    SIM_ENTER();
    switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
        *value = sim::sm_count;
        break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
        *value = 9;
        break;
    case CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID:
        *value = sim::pci_domain;
        break;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
        *value = static_cast<int>(sim::pci_bus_of(sim::physical_gpu(device)));
        break;
    case CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED:
        *value = static_cast<int>(sim::wired_as("switch") && sim::gpu_count() > 1);
        break;
    case CU_DEVICE_ATTRIBUTE_MPS_ENABLED:
        *value = static_cast<int>(sim::setting("GPUCOLL_SIM_NO_MPS", 0) == 0);
        break;
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED:
        *value = 1;
        break;
    default:
        *value = 0;
    }
    return CUDA_SUCCESS;
}
