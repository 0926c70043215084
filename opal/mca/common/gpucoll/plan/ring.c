/*
 * Ring: the buffer is one stripe for each rank. Stripe r sets out from rank r and gathers each
 * rank's part on its way round; the finished sum then goes round once more. A rank reads a chunk of
 * its input a lap before it writes that chunk of its output, so it is safe in place.
 */
#include "opal/mca/common/gpucoll/plan/algorithm.h"

enum { RING_LINK = 1, STRIPE_ALIGNMENT = 512 };

static uint64_t stripe_bytes(const gpucoll_shape_t *shape)
{
    return roundup(howmany(shape->bytes, (uint64_t)shape->size), STRIPE_ALIGNMENT);
}

bool gpucoll_ring_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                      gpucoll_effort_t *effort)
{
    effort->spins = true;
    effort->hops = 2.0 * (shape->size - 1);
    effort->link_bytes = effort->hops * (double)shape->bytes / shape->size;
    return gpucoll_steps_fit(shape, choice, stripe_bytes(shape), (uint32_t)shape->size, 1);
}

void gpucoll_ring_build(const gpucoll_request_t *request)
{
    const uint32_t size = (uint32_t)request->shape->size;
    const uint32_t rank = (uint32_t)request->rank;
    const uint64_t bytes = stripe_bytes(request->shape);
    gpucoll_program_t *program = gpucoll_steps_begin(request, bytes, size, 1);
    gpucoll_route_t *route = gpucoll_steps_add_route(program);
    const struct {
        gpucoll_action_t action;
        uint32_t steps;
    } laps[] = {
        {{.sends = RING_LINK, .reads_input = true}, 1},
        {{.receives = RING_LINK, .sends = RING_LINK, .reads_input = true}, size - 2},
        {{.receives = RING_LINK, .sends = RING_LINK, .reads_input = true, .writes_output = true},
         1},
        {{.receives = RING_LINK, .sends = RING_LINK, .writes_output = true}, size - 2},
        {{.receives = RING_LINK, .writes_output = true}, 1},
    };
    uint32_t stripe = rank;

    program->input_stride = bytes;
    program->output_stride = bytes;
    program->input_end = request->shape->bytes;
    route->from[0].rank = (int32_t)((rank + size - 1) % size);
    route->to[0].rank = (int32_t)((rank + 1) % size);
    for (unsigned i = 0; i < sizeof laps / sizeof laps[0]; i++) {
        gpucoll_steps_add_phase(program, route,
                                (gpucoll_phase_t){.action = laps[i].action,
                                                  .steps = laps[i].steps,
                                                  .first_stripe = stripe,
                                                  .bytes = bytes});
        stripe = (stripe + size - laps[i].steps) % size;
    }
}
