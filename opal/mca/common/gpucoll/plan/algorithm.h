/* What an algorithm offers the planner, and what algorithms share. */
#ifndef GPUCOLL_PLAN_ALGORITHM_H
#define GPUCOLL_PLAN_ALGORITHM_H

#include <sys/param.h>

#include "opal/mca/common/gpucoll/plan/plan.h"

/* The work on a call's critical path, which the cost model turns into time. */
typedef struct gpucoll_effort {
    double launches;
    double hops;
    double link_bytes;  /* through the busiest link, one way */
    double local_bytes; /* copied within a GPU */
    bool spins;         /* kernels wait for each other */
} gpucoll_effort_t;

typedef struct gpucoll_request {
    const gpucoll_shape_t *shape;
    const gpucoll_choice_t *choice;
    int rank;
    uint64_t pass;
    gpucoll_schedule_t *schedule;
} gpucoll_request_t;

/* Fills in the rest of the choice, or returns false if the algorithm cannot run this call. */
typedef bool gpucoll_fit_t(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                           gpucoll_effort_t *effort);
typedef void gpucoll_build_t(const gpucoll_request_t *request);

gpucoll_fit_t gpucoll_direct_fit, gpucoll_packets_fit, gpucoll_ring_fit, gpucoll_tree_fit,
    gpucoll_chain_fit, gpucoll_pairwise_fit;
gpucoll_build_t gpucoll_direct_build, gpucoll_packets_build, gpucoll_ring_build, gpucoll_tree_build,
    gpucoll_chain_build, gpucoll_pairwise_build;

/* cost.c, in microseconds */
double gpucoll_cost(const gpucoll_shape_t *shape, gpucoll_protocol_t protocol,
                    const gpucoll_effort_t *effort);

/* share.c: the ranks that launch moves, in rank order. Those that share a GPU have one for all. */
int gpucoll_share_worker_count(const gpucoll_shape_t *shape);
int gpucoll_share_worker_index(const gpucoll_shape_t *shape, int rank); /* -1: it is none */
int gpucoll_share_worker_for(const gpucoll_shape_t *shape, int rank);   /* the index of its own */
bool gpucoll_share_applies(const gpucoll_shape_t *shape);

/* bounce.c: buffers that a worker cannot reach pass through their owner's lane, a window a pass. */
bool gpucoll_bounce_applies(const gpucoll_shape_t *shape, const gpucoll_choice_t *choice, int rank,
                            gpucoll_space_t side);
void gpucoll_bounce_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                        gpucoll_effort_t *effort);
void gpucoll_bounce_around(const gpucoll_request_t *request,
                           void (*add_stage)(const gpucoll_request_t *request));

/* steps.c: cutting stripes into chunks that fit the lane's FIFOs. */
bool gpucoll_steps_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                       uint64_t stripe_bytes, uint32_t stripes, uint32_t links);
gpucoll_program_t *gpucoll_steps_begin(const gpucoll_request_t *request, uint64_t stripe_bytes,
                                       uint32_t stripes, uint32_t links);
gpucoll_route_t *gpucoll_steps_add_route(gpucoll_program_t *program);
void gpucoll_steps_add_phase(const gpucoll_program_t *program, gpucoll_route_t *route,
                             gpucoll_phase_t phase);

/* Whether every rank has a GPU whose kernels reach its own buffers, and those are contiguous. */
bool gpucoll_all_run_kernels(const gpucoll_shape_t *shape);

static inline uint64_t gpucoll_window_start(const gpucoll_request_t *request)
{
    return request->pass * request->choice->window_bytes;
}

/* How much of a buffer of `bytes` lies in this pass's window. */
static inline uint64_t gpucoll_window_part(const gpucoll_request_t *request, uint64_t bytes)
{
    const uint64_t start = gpucoll_window_start(request);
    return bytes > start ? MIN(bytes - start, request->choice->window_bytes) : 0;
}

#endif
