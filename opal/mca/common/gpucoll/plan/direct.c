/*
 * Direct, zero-copy: each worker reduces one slice out of all ranks' inputs and stores it into all
 * outputs. Slices do not overlap, so it is safe in place. Nothing waits on the GPU: the ballot says
 * that every input is ready, and the closing meeting that every output is.
 */
#include "opal/mca/common/gpucoll/plan/algorithm.h"

enum {
    SLICE_ALIGNMENT = 512,
    /* What a link moves in the time that another rank's launch adds. */
    BYTES_WORTH_A_WORKER = 1 << 20,
};

bool gpucoll_direct_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                        gpucoll_effort_t *effort)
{
    const uint64_t remote_bytes = shape->bytes * (uint64_t)(shape->size - 1);
    const int available = gpucoll_share_worker_count(shape);

    if (shape->size > GPUCOLL_MAX_FAN) {
        return false;
    }
    choice->workers = remote_bytes > BYTES_WORTH_A_WORKER ? available : 1;
    effort->hops = 1;
    /* With several workers, a link carries our loads' answers and the others' stores together. */
    effort->link_bytes = (double)remote_bytes * MIN(2, choice->workers) / choice->workers;
    gpucoll_bounce_fit(shape, choice, effort);
    return true;
}

static void add_slice_stage(const gpucoll_request_t *request)
{
    gpucoll_schedule_t *schedule = request->schedule;
    const int worker = gpucoll_share_worker_index(request->shape, request->rank);
    const uint64_t bytes = gpucoll_window_part(request, request->shape->bytes);
    const uint64_t slice =
        roundup(howmany(bytes, (uint64_t)request->choice->workers), SLICE_ALIGNMENT);

    gpucoll_schedule_add_stage(schedule, GPUCOLL_STAGE_MOVE, GPUCOLL_PROTOCOL_SIMPLE, true);
    if (worker < 0 || (uint64_t)worker * slice >= bytes) {
        return;
    }
    const uint64_t start = (uint64_t)worker * slice;
    const uint64_t offset = gpucoll_window_start(request) + start;

    gpucoll_schedule_add_move(schedule, MIN(slice, bytes - start));
    for (int rank = 0; rank < request->shape->size; rank++) {
        gpucoll_schedule_add_source(schedule, (gpucoll_place_t){rank, GPUCOLL_INPUT, offset});
    }
    for (int rank = 0; rank < request->shape->size; rank++) {
        gpucoll_schedule_add_destination(schedule, (gpucoll_place_t){rank, GPUCOLL_OUTPUT, offset});
    }
}

void gpucoll_direct_build(const gpucoll_request_t *request)
{
    gpucoll_bounce_around(request, add_slice_stage);
}
