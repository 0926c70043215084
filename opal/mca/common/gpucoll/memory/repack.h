/* Arguments for the repack kernel, which copies between layouts. These functions are pure. */
#ifndef GPUCOLL_MEMORY_REPACK_H
#define GPUCOLL_MEMORY_REPACK_H

#include "kernels/arguments.h"
#include "opal/mca/common/gpucoll/memory/layout.h"

/* One end of a repack. */
typedef struct gpucoll_strided {
    uint64_t address;
    uint64_t start; /* in its packed data */
    uint64_t table;
    gpucoll_strides_t strides;
} gpucoll_strided_t;

/* Any so many repacks fit in one launch. */
enum { GPUCOLL_REPACKS_THAT_FIT = GPUCOLL_MAX_WALKS / 2 };

/* Repacks that share a launch. Starts zeroed. */
typedef struct gpucoll_repack_batch {
    gpucoll_repack_arguments_t arguments;
    uint32_t count;
    uint32_t walk_count;
} gpucoll_repack_batch_t;

static inline bool gpucoll_repacks_are_full(const gpucoll_repack_batch_t *batch)
{
    return batch->count == GPUCOLL_MAX_REPACKS || batch->walk_count + 2 > GPUCOLL_MAX_WALKS;
}

/* A block with a layout as kernels walk it, but for its table. No strides: it is contiguous. */
gpucoll_strided_t gpucoll_block_strided(const gpucoll_block_t *block);

void gpucoll_repacks_add(gpucoll_repack_batch_t *batch, gpucoll_strided_t from,
                         gpucoll_strided_t to, uint64_t bytes);
/* Completes the arguments but for their frame, empties the batch, and returns the grid's size. */
unsigned gpucoll_repacks_seal(gpucoll_repack_batch_t *batch, uint64_t sms);

#endif
