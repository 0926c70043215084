/*
 * A fused kernel in one phase, for the calls that fused_stage.c leaves: uneven blocks, gaps,
 * neighbours and scans. A rank's moves first send its blocks to slots in their receivers' scratch,
 * and then empty its own. An output block has the slot of its number, and a reduction one for each
 * source.
 */
#include "opal/mca/common/gpucoll/plan/fused_stage.h"

/* How many of a rank's slots the call may fill. */
static uint32_t slots_of(const gpucoll_shape_t *shape, int rank)
{
    if (gpucoll_pattern_scans(shape->pattern)) {
        return (uint32_t)rank + (shape->pattern == GPUCOLL_SCAN);
    }
    return shape->pattern == GPUCOLL_REDUCE_SCATTER
               ? (uint32_t)shape->size
               : shape->members[rank].sides[GPUCOLL_OUTPUT].count;
}

/* Returns the length of the input that fills it, or 0 if none does. */
static uint64_t find_sender(const gpucoll_shape_t *shape, gpucoll_place_t slot,
                            gpucoll_place_t *input)
{
    const gpucoll_place_t output = {slot.rank, GPUCOLL_OUTPUT, slot.block, 0};

    if (gpucoll_pattern_reduces(shape->pattern)) {
        *input = (gpucoll_place_t){
            (int)slot.block, GPUCOLL_INPUT,
            shape->pattern == GPUCOLL_REDUCE_SCATTER ? (uint32_t)slot.rank : 0, 0};
    } else if (!gpucoll_source_of(shape, output, input)) {
        return 0;
    }
    return gpucoll_block_bytes(shape, *input);
}

static uint32_t most_slots(const gpucoll_shape_t *shape)
{
    uint32_t most = 1;

    for (int rank = 0; rank < shape->size; rank++) {
        most = MAX(most, slots_of(shape, rank));
    }
    return most;
}

/* Only a neighbourhood's one block can have more receivers than the kernel's list has room for. */
static uint32_t most_sends(const gpucoll_shape_t *shape)
{
    uint32_t sends[GPUCOLL_MAX_FAN] = {0};
    uint32_t most = shape->pattern == GPUCOLL_BROADCAST ? (uint32_t)shape->size - 1 : 0;

    for (int rank = 0; rank < shape->size; rank++) {
        const gpucoll_blocks_t *sides = shape->members[rank].sides;

        most = MAX(most, sides[GPUCOLL_INPUT].count);
        for (uint32_t i = 0;
             shape->pattern == GPUCOLL_NEIGHBOR_ALLGATHER && i < sides[GPUCOLL_OUTPUT].count; i++) {
            const int sender = sides[GPUCOLL_OUTPUT].entries[i].neighbor.rank;

            if (sender >= 0 && ++sends[sender] > most) {
                most = sends[sender];
            }
        }
    }
    return most;
}

/* The unit in which the strided kernel would move a rank's blocks, or 0 if it cannot. */
static uint64_t strided_unit(const gpucoll_member_t *member)
{
    gpucoll_fused_layouts_t layouts = {.count = 1}; /* the contiguous one */
    uint64_t bits = GPUCOLL_VECTOR_BYTES;

    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        const gpucoll_blocks_t *blocks = &member->sides[side];

        if (blocks->bytes > UINT32_MAX) {
            return 0;
        }
        for (uint32_t i = 0; blocks->entries != NULL && i < blocks->count; i++) {
            const gpucoll_strides_t *strides = &blocks->entries[i].strides;

            if (gpucoll_fused_layout(&layouts, strides) == GPUCOLL_FUSED_LAYOUTS) {
                return 0;
            }
            bits |= strides->unit;
        }
    }
    return bits & -bits;
}

/*
 * A bounce packs each block once, and with all of a GPU's SMs. In a long call that outweighs its
 * launches if a root has most of the work, or if a block in small units is packed for each
 * receiver.
 */
