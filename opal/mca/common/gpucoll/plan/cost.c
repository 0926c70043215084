/*
 * The one cost model. The launch and time-slice figures were measured on a Hopper GPU; the link
 * figures are a model of NVLink and PCIe 4, from their published rates.
 */
#include "opal/mca/common/gpucoll/plan/algorithm.h"

static const double launch_us = 7;
static const double skew_us = 0.2; /* for each rank whose launch the others wait for */
static const double time_slice_us = 2000;
static const double local_bytes_per_us = 1.5e6;

typedef struct link_model {
    double ll_hop_us;
    double simple_hop_us; /* a fence, or the round trip of a load */
    double bytes_per_us;
} link_model_t;

static const link_model_t between_gpus = {1, 2, 300e3};
static const link_model_t through_host = {3, 6, 20e3};

double gpucoll_cost(const gpucoll_shape_t *shape, gpucoll_protocol_t protocol,
                    const gpucoll_effort_t *effort)
{
    const link_model_t *link = shape->host_lanes ? &through_host : &between_gpus;
    const bool ll = protocol == GPUCOLL_PROTOCOL_LL;
    /* Half of a packet is flags, and a thread has only one in flight. */
    const double wire_bytes = ll ? 4 * effort->link_bytes : effort->link_bytes;
    double cost = effort->launches * launch_us + wire_bytes / link->bytes_per_us +
                  effort->hops * (ll ? link->ll_hop_us : link->simple_hop_us) +
                  effort->local_bytes / local_bytes_per_us;

    cost += effort->spins ? shape->size * skew_us : 0;
    /* Without MPS, which we cannot see, kernels of one GPU's ranks take turns. */
    if (effort->spins && gpucoll_share_applies(shape)) {
        cost += (effort->hops + effort->link_bytes / GPUCOLL_LANE_PACKET_BYTES) * time_slice_us *
                shape->size;
    }
    return cost;
}
