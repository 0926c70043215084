/* Asks NVML where each GPU's NVLinks lead. Not every toolkit has nvml.h, so the little we use is
 * here. */
#include "opal/mca/common/gpucoll/team/topology.h"

#include <dlfcn.h>

enum { NVML_SUCCESS = 0, NVML_ENABLED = 1, NVML_NVLINK_TO_SWITCH = 2 };

typedef struct nvml_pci_info {
    char short_name[16];
    unsigned domain;
    unsigned bus;
    unsigned device;
    unsigned ids[2];
    char name[32];
} nvml_pci_info_t;

typedef struct nvml {
    int (*Init_v2)(void);
    int (*Shutdown)(void);
    int (*DeviceGetHandleByPciBusId_v2)(const char *name, void **device);
    int (*DeviceGetNvLinkState)(void *device, unsigned link, int *state);
    int (*DeviceGetNvLinkRemoteDeviceType)(void *device, unsigned link, int *type);
    int (*DeviceGetNvLinkRemotePciInfo_v2)(void *device, unsigned link, nvml_pci_info_t *far);
} nvml_t;

static void add_links_of(const nvml_t *nvml, gpucoll_site_t *site)
{
    char name[GPUCOLL_PCI_NAME_BYTES];
    void *device;

    /* It refuses a GPU outside our cgroup. */
    if (nvml->DeviceGetHandleByPciBusId_v2(gpucoll_pci_name(site->position.address, name),
                                           &device) != NVML_SUCCESS) {
        return;
    }
    for (unsigned link = 0; link < GPUCOLL_MAX_NVLINKS; link++) {
        nvml_pci_info_t far;
        int state;
        int type;

        if (nvml->DeviceGetNvLinkState(device, link, &state) != NVML_SUCCESS ||
            state != NVML_ENABLED) {
            continue;
        }
        if (nvml->DeviceGetNvLinkRemoteDeviceType(device, link, &type) == NVML_SUCCESS &&
            type == NVML_NVLINK_TO_SWITCH) {
            site->switch_links++;
        } else if (nvml->DeviceGetNvLinkRemotePciInfo_v2(device, link, &far) == NVML_SUCCESS) {
            site->peers[site->peer_links++] =
                (uint64_t)far.domain << 16 | far.bus << 8 | far.device << 3;
        }
    }
}

void gpucoll_topology_add_nvlinks(gpucoll_topology_t *topology)
{
    void *library =
        topology->gpu_count > 0 ? dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_NODELETE) : NULL;
    nvml_t nvml;

    if (library == NULL) {
        return;
    }
#define RESOLVE(name) (*(void **)&nvml.name = dlsym(library, "nvml" #name))
    if (RESOLVE(Init_v2) && RESOLVE(Shutdown) && RESOLVE(DeviceGetHandleByPciBusId_v2) &&
        RESOLVE(DeviceGetNvLinkState) && RESOLVE(DeviceGetNvLinkRemoteDeviceType) &&
        RESOLVE(DeviceGetNvLinkRemotePciInfo_v2) && nvml.Init_v2() == NVML_SUCCESS) {
        for (int i = 0; i < topology->gpu_count; i++) {
            add_links_of(&nvml, &topology->gpus[i]);
        }
        nvml.Shutdown();
    }
    dlclose(library);
}