static bool suits_gaps(const gpucoll_shape_t *shape, uint32_t parts)
{
    enum { MOST_SHORT_BYTES = 1 << 20, LEAST_REPEATED_UNIT = 8 };
    const bool is_long = parts * shape->bytes > MOST_SHORT_BYTES;
    const bool repeats =
        shape->pattern == GPUCOLL_ALLGATHER || shape->pattern == GPUCOLL_NEIGHBOR_ALLGATHER;
    const uint64_t least_unit = is_long && repeats ? LEAST_REPEATED_UNIT : 1;

    for (int rank = 0; rank < shape->size; rank++) {
        if (shape->members[rank].strided &&
            (strided_unit(&shape->members[rank]) < least_unit ||
             (is_long && gpucoll_pattern_has_root(shape->pattern)))) {
            return false;
        }
    }
    return true;
}

static gpucoll_fused_stage_t stage_for(const gpucoll_shape_t *shape)
{
    const gpucoll_fused_scratch_t scratch =
        gpucoll_fused_leased_scratch(shape, GPUCOLL_PROTOCOL_SIMPLE);

    return (gpucoll_fused_stage_t){
        .scratch = scratch,
        .cut = gpucoll_fused_cut_list(scratch, shape->bytes, most_slots(shape))};
}

bool gpucoll_fused_list_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                            gpucoll_effort_t *effort)
{
    if (!gpucoll_fused_is_possible(shape) ||
        (gpucoll_blocks_are_even(shape) && !gpucoll_pattern_scans(shape->pattern))) {
        return false;
    }
    const uint32_t parts = MAX(most_slots(shape), most_sends(shape));

    gpucoll_fused_count_effort(shape,
                               (gpucoll_fused_work_t){stage_for(shape).cut, shape->bytes, parts, 1},
                               choice, effort);
    return parts <= GPUCOLL_MAX_FAN && suits_gaps(shape, parts);
}

/* Each rank starts with the one after it, so that not all turn to one GPU at once. */
static void add_sends(const gpucoll_request_t *request)
{
    const gpucoll_shape_t *shape = request->shape;

    for (int distance = 1; distance <= shape->size; distance++) {
        gpucoll_place_t slot = {(request->rank + distance) % shape->size, GPUCOLL_SCRATCH, 0, 0};

        for (; slot.block < slots_of(shape, slot.rank); slot.block++) {
            gpucoll_place_t input;
            const uint64_t bytes = find_sender(shape, slot, &input);

            if (bytes > 0 && input.rank == request->rank) {
                gpucoll_schedule_add_move(request->schedule, bytes, false);
                gpucoll_schedule_add_place(request->schedule, GPUCOLL_INPUT, input);
                gpucoll_schedule_add_place(request->schedule, GPUCOLL_OUTPUT, slot);
            }
        }
    }
}

static void add_receives(const gpucoll_request_t *request)
{
    const gpucoll_shape_t *shape = request->shape;
    const int rank = request->rank;
    const uint32_t sources = gpucoll_pattern_reduces(shape->pattern) ? slots_of(shape, rank) : 1;
    gpucoll_place_t output = {rank, GPUCOLL_OUTPUT, 0, 0};

    for (; sources > 0 && output.block < shape->members[rank].sides[GPUCOLL_OUTPUT].count;
         output.block++) {
        const uint64_t bytes = gpucoll_received_bytes(shape, output);

        if (bytes > 0) {
            gpucoll_schedule_add_move(request->schedule, bytes, false);
            for (uint32_t i = 0; i < sources; i++) {
                gpucoll_schedule_add_place(
                    request->schedule, GPUCOLL_INPUT,
                    (gpucoll_place_t){rank, GPUCOLL_SCRATCH, output.block + i, 0});
            }
            gpucoll_schedule_add_place(request->schedule, GPUCOLL_OUTPUT, output);
        }
    }
}

void gpucoll_fused_list_build(const gpucoll_request_t *request)
{
    gpucoll_schedule_add_stage(request->schedule, GPUCOLL_STAGE_FUSED_LIST, GPUCOLL_PROTOCOL_SIMPLE,
                               true);
    request->schedule->fused = stage_for(request->shape);
    add_sends(request);
    add_receives(request);
    for (uint32_t i = 0; i < request->schedule->move_count; i++) {
        gpucoll_fused_note_length(&request->schedule->fused.cut, request->schedule->moves[i].bytes);
    }
}
