/*
 * Pairwise: in each pass the ranks pair off and exchange one block, until every rank has met every
 * rank, itself included. A chunk is sent before the partner's arrives in its place: safe in place.
 * Neighbours that are joined several times meet that often.
 */
#include "opal/mca/common/gpucoll/plan/algorithm.h"

enum { PAIR_LINK = 1 };

/* The `nth` block that `to` gets from `from`. Returns its length, or 0 if there is none. */
static uint64_t find_transfer(const gpucoll_shape_t *shape, int from, int to, uint64_t nth,
                              gpucoll_place_t *input, gpucoll_place_t *output)
{
    *output = (gpucoll_place_t){.rank = to, .space = GPUCOLL_OUTPUT};
    for (; output->block < shape->members[to].sides[GPUCOLL_OUTPUT].count; output->block++) {
        if (gpucoll_source_of(shape, *output, input) && input->rank == from &&
            gpucoll_block_bytes(shape, *input) > 0 && nth-- == 0) {
            return gpucoll_block_bytes(shape, *input);
        }
    }
    return 0;
}

static uint64_t most_blocks_between_two(const gpucoll_shape_t *shape)
{
    gpucoll_place_t input;
    gpucoll_place_t output;
    uint64_t most = 1;

    for (int to = 0; shape->pattern >= GPUCOLL_NEIGHBOR_ALLGATHER && to < shape->size; to++) {
        const gpucoll_blocks_t *received = &shape->members[to].sides[GPUCOLL_OUTPUT];

        for (uint32_t i = 0; i < received->count; i++) {
            while (find_transfer(shape, received->entries[i].neighbor.rank, to, most, &input,
                                 &output) > 0) {
                most++;
            }
        }
    }
    return most;
}

bool gpucoll_pairwise_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                          gpucoll_effort_t *effort)
{
    choice->passes = (uint64_t)shape->size * most_blocks_between_two(shape);
    effort->traffic = GPUCOLL_TO_ANY;
    effort->hops = 1;
    effort->steps = 2;
    effort->stripe_bytes = shape->bytes;
    effort->link_bytes = (double)shape->bytes;
    return gpucoll_steps_fit(shape, effort);
}

void gpucoll_pairwise_build(const gpucoll_request_t *request)
{
    const gpucoll_shape_t *shape = request->shape;
    const uint64_t size = (uint64_t)shape->size;
    const int partner = (int)((request->pass + size - (uint64_t)request->rank) % size);
    gpucoll_program_t *program = gpucoll_steps_begin(request);
    gpucoll_route_t *route = gpucoll_steps_add_route(program);
    gpucoll_place_t *places = request->schedule->program_places;
    gpucoll_place_t input;
    gpucoll_place_t output;

    route->from[0].rank = partner;
    route->to[0].rank = partner;
    uint64_t bytes =
        find_transfer(shape, request->rank, partner, request->pass / size, &input, &output);
    if (bytes > 0) {
        places[GPUCOLL_INPUT] = input;
        gpucoll_steps_add_phase(
            program, route,
            (gpucoll_phase_t){
                .action = {.sends = PAIR_LINK, .reads_input = true}, .steps = 1, .bytes = bytes});
    }
    bytes = find_transfer(shape, partner, request->rank, request->pass / size, &input, &output);
    if (bytes > 0) {
        places[GPUCOLL_OUTPUT] = output;
        gpucoll_steps_add_phase(
            program, route,
            (gpucoll_phase_t){.action = {.receives = PAIR_LINK, .writes_output = true},
                              .steps = 1,
                              .bytes = bytes});
    }
}
