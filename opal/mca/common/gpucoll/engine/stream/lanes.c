/* Makes a convoy's lanes, and maps the memory of a node's seats. */
#include "opal/mca/common/gpucoll/engine/stream/parts.h"

#include <stdlib.h>

#include "opal/mca/common/gpucoll/cuda/locality.h"
#include "opal/mca/common/gpucoll/cuda/release.h"

typedef struct offer {
    gpucoll_process_t process;
    gpucoll_region_t region;
    uint64_t bytes;
} offer_t;

void gpucoll_seats_unmap(gpucoll_seat_maps_t *maps)
{
    for (int seat = 0; seat < GPUCOLL_MAX_FAN; seat++) {
        if (maps->imports[seat] != NULL) {
            gpucoll_import_release(maps->imports[seat]);
        }
    }
    *maps = (gpucoll_seat_maps_t){0};
}

/* Even our own memory needs mapping if it is on the host. */
static gpucoll_status_t map_offers(const gpucoll_convoy_t *convoy, const offer_t *offers,
                                   gpucoll_seat_maps_t *maps)
{
    for (int seat = 0; seat < (int)convoy->lane.seats; seat++) {
        const offer_t *offer = &offers[gpucoll_convoy_rank_at(convoy, seat)];

        maps->addresses[seat] = offer->region.address;
        if (offer->bytes > 0 &&
            (seat != convoy->seat || gpucoll_region_is_segment(offer->region))) {
            GPUCOLL_TRY(gpucoll_import_acquire(convoy->context, offer->process, offer->region,
                                               offer->bytes, &maps->imports[seat],
                                               &maps->addresses[seat]));
        }
    }
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_seats_map(const gpucoll_convoy_t *convoy, gpucoll_status_t status,
                                   gpucoll_region_t own, uint64_t bytes, gpucoll_seat_maps_t *maps)
{
    const gpucoll_group_t *group = &convoy->wish.group;
    offer_t *offers;

    status = gpucoll_group_gather(group, status, &(offer_t){gpucoll_wire_self, own, bytes},
                                  sizeof *offers, (void **)&offers);
    if (status == GPUCOLL_OK) {
        status = gpucoll_group_agree(group, map_offers(convoy, offers, maps));
    }
    if (status != GPUCOLL_OK) {
        gpucoll_seats_unmap(maps);
    }
    free(offers);
    return status;
}

static gpucoll_status_t make_on_gpu(gpucoll_convoy_t *convoy, size_t bytes,
                                    gpucoll_region_t *region)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(convoy->context);
    gpucoll_allocation_t allocation;
    CUdeviceptr address;
    gpucoll_status_t status = GPUCOLL_CUDA(cuMemAlloc, &address, bytes);

    if (status == GPUCOLL_OK) {
        gpucoll_pointer_classify(address, &allocation);
        convoy->lane_on_gpu = address;
        *region = (gpucoll_region_t){allocation.id, address};
        status =
            gpucoll_queue_clear(convoy->queue, address, gpucoll_relay_slots_at(convoy->lane, 0, 0));
    }
    gpucoll_context_leave(visit);
    return status;
}

static gpucoll_status_t make_on_host(gpucoll_convoy_t *convoy, size_t bytes,
                                     gpucoll_region_t *region)
{
    gpucoll_segment_t *segment = &convoy->lane_on_host;

    GPUCOLL_TRY(gpucoll_segment_create(segment, bytes));
    gpucoll_locality_place_memory(convoy->context->device, segment->memory, bytes);
    *region = (gpucoll_region_t){segment->id, (uint64_t)segment->memory};
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_lanes_open(gpucoll_convoy_t *convoy)
{
    const size_t bytes = gpucoll_relay_lane_bytes(convoy->lane);
    gpucoll_region_t region = {0};
    gpucoll_status_t status = make_on_gpu(convoy, bytes, &region);

    if (gpucoll_seats_map(convoy, status, region, bytes, &convoy->lanes) == GPUCOLL_OK) {
        return GPUCOLL_OK;
    }
    gpucoll_lanes_close(convoy);
    status = make_on_host(convoy, bytes, &region);
    return gpucoll_seats_map(convoy, status, region, bytes, &convoy->lanes);
}

void gpucoll_lanes_close(gpucoll_convoy_t *convoy)
{
    gpucoll_seats_unmap(&convoy->lanes);
    gpucoll_segment_destroy(&convoy->lane_on_host);
    gpucoll_release_gpu_memory(convoy->context, convoy->lane_on_gpu,
                               gpucoll_relay_lane_bytes(convoy->lane));
    convoy->lane_on_gpu = 0;
}
