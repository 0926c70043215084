/* Reads and writes a topology as text. */
#include "opal/mca/common/gpucoll/team/topology.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/team/text_file.h"

#define FORMAT "gpucoll-topology"
enum { VERSION = 1, MOST_NUMA_NODES = 4096 };

const char *gpucoll_pci_name(gpucoll_pci_t address, char name[GPUCOLL_PCI_NAME_BYTES])
{
    snprintf(name, GPUCOLL_PCI_NAME_BYTES, "%04x:%02x:%02x.%x", (unsigned)(address >> 16),
             (unsigned)(address >> 8 & 0xff), (unsigned)(address >> 3 & 0x1f),
             (unsigned)(address & 7));
    return name;
}

/* As lspci and nvidia-smi print them: the domain may be long, or left out. */
static gpucoll_status_t read_address(const char *word, gpucoll_pci_t *address)
{
    static const struct {
        unsigned bits;
        char end;
    } fields[] = {{32, ':'}, {8, ':'}, {5, '.'}, {3, '\0'}};
    const char *at = word != NULL ? word : "";

    *address = 0;
    for (int i = strchr(at, ':') == strrchr(at, ':'); i < 4; i++) {
        const size_t digits = strspn(at, "0123456789abcdef");
        const uint64_t value = strtoull(at, NULL, 16);

        if (digits == 0 || at[digits] != fields[i].end || value >> fields[i].bits != 0) {
            return gpucoll_fail_file("\"%.30s\" is not a PCI address like 0000:3b:00.0",
                                     word != NULL ? word : "");
        }
        *address = *address << fields[i].bits | value;
        at += digits + 1;
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t read_property(char *const *words, gpucoll_location_t *position,
                                      gpucoll_site_t *gpu)
{
    if (strcmp(words[0], "numa") == 0) {
        return gpucoll_text_file_integer(words[1], words[0], 0, MOST_NUMA_NODES - 1,
                                         &position->numa);
    }
    if (strcmp(words[0], "pcie-switch") == 0) {
        return read_address(words[1], &position->pcie_switch);
    }
    if (gpu != NULL && strcmp(words[0], "nvswitch-links") == 0) {
        return gpucoll_text_file_integer(words[1], words[0], 0, GPUCOLL_MAX_NVLINKS,
                                         &gpu->switch_links);
    }
    if (gpu == NULL || strcmp(words[0], "multicast") != 0) {
        return gpucoll_fail_file("\"%.30s\" is none of numa, pcie-switch%s", words[0],
                                 gpu != NULL ? ", nvswitch-links, multicast" : "");
    }
    gpu->multicast = words[1] != NULL && strcmp(words[1], "yes") == 0;
    return gpu->multicast || (words[1] != NULL && strcmp(words[1], "no") == 0)
               ? GPUCOLL_OK
               : gpucoll_fail_file("multicast must be followed by yes or no");
}

static gpucoll_status_t read_properties(char *const *words, gpucoll_location_t *position,
                                        gpucoll_site_t *gpu)
{
    for (char *const *word = words; *word != NULL; word += 2) {
        for (char *const *earlier = words; earlier < word; earlier += 2) {
            if (strcmp(*earlier, *word) == 0) {
                return gpucoll_fail_file("%s is given twice", *word);
            }
        }
        GPUCOLL_TRY(read_property(word, position, gpu));
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t read_gpu(gpucoll_topology_t *topology, char *const *words)
{
    gpucoll_site_t site = {.gpu = (uint64_t)topology->gpu_count + 1};

    GPUCOLL_TRY(read_address(words[1], &site.position.address));
    GPUCOLL_TRY(read_properties(words + 2, &site.position, &site));
    if (gpucoll_topology_find(topology, site.position.address) >= 0) {
        return gpucoll_fail_file("GPU %s is listed twice", words[1]);
    }
    if (topology->gpu_count == GPUCOLL_MAX_GPUS) {
        return gpucoll_fail_file("a node has at most %d GPUs", GPUCOLL_MAX_GPUS);
    }
    topology->gpus[topology->gpu_count++] = site;
    return GPUCOLL_OK;
}

static gpucoll_status_t read_nic(gpucoll_topology_t *topology, char *const *words)
{
    gpucoll_nic_t nic = {0};

    GPUCOLL_TRY(read_address(words[1], &nic.position.address));
    if (words[2] == NULL || strlen(words[2]) >= sizeof nic.name) {
        return gpucoll_fail_file("a NIC needs a name of up to %zu letters after its address",
                                 sizeof nic.name - 1);
    }
    snprintf(nic.name, sizeof nic.name, "%s", words[2]);
    GPUCOLL_TRY(read_properties(words + 3, &nic.position, NULL));
    if (topology->nic_count == GPUCOLL_MAX_NICS) {
        return gpucoll_fail_file("a node has at most %d NICs", GPUCOLL_MAX_NICS);
    }
    topology->nics[topology->nic_count++] = nic;
    return GPUCOLL_OK;
}

static gpucoll_status_t read_nvlinks(gpucoll_topology_t *topology, char *const *words)
{
    gpucoll_site_t *ends[2];
    int links;

    for (int i = 0; i < 2; i++) {
        gpucoll_pci_t address;

        GPUCOLL_TRY(read_address(words[1 + i], &address));
        if (gpucoll_topology_find(topology, address) < 0) {
            return gpucoll_fail_file("no earlier line lists GPU %s", words[1 + i]);
        }
        ends[i] = &topology->gpus[gpucoll_topology_find(topology, address)];
    }
    if (ends[0] == ends[1] || gpucoll_site_links_to(ends[0], ends[1]) > 0) {
        return gpucoll_fail_file(ends[0] == ends[1] ? "it joins a GPU to itself"
                                                    : "these two GPUs are joined already");
    }
    GPUCOLL_TRY(
        gpucoll_text_file_integer(words[3], "the count of links", 1, GPUCOLL_MAX_NVLINKS, &links));
    if (MAX(ends[0]->peer_links + ends[0]->switch_links,
            ends[1]->peer_links + ends[1]->switch_links) +
            links >
        GPUCOLL_MAX_NVLINKS) {
        return gpucoll_fail_file("a GPU has at most %d NVLinks", GPUCOLL_MAX_NVLINKS);
    }
    for (int i = 0; i < 2 * links; i++) {
        ends[i % 2]->peers[ends[i % 2]->peer_links++] = ends[1 - i % 2]->position.address;
    }
    return words[4] == NULL ? GPUCOLL_OK
                            : gpucoll_fail_file("\"%.30s\" follows the count of links", words[4]);
}

static gpucoll_status_t read_line(void *topology, char *const *words)
{
    if (strcmp(words[0], "gpu") == 0) {
        return read_gpu(topology, words);
    }
    if (strcmp(words[0], "nic") == 0) {
        return read_nic(topology, words);
    }
    return strcmp(words[0], "nvlink") == 0
               ? read_nvlinks(topology, words)
               : gpucoll_fail_file("\"%.30s\" is none of gpu, nic, nvlink", words[0]);
}

gpucoll_status_t gpucoll_topology_read(const char *path, gpucoll_topology_t *topology)
{
    topology->gpu_count = 0;
    topology->nic_count = 0;
    return gpucoll_text_file_read(path, FORMAT, VERSION, read_line, topology);
}

static void write_position(FILE *file, const gpucoll_location_t *position)
{
    char name[GPUCOLL_PCI_NAME_BYTES];

    fprintf(file, " numa %d", position->numa);
    if (position->pcie_switch != 0) {
        fprintf(file, " pcie-switch %s", gpucoll_pci_name(position->pcie_switch, name));
    }
}

void gpucoll_topology_write(FILE *file, const gpucoll_topology_t *topology)
{
    const gpucoll_site_t *const end = topology->gpus + topology->gpu_count;
    char names[2][GPUCOLL_PCI_NAME_BYTES];

    fprintf(file, FORMAT " %d\n", VERSION);
    for (const gpucoll_site_t *gpu = topology->gpus; gpu < end; gpu++) {
        fprintf(file, "gpu %s", gpucoll_pci_name(gpu->position.address, names[0]));
        write_position(file, &gpu->position);
        fprintf(file, " nvswitch-links %d multicast %s\n", gpu->switch_links,
                gpu->multicast ? "yes" : "no");
    }
    for (const gpucoll_site_t *gpu = topology->gpus; gpu < end; gpu++) {
        for (const gpucoll_site_t *other = gpu + 1; other < end; other++) {
            /* One end may be hidden from us. */
            const int links =
                MAX(gpucoll_site_links_to(gpu, other), gpucoll_site_links_to(other, gpu));

            if (links > 0) {
                fprintf(file, "nvlink %s %s %d\n",
                        gpucoll_pci_name(gpu->position.address, names[0]),
                        gpucoll_pci_name(other->position.address, names[1]), links);
            }
        }
    }
    for (const gpucoll_nic_t *nic = topology->nics; nic < topology->nics + topology->nic_count;
         nic++) {
        fprintf(file, "nic %s %s", gpucoll_pci_name(nic->position.address, names[0]), nic->name);
        write_position(file, &nic->position);
        fputc('\n', file);
    }
}
