/* Copies of blocks and rows. With a queue they are only enqueued; with none the CPU makes them. */
#ifndef GPUCOLL_MEMORY_COPY_H
#define GPUCOLL_MEMORY_COPY_H

#include "opal/mca/common/gpucoll/cuda/queue.h"
#include "opal/mca/common/gpucoll/memory/layout.h"

/* Between a block and host memory. */
typedef struct gpucoll_copy {
    const gpucoll_block_t *block;
    uint64_t start; /* in its packed data */
    uint64_t bytes;
    uint64_t host; /* stands for the block's address, or if `packed` for `start` */
    bool packed;
    bool to_host;
} gpucoll_copy_t;

gpucoll_status_t gpucoll_copy_rows(const gpucoll_queue_t *queue, gpucoll_rows_t to,
                                   gpucoll_rows_t from, const gpucoll_run_t *run);
GPUCOLL_EXPORT gpucoll_status_t gpucoll_copy(const gpucoll_copy_t *copy,
                                             const gpucoll_queue_t *queue);

/* These take a queue of the context, unless that is NULL, and wait for the copies. */
typedef gpucoll_status_t gpucoll_copier_t(const void *state, const gpucoll_queue_t *queue);
gpucoll_status_t gpucoll_copy_and_wait(gpucoll_context_t *context, gpucoll_copier_t *enqueue,
                                       const void *state);
gpucoll_status_t gpucoll_copy_now(gpucoll_context_t *context, const gpucoll_copy_t *copy);

#endif
