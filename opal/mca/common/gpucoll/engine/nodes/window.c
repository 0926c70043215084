/*
 * Where a window lies on this rank. It is read from and written to the program's buffers where it
 * can be. Otherwise it takes two regions of scratch: one for the rank's own data, one for the
 * rail's.
 */
#include "opal/mca/common/gpucoll/engine/nodes/nodes.h"

#include <sys/param.h>

static bool has_many_blocks(gpucoll_pattern_t pattern, gpucoll_space_t side)
{
    return pattern == (side == GPUCOLL_INPUT ? GPUCOLL_REDUCE_SCATTER : GPUCOLL_ALLGATHER);
}

static bool is_direct(const gpucoll_op_t *op, gpucoll_space_t side)
{
    const gpucoll_hierarchy_t *hierarchy = &op->track->nodes->hierarchy;
    const gpucoll_terms_t *terms = &hierarchy->terms;

    if (terms->pattern != op->call->pattern || !gpucoll_side_is_direct(op, side)) {
        return false;
    }
    if (has_many_blocks(terms->pattern, side)) {
        return terms->census->most_seats == 1;
    }
    /* Unless a step inside the node comes between, the rail takes the block for a whole stripe. */
    return !gpucoll_pattern_is_striped(terms->pattern) ||
           op->track->nodes->crossing.seats > terms->rails ||
           (hierarchy->seats_for_a_rail == 1 && op->call->sides[side].first.bytes == terms->bytes);
}

void gpucoll_window_choose_direct_sides(const gpucoll_op_t *op)
{
    for (gpucoll_space_t side = 0; side <= GPUCOLL_OUTPUT; side++) {
        op->track->nodes->crossing.direct[side] = is_direct(op, side);
    }
}

gpucoll_window_t gpucoll_window_of(const gpucoll_op_t *op, uint64_t number)
{
    const gpucoll_hierarchy_t *hierarchy = &op->track->nodes->hierarchy;
    const gpucoll_crossing_t *crossing = &op->track->nodes->crossing;
    const gpucoll_pattern_t pattern = hierarchy->terms.pattern;
    const uint64_t region_bytes = op->berth->size.window_bytes;
    const uint64_t own = op->berth->scratch + number % 2 * 2 * region_bytes;
    const uint64_t railed = own + region_bytes;
    uint64_t ends[] = {own, crossing->seats > 1 ? own : railed};
    gpucoll_window_t window = {.number = number};

    for (gpucoll_space_t side = 0; side <= GPUCOLL_OUTPUT; side++) {
        const gpucoll_side_t *blocks = &op->call->sides[side];

        if (crossing->direct[side]) {
            ends[side] = blocks->first.address + number * hierarchy->window_bytes;
            window.strides[side] = has_many_blocks(pattern, side) ? (uint64_t)blocks->stride : 0;
        }
    }
    window.source = ends[GPUCOLL_INPUT];
    window.target = ends[GPUCOLL_OUTPUT];
    if (pattern == GPUCOLL_BROADCAST) {
        window.rail[GPUCOLL_INPUT] = ends[op->call->sides[GPUCOLL_INPUT].count == 0] +
                                     (uint64_t)crossing->seat * hierarchy->slice_bytes;
    } else if (gpucoll_within_applies(op, GPUCOLL_COLLECTING)) {
        window.rail[GPUCOLL_INPUT] =
            railed +
            (pattern == GPUCOLL_ALLGATHER ? (uint64_t)crossing->node : 0) * hierarchy->stripe_bytes;
    } else {
        window.rail[GPUCOLL_INPUT] = window.source;
    }
    window.rail[GPUCOLL_OUTPUT] =
        gpucoll_within_applies(op, GPUCOLL_SPREADING) ? railed : window.target;
    return window;
}

/* The block starts `offset` bytes into the data that the windows are cut from. */
static void move_part(gpucoll_op_t *op, gpucoll_space_t side, uint64_t number,
                      gpucoll_block_t block, uint64_t offset, uint64_t scratch)
{
    const uint64_t window_bytes = op->track->nodes->hierarchy.window_bytes;
    const uint64_t start = MAX(number * window_bytes, offset);
    const uint64_t end =
        MIN((number + 1) * window_bytes, offset + gpucoll_wire_bytes(op, block.bytes));

    scratch += start - number * window_bytes;
    if (start < end) {
        gpucoll_packer_move(&op->track->nodes->crossing.packers[side],
                            &(gpucoll_parcel_t){block, start - offset, end - start, scratch,
                                                op->context != NULL ? scratch : 0});
    }
}

/* Seat by seat, since the blocks of one seat tend to be evenly spaced. */
static void move_stripes(gpucoll_op_t *op, gpucoll_space_t side, uint64_t number, uint64_t scratch)
{
    const gpucoll_hierarchy_t *hierarchy = &op->track->nodes->hierarchy;
    const gpucoll_census_t *census = hierarchy->terms.census;

    for (int seat = 0; seat < census->most_seats; seat++) {
        for (int node = 0; node < census->nodes; node++) {
            if (seat < gpucoll_seats_on(census, node)) {
                const uint32_t rank = (uint32_t)gpucoll_rank_in(census, node, seat);

                move_part(op, side, number, gpucoll_side_block(&op->call->sides[side], rank), 0,
                          scratch + gpucoll_hierarchy_place(hierarchy, node, seat));
            }
        }
    }
}

static uint64_t input_bytes_before(const gpucoll_op_t *op, int rank)
{
    uint64_t bytes = 0;

    for (int i = 0; i < rank; i++) {
        bytes += op->call->sides[GPUCOLL_INPUT].listed[i].bytes;
    }
    return bytes;
}

void gpucoll_window_pack(gpucoll_op_t *op, uint64_t number, gpucoll_space_t side)
{
    const gpucoll_pattern_t pattern = op->track->nodes->hierarchy.terms.pattern;
    const gpucoll_roster_t *roster = &op->track->team.roster;
    const gpucoll_window_t window = gpucoll_window_of(op, number);
    const uint64_t scratch = side == GPUCOLL_INPUT ? window.source : window.target;
    gpucoll_block_t block = op->call->sides[side].first;
    uint64_t offset = 0;

    if (has_many_blocks(pattern, side)) {
        move_stripes(op, side, number, scratch);
        return;
    }
    /* Uneven blocks are reduced as one, of which each rank keeps its own part. */
    if (pattern != op->call->pattern && side == GPUCOLL_INPUT) {
        block.bytes = input_bytes_before(op, roster->size);
    } else if (pattern != op->call->pattern) {
        offset = gpucoll_wire_bytes(op, input_bytes_before(op, roster->rank));
    }
    move_part(op, side, number, block, offset, scratch);
}
