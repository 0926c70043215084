/* What an algorithm offers the planner, and what algorithms share. */
#ifndef GPUCOLL_PLAN_ALGORITHM_H
#define GPUCOLL_PLAN_ALGORITHM_H

#include <sys/param.h>

#include "opal/mca/common/gpucoll/plan/plan.h"

/* Of the slices, stripes, chunks and slots that data is cut into. */
enum { GPUCOLL_CUT_ALIGNMENT = 512 };

typedef struct gpucoll_request {
    const gpucoll_shape_t *shape;
    const gpucoll_choice_t *choice;
    int rank;
    uint64_t pass;
    gpucoll_schedule_t *schedule;
} gpucoll_request_t;

/*
 * Fills in the rest of the choice, or returns false if the algorithm cannot run this call. Of a
 * pipeline it need give only the effort.
 */
typedef bool gpucoll_fit_t(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                           gpucoll_effort_t *effort);
typedef void gpucoll_build_t(const gpucoll_request_t *request);

gpucoll_fit_t gpucoll_direct_fit, gpucoll_direct_alone_fit, gpucoll_fused_fit,
    gpucoll_fused_list_fit, gpucoll_ring_fit, gpucoll_tree_fit, gpucoll_chain_fit,
    gpucoll_pairwise_fit, gpucoll_pat_fit, gpucoll_levels_fit, gpucoll_arena_fit, gpucoll_bound_fit;
gpucoll_build_t gpucoll_direct_build, gpucoll_fused_build, gpucoll_fused_list_build,
    gpucoll_ring_build, gpucoll_tree_build, gpucoll_chain_build, gpucoll_pairwise_build,
    gpucoll_pat_build, gpucoll_levels_build;

/* pipeline.c: picks the channels and the chunk size that cost least. */
void gpucoll_pipeline_size(const gpucoll_shape_t *shape, gpucoll_choice_t *choice);
/* The room that a chunk takes in a FIFO. */
uint32_t gpucoll_pipeline_slot_bytes(gpucoll_protocol_t protocol, uint32_t chunk_bytes);

/* share.c: workers launch moves, and are numbered in rank order. A shared GPU has one for all. */
int gpucoll_share_workers_below(const gpucoll_shape_t *shape, int end);
int gpucoll_share_worker_index(const gpucoll_shape_t *shape, int rank); /* -1: it is none */
int gpucoll_share_worker_for(const gpucoll_shape_t *shape, int rank);   /* the index of its own */

/* bounce.c: what a worker cannot reach goes through their owner's scratch, in passes. */
bool gpucoll_bounce_is_needed(const gpucoll_shape_t *shape); /* even by a lone worker */
void gpucoll_bounce_fit(const gpucoll_shape_t *shape, gpucoll_choice_t *choice,
                        gpucoll_effort_t *effort);
void gpucoll_bounce_around(const gpucoll_request_t *request,
                           void (*add_stage)(const gpucoll_request_t *request));

/* steps.c: programs for the executor. */
bool gpucoll_steps_fit(const gpucoll_shape_t *shape, gpucoll_effort_t *effort);
/* The program has one route so far. Phases go to its latest, unless they have no steps. */
gpucoll_program_t *gpucoll_steps_begin(const gpucoll_request_t *request);
gpucoll_route_t *gpucoll_steps_add_route(gpucoll_program_t *program);
void gpucoll_steps_add_phase(gpucoll_program_t *program, gpucoll_phase_t phase);
/* For allgather and reduce_scatter: stripe i is the block of the rank at position i. */
void gpucoll_steps_stripe_blocks(const gpucoll_request_t *request);

/* shape.c: how much of an output block the call writes. */
uint64_t gpucoll_received_bytes(const gpucoll_shape_t *shape, gpucoll_place_t output);
/* Whether all blocks are equally long and evenly spaced. */
bool gpucoll_blocks_are_even(const gpucoll_shape_t *shape);
/* Whether a reduce_scatter's result lands on the start of some rank's input. */
bool gpucoll_scatters_in_place(const gpucoll_shape_t *shape);
/* Whether every rank has a GPU whose kernels reach its own buffers. */
bool gpucoll_all_reach_own_buffers(const gpucoll_shape_t *shape);
bool gpucoll_all_are_contiguous(const gpucoll_shape_t *shape);

/* Most kernels take no layout. */
static inline bool gpucoll_all_run_kernels(const gpucoll_shape_t *shape)
{
    return gpucoll_all_reach_own_buffers(shape) && gpucoll_all_are_contiguous(shape);
}

static inline bool gpucoll_has_host_buffer(const gpucoll_member_t *member)
{
    return member->sides[GPUCOLL_INPUT].reach == GPUCOLL_REACH_HOST ||
           member->sides[GPUCOLL_OUTPUT].reach == GPUCOLL_REACH_HOST;
}

/* Positions are on the fabric's ring, and count round. */
static inline uint32_t gpucoll_position_of(const gpucoll_shape_t *shape, int rank)
{
    return shape->fabric->reordered ? shape->fabric->position_of[rank] : (uint32_t)rank;
}

static inline int32_t gpucoll_rank_at(const gpucoll_shape_t *shape, uint32_t position)
{
    position %= (uint32_t)shape->size;
    return shape->fabric->reordered ? shape->fabric->rank_at[position] : (int32_t)position;
}

static inline uint32_t gpucoll_doublings_to(int size)
{
    return size > 1 ? 32 - (uint32_t)__builtin_clz((unsigned)size - 1) : 0;
}

/* The length of so many aligned slices that cover `bytes`. The last may be short or empty. */
static inline uint64_t gpucoll_slice_bytes(uint64_t bytes, uint64_t slices)
{
    return roundup(howmany(bytes, slices), GPUCOLL_CUT_ALIGNMENT);
}

/* How much of `bytes` lies in the part that has at most `most` from `start` on. */
static inline uint64_t gpucoll_part_from(uint64_t start, uint64_t most, uint64_t bytes)
{
    return bytes > start ? MIN(bytes - start, most) : 0;
}

static inline uint64_t gpucoll_fragment_start(const gpucoll_request_t *request)
{
    return request->pass * request->choice->fragment_bytes;
}

/* How much of a buffer of `bytes` lies in this pass's fragment. */
static inline uint64_t gpucoll_fragment_part(const gpucoll_request_t *request, uint64_t bytes)
{
    return gpucoll_part_from(gpucoll_fragment_start(request), request->choice->fragment_bytes,
                             bytes);
}

#endif
