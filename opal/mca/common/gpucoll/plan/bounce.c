/*
 * Bouncing: copy in, meet, the algorithm's own stage, meet, copy out. Every block has a slot of its
 * own in the scratch buffer, but a call of one block works in place there. All reads of a slot end
 * at the second meeting, and peers write one again only after the next first one. So a pass ends
 * with the next one's copy in, and a rank that shares its GPU makes both copies in one time slice.
 *
 * The copies pack and unpack. They also make it safe to exchange, or to reduce and scatter, in
 * place: by the time a fragment is written, whatever lay there has been read.
 */
#include "opal/mca/common/gpucoll/plan/algorithm.h"

bool gpucoll_bounce_applies(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice, int rank,
                            gpucoll_space_t side)
{
    const gpucoll_member_t *member = &shape->members[rank];
    const gpucoll_reach_t reach = member->sides[side].reach;
    const gpucoll_pattern_t overlapping =
        side == GPUCOLL_INPUT ? GPUCOLL_ALLTOALL : GPUCOLL_REDUCE_SCATTER;

    if (reach == GPUCOLL_REACH_HOST || (member->in_place && shape->pattern == overlapping)) {
        return reach != GPUCOLL_REACH_NONE;
    }
    return reach == GPUCOLL_REACH_OWN &&
           (choice->workers > 1 || gpucoll_share_worker_index(shape, rank) != 0);
}

static bool applies_to_rank(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice, int rank)
{
    return gpucoll_bounce_applies(shape, choice, rank, GPUCOLL_INPUT) ||
           gpucoll_bounce_applies(shape, choice, rank, GPUCOLL_OUTPUT);
}

bool gpucoll_bounce_is_needed(const gpucoll_shape_t *shape)
{
    const gpucoll_choice_t alone = {.workers = 1};

    for (int rank = 0; rank < shape->size; rank++) {
        if (applies_to_rank(shape, &alone, rank)) {
            return true;
        }
    }
    return false;
}

static uint32_t first_output_slot(const gpucoll_shape_t *shape, int rank)
{
    return gpucoll_pattern_has_one_block(shape->pattern)
               ? 0
               : shape->members[rank].sides[GPUCOLL_INPUT].count;
}

void gpucoll_bounce_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                        gpucoll_effort_t *effort)
{
    uint64_t slots = 0;
    uint64_t blocks = 0;

    for (int rank = 0; rank < shape->size; rank++) {
        const gpucoll_blocks_t *sides = shape->members[rank].sides;
        if (applies_to_rank(shape, choice, rank)) {
            slots =
                MAX(slots, MAX(1, first_output_slot(shape, rank) + sides[GPUCOLL_OUTPUT].count));
            blocks = MAX(blocks, sides[GPUCOLL_INPUT].count + sides[GPUCOLL_OUTPUT].count);
        }
    }
    if (slots > 0) {
        const uint64_t slot_bytes = GPUCOLL_SCRATCH_DATA_BYTES / slots;
        choice->uses_scratch = true;
        choice->fragment_bytes = slot_bytes - slot_bytes % GPUCOLL_CUT_ALIGNMENT;
        choice->passes = howmany(shape->bytes, choice->fragment_bytes);
        effort->launches = 3;
        effort->link_bytes /= (double)choice->passes;
        effort->local_bytes = (double)(blocks * shape->bytes) / (double)choice->passes;
    }
}

static gpucoll_place_t in_scratch(const gpucoll_request_t *request, gpucoll_place_t place)
{
    const uint64_t slot =
        place.block +
        (place.space == GPUCOLL_OUTPUT ? first_output_slot(request->shape, place.rank) : 0);

    return (gpucoll_place_t){.rank = place.rank,
                             .space = GPUCOLL_SCRATCH,
                             .offset = GPUCOLL_SCRATCH_DATA_OFFSET +
                                       slot * request->choice->fragment_bytes + place.offset -
                                       gpucoll_fragment_start(request)};
}

static void add_copy_stage(const gpucoll_request_t *request, gpucoll_space_t side)
{
    const gpucoll_shape_t *shape = request->shape;
    gpucoll_schedule_t *schedule = request->schedule;
    gpucoll_place_t own = {request->rank, side, 0, gpucoll_fragment_start(request)};
    const bool inwards = side == GPUCOLL_INPUT;

    gpucoll_schedule_add_stage(schedule, GPUCOLL_STAGE_MOVE, GPUCOLL_PROTOCOL_SIMPLE, inwards);
    if (!gpucoll_bounce_applies(shape, request->choice, request->rank, side)) {
        return;
    }
    for (; own.block < shape->members[own.rank].sides[side].count; own.block++) {
        const uint64_t bytes =
            gpucoll_fragment_part(request, inwards ? gpucoll_block_bytes(shape, own)
                                                   : gpucoll_received_bytes(shape, own));
        if (bytes > 0) {
            gpucoll_schedule_add_move(schedule, bytes, false);
            gpucoll_schedule_add_place(schedule, GPUCOLL_INPUT,
                                       inwards ? own : in_scratch(request, own));
            gpucoll_schedule_add_place(schedule, GPUCOLL_OUTPUT,
                                       inwards ? in_scratch(request, own) : own);
        }
    }
}

void gpucoll_bounce_around(const gpucoll_request_t *request,
                           void (*add_stage)(const gpucoll_request_t *request))
{
    gpucoll_schedule_t *schedule = request->schedule;

    if (!request->choice->uses_scratch) {
        add_stage(request);
        return;
    }
    if (request->pass == 0) {
        add_copy_stage(request, GPUCOLL_INPUT);
    }
    const uint32_t first_place = schedule->place_count;
    add_stage(request);
    for (uint32_t i = first_place; i < schedule->place_count; i++) {
        gpucoll_place_t *place = &schedule->places[i];
        if (gpucoll_bounce_applies(request->shape, request->choice, place->rank, place->space)) {
            *place = in_scratch(request, *place);
        }
    }
    add_copy_stage(request, GPUCOLL_OUTPUT);
    gpucoll_request_t next = *request;

    if (++next.pass < request->choice->passes) {
        add_copy_stage(&next, GPUCOLL_INPUT);
    }
}
