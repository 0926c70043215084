#include "opal/mca/common/gpucoll/rma/mover.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/memory/copy.h"

enum {
    /* So many copies start at once, so that a halo's few puts overlap what the program does next.
     */
    UNBATCHED_COPIES = 8,
    BATCH_COPIES = 1024,
    /* Any two pieces of one length make a rectangle, so irregular data is full of such. */
    FEW_ROWS = 3,
    BOUNCE_BYTES = 128 << 10,
    ZERO_SM_BOUNCE_BYTES = 1 << 20,
    SCRATCH_ALIGNMENT = 16,
};

typedef struct gpucoll_mover_memory {
    _Atomic(uint64_t) reached;
    _Alignas(128) char scratch[GPUCOLL_MOVER_SCRATCH_BYTES];
    char bounce[]; /* the stream's order keeps its uses apart */
} memory_t;

typedef struct gpucoll_batch {
    size_t count;
    CUdeviceptr to[BATCH_COPIES];
    CUdeviceptr from[BATCH_COPIES];
    size_t bytes[BATCH_COPIES];
} batch_t;

/* A copy that passes through the mover's pinned memory. Its patches have it as target and operand.
 */
typedef struct staging {
    gpucoll_mover_t *mover;
    gpucoll_residence_t to;
    gpucoll_residence_t from;
} staging_t;

static uint64_t bounce_bytes(const gpucoll_mover_t *mover)
{
    return mover->zero_sm ? ZERO_SM_BOUNCE_BYTES : BOUNCE_BYTES;
}

static void enter(gpucoll_mover_t *mover)
{
    if (!mover->entered) {
        mover->visit = gpucoll_context_enter(mover->context);
        mover->entered = true;
    }
}

void gpucoll_mover_rest(gpucoll_mover_t *mover)
{
    if (mover->entered) {
        gpucoll_context_leave(mover->visit);
        mover->entered = false;
    }
}

gpucoll_status_t gpucoll_mover_open(gpucoll_mover_t *mover)
{
    void *memory;

    if (mover->memory != NULL) {
        return GPUCOLL_OK;
    }
    if (mover->context == NULL) {
        return gpucoll_fail(GPUCOLL_ERR_NO_CONTEXT, "the context of its GPU memory was destroyed");
    }
    if (mover->queue == NULL) {
        GPUCOLL_TRY(gpucoll_queue_take(mover->context, &mover->queue));
    }
    enter(mover);
    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemHostAlloc, &memory, sizeof(memory_t) + bounce_bytes(mover),
                             CU_MEMHOSTALLOC_DEVICEMAP));
    ((memory_t *)memory)->reached = mover->marks;
    mover->memory = memory;
    return GPUCOLL_OK;
}

void gpucoll_mover_close(gpucoll_mover_t *mover)
{
    if (mover->memory != NULL && gpucoll_context_lives(mover->context)) {
        enter(mover);
        gpucoll_driver.cuStreamSynchronize(mover->queue->stream);
    }
    gpucoll_mover_rest(mover);
    const gpucoll_mover_t old = *mover;

    *mover = (gpucoll_mover_t){.zero_sm = mover->zero_sm, .marks = mover->marks};
    gpucoll_release_pinned(old.context, old.memory, sizeof(memory_t) + bounce_bytes(mover));
    if (old.queue != NULL) {
        gpucoll_queue_give_back(old.queue);
    }
    free(old.batch);
}

/* A destroyed one has no work left, and any other failure is the primary context's too. */
void gpucoll_green_legacy_await(const gpucoll_context_t *context)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    gpucoll_context_t *current = NULL;

    if (context == NULL || gpucoll_context_is_current(context) ||
        gpucoll_context_current(NULL, &current) != GPUCOLL_OK || current != context) {
        return;
    }
    gpucoll_driver.cuThreadExchangeStreamCaptureMode(&mode);
    gpucoll_legacy_synchronize();
    gpucoll_driver.cuThreadExchangeStreamCaptureMode(&mode);
}

