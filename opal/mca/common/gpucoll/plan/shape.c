#include "opal/mca/common/gpucoll/plan/shape.h"

static bool neighbor_source(const gpucoll_shape_t *shape, gpucoll_place_t output,
                            gpucoll_place_t *input)
{
    const gpucoll_neighbor_t from =
        shape->members[output.rank].sides[GPUCOLL_OUTPUT].entries[output.block].neighbor;

    input->rank = from.rank;
    if (from.rank < 0 || shape->pattern == GPUCOLL_NEIGHBOR_ALLGATHER) {
        return from.rank >= 0;
    }
    const gpucoll_blocks_t *sent = &shape->members[from.rank].sides[GPUCOLL_INPUT];
    for (; input->block < sent->count; input->block++) {
        const gpucoll_neighbor_t to = sent->entries[input->block].neighbor;
        if (to.rank == output.rank && to.tag == from.tag) {
            return true;
        }
    }
    return false;
}

bool gpucoll_source_of(const gpucoll_shape_t *shape, gpucoll_place_t output, gpucoll_place_t *input)
{
    const gpucoll_pattern_t pattern = shape->pattern;

    *input = (gpucoll_place_t){.space = GPUCOLL_INPUT, .offset = output.offset};
    if (pattern == GPUCOLL_NEIGHBOR_ALLGATHER || pattern == GPUCOLL_NEIGHBOR_ALLTOALL) {
        return neighbor_source(shape, output, input);
    }
    input->rank = pattern == GPUCOLL_BROADCAST || pattern == GPUCOLL_SCATTER ? shape->root
                                                                             : (int)output.block;
    input->block =
        pattern == GPUCOLL_SCATTER || pattern == GPUCOLL_ALLTOALL ? (uint32_t)output.rank : 0;
    return input->rank != output.rank || !shape->members[output.rank].in_place;
}

uint64_t gpucoll_received_bytes(const gpucoll_shape_t *shape, gpucoll_place_t output)
{
    gpucoll_place_t input;

    if (gpucoll_pattern_reduces(shape->pattern)) {
        return gpucoll_block_bytes(shape, output);
    }
    return gpucoll_source_of(shape, output, &input) ? gpucoll_block_bytes(shape, input) : 0;
}
