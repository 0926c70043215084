/*
 * Pipelined chain: chunks pass from each rank to the next, from the root or towards it, or for a
 * scan from the first rank to the last. A step reads a chunk before it writes that chunk: safe in
 * place.
 *
 * Reduce_scatter is one chain towards each rank in turn. Exscan first hands every input to the next
 * rank's output, and then scans those.
 */
#include "opal/mca/common/gpucoll/plan/algorithm.h"

enum { CHAIN_LINK = 1 };

bool gpucoll_chain_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                       gpucoll_effort_t *effort)
{
    choice->passes = shape->pattern == GPUCOLL_EXSCAN ? 2 : 1;
    for (int rank = 0; shape->pattern == GPUCOLL_REDUCE_SCATTER && rank < shape->size; rank++) {
        /* A rank's result would land on inputs that later chains have yet to read. */
        if (shape->members[rank].in_place) {
            return false;
        }
        choice->passes = (uint64_t)shape->size;
    }
    effort->spins = true;
    effort->launches = (double)choice->passes;
    effort->hops = effort->launches * (shape->size - 1);
    effort->link_bytes = effort->launches * (double)shape->bytes;
    return gpucoll_steps_fit(shape, choice, shape->bytes, 1, 1);
}

static int first_rank(const gpucoll_request_t *request)
{
    switch (request->shape->pattern) {
    case GPUCOLL_BROADCAST:
        return request->shape->root;
    case GPUCOLL_REDUCE:
        return request->shape->root + 1;
    case GPUCOLL_REDUCE_SCATTER:
        return (int)request->pass + 1;
    default:
        return 0;
    }
}

void gpucoll_chain_build(const gpucoll_request_t *request)
{
    const gpucoll_shape_t *shape = request->shape;
    const int size = shape->size;
    const int position = (request->rank + size - first_rank(request)) % size;
    const bool first = position == 0;
    const bool last = position == size - 1;
    gpucoll_program_t *program = gpucoll_steps_begin(request, shape->bytes, 1, 1);
    gpucoll_route_t *route = gpucoll_steps_add_route(program);
    gpucoll_place_t *input = &request->schedule->program_places[GPUCOLL_INPUT];
    gpucoll_phase_t phase = {.action = {.receives = first ? 0 : CHAIN_LINK,
                                        .sends = last ? 0 : CHAIN_LINK,
                                        .reads_input = true},
                             .steps = 1};

    route->from[0].rank = (request->rank + size - 1) % size;
    route->to[0].rank = (request->rank + 1) % size;
    input->block = shape->pattern == GPUCOLL_REDUCE_SCATTER ? (uint32_t)request->pass : 0;
    phase.bytes = gpucoll_block_bytes(
        shape, (gpucoll_place_t){first_rank(request) % size, GPUCOLL_INPUT, input->block, 0});

    if (shape->pattern == GPUCOLL_BROADCAST) {
        phase.action.reads_input = first;
        phase.action.writes_output = !first;
    } else if (shape->pattern != GPUCOLL_EXSCAN) {
        phase.action.writes_output = last || shape->pattern == GPUCOLL_SCAN;
    } else if (request->pass == 0) {
        gpucoll_steps_add_phase(
            program, route,
            (gpucoll_phase_t){.action = {.sends = CHAIN_LINK, .reads_input = true},
                              .steps = !last,
                              .bytes = phase.bytes});
        phase.action = (gpucoll_action_t){.receives = CHAIN_LINK, .writes_output = true};
        phase.steps = !first;
    } else {
        input->space = GPUCOLL_OUTPUT;
        phase.action.receives = position > 1 ? CHAIN_LINK : 0;
        phase.action.writes_output = true;
        phase.steps = !first;
    }
    gpucoll_steps_add_phase(program, route, phase);
}
