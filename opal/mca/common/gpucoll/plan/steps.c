/* What algorithms in steps share: the number of channels, and chunks that fit the FIFOs' slots. */
#include "opal/mca/common/gpucoll/plan/algorithm.h"

#include "kernels/arguments.h"

enum {
    CHUNK_ALIGNMENT = 512,
    DEFAULT_MAX_CHANNELS = 32,
    LL_CHUNK_BYTES = GPUCOLL_STEPS_LL_THREADS * GPUCOLL_VECTOR_BYTES,
    LL_SLOT_BYTES = GPUCOLL_STEPS_LL_THREADS * GPUCOLL_PACKET_BYTES,
    LL_BYTES_WORTH_A_CHANNEL = 2 << 10,
    SIMPLE_BYTES_WORTH_A_CHANNEL = 16 << 10,
};

static uint32_t slot_bytes(const gpucoll_choice_t *choice, uint32_t links)
{
    if (choice->protocol == GPUCOLL_PROTOCOL_LL) {
        return LL_SLOT_BYTES;
    }
    const uint32_t share =
        GPUCOLL_LANE_BULK_BYTES / ((uint32_t)choice->channels * links * GPUCOLL_FIFO_SLOTS);
    return share - share % CHUNK_ALIGNMENT;
}

static uint32_t loop_count(const gpucoll_choice_t *choice, uint64_t stripe_bytes, uint32_t links)
{
    const uint64_t largest_chunk =
        choice->protocol == GPUCOLL_PROTOCOL_LL ? LL_CHUNK_BYTES : slot_bytes(choice, links);
    return (uint32_t)howmany(stripe_bytes, largest_chunk * (uint64_t)choice->channels);
}

bool gpucoll_steps_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                       uint64_t stripe_bytes, uint32_t stripes, uint32_t links)
{
    const bool ll = choice->protocol == GPUCOLL_PROTOCOL_LL;
    const uint64_t worthwhile =
        howmany(stripe_bytes, ll ? LL_BYTES_WORTH_A_CHANNEL : SIMPLE_BYTES_WORTH_A_CHANNEL);
    const int asked = shape->preferences->channels;
    /* Blocks that wait for each other must all be resident, those of a GPU's other ranks too. */
    uint64_t channels = MIN(asked > 0 ? asked : DEFAULT_MAX_CHANNELS, shape->sm_count);

    if (shape->size == 1 || !gpucoll_all_run_kernels(shape)) {
        return false;
    }
    if (ll) {
        channels =
            MIN(channels, GPUCOLL_LANE_PACKET_BYTES / (links * GPUCOLL_FIFO_SLOTS * LL_SLOT_BYTES));
    }
    choice->channels = (int)MAX(1, MIN(channels, worthwhile));
    choice->uses_lanes = true;
    /* No algorithm sends a stripe over one link more than twice. */
    choice->sequence_span = 2 * (uint64_t)stripes * loop_count(choice, stripe_bytes, links);
    return true;
}

gpucoll_program_t *gpucoll_steps_begin(const gpucoll_request_t *request, uint64_t stripe_bytes,
                                       uint32_t stripes, uint32_t links)
{
    const gpucoll_choice_t *choice = request->choice;
    gpucoll_program_t *program = &request->schedule->program;
    const uint32_t loops = loop_count(choice, stripe_bytes, links);
    const uint64_t even_chunk = howmany(stripe_bytes, (uint64_t)loops * (uint64_t)choice->channels);

    gpucoll_schedule_add_stage(request->schedule, GPUCOLL_STAGE_STEPS, choice->protocol, true);
    for (gpucoll_space_t side = 0; side <= GPUCOLL_OUTPUT; side++) {
        request->schedule->program_places[side] = (gpucoll_place_t){request->rank, side, 0, 0};
    }
    *program = (gpucoll_program_t){.input_end = UINT64_MAX,
                                   .stripes = stripes,
                                   .chunk_bytes = (uint32_t)roundup(even_chunk, CHUNK_ALIGNMENT),
                                   .channels = (uint32_t)choice->channels,
                                   .loops = loops,
                                   .links = links};
    /* Slots no larger than needed keep a FIFO in the L2 cache. */
    program->slot_bytes =
        choice->protocol == GPUCOLL_PROTOCOL_LL ? LL_SLOT_BYTES : program->chunk_bytes;
    return program;
}

gpucoll_route_t *gpucoll_steps_add_route(gpucoll_program_t *program)
{
    gpucoll_route_t *route = &program->routes[program->route_count++];

    for (int link = 0; link < GPUCOLL_MAX_LINKS; link++) {
        route->from[link].rank = -1;
        route->to[link].rank = -1;
    }
    return route;
}

void gpucoll_steps_add_phase(const gpucoll_program_t *program, gpucoll_route_t *route,
                             gpucoll_phase_t phase)
{
    if (phase.steps > 0) {
        route->phases[route->phase_count++] = phase;
        route->turns = MAX(route->turns, program->loops + phase.lag);
    }
}
