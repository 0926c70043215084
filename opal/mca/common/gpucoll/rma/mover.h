/*
 * A mover carries out copies and stores on one stream, or on the CPU where that can reach both
 * ends. It batches small copies, so copies keep no order unless a submit lies between them.
 *
 * It starts zeroed, and needs a context only for what the CPU cannot do. One thread uses it at a
 * time, and calls gpucoll_mover_rest before it goes back to the program.
 */
#ifndef GPUCOLL_RMA_MOVER_H
#define GPUCOLL_RMA_MOVER_H

#include <stdatomic.h>

#include "opal/mca/common/gpucoll/cuda/queue.h"
#include "opal/mca/common/gpucoll/rma/patch.h"

enum { GPUCOLL_MOVER_SMALL_BYTES = 8 << 10, GPUCOLL_MOVER_SCRATCH_BYTES = 256 << 10 };

typedef enum gpucoll_residence {
    GPUCOLL_IN_PAGEABLE,    /* or any other host memory, even one that is registered in part */
    GPUCOLL_IN_PINNED,      /* all in one registration */
    GPUCOLL_IN_PEER,        /* another process's host memory, which an act reaches, but no mover */
    GPUCOLL_IN_MAPPED_HOST, /* pinned, and kernels reach it at the same address */
    GPUCOLL_IN_DEVICE,      /* mapped in the mover's context */
    GPUCOLL_IN_ELSEWHERE,   /* in another context: only copies reach it */
    GPUCOLL_IN_SEVERAL,     /* allocations, one of them a GPU's: likewise */
} gpucoll_residence_t;

static inline bool gpucoll_is_on_host(gpucoll_residence_t residence)
{
    return residence <= GPUCOLL_IN_MAPPED_HOST;
}

/* One end of a copy. */
typedef struct gpucoll_side_of_copy {
    gpucoll_rows_t at;
    gpucoll_residence_t residence;
} gpucoll_side_of_copy_t;

typedef gpucoll_status_t gpucoll_rows_copier_t(void *state, gpucoll_side_of_copy_t to,
                                               gpucoll_side_of_copy_t from, uint64_t bytes,
                                               uint64_t rows);

/* Cuts a copy so that no side is GPUCOLL_IN_SEVERAL, since the driver takes one allocation a side.
 */
gpucoll_status_t gpucoll_copy_by_allocation(gpucoll_side_of_copy_t to, gpucoll_side_of_copy_t from,
                                            uint64_t bytes, uint64_t rows,
                                            gpucoll_rows_copier_t *copy, void *state);

/* A word of host memory, which a stream may write too. */
typedef struct gpucoll_word {
    _Atomic(uint64_t) *host;
    uint64_t device;
} gpucoll_word_t;

typedef struct gpucoll_mover {
    gpucoll_context_t *context;
    bool zero_sm;          /* copies are not batched, since the driver may batch in a kernel */
    bool follows_legacy;   /* its next work has to wait for the legacy default stream */
    bool is_behind_legacy; /* its stream may still be waiting so */

    gpucoll_queue_t *queue;
    struct gpucoll_mover_memory *memory; /* pinned */
    struct gpucoll_batch *batch;
    gpucoll_visit_t visit;
    bool entered;

    uint64_t marks;
    _Atomic(uint64_t) seen_reached; /* spares a look at `memory`, which a reset may have freed */
    bool unmarked;                  /* the stream has work after the last mark */
    unsigned copies_since_idle;
    size_t scratch_used;

    /* The allocation of a batched copy, which cannot be freed while the batch waits. */
    gpucoll_span_t known;
} gpucoll_mover_t;

/* Makes its stream and pinned memory now; otherwise their first use does. */
gpucoll_status_t gpucoll_mover_open(gpucoll_mover_t *mover);
/* Waits for its work, and leaves it without a context. Its marks all count as reached. */
void gpucoll_mover_close(gpucoll_mover_t *mover);
void gpucoll_mover_rest(gpucoll_mover_t *mover);

gpucoll_status_t gpucoll_mover_copy(gpucoll_mover_t *mover, gpucoll_side_of_copy_t to,
                                    gpucoll_side_of_copy_t from, uint64_t bytes, uint64_t rows);
/* The same, but between device memories through pinned memory: within one GPU only that takes no
 * SM. */
gpucoll_status_t gpucoll_mover_bounce(gpucoll_mover_t *mover, gpucoll_side_of_copy_t to,
                                      gpucoll_side_of_copy_t from, uint64_t bytes, uint64_t rows);
/* Fills each row of device memory with the same bytes, and settles. */
gpucoll_status_t gpucoll_mover_upload(gpucoll_mover_t *mover, gpucoll_rows_t to, const void *data,
                                      uint64_t bytes, uint64_t rows);
gpucoll_status_t gpucoll_mover_submit(gpucoll_mover_t *mover);
bool gpucoll_mover_has_batch(const gpucoll_mover_t *mover);

/* These come after all its earlier work. The first needs the kernels loaded. */
gpucoll_status_t gpucoll_mover_launch(gpucoll_mover_t *mover, gpucoll_kernel_t kernel,
                                      unsigned blocks, void *arguments);
/* Needs the word's device address unless the mover is idle. */
gpucoll_status_t gpucoll_mover_store(gpucoll_mover_t *mover, gpucoll_word_t word, uint64_t value);
gpucoll_status_t gpucoll_mover_write_words(gpucoll_mover_t *mover, CUstreamBatchMemOpParams *writes,
                                           unsigned count);
gpucoll_status_t gpucoll_mover_mark(gpucoll_mover_t *mover, uint64_t *mark);

/* Submits, and tells whether all its work is done. */
gpucoll_status_t gpucoll_mover_is_idle(gpucoll_mover_t *mover, bool *idle);
/* Waits until it is. */
gpucoll_status_t gpucoll_mover_settle(gpucoll_mover_t *mover);

/* These two are safe on any thread. A fault of the GPU keeps a mark from ever being reached. */
bool gpucoll_mover_has_reached(gpucoll_mover_t *mover, uint64_t mark);
gpucoll_status_t gpucoll_mover_check(const gpucoll_mover_t *mover);

/* Mapped host memory for work that is enqueued next. With no room left, it settles first. */
gpucoll_status_t gpucoll_mover_scratch(gpucoll_mover_t *mover, uint64_t bytes, uint64_t *address);
bool gpucoll_mover_has_scratch(const gpucoll_mover_t *mover, uint64_t bytes);

/* Two ways to meet `follows_legacy` now, so that later work in that stream holds nothing up. */
gpucoll_status_t gpucoll_mover_follow_legacy(gpucoll_mover_t *mover);
gpucoll_status_t gpucoll_mover_await_legacy(gpucoll_mover_t *mover);

/* Waits on the host for the legacy default stream of a context, which may be NULL. */
gpucoll_status_t gpucoll_legacy_await(const gpucoll_context_t *context);
/* Part of that: if the caller is in one of its green contexts, that has a legacy stream of its own.
 */
void gpucoll_green_legacy_await(const gpucoll_context_t *context);

#endif
