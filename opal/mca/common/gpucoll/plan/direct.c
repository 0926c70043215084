/*
 * Direct, zero-copy: workers load from the ranks' inputs and store into their outputs. A collective
 * with one flow of data is cut into a slice for each worker; of several flows, each goes to the
 * worker of a rank that it touches. No two moves write the same bytes or read what another writes.
 *
 * Nothing waits on the GPU: one round in the control segment says that every input is ready, and
 * the next that every output is. copy_engine makes the same moves, by copies.
 */
#include "opal/mca/common/gpucoll/plan/algorithm.h"

/* At most: blocks may be shorter than the longest. */
static uint64_t blocks_that_travel(const gpucoll_shape_t *shape)
{
    const uint64_t others = (uint64_t)shape->size - 1;

    switch (shape->pattern) {
    case GPUCOLL_ALLGATHER:
    case GPUCOLL_ALLTOALL:
    case GPUCOLL_REDUCE_SCATTER:
        return others * (uint64_t)shape->size;
    case GPUCOLL_NEIGHBOR_ALLGATHER:
    case GPUCOLL_NEIGHBOR_ALLTOALL:
        return others * MAX(1, shape->members[0].sides[GPUCOLL_OUTPUT].count);
    default:
        return others;
    }
}

static bool fit_for(int workers, const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                    gpucoll_effort_t *effort)
{
    const double blocks = (double)blocks_that_travel(shape);
    const bool through_root = shape->pattern == GPUCOLL_GATHER || shape->pattern == GPUCOLL_SCATTER;
    const bool copies = choice->algorithm == GPUCOLL_ALGORITHM_COPY_ENGINE;

    if (shape->size > GPUCOLL_MAX_FAN || (copies && !gpucoll_all_are_contiguous(shape))) {
        return false;
    }
    choice->workers = workers;
    effort->launchers = workers;
    effort->copies =
        copies ? 1 + blocks / (gpucoll_pattern_has_one_block(shape->pattern) ? 1 : workers) : 0;
    effort->traffic = GPUCOLL_TO_ALL;
    effort->hops = 1;
    effort->link_bytes = blocks * (double)shape->bytes / (through_root ? 1 : workers);
    if (gpucoll_pattern_has_one_block(shape->pattern) && workers > 1) {
        effort->link_bytes *= 2; /* our own slice, and our part of the others' */
    }
    gpucoll_bounce_fit(shape, choice, effort);
    return true;
}

bool gpucoll_direct_alone_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                              gpucoll_effort_t *effort)
{
    return fit_for(1, shape, choice, effort);
}

bool gpucoll_direct_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                        gpucoll_effort_t *effort)
{
    const int workers = gpucoll_share_workers_below(shape, shape->size);

    return workers > 1 && fit_for(workers, shape, choice, effort);
}

/* Every rank that has this side. */
static void add_all(const gpucoll_request_t *request, gpucoll_space_t side, uint32_t block,
                    uint64_t offset)
{
    const gpucoll_shape_t *shape = request->shape;
    /* The last rank's input is in no result of an exscan. */
    const int end = shape->size - (shape->pattern == GPUCOLL_EXSCAN && side == GPUCOLL_INPUT);

    for (gpucoll_place_t place = {0, side, block, offset}; place.rank < end; place.rank++) {
        if (shape->members[place.rank].sides[side].count > 0 &&
            (side == GPUCOLL_INPUT || gpucoll_received_bytes(shape, place) > 0)) {
            gpucoll_schedule_add_place(request->schedule, side, place);
        }
    }
}

