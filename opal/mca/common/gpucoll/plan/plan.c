#include "opal/mca/common/gpucoll/plan/algorithm.h"

#include <math.h>
#include <stddef.h>

#define ONLY(pattern) (1U << GPUCOLL_##pattern)
#define MOVING (ONLY(REDUCE) - 1)
#define SCANNING (ONLY(SCAN) | ONLY(EXSCAN))
#define STRIPED (ONLY(ALLGATHER) | ONLY(REDUCE_SCATTER))
#define ROOTED (ONLY(BROADCAST) | ONLY(REDUCE))
#define SYMMETRIC (ONLY(ALLREDUCE) | STRIPED | ROOTED)
#define FUSABLE (SYMMETRIC | ONLY(GATHER) | ONLY(SCATTER) | ONLY(ALLTOALL))
#define LISTABLE (MOVING | ONLY(REDUCE_SCATTER) | SCANNING)

#define PLANNER(name, algorithm, protocol, patterns, on_rails, serial, fit, build)                 \
    {name,   GPUCOLL_ALGORITHM_##algorithm, GPUCOLL_PROTOCOL_##protocol, patterns, on_rails,       \
     serial, gpucoll_##fit##_fit,           gpucoll_##build##_build},
#define ROW(name, algorithm, protocol, patterns, serial, fit, build)                               \
    PLANNER(name, algorithm, protocol, patterns, 0, serial, fit, build)
#define IN_STEPS(name, algorithm, patterns, on_rails, serial)                                      \
    PLANNER(#name, algorithm, SIMPLE, patterns, (patterns) & (on_rails), serial, name, name)       \
    PLANNER(#name, algorithm, LL, patterns, (patterns) & (on_rails), serial, name, name)           \
    PLANNER(#name, algorithm, LL128, patterns, (patterns) & (on_rails), serial, name, name)

typedef struct gpucoll_planner {
    const char *name;
    gpucoll_algorithm_t algorithm; /* the value of the parameter that asks for it */
    gpucoll_protocol_t protocol;
    unsigned patterns;
    unsigned on_rails;
    unsigned serial; /* the patterns that it reduces in rank order */
    gpucoll_fit_t *fit;
    gpucoll_build_t *build;
} gpucoll_planner_t;

/* A chain is a ring cut open, and pairwise steps take the ring's place where none closes. */
// clang-format off
static const gpucoll_planner_t planners[] = {
    ROW("direct", DIRECT, SIMPLE, ~0U, ~0U, direct_alone, direct)
    ROW("direct", DIRECT, SIMPLE, ~0U, ~0U, direct, direct)
    ROW("direct", DIRECT, LL, FUSABLE, ~0U, fused, fused)
    ROW("relay", DIRECT, SIMPLE, FUSABLE, ~0U, fused, fused)
    ROW("relay", DIRECT, SIMPLE, LISTABLE, ~0U, fused_list, fused_list)
    ROW("two_level", DIRECT, SIMPLE, SYMMETRIC, 0, levels, levels)
    ROW("nvls_bound", NVLS, SIMPLE, SYMMETRIC, 0, bound, levels)
    ROW("nvls", NVLS, SIMPLE, SYMMETRIC, 0, arena, levels)
    ROW("copy_engine", COPY_ENGINE, SIMPLE, MOVING, 0, direct_alone, direct)
    ROW("copy_engine", COPY_ENGINE, SIMPLE, MOVING, 0, direct, direct)
    IN_STEPS(ring, RING, ONLY(ALLREDUCE) | STRIPED, ~0U, 0)
    IN_STEPS(chain, RING, ROOTED | ONLY(REDUCE_SCATTER) | SCANNING, ~STRIPED, SCANNING)
    IN_STEPS(pairwise, RING, MOVING - ONLY(BROADCAST), 0, 0)
    IN_STEPS(tree, TREE, ONLY(ALLREDUCE) | ROOTED, ~0U, 0)
    IN_STEPS(pat, PAT, STRIPED, ~0U, 0)
};
// clang-format on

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

/* A rail runs steps alone, and in as few passes as it can. */
static unsigned patterns_of(const gpucoll_shape_t *shape, const gpucoll_planner_t *planner)
{
    if (shape->fifo_bytes > 0) {
        return planner->on_rails;
    }
    /* Uneven or strided blocks make another collective, to which a forced `ll` does not apply. */
    return planner->fit == gpucoll_fused_fit &&
                   !(gpucoll_blocks_are_even(shape) && gpucoll_all_run_kernels(shape))
               ? ONLY(ALLREDUCE)
               : planner->patterns;
}

/* 0 if it is what was asked for. The forced algorithm counts for more than the forced protocol. */
static int distance_from(int algorithm, int protocol, const gpucoll_planner_t *planner)
{
    return 2 * (algorithm != GPUCOLL_ALGORITHM_AUTO && algorithm != (int)planner->algorithm) +
           (protocol != GPUCOLL_PROTOCOL_AUTO && protocol != (int)planner->protocol);
}

/* A forced value that some collectives have does not apply to those that lack it. */
static bool applies(const gpucoll_shape_t *shape, int algorithm, int protocol)
{
    unsigned patterns = 0;

    for (const gpucoll_planner_t *planner = planners; planner < planners + PLANNER_COUNT;
         planner++) {
        patterns |=
            distance_from(algorithm, protocol, planner) == 0 ? patterns_of(shape, planner) : 0;
    }
    return patterns == 0 || (patterns >> shape->pattern & 1) != 0;
}

static const char *why_barred(const gpucoll_shape_t *shape, const gpucoll_planner_t *planner)
{
    if (shape->preferences->reproducible && gpucoll_reduction_rounds(shape->reduction) &&
        (planner->serial >> shape->pattern & 1) == 0) {
        return "the forced choice is not reproducible";
    }
    if (planner->protocol != GPUCOLL_PROTOCOL_SIMPLE && shape->fabric->no_flags != NULL) {
        return shape->fabric->no_flags;
    }
    if (planner->protocol != GPUCOLL_PROTOCOL_LL128) {
        return NULL;
    }
    if (shape->host_scratch || (shape->size > GPUCOLL_MAX_FAN && shape->fifo_bytes == 0)) {
        return shape->host_scratch ? "LL128 is not safe in host memory"
                                   : "too many ranks for LL128";
    }
    return shape->fabric->no_lines;
}

static bool shares_a_gpu(const gpucoll_shape_t *shape)
{
    return shape->preferences->share_gpu && shape->fabric->gpus < shape->size;
}

/*
 * Without MPS, the kernels of a GPU's ranks take turns. Under MPS they are charged the same if
 * another way passes through the GPU's memory less often, which no term shows. One kernel over
 * mapped buffers does so least. A fused kernel comes next, but in a scan a chain does.
 */
static bool takes_turns(const gpucoll_shape_t *shape, const gpucoll_planner_t *planner)
{
    const bool is_next_best =
        planner->algorithm == GPUCOLL_ALGORITHM_DIRECT || gpucoll_pattern_scans(shape->pattern);

    return shares_a_gpu(shape) &&
           !(shape->has_mps && is_next_best && gpucoll_bounce_is_needed(shape));
}

/* Its cost, or infinity if it cannot run the call. Past `to_beat`, a lower bound will do. */
static double try_planner(const gpucoll_shape_t *shape, const gpucoll_planner_t *planner,
                          double to_beat, gpucoll_choice_t *choice)
{
    *choice = (gpucoll_choice_t){.algorithm = planner->algorithm,
                                 .protocol = planner->protocol,
                                 .planner = (int)(planner - planners),
                                 .unmet = why_barred(shape, planner),
                                 .passes = 1,
                                 .fragment_bytes = shape->bytes,
                                 .effort = {.launches = 1, .stripes = 1, .chunks = 1, .links = 1}};

    if (choice->unmet != NULL || !planner->fit(shape, choice, &choice->effort)) {
        return INFINITY;
    }
    choice->uses_scratch |= choice->effort.spins;
    choice->effort.takes_turns = choice->effort.spins && takes_turns(shape, planner);
    if (choice->effort.steps > 0 && choice->channels == 0 &&
        gpucoll_plan_cost(shape, choice) < to_beat) {
        gpucoll_pipeline_size(shape, choice);
    }
    return gpucoll_plan_cost(shape, choice);
}

static uint64_t longest_output(const gpucoll_shape_t *shape)
{
    uint64_t longest = 0;

    for (int rank = 0; rank < shape->size; rank++) {
        longest = MAX(longest, shape->bytes * shape->members[rank].sides[GPUCOLL_OUTPUT].count);
    }
    return longest;
}

/*
 * A bounce would take each rank two time slices, and staging takes none. But the host
 * would round a sum of halves at each rank.
 */
static bool is_better_staged(const gpucoll_shape_t *shape)
{
    enum { MOST_BYTES = 128 << 10 };

    return shape->may_stage && !shape->has_mps && longest_output(shape) <= MOST_BYTES &&
           shape->preferences->algorithm == GPUCOLL_ALGORITHM_AUTO &&
           shape->preferences->protocol == GPUCOLL_PROTOCOL_AUTO && shares_a_gpu(shape) &&
           !gpucoll_sums_halves(shape->reduction) && gpucoll_all_run_kernels(shape) &&
           gpucoll_bounce_is_needed(shape);
}

gpucoll_choice_t gpucoll_plan_choose(const gpucoll_shape_t *shape)
{
    if (is_better_staged(shape)) {
        return (gpucoll_choice_t){.algorithm = GPUCOLL_ALGORITHM_HOST, .passes = 1};
    }
    const gpucoll_preferences_t *forced = shape->preferences;
    const int algorithm = applies(shape, forced->algorithm, GPUCOLL_PROTOCOL_AUTO)
                              ? forced->algorithm
                              : GPUCOLL_ALGORITHM_AUTO;
    const int protocol =
        applies(shape, algorithm, forced->protocol) ? forced->protocol : GPUCOLL_PROTOCOL_AUTO;
    gpucoll_choice_t best = {.algorithm = GPUCOLL_ALGORITHM_HOST};
    const char *unmet = "the forced choice cannot run it";
    double best_cost = INFINITY;
    int best_distance = INT32_MAX;

    for (const gpucoll_planner_t *planner = planners; planner < planners + PLANNER_COUNT;
         planner++) {
        const int distance = shape->size > 1 ? distance_from(algorithm, protocol, planner) : 0;
        const double to_beat = distance < best_distance ? INFINITY : best_cost;
        gpucoll_choice_t choice;

        if (distance > best_distance || (patterns_of(shape, planner) >> shape->pattern & 1) == 0) {
            continue;
        }
        const double cost = try_planner(shape, planner, to_beat, &choice);

        if (cost < to_beat) {
            best = choice;
            best_cost = cost;
            best_distance = distance;
        }
        unmet = distance == 0 && choice.unmet != NULL ? choice.unmet : unmet;
    }
    best.unmet = best_distance > 0 ? unmet : NULL;
    return best;
}

gpucoll_scratch_need_t gpucoll_plan_scratch(const gpucoll_shape_t *shape,
                                            const gpucoll_choice_t *choice, int rank)
{
    const gpucoll_member_t *member = &shape->members[rank];

    if (choice->levels != GPUCOLL_LEVELS_NONE) {
        return choice->levels == GPUCOLL_LEVELS_IN_SCRATCH && member->gpu == rank
                   ? GPUCOLL_SCRATCH_ON_GPU
                   : GPUCOLL_SCRATCH_NONE;
    }
    if (choice->workers > 0 && !gpucoll_bounce_applies(shape, choice, rank, GPUCOLL_INPUT) &&
        !gpucoll_bounce_applies(shape, choice, rank, GPUCOLL_OUTPUT)) {
        return GPUCOLL_SCRATCH_NONE;
    }
    return shape->host_scratch || gpucoll_has_host_buffer(member) ? GPUCOLL_SCRATCH_ON_HOST
                                                                  : GPUCOLL_SCRATCH_ON_GPU;
}

void gpucoll_plan_schedule(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice, int rank,
                           uint64_t pass, gpucoll_schedule_t *schedule)
{
    gpucoll_schedule_clear(schedule);
    planners[choice->planner].build(&(gpucoll_request_t){shape, choice, rank, pass, schedule});
}

const char *gpucoll_choice_name(const gpucoll_choice_t *choice)
{
    return choice->algorithm == GPUCOLL_ALGORITHM_HOST ? "host" : planners[choice->planner].name;
}
