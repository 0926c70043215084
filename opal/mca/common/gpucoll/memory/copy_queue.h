/*
 * A copy queue carries out copies, launches and stores on a stream, or on the CPU where that
 * reaches both ends. It holds small copies back to make one batch, copy or launch of them, so
 * copies keep no order unless a submit lies between them.
 *
 * It has no lock: its owner lets one thread use it at a time. That thread stays in the queue's
 * context from its first call until the queue rests, which it must before the thread goes on.
 */
#ifndef GPUCOLL_MEMORY_COPY_QUEUE_H
#define GPUCOLL_MEMORY_COPY_QUEUE_H

#include <stdatomic.h>

#include "opal/mca/common/gpucoll/cuda/queue.h"
#include "opal/mca/common/gpucoll/memory/copy.h"

enum { GPUCOLL_COPY_QUEUE_SMALL_BYTES = 8 << 10, GPUCOLL_COPY_QUEUE_SCRATCH_BYTES = 256 << 10 };

/* Starts zeroed but for the first part, which its owner sets. It takes nothing before first use. */
typedef struct gpucoll_copy_queue {
    gpucoll_context_t *context; /* needed only for what the CPU cannot do; kept until it closes */
    CUstream stream;            /* NULL: it takes one. On the owner's it only adds and finishes. */
    /* It lives long enough to repay pinned memory, which copies of rows, marks and scratch need. */
    bool is_pinned;
    bool zero_sm; /* it batches nothing, since the driver may batch in a kernel; may be set later */

    /* Private. */
    gpucoll_queue_t *cuda;
    struct gpucoll_copy_memory *memory;
    uint64_t bounce_bytes;
    size_t scratch_used;
    gpucoll_visit_t visit;
    bool entered;
    bool follows_legacy;
    bool is_behind_legacy;
    bool owes_wait; /* for its event there: one will do for all of a batch */

    bool unmarked; /* it has work after the last mark */
    uint64_t marks;
    _Atomic(uint64_t) seen_reached; /* spares a look at `memory`, which a reset may have freed */
    unsigned copies_since_idle;

    /* What it holds back. */
    struct gpucoll_copy_batch *batch;
    struct gpucoll_copy_list_arguments *list;
    gpucoll_span_t known; /* the allocation of a copy in the batch, which cannot be freed yet */
    gpucoll_side_of_copy_t to, from;
    uint64_t row_bytes, rows;
    struct gpucoll_repack_batch *repacks;
    const gpucoll_layout_t *uploaded; /* whose table is on the GPU */
} gpucoll_copy_queue_t;

/* A word of host memory, which a stream may write too. */
typedef struct gpucoll_word {
    _Atomic(uint64_t) *host;
    uint64_t device;
} gpucoll_word_t;

/* Makes its stream and pinned memory now, and rests. Otherwise their first use makes them. */
gpucoll_status_t gpucoll_copy_queue_open(gpucoll_copy_queue_t *queue);
/*
 * Leaves it without a context, and its marks all count as reached. One with pinned memory waits for
 * its work first; any other must be idle.
 */
GPUCOLL_EXPORT void gpucoll_copy_queue_close(gpucoll_copy_queue_t *queue);
/* Settles and closes. Returns `status`, unless that is GPUCOLL_OK and settling fails. */
gpucoll_status_t gpucoll_copy_queue_finish(gpucoll_copy_queue_t *queue, gpucoll_status_t status);
void gpucoll_copy_queue_rest(gpucoll_copy_queue_t *queue);

/* For a block in any memory: by the driver, or by the CPU if the queue has no context. */
gpucoll_status_t gpucoll_copy_queue_add(gpucoll_copy_queue_t *queue, const gpucoll_copy_t *copy);
/*
 * The same from the host to a GPU that processes take turns at. A plain copy of up to 24 KiB waits
 * for a time slice there, and one of two rows does not.
 */
gpucoll_status_t gpucoll_copy_queue_add_as_rows(gpucoll_copy_queue_t *queue,
                                                const gpucoll_copy_t *copy);
/*
 * As gpucoll_copy_queue_add, for a block in memory of that type, and it rests. Evenly spaced
 * contiguous blocks share a copy. Strided ones share a launch, unless `host_on_gpu`, the copy's
 * `host` for kernels, is 0.
 */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_copy_queue_pack(gpucoll_copy_queue_t *queue,
                                                        const gpucoll_copy_t *copy,
                                                        gpucoll_memory_type_t memory_type,
                                                        uint64_t host_on_gpu);
/*
 * A packed copy of a block in the context's own GPU memory, whose `host` kernels reach and which
 * may have strides. All such copies share a launch, which needs the kernels loaded.
 */
gpucoll_status_t gpucoll_copy_queue_repack(gpucoll_copy_queue_t *queue, const gpucoll_copy_t *copy,
                                           const gpucoll_strides_t *strides);
/*
 * For the 2D blocks (block2d.h) of any two layouts. Once the queue is open, only pageable memory
 * makes this wait for the stream. Launches, stores and marks wait only if the stream is full.
 */
gpucoll_status_t gpucoll_copy_queue_copy(gpucoll_copy_queue_t *queue, gpucoll_side_of_copy_t to,
                                         gpucoll_side_of_copy_t from, uint64_t bytes,
                                         uint64_t rows);
