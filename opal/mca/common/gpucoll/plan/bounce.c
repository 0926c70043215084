/*
 * Bouncing: copy in, meet, the algorithm's own stage, meet, copy out. Input and output have slots
 * of their own in the lane. The next pass may refill the input slot at once, since all reads of it
 * ended at the second meeting, and peers write the output slot again only after the next first one.
 */
#include "opal/mca/common/gpucoll/plan/algorithm.h"

enum { SLOT_ALIGNMENT = 512 };

bool gpucoll_bounce_applies(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice, int rank,
                            gpucoll_space_t side)
{
    const gpucoll_reach_t reach = shape->members[rank].reach[side];

    if (reach == GPUCOLL_REACH_OWN) {
        return choice->workers > 1 || gpucoll_share_worker_index(shape, rank) != 0;
    }
    return reach == GPUCOLL_REACH_HOST;
}

void gpucoll_bounce_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                        gpucoll_effort_t *effort)
{
    for (int rank = 0; rank < shape->size; rank++) {
        choice->uses_lanes |= gpucoll_bounce_applies(shape, choice, rank, GPUCOLL_INPUT) ||
                              gpucoll_bounce_applies(shape, choice, rank, GPUCOLL_OUTPUT);
    }
    if (choice->uses_lanes) {
        const uint64_t slot_bytes = GPUCOLL_LANE_BULK_BYTES / GPUCOLL_SIDES;
        choice->window_bytes = slot_bytes - slot_bytes % SLOT_ALIGNMENT;
        choice->passes = howmany(shape->bytes, choice->window_bytes);
        effort->launches = 3.0 * (double)choice->passes;
        effort->local_bytes += 2.0 * (double)shape->bytes;
    }
}

static gpucoll_place_t in_lane(const gpucoll_request_t *request, gpucoll_place_t place)
{
    const uint64_t slot = GPUCOLL_LANE_BULK_OFFSET + place.space * request->choice->window_bytes;
    return (gpucoll_place_t){place.rank, GPUCOLL_LANE,
                             slot + place.offset - gpucoll_window_start(request)};
}

static void add_copy_stage(const gpucoll_request_t *request, gpucoll_space_t side)
{
    gpucoll_schedule_t *schedule = request->schedule;
    const gpucoll_place_t own = {request->rank, side, gpucoll_window_start(request)};
    const bool inwards = side == GPUCOLL_INPUT;

    gpucoll_schedule_add_stage(schedule, GPUCOLL_STAGE_MOVE, GPUCOLL_PROTOCOL_SIMPLE, inwards);
    if (gpucoll_bounce_applies(request->shape, request->choice, request->rank, side)) {
        gpucoll_schedule_add_move(schedule, gpucoll_window_part(request, request->shape->bytes));
        gpucoll_schedule_add_source(schedule, inwards ? own : in_lane(request, own));
        gpucoll_schedule_add_destination(schedule, inwards ? in_lane(request, own) : own);
    }
}

void gpucoll_bounce_around(const gpucoll_request_t *request,
                           void (*add_stage)(const gpucoll_request_t *request))
{
    gpucoll_schedule_t *schedule = request->schedule;

    if (!request->choice->uses_lanes) {
        add_stage(request);
        return;
    }
    add_copy_stage(request, GPUCOLL_INPUT);
    const uint32_t first_place = schedule->place_count;
    add_stage(request);
    for (uint32_t i = first_place; i < schedule->place_count; i++) {
        gpucoll_place_t *place = &schedule->places[i];
        if (gpucoll_bounce_applies(request->shape, request->choice, place->rank, place->space)) {
            *place = in_lane(request, *place);
        }
    }
    add_copy_stage(request, GPUCOLL_OUTPUT);
}
