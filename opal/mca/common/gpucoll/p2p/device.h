/*
 * What the ops of one context share: their places in its legacy stream, a copy queue in which all
 * that are ready together take one launch, and GPU scratch. Ops on host memory share a record
 * without a context. All needs the lock of pending.h.
 */
#ifndef GPUCOLL_P2P_DEVICE_H
#define GPUCOLL_P2P_DEVICE_H

#include "opal/mca/common/gpucoll/cuda/legacy_marks.h"
#include "opal/mca/common/gpucoll/memory/copy_queue.h"
#include "opal/mca/common/gpucoll/p2p/outbox.h"

typedef struct gpucoll_p2p_device {
    struct gpucoll_p2p_device *next;
    gpucoll_context_t *context;
    gpucoll_legacy_marks_t legacy;

    /* progress.c keeps these. */
    gpucoll_p2p_list_t behind_legacy;
    uint64_t tested_mark;
    uint64_t admitted_mark;
    gpucoll_p2p_list_t queued_receives;
    gpucoll_p2p_list_t active[2]; /* receives, then sends */
    size_t active_counts[2];
    /* A peer shares the GPU without MPS, so even a kernel for a message to oneself must wait. */
    bool is_time_sliced;

    /* Private. */
    gpucoll_copy_queue_t copies;
    gpucoll_pages_t scratch;
    int64_t scratch_refused_ns;
    uint64_t mark;
    unsigned polls;
    gpucoll_failure_t failure;
} gpucoll_p2p_device_t;

gpucoll_p2p_device_t *gpucoll_p2p_device_of(gpucoll_context_t *context);
gpucoll_p2p_device_t *gpucoll_p2p_first_device(void);
void gpucoll_p2p_devices_close(void);

/* Made on first use. NULL if the GPU has no room. */
gpucoll_pages_t *gpucoll_p2p_device_scratch(gpucoll_p2p_device_t *device, int64_t now_ns);

/* Whether the op's block can be copied to or from one with strides. */
bool gpucoll_p2p_has_kernel(const gpucoll_p2p_op_t *op);
/* Maps the memory of a piece for the op, in place of the previous one's. */
gpucoll_status_t gpucoll_p2p_map(gpucoll_p2p_op_t *op, gpucoll_process_t owner,
                                 gpucoll_region_t region, bool is_scratch, uint64_t *address);
void gpucoll_p2p_unmap(gpucoll_p2p_op_t *op);

/*
 * These start the copy between the op's block and its next piece. That lies in the host scratch of
 * `owner`, or at an address of the GPU's, with strides unless those are NULL. The last copies
 * nothing.
 */
void gpucoll_p2p_copy_host_piece(gpucoll_p2p_op_t *op, gpucoll_process_t owner,
                                 const gpucoll_piece_t *piece, uint64_t address);
void gpucoll_p2p_copy_gpu_piece(gpucoll_p2p_op_t *op, const gpucoll_piece_t *piece,
                                uint64_t address, const gpucoll_strides_t *strides);
void gpucoll_p2p_pass_piece(gpucoll_p2p_op_t *op);
/* Brings the op's count of copied pieces up to date, and returns whether that has changed. */
bool gpucoll_p2p_count_copied(gpucoll_p2p_op_t *op);

/*
 * Ends a round: launches its copies, and leaves the context. After a failure no copy is under way,
 * and all that had not been counted are in doubt.
 */
gpucoll_status_t gpucoll_p2p_device_flush(gpucoll_p2p_device_t *device);
/* Returns once its kernels have left the GPU, if they have all reached their marks. */
void gpucoll_p2p_device_settle(gpucoll_p2p_device_t *device);

#endif