/* The same, but between device memories through pinned memory, which takes no SM within a GPU. */
gpucoll_status_t gpucoll_copy_queue_bounce(gpucoll_copy_queue_t *queue, gpucoll_side_of_copy_t to,
                                           gpucoll_side_of_copy_t from, uint64_t bytes,
                                           uint64_t rows);
/*
 * As gpucoll_copy_queue_copy, between two memories of the queue's own GPU. The driver's copy would
 * take SMs too there, so many short ones share a kernel, if that is loaded.
 */
gpucoll_status_t gpucoll_copy_queue_copy_within_gpu(gpucoll_copy_queue_t *queue,
                                                    gpucoll_side_of_copy_t to,
                                                    gpucoll_side_of_copy_t from, uint64_t bytes,
                                                    uint64_t rows);
/* Fills each row of device memory with the same bytes, settles, and rests. */
gpucoll_status_t gpucoll_copy_queue_upload(gpucoll_copy_queue_t *queue, gpucoll_rows_t to,
                                           const void *data, uint64_t bytes, uint64_t rows);
gpucoll_status_t gpucoll_copy_queue_submit(gpucoll_copy_queue_t *queue);

/* As gpucoll_block_locate, for a block with data. What is remembered comes with no allocation. */
gpucoll_status_t gpucoll_copy_queue_locate(const gpucoll_copy_queue_t *queue,
                                           const gpucoll_block_t *block,
                                           gpucoll_memory_attributes_t *attributes);
/* For the latest copy's buffer, if that copy waits in a batch: the buffer cannot be freed then. */
void gpucoll_copy_queue_remember(gpucoll_copy_queue_t *queue,
                                 const gpucoll_memory_attributes_t *attributes);

/* These come after all its earlier work. The first needs the kernels loaded. */
gpucoll_status_t gpucoll_copy_queue_launch(gpucoll_copy_queue_t *queue, gpucoll_kernel_t kernel,
                                           unsigned blocks, void *arguments);
/* Needs the word's device address unless the queue is idle. */
gpucoll_status_t gpucoll_copy_queue_store(gpucoll_copy_queue_t *queue, gpucoll_word_t word,
                                          uint64_t value);
gpucoll_status_t gpucoll_copy_queue_write_words(gpucoll_copy_queue_t *queue,
                                                CUstreamBatchMemOpParams *writes, unsigned count);
gpucoll_status_t gpucoll_copy_queue_mark(gpucoll_copy_queue_t *queue, uint64_t *mark);

/* GPUCOLL_BUSY before the mark; by the caller's count of polls it looks for a fault. Any thread. */
gpucoll_status_t gpucoll_copy_queue_test(gpucoll_copy_queue_t *queue, uint64_t mark,
                                         unsigned *polls);
/*
 * For a queue without pinned memory, whose marks are events: submits, marks, and rests. It is
 * GPUCOLL_BUSY until all work is over, and waits for that only after a failure.
 */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_copy_queue_poll(gpucoll_copy_queue_t *queue);
/* The mark that follows all its work so far, once that is made. */
uint64_t gpucoll_copy_queue_next_mark(const gpucoll_copy_queue_t *queue);
bool gpucoll_copy_queue_has_reached(gpucoll_copy_queue_t *queue, uint64_t mark);
/* Submits, and tells whether all its work is done. */
gpucoll_status_t gpucoll_copy_queue_is_idle(gpucoll_copy_queue_t *queue, bool *idle);
/* Waits until it is. */
gpucoll_status_t gpucoll_copy_queue_settle(gpucoll_copy_queue_t *queue);

/* Mapped host memory for work that is enqueued next. With none left, it settles first. */
gpucoll_status_t gpucoll_copy_queue_scratch(gpucoll_copy_queue_t *queue, uint64_t bytes,
                                            uint64_t *address);
bool gpucoll_copy_queue_has_scratch(const gpucoll_copy_queue_t *queue, uint64_t bytes);

/* Its next work, if any comes before it rests, has to follow the legacy default stream. */
void gpucoll_copy_queue_order_after_legacy(gpucoll_copy_queue_t *queue);
bool gpucoll_copy_queue_follows_legacy(const gpucoll_copy_queue_t *queue);
/* Has its stream, or the host, wait for that stream now, so later work there holds nothing up. */
gpucoll_status_t gpucoll_copy_queue_follow_legacy(gpucoll_copy_queue_t *queue);
gpucoll_status_t gpucoll_copy_queue_await_legacy(gpucoll_copy_queue_t *queue);
/* Settles if its stream may still be waiting so. */
gpucoll_status_t gpucoll_copy_queue_settle_legacy(gpucoll_copy_queue_t *queue);

/* These use a queue of the context, which may be NULL, for one copy, and wait for that. */
gpucoll_status_t gpucoll_copy_now(gpucoll_context_t *context, const gpucoll_copy_t *copy);
gpucoll_status_t gpucoll_copy_bytes_now(gpucoll_context_t *context, uint64_t to, uint64_t from,
                                        uint64_t bytes);
/* Between a block and host memory in another layout, after the legacy default stream. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_block_repack(const gpucoll_block_t *block,
                                                     const gpucoll_block_t *host, bool to_host,
                                                     gpucoll_context_t *context);

#endif
