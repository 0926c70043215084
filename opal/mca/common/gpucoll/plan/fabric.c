#include "opal/mca/common/gpucoll/plan/fabric.h"

#include <stddef.h>
#include <sys/param.h>

/* How near two GPUs are. Each NVLink between them counts one more. */
enum { OTHER_SOCKET, SAME_SOCKET, SAME_SWITCH, NO_NVLINK = SAME_SWITCH };
enum { MOST_SEARCH_STEPS = 2000 };

typedef struct search {
    int count;
    const gpucoll_site_t *sites[GPUCOLL_MAX_GPUS];
    int nearness[GPUCOLL_MAX_GPUS][GPUCOLL_MAX_GPUS];
    int ring[GPUCOLL_MAX_GPUS];
} search_t;

int gpucoll_site_links_to(const gpucoll_site_t *site, const gpucoll_site_t *other)
{
    int links = 0;

    for (int i = 0; i < site->peer_links; i++) {
        links += site->peers[i] == other->position.address;
    }
    return links;
}

static int nearness(const gpucoll_site_t *a, const gpucoll_site_t *b)
{
    const int links = MIN(a->switch_links, b->switch_links) +
                      MIN(gpucoll_site_links_to(a, b), gpucoll_site_links_to(b, a));

    if (links > 0) {
        return NO_NVLINK + links;
    }
    if (a->position.pcie_switch != 0 && a->position.pcie_switch == b->position.pcie_switch) {
        return SAME_SWITCH;
    }
    return a->position.numa == b->position.numa ? SAME_SOCKET : OTHER_SOCKET;
}

/* The nearest GPU that is not `excluded`, or -1 if none is near enough. */
static int nearest(const search_t *search, int from, uint64_t excluded, int at_least)
{
    int best = -1;

    for (int gpu = search->count - 1; gpu >= 0; gpu--) {
        if ((excluded >> gpu & 1) == 0 && search->nearness[from][gpu] >= at_least) {
            at_least = search->nearness[from][gpu];
            best = gpu;
        }
    }
    return best;
}

/* Depth first and nearest first, so the GPUs of a switch or a socket follow each other. */
static bool find_ring(search_t *search, int at_least)
{
    uint64_t tried[GPUCOLL_MAX_GPUS + 1] = {0};
    uint64_t taken = 1;
    int length = 1;

    for (int steps = 0; length > 0 && steps < MOST_SEARCH_STEPS; steps++) {
        const int last = search->ring[length - 1];
        const int next = nearest(search, last, taken | tried[length], at_least);

        if (length == search->count && search->nearness[last][0] >= at_least) {
            return true;
        }
        if (next < 0) {
            taken &= ~(UINT64_C(1) << last);
            length--;
        } else {
            tried[length] |= UINT64_C(1) << next;
            taken |= UINT64_C(1) << next;
            search->ring[length++] = next;
            tried[length] = 0;
        }
    }
    return false;
}

/* When all send to all, the GPUs of a switch or a socket share its one way out. */
static double share_of_pcie(const search_t *search)
{
    double most_flows = 1;

    for (int i = 0; i < search->count; i++) {
        const gpucoll_location_t *own = &search->sites[i]->position;
        int inside[2] = {0};

        for (int j = 0; j < search->count; j++) {
            const gpucoll_location_t *other = &search->sites[j]->position;

            inside[0] += own->pcie_switch != 0 && other->pcie_switch == own->pcie_switch;
            inside[1] += other->numa == own->numa;
        }
        for (int level = 0; level < 2; level++) {
            most_flows = MAX(most_flows, inside[level] * (search->count - inside[level]) /
                                             (search->count - 1.0));
        }
    }
    return 1 / most_flows;
}

static gpucoll_way_t way_at(int near, double pcie_width)
{
    return near > NO_NVLINK ? (gpucoll_way_t){GPUCOLL_LINK_NVLINK, near - NO_NVLINK}
                            : (gpucoll_way_t){GPUCOLL_LINK_PCIE, pcie_width};
}

static void rate_links(gpucoll_fabric_t *fabric, search_t *search)
{
    int least = INT32_MAX;
    int on_ring = 0;
    bool switched = true;
    bool multicast = true;

    for (int i = 0; i < search->count; i++) {
        switched &= search->sites[i]->switch_links > 0;
        multicast &= search->sites[i]->multicast;
        for (int j = 0; j < i; j++) {
            search->nearness[i][j] = nearness(search->sites[i], search->sites[j]);
            search->nearness[j][i] = search->nearness[i][j];
            least = MIN(least, search->nearness[i][j]);
            on_ring = MAX(on_ring, search->nearness[i][j]);
        }
    }
    /* At the least nearness, the first try succeeds. */
    while (!find_ring(search, on_ring)) {
        on_ring--;
    }
    fabric->ways[GPUCOLL_TO_NEXT] = way_at(on_ring, 1);
    fabric->ways[GPUCOLL_TO_ANY] = way_at(least, share_of_pcie(search));
    fabric->ways[GPUCOLL_TO_ALL] = fabric->ways[GPUCOLL_TO_ANY];
    if (least <= NO_NVLINK) {
        fabric->no_lines = "NVLink does not join every two GPUs";
    } else if (!switched) {
        fabric->ways[GPUCOLL_TO_ALL].width *= search->count - 1;
    }
    if (!switched) {
        fabric->no_multicast = "no NVSwitch joins the GPUs";
    } else if (!multicast) {
        fabric->no_multicast = "a GPU or its driver lacks multicast";
    }
}

static void order_ranks(gpucoll_fabric_t *fabric, const search_t *search, int size,
                        gpucoll_site_of_t *site_of, const void *state)
{
    uint8_t position = 0;

    /* Ranks without a GPU come last. */
    for (int i = 0; i <= search->count; i++) {
        const uint64_t gpu = i < search->count ? search->sites[search->ring[i]]->gpu : 0;

        for (int rank = 0; rank < size; rank++) {
            if (site_of(state, rank)->gpu == gpu) {
                fabric->reordered |= position != rank;
                fabric->position_of[rank] = position;
                fabric->rank_at[position++] = (uint8_t)rank;
            }
        }
    }
}

void gpucoll_fabric_of_one_gpu(gpucoll_fabric_t *fabric, int size)
{
    const gpucoll_way_t memory = {GPUCOLL_LINK_GPU, 1.0 / size};

    *fabric = (gpucoll_fabric_t){.gpus = 1,
                                 .ways = {memory, memory, memory},
                                 .no_multicast = "multicast needs two GPUs or more"};
}

void gpucoll_fabric_weave(gpucoll_fabric_t *fabric, int size, gpucoll_site_of_t *site_of,
                          const void *state)
{
    search_t search = {0};
    bool too_many = false;

    for (int rank = 0; rank < size; rank++) {
        const gpucoll_site_t *site = site_of(state, rank);
        int known = 0;

        while (known < search.count && search.sites[known]->gpu != site->gpu) {
            known++;
        }
        too_many |= known == GPUCOLL_MAX_GPUS;
        if (known == search.count && !too_many && site->gpu != 0) {
            search.sites[search.count++] = site;
        }
    }
    if (search.count < 2) {
        gpucoll_fabric_of_one_gpu(fabric, size);
        return;
    }
    *fabric = (gpucoll_fabric_t){.gpus = search.count + too_many};
    rate_links(fabric, &search);
    if (too_many) {
        fabric->no_lines = "too many GPUs";
        fabric->no_multicast = fabric->no_lines;
    } else if (size <= GPUCOLL_MAX_FAN) {
        order_ranks(fabric, &search, size, site_of, state);
    }
}
