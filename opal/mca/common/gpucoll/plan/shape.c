#include "opal/mca/common/gpucoll/plan/algorithm.h"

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

bool gpucoll_blocks_are_even(const gpucoll_shape_t *shape)
{
    for (int rank = 0; rank < shape->size; rank++) {
        for (int side = 0; side < GPUCOLL_SIDES; side++) {
            const gpucoll_blocks_t *blocks = &shape->members[rank].sides[side];

            if (blocks->count > 0 && (blocks->entries != NULL || blocks->bytes != shape->bytes)) {
                return false;
            }
        }
    }
    return true;
}

bool gpucoll_all_reach_own_buffers(const gpucoll_shape_t *shape)
{
    for (int rank = 0; rank < shape->size; rank++) {
        const gpucoll_member_t *member = &shape->members[rank];

        if (member->gpu == GPUCOLL_NO_GPU || gpucoll_has_host_buffer(member)) {
            return false;
        }
    }
    return true;
}

bool gpucoll_all_are_contiguous(const gpucoll_shape_t *shape)
{
    for (int rank = 0; rank < shape->size; rank++) {
        if (shape->members[rank].strided) {
            return false;
        }
    }
    return true;
}

bool gpucoll_scatters_in_place(const gpucoll_shape_t *shape)
{
    for (int rank = 0; shape->pattern == GPUCOLL_REDUCE_SCATTER && rank < shape->size; rank++) {
        if (shape->members[rank].in_place) {
            return true;
        }
    }
    return false;
}

uint32_t gpucoll_leaders_below(const gpucoll_shape_t *shape, int end)
{
    uint32_t count = 0;

    for (int rank = 0; rank < end; rank++) {
        count += gpucoll_leads(shape->members, rank);
    }
    return count;
}
