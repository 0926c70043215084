#include "opal/mca/common/gpucoll/team/topology.h"

#include <hwloc.h>
#include <pthread.h>
#include <string.h>

#include "opal/mca/common/gpucoll/cuda/locality.h"

enum { NVIDIA = 0x10de, NETWORK_CLASS = 0x02, DISPLAY_CLASS = 0x03 };

int gpucoll_topology_find(const gpucoll_topology_t *topology, gpucoll_pci_t address)
{
    for (int i = 0; i < topology->gpu_count; i++) {
        if (topology->gpus[i].position.address == address) {
            return i;
        }
    }
    return -1;
}

static void add_gpu(gpucoll_topology_t *topology, gpucoll_location_t position)
{
    if (topology->gpu_count < GPUCOLL_MAX_GPUS &&
        gpucoll_topology_find(topology, position.address) < 0) {
        topology->gpus[topology->gpu_count] =
            (gpucoll_site_t){.gpu = (uint64_t)topology->gpu_count + 1, .position = position};
        topology->gpu_count++;
    }
}

static gpucoll_pci_t address_of(const struct hwloc_pcidev_attr_s *pci)
{
    return gpucoll_pci_address(pci->domain, pci->bus, pci->dev, pci->func);
}

static bool is_pci_bridge(hwloc_obj_t object)
{
    return object->type == HWLOC_OBJ_BRIDGE &&
           object->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI;
}

/* The bridge below a host bridge is a root port, and one below that is a switch's upper port. */
static gpucoll_location_t position_of(hwloc_topology_t machine, hwloc_obj_t device)
{
    const int numa = hwloc_bitmap_first(hwloc_get_non_io_ancestor_obj(machine, device)->nodeset);
    gpucoll_location_t position = {.address = address_of(&device->attr->pcidev),
                                   .numa = numa > 0 ? numa : 0};

    for (hwloc_obj_t bridge = device->parent;
         is_pci_bridge(bridge) && is_pci_bridge(bridge->parent); bridge = bridge->parent) {
        position.pcie_switch = address_of(&bridge->attr->bridge.upstream.pci);
    }
    return position;
}

/* It goes by its verbs name if it has one. */
static void add_nic(gpucoll_topology_t *topology, gpucoll_location_t position, hwloc_obj_t device)
{
    const char *name = "unnamed";
    bool verbs = false;

    for (hwloc_obj_t child = device->io_first_child; child != NULL && !verbs;
         child = child->next_sibling) {
        if (child->type == HWLOC_OBJ_OS_DEVICE && child->name != NULL) {
            verbs = child->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS;
            name = child->name;
        }
    }
    if (topology->nic_count < GPUCOLL_MAX_NICS) {
        gpucoll_nic_t *nic = &topology->nics[topology->nic_count++];

        nic->position = position;
        snprintf(nic->name, sizeof nic->name, "%s", name);
    }
}

static void add_pci_devices(gpucoll_topology_t *topology, hwloc_topology_t machine)
{
    for (hwloc_obj_t device = NULL; (device = hwloc_get_next_pcidev(machine, device)) != NULL;) {
        const struct hwloc_pcidev_attr_s *pci = &device->attr->pcidev;

        if (pci->class_id >> 8 == DISPLAY_CLASS && pci->vendor_id == NVIDIA) {
            add_gpu(topology, position_of(machine, device));
        } else if (pci->class_id >> 8 == NETWORK_CLASS) {
            add_nic(topology, position_of(machine, device), device);
        }
    }
}

static bool has_multicast(CUdevice device)
{
    int supported = 0;

    gpucoll_driver.cuDeviceGetAttribute(&supported, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED,
                                        device);
    return supported != 0 && gpucoll_driver.cuMulticastCreate != NULL;
}

/* A container may show the driver's GPUs and no PCI bus. */
static void add_visible_gpus(gpucoll_topology_t *topology)
{
    int count = 0;
    CUdevice device;

    gpucoll_driver.cuDeviceGetCount(&count);
    for (int i = 0; i < count && gpucoll_driver.cuDeviceGet(&device, i) == CUDA_SUCCESS; i++) {
        const gpucoll_pci_t address = gpucoll_locality_address(device);

        add_gpu(topology, (gpucoll_location_t){.address = address});
        const int index = gpucoll_topology_find(topology, address);

        if (index >= 0) {
            topology->gpus[index].multicast = has_multicast(device);
        }
    }
}

void gpucoll_topology_discover(gpucoll_topology_t *topology)
{
    hwloc_topology_t machine = gpucoll_locality_machine();

    topology->gpu_count = 0;
    topology->nic_count = 0;
    if (machine != NULL) {
        add_pci_devices(topology, machine);
    }
    if (gpucoll_driver_load()) {
        add_visible_gpus(topology);
    }
    gpucoll_topology_add_nvlinks(topology);
}

static gpucoll_topology_t discovered;

static void discover_once(void)
{
    gpucoll_topology_discover(&discovered);
}

static const gpucoll_topology_t *topology_with(const gpucoll_topology_t *stated, gpucoll_pci_t gpu)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    if (stated != NULL && gpucoll_topology_find(stated, gpu) >= 0) {
        return stated;
    }
    pthread_once(&once, discover_once);
    return &discovered;
}

gpucoll_site_t gpucoll_topology_site(const gpucoll_topology_t *stated,
                                     const gpucoll_context_t *context)
{
    gpucoll_site_t site = {.position = {.address = gpucoll_locality_address(context->device)}};
    const gpucoll_topology_t *topology = topology_with(stated, site.position.address);
    const int index = gpucoll_topology_find(topology, site.position.address);

    site = index >= 0 ? topology->gpus[index] : site;
    site.gpu = context->gpu;
    site.multicast &= has_multicast(context->device);
    return site;
}

typedef enum { SAME_SWITCH, SAME_NUMA_NODE, FAR } distance_t;

static distance_t distance_between(const gpucoll_location_t *a, const gpucoll_location_t *b)
{
    if (a->pcie_switch != 0 && a->pcie_switch == b->pcie_switch) {
        return SAME_SWITCH;
    }
    return a->numa == b->numa ? SAME_NUMA_NODE : FAR;
}

void gpucoll_topology_nics_near(const gpucoll_topology_t *stated, const gpucoll_context_t *context,
                                char *list, size_t bytes)
{
    const gpucoll_pci_t address = gpucoll_locality_address(context->device);
    const gpucoll_topology_t *topology = topology_with(stated, address);
    const int gpu = gpucoll_topology_find(topology, address);
    const char *names[GPUCOLL_MAX_NICS];
    int count = 0;

    for (distance_t distance = SAME_SWITCH; gpu >= 0 && count == 0 && distance <= FAR; distance++) {
        for (int i = 0; i < topology->nic_count; i++) {
            const gpucoll_nic_t *nic = &topology->nics[i];

            if (distance_between(&nic->position, &topology->gpus[gpu].position) == distance) {
                names[count++] = nic->name;
            }
        }
    }
    list[0] = '\0';
    for (int i = 0; i < count; i++) {
        const char *name = names[(gpu + i) % count];
        const size_t length = strlen(list);

        if (length + 1 + strlen(name) < bytes) {
            snprintf(list + length, bytes - length, "%s%s", length > 0 ? "," : "", name);
        }
    }
}
