#include "opal/mca/common/gpucoll/plan/algorithm.h"

#include <math.h>
#include <stddef.h>

static const gpucoll_planner_t planners[] = {
    {GPUCOLL_ALGORITHM_DIRECT, GPUCOLL_PROTOCOL_SIMPLE, gpucoll_direct_fit, gpucoll_direct_build},
    {GPUCOLL_ALGORITHM_DIRECT, GPUCOLL_PROTOCOL_LL, gpucoll_packets_fit, gpucoll_packets_build},
    {GPUCOLL_ALGORITHM_RING, GPUCOLL_PROTOCOL_SIMPLE, gpucoll_ring_fit, gpucoll_ring_build},
    {GPUCOLL_ALGORITHM_RING, GPUCOLL_PROTOCOL_LL, gpucoll_ring_fit, gpucoll_ring_build},
    {GPUCOLL_ALGORITHM_TREE, GPUCOLL_PROTOCOL_SIMPLE, gpucoll_tree_fit, gpucoll_tree_build},
    {GPUCOLL_ALGORITHM_TREE, GPUCOLL_PROTOCOL_LL, gpucoll_tree_fit, gpucoll_tree_build},
};

enum { PLANNER_COUNT = sizeof planners / sizeof planners[0] };

#define NAME(name, text) text,

const char *gpucoll_algorithm_name(gpucoll_algorithm_t algorithm)
{
    static const char *const names[] = {GPUCOLL_ALGORITHMS(NAME)};
    return names[algorithm];
}

const char *gpucoll_protocol_name(gpucoll_protocol_t protocol)
{
    static const char *const names[] = {GPUCOLL_PROTOCOLS(NAME)};
    return names[protocol];
}

bool gpucoll_all_run_kernels(const gpucoll_shape_t *shape)
{
    for (int rank = 0; rank < shape->size; rank++) {
        const gpucoll_member_t *member = &shape->members[rank];
        if (member->gpu == GPUCOLL_NO_GPU || member->reach[GPUCOLL_INPUT] == GPUCOLL_REACH_HOST ||
            member->reach[GPUCOLL_OUTPUT] == GPUCOLL_REACH_HOST) {
            return false;
        }
    }
    return true;
}

/* 0 if it is what was asked for. The forced algorithm counts for more than the forced protocol. */
static int distance_from(const gpucoll_preferences_t *preferences, const gpucoll_planner_t *planner)
{
    const bool other_algorithm = preferences->algorithm != GPUCOLL_ALGORITHM_AUTO &&
                                 preferences->algorithm != (int)planner->algorithm;
    const bool other_protocol = preferences->protocol != GPUCOLL_PROTOCOL_AUTO &&
                                preferences->protocol != (int)planner->protocol;
    return 2 * other_algorithm + other_protocol;
}

gpucoll_choice_t gpucoll_plan_choose(const gpucoll_shape_t *shape)
{
    gpucoll_choice_t best = {.algorithm = GPUCOLL_ALGORITHM_HOST};
    double best_cost = INFINITY;
    int best_distance = INT32_MAX;

    for (const gpucoll_planner_t *planner = planners; planner < planners + PLANNER_COUNT;
         planner++) {
        const int distance = distance_from(shape->preferences, planner);
        gpucoll_choice_t choice = {.algorithm = planner->algorithm,
                                   .protocol = planner->protocol,
                                   .as_preferred = distance == 0,
                                   .passes = 1,
                                   .window_bytes = shape->bytes};
        gpucoll_effort_t effort = {.launches = 1};

        if (distance > best_distance || !planner->fit(shape, &choice, &effort)) {
            continue;
        }
        const double cost = gpucoll_cost(shape, planner->protocol, &effort);
        if (distance < best_distance || cost < best_cost) {
            best = choice;
            best_cost = cost;
            best_distance = distance;
        }
    }
    return best;
}

gpucoll_lane_need_t gpucoll_plan_lane(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice,
                                      int rank)
{
    const gpucoll_member_t *member = &shape->members[rank];

    if (choice->workers > 0 && !gpucoll_bounce_applies(shape, choice, rank, GPUCOLL_INPUT) &&
        !gpucoll_bounce_applies(shape, choice, rank, GPUCOLL_OUTPUT)) {
        return GPUCOLL_LANE_NONE;
    }
    return shape->host_lanes || member->reach[GPUCOLL_INPUT] == GPUCOLL_REACH_HOST ||
                   member->reach[GPUCOLL_OUTPUT] == GPUCOLL_REACH_HOST
               ? GPUCOLL_LANE_ON_HOST
               : GPUCOLL_LANE_ON_GPU;
}

void gpucoll_plan_schedule(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice, int rank,
                           uint64_t pass, gpucoll_schedule_t *schedule)
{
    const gpucoll_planner_t *planner = planners;

    while (planner->algorithm != choice->algorithm || planner->protocol != choice->protocol) {
        planner++;
    }
    gpucoll_schedule_clear(schedule);
    planner->build(&(gpucoll_request_t){shape, choice, rank, pass, schedule});
}