gpucoll_status_t gpucoll_legacy_await(const gpucoll_context_t *context)
{
    if (context == NULL) {
        return GPUCOLL_OK;
    }
    gpucoll_green_legacy_await(context);
    const gpucoll_visit_t visit = gpucoll_context_enter(context);
    const gpucoll_status_t status =
        gpucoll_driver_status(gpucoll_legacy_synchronize(), "cuStreamSynchronize");

    gpucoll_context_leave(visit);
    return status;
}

gpucoll_status_t gpucoll_mover_await_legacy(gpucoll_mover_t *mover)
{
    mover->follows_legacy = mover->is_behind_legacy = false;
    return gpucoll_legacy_await(mover->context);
}

gpucoll_status_t gpucoll_mover_follow_legacy(gpucoll_mover_t *mover)
{
    if (!mover->follows_legacy || mover->context == NULL) {
        return GPUCOLL_OK;
    }
    mover->follows_legacy = false;
    enter(mover);
    /* Asking costs more than an event, so it pays only if it may spare the stream a call. */
    const gpucoll_status_t status =
        (mover->unmarked && !gpucoll_mover_has_batch(mover)) || !gpucoll_legacy_is_usable()
            ? GPUCOLL_BUSY
            : GPUCOLL_CUDA(cuStreamQuery, CU_STREAM_LEGACY);

    if (status != GPUCOLL_BUSY) {
        return status;
    }
    GPUCOLL_TRY(gpucoll_mover_open(mover));
    mover->unmarked = mover->is_behind_legacy = true;
    GPUCOLL_TRY(gpucoll_driver_status(gpucoll_legacy_record(mover->queue->event), "cuEventRecord"));
    return GPUCOLL_CUDA(cuStreamWaitEvent, mover->queue->stream, mover->queue->event, 0);
}

/* Before anything is put on the stream. */
static gpucoll_status_t prepare(gpucoll_mover_t *mover)
{
    GPUCOLL_TRY(gpucoll_mover_open(mover));
    enter(mover);
    mover->unmarked = true;
    return gpucoll_mover_follow_legacy(mover);
}

static bool driver_batches(void)
{
#if GPUCOLL_HAS_BATCHED_COPIES
    return gpucoll_driver.cuMemcpyBatchAsync != NULL;
#else
    return false;
#endif
}

static gpucoll_status_t enqueue_batch(batch_t *batch, size_t count, CUstream stream)
{
#if GPUCOLL_HAS_BATCHED_COPIES
    if (count > 1 && driver_batches()) {
        CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM};

        return GPUCOLL_CUDA(cuMemcpyBatchAsync, batch->to, batch->from, batch->bytes, count,
                            &attributes, &(size_t){0}, 1, stream);
    }
#endif
    for (size_t i = 0; i < count; i++) {
        GPUCOLL_TRY(
            GPUCOLL_CUDA(cuMemcpyAsync, batch->to[i], batch->from[i], batch->bytes[i], stream));
    }
    return GPUCOLL_OK;
}

bool gpucoll_mover_has_batch(const gpucoll_mover_t *mover)
{
    return mover->batch != NULL && mover->batch->count > 0;
}

gpucoll_status_t gpucoll_mover_submit(gpucoll_mover_t *mover)
{
    if (!gpucoll_mover_has_batch(mover)) {
        return gpucoll_mover_follow_legacy(mover);
    }
    const size_t count = mover->batch->count;

    mover->batch->count = 0;
    mover->known = (gpucoll_span_t){0};
    GPUCOLL_TRY(prepare(mover));
    return enqueue_batch(mover->batch, count, mover->queue->stream);
}

