/* A node's GPUs, NICs and links: as found, or as a file tells. docs/tuning.md has the format. */
#ifndef GPUCOLL_TEAM_TOPOLOGY_H
#define GPUCOLL_TEAM_TOPOLOGY_H

#include <stdio.h>

#include "opal/mca/common/gpucoll/cuda/context.h"
#include "opal/mca/common/gpucoll/plan/fabric.h"

enum { GPUCOLL_MAX_NICS = 64, GPUCOLL_PCI_NAME_BYTES = 24 };

typedef struct gpucoll_nic {
    gpucoll_location_t position;
    char name[32];
} gpucoll_nic_t;

/* A site's `gpu` is only its number here, from 1. */
typedef struct gpucoll_topology {
    int gpu_count;
    int nic_count;
    gpucoll_site_t gpus[GPUCOLL_MAX_GPUS];
    gpucoll_nic_t nics[GPUCOLL_MAX_NICS];
} gpucoll_topology_t;

/* topology.c */

/* From hwloc, NVML and, if the program has initialised it, the driver. Each may be missing. */
GPUCOLL_EXPORT void gpucoll_topology_discover(gpucoll_topology_t *topology);

/* From the stated topology if it has that GPU, else as discovered once. Safe on any thread. */
GPUCOLL_EXPORT gpucoll_site_t gpucoll_topology_site(const gpucoll_topology_t *stated,
                                                    const gpucoll_context_t *context);

/*
 * Lists, with commas, the NICs behind the GPU's PCIe switch, or else on its NUMA node, or else all.
 * GPUs that have the same ones start at different places in the list.
 */
GPUCOLL_EXPORT void gpucoll_topology_nics_near(const gpucoll_topology_t *stated,
                                               const gpucoll_context_t *context, char *list,
                                               size_t bytes);

/* Its index, or -1. */
int gpucoll_topology_find(const gpucoll_topology_t *topology, gpucoll_pci_t address);

/* nvlinks.c */
void gpucoll_topology_add_nvlinks(gpucoll_topology_t *topology);

/* topology_file.c */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_topology_read(const char *path,
                                                      gpucoll_topology_t *topology);
GPUCOLL_EXPORT void gpucoll_topology_write(FILE *file, const gpucoll_topology_t *topology);
GPUCOLL_EXPORT const char *gpucoll_pci_name(gpucoll_pci_t address,
                                            char name[GPUCOLL_PCI_NAME_BYTES]);

#endif
