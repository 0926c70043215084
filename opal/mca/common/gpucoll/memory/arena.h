/*
 * The process's lanes (kernels/lane.h), made on first use and shared by all communicators. An
 * operation leases one for as long as it runs. Safe on any thread.
 */
#ifndef GPUCOLL_MEMORY_ARENA_H
#define GPUCOLL_MEMORY_ARENA_H

#include "opal/mca/common/gpucoll/cuda/queue.h"
#include "opal/mca/common/gpucoll/memory/segment.h"

typedef struct gpucoll_lane {
    struct gpucoll_lane *next;
    gpucoll_context_t *context; /* NULL: in shared host memory */
    gpucoll_segment_t segment;
    gpucoll_region_t region;
    uint64_t mark; /* no flag or counter in it is higher; the lessee keeps this true */
    bool leased;
    bool kept;
} gpucoll_lane_t;

/*
 * A lane on the queue's GPU, or with no queue in host memory. GPUCOLL_BUSY when all are out. Kept
 * leases have no end in sight, so they never get the last lane.
 */
gpucoll_status_t gpucoll_lane_lease(const gpucoll_queue_t *queue, bool kept, gpucoll_lane_t **lane);
void gpucoll_lane_release(gpucoll_lane_t *lane);

/* Zeroes counters and flags. A device lane needs a queue whose context is entered. */
gpucoll_status_t gpucoll_lane_wipe(gpucoll_lane_t *lane, const gpucoll_queue_t *queue);

void gpucoll_arena_close(void);

#endif
