/* How the simulated GPUs are joined. The simulated driver and NVML both follow it. */
#ifndef TEST_SIM_WIRING_H
#define TEST_SIM_WIRING_H

#include <cstdlib>
#include <string_view>

namespace sim
{

inline int setting(const char *name, int fallback)
{
    const char *value = getenv(name);

    return value != nullptr ? static_cast<int>(strtol(value, nullptr, 10)) : fallback;
}

/* One of switch, mesh (each GPU to each), ring (GPU i to GPU i + 3) and pcie. */
inline bool wired_as(std::string_view wiring)
{
    const char *chosen = getenv("GPUCOLL_SIM_LINKS");

    return wiring == (chosen != nullptr ? chosen : "switch");
}

inline int gpu_count()
{
    return setting("GPUCOLL_SIM_DEVICES", 1);
}

constexpr unsigned pci_domain = 0x51;

constexpr unsigned pci_bus_of(int gpu)
{
    return 0x10 + 4 * gpu;
}

} // namespace sim

#endif