static gpucoll_status_t add_to_batch(gpucoll_mover_t *mover, uint64_t to, uint64_t from,
                                     uint64_t bytes)
{
    if (mover->batch == NULL && (mover->batch = calloc(1, sizeof *mover->batch)) == NULL) {
        return gpucoll_fail_no_memory();
    }
    batch_t *batch = mover->batch;

    batch->to[batch->count] = to;
    batch->from[batch->count] = from;
    batch->bytes[batch->count++] = bytes;
    return batch->count == BATCH_COPIES ? gpucoll_mover_submit(mover) : GPUCOLL_OK;
}

static bool suits_batch(gpucoll_side_of_copy_t side)
{
    return side.residence != GPUCOLL_IN_PAGEABLE && side.residence != GPUCOLL_IN_ELSEWHERE;
}

static bool joins_batch(const gpucoll_mover_t *mover, gpucoll_side_of_copy_t to,
                        gpucoll_side_of_copy_t from, uint64_t bytes)
{
    return mover->copies_since_idle == UNBATCHED_COPIES && bytes <= GPUCOLL_MOVER_SMALL_BYTES &&
           !mover->zero_sm && suits_batch(to) && suits_batch(from);
}

static gpucoll_status_t prepare_lone_copy(gpucoll_mover_t *mover)
{
    mover->copies_since_idle += mover->copies_since_idle < UNBATCHED_COPIES;
    return prepare(mover);
}

static gpucoll_status_t copy_row(gpucoll_mover_t *mover, gpucoll_side_of_copy_t to,
                                 gpucoll_side_of_copy_t from, uint64_t bytes)
{
    if (gpucoll_is_on_host(to.residence) && gpucoll_is_on_host(from.residence)) {
        memcpy((void *)to.at.address, (const void *)from.at.address, bytes);
        return GPUCOLL_OK;
    }
    if (joins_batch(mover, to, from, bytes)) {
        return add_to_batch(mover, to.at.address, from.at.address, bytes);
    }
    GPUCOLL_TRY(prepare_lone_copy(mover));
    return gpucoll_copy_rows(mover->queue, to.at, from.at,
                             &(gpucoll_run_t){.bytes = bytes, .rows = 1});
}

