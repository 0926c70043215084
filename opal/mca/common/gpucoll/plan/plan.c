#include "opal/mca/common/gpucoll/plan/algorithm.h"

#include <math.h>
#include <stddef.h>

#define ONLY(pattern) (1U << GPUCOLL_##pattern)
#define EITHER_PROTOCOL(algorithm, name, patterns)                                                 \
    {GPUCOLL_ALGORITHM_##algorithm, GPUCOLL_PROTOCOL_SIMPLE, patterns, gpucoll_##name##_fit,       \
     gpucoll_##name##_build},                                                                      \
    {                                                                                              \
        GPUCOLL_ALGORITHM_##algorithm, GPUCOLL_PROTOCOL_LL, patterns, gpucoll_##name##_fit,        \
            gpucoll_##name##_build                                                                 \
    }

typedef struct gpucoll_planner {
    gpucoll_algorithm_t algorithm; /* the value of the parameter that asks for it */
    gpucoll_protocol_t protocol;
    unsigned patterns;
    gpucoll_fit_t *fit;
    gpucoll_build_t *build;
} gpucoll_planner_t;

/* A chain is a ring cut open, and pairwise steps take the ring's place where none closes. */
static const gpucoll_planner_t planners[] = {
    {GPUCOLL_ALGORITHM_DIRECT, GPUCOLL_PROTOCOL_SIMPLE, ~0U, gpucoll_direct_fit,
     gpucoll_direct_build},
    {GPUCOLL_ALGORITHM_DIRECT, GPUCOLL_PROTOCOL_LL, ONLY(ALLREDUCE), gpucoll_packets_fit,
     gpucoll_packets_build},
    EITHER_PROTOCOL(RING, ring, ONLY(ALLREDUCE) | ONLY(ALLGATHER) | ONLY(REDUCE_SCATTER)),
    EITHER_PROTOCOL(RING, chain,
                    ONLY(BROADCAST) | ONLY(REDUCE) | ONLY(REDUCE_SCATTER) | ONLY(SCAN) |
                        ONLY(EXSCAN)),
    EITHER_PROTOCOL(RING, pairwise, ONLY(REDUCE) - 1 - ONLY(BROADCAST)),
    EITHER_PROTOCOL(TREE, tree, ONLY(ALLREDUCE) | ONLY(BROADCAST) | ONLY(REDUCE)),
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

static bool has_host_buffer(const gpucoll_member_t *member)
{
    return member->sides[GPUCOLL_INPUT].reach == GPUCOLL_REACH_HOST ||
           member->sides[GPUCOLL_OUTPUT].reach == GPUCOLL_REACH_HOST;
}

bool gpucoll_all_run_kernels(const gpucoll_shape_t *shape)
{
    for (int rank = 0; rank < shape->size; rank++) {
        const gpucoll_member_t *member = &shape->members[rank];
        if (member->gpu == GPUCOLL_NO_GPU || member->strided || has_host_buffer(member)) {
            return false;
        }
    }
    return true;
}

/* A forced value that some collectives have does not apply to those that lack it. */
static gpucoll_preferences_t preferences_for(const gpucoll_shape_t *shape)
{
    gpucoll_preferences_t preferences = *shape->preferences;
    unsigned with_algorithm = 0;
    unsigned with_both = 0;

    for (const gpucoll_planner_t *planner = planners; planner < planners + PLANNER_COUNT;
         planner++) {
        with_algorithm |= (int)planner->algorithm == preferences.algorithm ? planner->patterns : 0;
    }
    if (with_algorithm != 0 && (with_algorithm >> shape->pattern & 1) == 0) {
        preferences.algorithm = GPUCOLL_ALGORITHM_AUTO;
    }
    for (const gpucoll_planner_t *planner = planners; planner < planners + PLANNER_COUNT;
         planner++) {
        const bool allowed = preferences.algorithm == GPUCOLL_ALGORITHM_AUTO ||
                             preferences.algorithm == (int)planner->algorithm;
        with_both |=
            allowed && (int)planner->protocol == preferences.protocol ? planner->patterns : 0;
    }
    if (with_both != 0 && (with_both >> shape->pattern & 1) == 0) {
        preferences.protocol = GPUCOLL_PROTOCOL_AUTO;
    }
    return preferences;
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
    const gpucoll_preferences_t preferences = preferences_for(shape);
    gpucoll_choice_t best = {.algorithm = GPUCOLL_ALGORITHM_HOST};
    double best_cost = INFINITY;
    int best_distance = INT32_MAX;

    for (const gpucoll_planner_t *planner = planners; planner < planners + PLANNER_COUNT;
         planner++) {
        const int distance = shape->size > 1 ? distance_from(&preferences, planner) : 0;
        gpucoll_choice_t choice = {.algorithm = planner->algorithm,
                                   .protocol = planner->protocol,
                                   .planner = (int)(planner - planners),
                                   .as_preferred = distance == 0,
                                   .passes = 1,
                                   .window_bytes = shape->bytes};
        gpucoll_effort_t effort = {.launches = 1};

        if (distance > best_distance || (planner->patterns >> shape->pattern & 1) == 0 ||
            !planner->fit(shape, &choice, &effort)) {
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
    return shape->host_lanes || has_host_buffer(member) ? GPUCOLL_LANE_ON_HOST
                                                        : GPUCOLL_LANE_ON_GPU;
}

void gpucoll_plan_schedule(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice, int rank,
                           uint64_t pass, gpucoll_schedule_t *schedule)
{
    gpucoll_schedule_clear(schedule);
    planners[choice->planner].build(&(gpucoll_request_t){shape, choice, rank, pass, schedule});
}

const char *gpucoll_choice_name(const gpucoll_choice_t *choice)
{
    gpucoll_fit_t *fit = planners[choice->planner].fit;

    if (fit == gpucoll_chain_fit) {
        return "chain";
    }
    return fit == gpucoll_pairwise_fit ? "pairwise" : gpucoll_algorithm_name(choice->algorithm);
}
