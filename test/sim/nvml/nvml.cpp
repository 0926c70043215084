/* A stand-in libnvidia-ml.so.1, which tells of the simulated GPUs' NVLinks. */
#include "test/sim/wiring.h"

#include <algorithm>
#include <cstdint>

namespace
{

enum { success = 0, not_supported = 3, not_found = 6, to_a_gpu = 0, to_a_switch = 2, links = 18 };

struct PciInfo {
    char legacy_name[16];
    unsigned domain;
    unsigned bus;
    unsigned device;
};

int far_gpu(intptr_t gpu, unsigned link)
{
    const int count = sim::gpu_count();
    const int ring_step = link % 2 == 0 ? 3 : 3 * count - 3;

    return static_cast<int>(
               gpu + (sim::wired_as("ring") ? ring_step : 1 + link % std::max(count - 1, 1))) %
           count;
}

} // namespace

/* A handle is the GPU's number. */
extern "C" {

int nvmlInit_v2()
{
    return success;
}

int nvmlShutdown()
{
    return success;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *name, intptr_t *gpu)
{
    char *bus = nullptr;
    const bool ours = strtoul(name, &bus, 16) == sim::pci_domain;

    for (*gpu = 0; ours && *gpu < sim::gpu_count(); ++*gpu) {
        if (strtoul(bus + 1, nullptr, 16) == sim::pci_bus_of(static_cast<int>(*gpu))) {
            return success;
        }
    }
    return not_found;
}

int nvmlDeviceGetNvLinkState(intptr_t /*gpu*/, unsigned link, int *active)
{
    *active = static_cast<int>(sim::gpu_count() > 1);
    return link < links && !sim::wired_as("pcie") ? success : not_supported;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(intptr_t /*gpu*/, unsigned /*link*/, int *type)
{
    *type = sim::wired_as("switch") ? to_a_switch : to_a_gpu;
    return success;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(intptr_t gpu, unsigned link, PciInfo *far)
{
    *far = {"", sim::pci_domain, sim::pci_bus_of(far_gpu(gpu, link)), 0};
    return sim::wired_as("switch") ? not_supported : success;
}
}