static gpucoll_status_t copy_rows(gpucoll_mover_t *mover, gpucoll_side_of_copy_t to,
                                  gpucoll_side_of_copy_t from, uint64_t bytes, uint64_t rows)
{
    if (to.at.pitch == (int64_t)bytes && from.at.pitch == (int64_t)bytes) {
        return copy_row(mover, to, from, bytes * rows);
    }
    const bool is_batched =
        rows <= FEW_ROWS && driver_batches() && joins_batch(mover, to, from, bytes);

    if (rows > 1 && !is_batched &&
        !(gpucoll_is_on_host(to.residence) && gpucoll_is_on_host(from.residence))) {
        GPUCOLL_TRY(prepare_lone_copy(mover));
        return gpucoll_copy_rows(mover->queue, to.at, from.at,
                                 &(gpucoll_run_t){.bytes = bytes, .rows = rows});
    }
    for (uint64_t row = 0; row < rows; row++) {
        GPUCOLL_TRY(copy_row(mover, to, from, bytes));
        to.at.address += (uint64_t)to.at.pitch;
        from.at.address += (uint64_t)from.at.pitch;
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t stage_piece(void *state, const gpucoll_patch_t *piece)
{
    const staging_t *staging = state;
    gpucoll_mover_t *mover = staging->mover;
    const gpucoll_side_of_copy_t to = {piece->at[GPUCOLL_TARGET], staging->to};
    const gpucoll_side_of_copy_t from = {piece->at[GPUCOLL_OPERAND], staging->from};
    gpucoll_side_of_copy_t pinned = {{(uint64_t)mover->memory->bounce, (int64_t)piece->bytes},
                                     GPUCOLL_IN_PINNED};

    if (gpucoll_is_on_host(from.residence)) {
        GPUCOLL_TRY(gpucoll_mover_scratch(mover, piece->bytes * piece->rows, &pinned.at.address));
    }
    GPUCOLL_TRY(copy_rows(mover, pinned, from, piece->bytes, piece->rows));
    if (gpucoll_is_on_host(to.residence)) {
        GPUCOLL_TRY(gpucoll_mover_settle(mover));
    }
    return copy_rows(mover, to, pinned, piece->bytes, piece->rows);
}

static gpucoll_status_t stage(gpucoll_mover_t *mover, gpucoll_side_of_copy_t to,
                              gpucoll_side_of_copy_t from, uint64_t bytes, uint64_t rows)
{
    const gpucoll_patch_t whole = {
        bytes, rows, {[GPUCOLL_TARGET] = to.at, [GPUCOLL_OPERAND] = from.at}};

    GPUCOLL_TRY(gpucoll_mover_open(mover));
    return gpucoll_patch_cut(&whole,
                             gpucoll_is_on_host(from.residence) ? GPUCOLL_MOVER_SCRATCH_BYTES
                                                                : bounce_bytes(mover),
                             stage_piece, &(staging_t){mover, to.residence, from.residence});
}

/* With pageable memory the driver may wait for the stream, and is slow at short rows. */
static gpucoll_status_t copy_directly(void *state, gpucoll_side_of_copy_t to,
                                      gpucoll_side_of_copy_t from, uint64_t bytes, uint64_t rows)
{
    gpucoll_mover_t *mover = state;
    const bool uploads = from.residence == GPUCOLL_IN_PAGEABLE && !gpucoll_is_on_host(to.residence);
    const bool downloads =
        to.residence == GPUCOLL_IN_PAGEABLE && !gpucoll_is_on_host(from.residence);

    return bytes <= GPUCOLL_MOVER_SMALL_BYTES && (uploads || (downloads && rows > 1))
               ? stage(mover, to, from, bytes, rows)
               : copy_rows(mover, to, from, bytes, rows);
}

static gpucoll_status_t bounce(void *mover, gpucoll_side_of_copy_t to, gpucoll_side_of_copy_t from,
                               uint64_t bytes, uint64_t rows)
{
    return gpucoll_is_on_host(to.residence) || gpucoll_is_on_host(from.residence)
               ? copy_directly(mover, to, from, bytes, rows)
               : stage(mover, to, from, bytes, rows);
}

gpucoll_status_t gpucoll_mover_copy(gpucoll_mover_t *mover, gpucoll_side_of_copy_t to,
                                    gpucoll_side_of_copy_t from, uint64_t bytes, uint64_t rows)
{
    return gpucoll_copy_by_allocation(to, from, bytes, rows, copy_directly, mover);
}

gpucoll_status_t gpucoll_mover_bounce(gpucoll_mover_t *mover, gpucoll_side_of_copy_t to,
                                      gpucoll_side_of_copy_t from, uint64_t bytes, uint64_t rows)
{
    return gpucoll_copy_by_allocation(to, from, bytes, rows, bounce, mover);
}

gpucoll_status_t gpucoll_mover_upload(gpucoll_mover_t *mover, gpucoll_rows_t to, const void *data,
                                      uint64_t bytes, uint64_t rows)
{
    GPUCOLL_TRY(stage(mover, (gpucoll_side_of_copy_t){to, GPUCOLL_IN_DEVICE},
                      (gpucoll_side_of_copy_t){{(uint64_t)data, 0}, GPUCOLL_IN_PAGEABLE}, bytes,
                      rows));
    return gpucoll_mover_settle(mover);
}

gpucoll_status_t gpucoll_mover_launch(gpucoll_mover_t *mover, gpucoll_kernel_t kernel,
                                      unsigned blocks, void *arguments)
{
    GPUCOLL_TRY(gpucoll_mover_submit(mover));
    GPUCOLL_TRY(prepare(mover));
    return gpucoll_context_launch(mover->context, kernel, blocks, mover->queue->stream, arguments);
}

bool gpucoll_mover_has_reached(gpucoll_mover_t *mover, uint64_t mark)
{
    uint64_t seen = mover->seen_reached;

    if (mark <= seen || mover->memory == NULL) {
        return true;
    }
    const uint64_t reached = atomic_load_explicit(&mover->memory->reached, memory_order_acquire);

    while (seen < reached && !atomic_compare_exchange_weak(&mover->seen_reached, &seen, reached)) {
    }
    return reached >= mark;
}

gpucoll_status_t gpucoll_mover_is_idle(gpucoll_mover_t *mover, bool *idle)
{
    GPUCOLL_TRY(gpucoll_mover_submit(mover));
    *idle = !mover->unmarked && gpucoll_mover_has_reached(mover, mover->marks);
    return GPUCOLL_OK;
}

/* The driver puts a fence of system scope before the write. */
static gpucoll_status_t write_value(gpucoll_mover_t *mover, uint64_t address, uint64_t value)
{
    GPUCOLL_TRY(prepare(mover));
    return GPUCOLL_CUDA(cuStreamWriteValue64, mover->queue->stream, address, value,
                        CU_STREAM_WRITE_VALUE_DEFAULT);
}

gpucoll_status_t gpucoll_mover_write_words(gpucoll_mover_t *mover, CUstreamBatchMemOpParams *writes,
                                           unsigned count)
{
    GPUCOLL_TRY(gpucoll_mover_submit(mover));
    GPUCOLL_TRY(prepare(mover));
    return GPUCOLL_CUDA(cuStreamBatchMemOp, mover->queue->stream, count, writes, 0);
}

gpucoll_status_t gpucoll_mover_store(gpucoll_mover_t *mover, gpucoll_word_t word, uint64_t value)
{
    bool idle;

    GPUCOLL_TRY(gpucoll_mover_is_idle(mover, &idle));
    if (!idle) {
        return write_value(mover, word.device, value);
    }
    atomic_store_explicit(word.host, value, memory_order_release);
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_mover_mark(gpucoll_mover_t *mover, uint64_t *mark)
{
    GPUCOLL_TRY(gpucoll_mover_submit(mover));
    if (mover->unmarked) {
        GPUCOLL_TRY(write_value(mover, (uint64_t)&mover->memory->reached, mover->marks + 1));
        mover->marks++;
        mover->unmarked = false;
    }
    mover->copies_since_idle = 0;
    *mark = mover->marks;
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_mover_settle(gpucoll_mover_t *mover)
{
    bool idle;

    GPUCOLL_TRY(gpucoll_mover_is_idle(mover, &idle));
    if (!idle) {
        enter(mover);
        GPUCOLL_TRY(GPUCOLL_CUDA(cuStreamSynchronize, mover->queue->stream));
    }
    mover->unmarked = mover->is_behind_legacy = false;
    mover->copies_since_idle = 0;
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_mover_check(const gpucoll_mover_t *mover)
{
    if (mover->memory == NULL) {
        return GPUCOLL_OK;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(mover->context);
    const gpucoll_status_t status = GPUCOLL_CUDA(cuStreamQuery, mover->queue->stream);

    gpucoll_context_leave(visit);
    return status == GPUCOLL_BUSY ? GPUCOLL_OK : status;
}

bool gpucoll_mover_has_scratch(const gpucoll_mover_t *mover, uint64_t bytes)
{
    return bytes <= GPUCOLL_MOVER_SCRATCH_BYTES - mover->scratch_used;
}

gpucoll_status_t gpucoll_mover_scratch(gpucoll_mover_t *mover, uint64_t bytes, uint64_t *address)
{
    GPUCOLL_TRY(gpucoll_mover_open(mover));
    if (!gpucoll_mover_has_scratch(mover, bytes)) {
        GPUCOLL_TRY(gpucoll_mover_settle(mover));
        mover->scratch_used = 0;
    }
    *address = (uint64_t)&mover->memory->scratch[mover->scratch_used];
    mover->scratch_used += roundup(bytes, SCRATCH_ALIGNMENT);
    return GPUCOLL_OK;
}
