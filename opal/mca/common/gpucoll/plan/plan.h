/* Pure functions from a call's shape to one choice for all ranks, and on to each rank's stages. */
#ifndef GPUCOLL_PLAN_PLAN_H
#define GPUCOLL_PLAN_PLAN_H

#include "opal/mca/common/gpucoll/plan/schedule.h"

/* The work on a pass's critical path, which the cost model turns into time. */
typedef struct gpucoll_effort {
    double launches;
    double launchers; /* ranks */
    double copies;    /* that one rank enqueues */
    double hops;
    gpucoll_traffic_t traffic;
    double link_bytes;  /* through the busiest rank's links, one way */
    double local_bytes; /* copied within a GPU */
    bool spins;         /* the kernels of all ranks wait for each other */
    bool takes_turns;   /* at their GPU, by time slices */

    /* Of a pipeline, which cuts stripes into chunks and spreads those over channels. */
    uint64_t stripe_bytes;
    uint32_t stripes;
    uint32_t steps;  /* that the busiest rank takes for one chunk of every stripe */
    uint32_t chunks; /* that it moves in a step */
    uint32_t links;
} gpucoll_effort_t;

/* Where the GPUs meet, if only one rank of each takes part. */
typedef enum gpucoll_levels {
    GPUCOLL_LEVELS_NONE,
    GPUCOLL_LEVELS_IN_SCRATCH,
    GPUCOLL_LEVELS_IN_ARENA,
    GPUCOLL_LEVELS_BOUND, /* in the program's buffers, by multicast */
} gpucoll_levels_t;

typedef struct gpucoll_choice {
    gpucoll_algorithm_t algorithm; /* GPUCOLL_ALGORITHM_HOST: no kernel can, or none should */
    gpucoll_protocol_t protocol;
    int planner;
    const char *unmet;   /* static: why a forced algorithm or protocol could not be had */
    bool uses_scratch;   /* or an arena */
    bool launches_early; /* its kernels are so small that they may wait for late ranks' streams */
    gpucoll_levels_t levels;
    uint64_t passes;         /* 0 if no kernel can run the call */
    uint64_t fragment_bytes; /* that one pass covers */
    int workers;             /* direct: how many ranks launch its moves */
    int channels;            /* of a pipeline */
    uint32_t chunk_bytes;
    uint32_t loops;
    uint64_t sequence_span; /* how many flag and counter values a pass may use up */
    gpucoll_effort_t effort;
} gpucoll_choice_t;

typedef enum gpucoll_scratch_need {
    GPUCOLL_SCRATCH_NONE,
    GPUCOLL_SCRATCH_ON_GPU,
    GPUCOLL_SCRATCH_ON_HOST,
} gpucoll_scratch_need_t;

GPUCOLL_EXPORT gpucoll_choice_t gpucoll_plan_choose(const gpucoll_shape_t *shape);
gpucoll_scratch_need_t gpucoll_plan_scratch(const gpucoll_shape_t *shape,
                                            const gpucoll_choice_t *choice, int rank);
GPUCOLL_EXPORT void gpucoll_plan_schedule(const gpucoll_shape_t *shape,
                                          const gpucoll_choice_t *choice, int rank, uint64_t pass,
                                          gpucoll_schedule_t *schedule);

/* In microseconds. It does not look at the members. */
GPUCOLL_EXPORT double gpucoll_plan_cost(const gpucoll_shape_t *shape,
                                        const gpucoll_choice_t *choice);

/* What so many of a rank's bytes add to a call by scratch, over the cost of its peers' mappings. */
double gpucoll_plan_mapping_share(const gpucoll_model_t *model, int ranks, uint64_t bytes,
                                  bool is_fused);

/* Of a choice with workers: whether that side passes through its owner's scratch. */
bool gpucoll_bounce_applies(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice, int rank,
                            gpucoll_space_t side);

static inline bool gpucoll_choice_multicasts(const gpucoll_choice_t *choice)
{
    return choice->levels >= GPUCOLL_LEVELS_IN_ARENA;
}

/* With bound buffers: this rank's side that a multicast to `side` reaches, or else -1. */
int gpucoll_plan_bound_side(const gpucoll_shape_t *shape, int rank, gpucoll_space_t side);

GPUCOLL_EXPORT const char *gpucoll_choice_name(const gpucoll_choice_t *choice);
GPUCOLL_EXPORT const char *gpucoll_algorithm_name(gpucoll_algorithm_t algorithm);
GPUCOLL_EXPORT const char *gpucoll_protocol_name(gpucoll_protocol_t protocol);

#endif
