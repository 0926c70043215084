/* Plans for fused kernels. Each depends only on what all ranks pass alike. */
#ifndef GPUCOLL_PLAN_FUSED_H
#define GPUCOLL_PLAN_FUSED_H

#include "kernels/arguments.h"
#include "opal/mca/common/gpucoll/plan/shape.h"

/* For the fewest SMs and the most ranks that a local rank's GPU has. `most_channels` may be 0. */
gpucoll_fused_scratch_t gpucoll_fused_scratch_for(int local_ranks, int sms, int sharers,
                                                  int most_channels);

static inline size_t gpucoll_fused_scratch_bytes(gpucoll_fused_scratch_t scratch)
{
    return gpucoll_fused_slots_at(scratch, scratch.channels, 0);
}

static inline bool gpucoll_fused_is_on_one_gpu(gpucoll_fused_scratch_t scratch)
{
    return scratch.sharers >= scratch.local_ranks;
}

/* A whole call among the local ranks. `bytes` is one block's length. */
gpucoll_fused_t gpucoll_fused_plan(gpucoll_fused_scratch_t scratch, gpucoll_pattern_t pattern,
                                   int root, uint64_t bytes);

/* The first `count` local ranks each have a slice of `bytes`, which may be cut short or empty. */
typedef struct gpucoll_slices {
    int count;
    uint64_t slice_bytes;
    uint64_t bytes;
} gpucoll_slices_t;

gpucoll_fused_t gpucoll_fused_collecting(gpucoll_fused_scratch_t scratch, gpucoll_slices_t slices);
gpucoll_fused_t gpucoll_fused_spreading(gpucoll_rank_range_t to, gpucoll_slices_t slices);

gpucoll_fused_cut_t gpucoll_fused_cut(gpucoll_fused_scratch_t scratch,
                                      const gpucoll_fused_t *fused);

/* For listed blocks, the longest of `bytes`, of which a rank receives up to `slots`. */
gpucoll_fused_cut_t gpucoll_fused_cut_list(gpucoll_fused_scratch_t scratch, uint64_t bytes,
                                           uint32_t slots);

/* A block that ends within a vector leaves a cut in chunks fewer whole ones. */
void gpucoll_fused_note_length(gpucoll_fused_cut_t *cut, uint64_t bytes);
/* All that a launch adds to a plan. `addresses` has the bits of those of all its buffers. */
void gpucoll_fused_note_alignment(gpucoll_fused_arguments_t *arguments, uint64_t addresses);

/* Its number among those, to which a new one is added. GPUCOLL_FUSED_LAYOUTS: they are full. */
uint32_t gpucoll_fused_layout(gpucoll_fused_layouts_t *layouts, const gpucoll_strides_t *strides);

/* How far into a local rank's buffer its peers reach if they have it mapped. */
uint64_t gpucoll_fused_reach(const gpucoll_fused_t *fused, int local_rank, gpucoll_space_t side);

#endif