static void add_slice(const gpucoll_request_t *request, int worker)
{
    const gpucoll_shape_t *shape = request->shape;
    const gpucoll_place_t whole = {.rank = shape->pattern == GPUCOLL_BROADCAST ? shape->root : 0};
    const uint64_t bytes = gpucoll_fragment_part(request, gpucoll_block_bytes(shape, whole));
    const uint64_t slice = gpucoll_slice_bytes(bytes, (uint64_t)request->choice->workers);
    const uint64_t start = (uint64_t)worker * slice;
    const uint64_t offset = gpucoll_fragment_start(request) + start;

    if (start >= bytes || (shape->pattern == GPUCOLL_EXSCAN && shape->size == 1)) {
        return;
    }
    gpucoll_schedule_add_move(request->schedule, MIN(slice, bytes - start),
                              gpucoll_pattern_scans(shape->pattern));
    add_all(request, GPUCOLL_INPUT, 0, offset);
    if (shape->pattern == GPUCOLL_REDUCE_LOCAL) {
        gpucoll_schedule_add_place(request->schedule, GPUCOLL_INPUT,
                                   (gpucoll_place_t){0, GPUCOLL_OUTPUT, 0, offset});
    }
    add_all(request, GPUCOLL_OUTPUT, 0, offset);
}

/* Opens a move of this pass's part of a block, if there is any and it falls to this worker. */
static bool begin_flow(const gpucoll_request_t *request, int worker, int owner,
                       uint64_t block_bytes)
{
    const uint64_t bytes = gpucoll_fragment_part(request, block_bytes);

    if (bytes == 0 || (request->choice->workers > 1 &&
                       gpucoll_share_worker_for(request->shape, owner) != worker)) {
        return false;
    }
    gpucoll_schedule_add_move(request->schedule, bytes, false);
    return true;
}

static void add_flows_of(const gpucoll_request_t *request, int worker, int rank)
{
    const gpucoll_shape_t *shape = request->shape;
    const uint64_t offset = gpucoll_fragment_start(request);
    gpucoll_place_t input = {rank, GPUCOLL_INPUT, 0, offset};
    gpucoll_place_t output = {rank, GPUCOLL_OUTPUT, 0, offset};

    if (shape->pattern == GPUCOLL_ALLGATHER) {
        if (begin_flow(request, worker, rank, gpucoll_block_bytes(shape, input))) {
            gpucoll_schedule_add_place(request->schedule, GPUCOLL_INPUT, input);
            add_all(request, GPUCOLL_OUTPUT, (uint32_t)rank, offset);
        }
    } else if (shape->pattern == GPUCOLL_REDUCE_SCATTER) {
        if (begin_flow(request, worker, rank, gpucoll_block_bytes(shape, output))) {
            add_all(request, GPUCOLL_INPUT, (uint32_t)rank, offset);
            gpucoll_schedule_add_place(request->schedule, GPUCOLL_OUTPUT, output);
        }
    } else {
        for (; output.block < shape->members[rank].sides[GPUCOLL_OUTPUT].count; output.block++) {
            if (gpucoll_source_of(shape, output, &input) &&
                begin_flow(request, worker, shape->pattern == GPUCOLL_SCATTER ? rank : input.rank,
                           gpucoll_block_bytes(shape, input))) {
                gpucoll_schedule_add_place(request->schedule, GPUCOLL_INPUT, input);
                gpucoll_schedule_add_place(request->schedule, GPUCOLL_OUTPUT, output);
            }
        }
    }
}

static void add_stage(const gpucoll_request_t *request)
{
    const gpucoll_pattern_t pattern = request->shape->pattern;
    const int worker = gpucoll_share_worker_index(request->shape, request->rank);

    gpucoll_schedule_add_stage(request->schedule, GPUCOLL_STAGE_MOVE, GPUCOLL_PROTOCOL_SIMPLE,
                               true);
    if (worker < 0 || worker >= request->choice->workers) {
        return;
    }
    if (gpucoll_pattern_has_one_block(pattern)) {
        add_slice(request, worker);
        return;
    }
    for (int rank = 0; rank < request->shape->size; rank++) {
        add_flows_of(request, worker, rank);
    }
}

void gpucoll_direct_build(const gpucoll_request_t *request)
{
    gpucoll_bounce_around(request, add_stage);
}
