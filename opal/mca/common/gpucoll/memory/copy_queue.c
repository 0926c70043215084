/* A copy queue's stream: what is put on it and in which order, and how far it has got. */
#include "opal/mca/common/gpucoll/memory/copy_queue_parts.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/cuda/legacy_wait.h"
#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/memory/repack.h"

enum {
    BOUNCE_BYTES = 128 << 10,
    ZERO_SM_BOUNCE_BYTES = 1 << 20,
    SCRATCH_ALIGNMENT = 16,
    POLLS_BETWEEN_CHECKS = 1024,
};

static void enter(gpucoll_copy_queue_t *queue)
{
    if (!queue->entered) {
        queue->visit = gpucoll_context_enter(queue->context);
        queue->entered = true;
    }
}

void gpucoll_copy_queue_rest(gpucoll_copy_queue_t *queue)
{
    queue->follows_legacy = false;
    if (queue->entered) {
        gpucoll_context_leave(queue->visit);
        queue->entered = false;
    }
}

gpucoll_status_t gpucoll_copy_queue_equip(gpucoll_copy_queue_t *queue)
{
    void *memory;

    if (queue->memory != NULL) {
        return GPUCOLL_OK;
    }
    if (queue->context == NULL) {
        return gpucoll_fail(GPUCOLL_ERR_NO_CONTEXT, "the context of its GPU memory was destroyed");
    }
    if (queue->stream == NULL) {
        GPUCOLL_TRY(gpucoll_queue_take(queue->context, &queue->cuda));
        queue->stream = queue->cuda->stream;
    }
    if (!queue->is_pinned) {
        return GPUCOLL_OK;
    }
    enter(queue);
    queue->bounce_bytes = queue->zero_sm ? ZERO_SM_BOUNCE_BYTES : BOUNCE_BYTES;
    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemHostAlloc, &memory,
                             sizeof(gpucoll_copy_memory_t) + queue->bounce_bytes,
                             CU_MEMHOSTALLOC_DEVICEMAP));
    ((gpucoll_copy_memory_t *)memory)->reached = queue->marks;
    queue->memory = memory;
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_copy_queue_open(gpucoll_copy_queue_t *queue)
{
    const gpucoll_status_t status = gpucoll_copy_queue_equip(queue);

    gpucoll_copy_queue_rest(queue);
    return status;
}

void gpucoll_copy_queue_close(gpucoll_copy_queue_t *queue)
{
    if (queue->memory != NULL && gpucoll_context_lives(queue->context)) {
        enter(queue);
        gpucoll_driver.cuStreamSynchronize(queue->stream);
    }
    gpucoll_copy_queue_rest(queue);
    const gpucoll_copy_queue_t old = *queue;

    *queue = (gpucoll_copy_queue_t){.is_pinned = old.is_pinned,
                                    .zero_sm = old.zero_sm,
                                    .marks = old.marks,
                                    .seen_reached = old.marks};
    gpucoll_release_pinned(old.context, old.memory,
                           sizeof(gpucoll_copy_memory_t) + old.bounce_bytes);
    if (old.cuda != NULL) {
        gpucoll_queue_give_back(old.cuda);
    }
    free(old.batch);
    free(old.list);
    free(old.repacks);
}

gpucoll_status_t gpucoll_copy_queue_finish(gpucoll_copy_queue_t *queue, gpucoll_status_t status)
{
    const gpucoll_status_t settled = gpucoll_copy_queue_settle(queue);

    gpucoll_copy_queue_close(queue);
    return status != GPUCOLL_OK ? status : settled;
}

void gpucoll_copy_queue_order_after_legacy(gpucoll_copy_queue_t *queue)
{
    queue->follows_legacy = true;
}

bool gpucoll_copy_queue_follows_legacy(const gpucoll_copy_queue_t *queue)
{
    return queue->follows_legacy;
}

gpucoll_status_t gpucoll_copy_queue_settle_legacy(gpucoll_copy_queue_t *queue)
{
    return queue->is_behind_legacy ? gpucoll_copy_queue_settle(queue) : GPUCOLL_OK;
}

gpucoll_status_t gpucoll_copy_queue_await_legacy(gpucoll_copy_queue_t *queue)
{
    queue->follows_legacy = queue->is_behind_legacy = false;
    return gpucoll_legacy_await(queue->context);
}

static gpucoll_status_t await_event(gpucoll_copy_queue_t *queue)
{
    queue->owes_wait = false;
    return GPUCOLL_CUDA(cuStreamWaitEvent, queue->stream, queue->cuda->event, 0);
}

gpucoll_status_t gpucoll_copy_queue_follow_legacy(gpucoll_copy_queue_t *queue)
{
    if (!queue->follows_legacy || queue->context == NULL) {
        return GPUCOLL_OK;
    }
    const bool has_batch = gpucoll_copy_queue_has_batch(queue);

    queue->follows_legacy = false;
    enter(queue);
    /* Asking costs three times what an event does, so it pays only if it may spare all work. */
    const gpucoll_status_t status = queue->unmarked || has_batch || !gpucoll_legacy_is_usable()
                                        ? GPUCOLL_BUSY
                                        : GPUCOLL_CUDA(cuStreamQuery, CU_STREAM_LEGACY);

    if (status != GPUCOLL_BUSY) {
        return status;
    }
    GPUCOLL_TRY(gpucoll_copy_queue_equip(queue));
    queue->unmarked = queue->is_behind_legacy = queue->owes_wait = true;
    GPUCOLL_TRY(gpucoll_driver_status(gpucoll_legacy_record(queue->cuda->event), "cuEventRecord"));
    return has_batch ? GPUCOLL_OK : await_event(queue);
}

gpucoll_status_t gpucoll_copy_queue_prepare(gpucoll_copy_queue_t *queue)
{
    GPUCOLL_TRY(gpucoll_copy_queue_equip(queue));
    enter(queue);
    queue->unmarked = true;
    GPUCOLL_TRY(gpucoll_copy_queue_follow_legacy(queue));
    return queue->owes_wait ? await_event(queue) : GPUCOLL_OK;
}

static gpucoll_status_t enqueue_batch(gpucoll_copy_batch_t *batch, size_t count, CUstream stream)
{
#if GPUCOLL_HAS_BATCHED_COPIES
    if (count > 1 && gpucoll_driver_batches()) {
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

static gpucoll_status_t launch_list(const gpucoll_copy_queue_t *queue)
{
    const unsigned blocks =
        howmany(queue->list->count * GPUCOLL_THREADS_FOR_A_COPY, GPUCOLL_COPY_LIST_THREADS);

    return gpucoll_context_launch(queue->context, GPUCOLL_KERNEL_COPY_LIST, blocks, queue->stream,
                                  queue->list);
}

static bool has_repacks(const gpucoll_copy_queue_t *queue)
{
    return queue->repacks != NULL && queue->repacks->count > 0;
}

static gpucoll_status_t launch_repacks(const gpucoll_copy_queue_t *queue)
{
    gpucoll_repack_arguments_t *all = &queue->repacks->arguments;
    const bool are_few = queue->repacks->count <= GPUCOLL_SHORT_REPACKS &&
                         queue->repacks->walk_count <= GPUCOLL_SHORT_WALKS;
    const unsigned blocks =
        gpucoll_repacks_seal(queue->repacks, (uint64_t)queue->context->sm_count);

    if (!are_few) {
        return gpucoll_context_launch(queue->context, GPUCOLL_KERNEL_REPACK, blocks, queue->stream,
                                      all);
    }
    gpucoll_short_repack_arguments_t few = {
        .frame = all->frame, .mark_address = all->mark_address, .mark = all->mark};

    memcpy(few.repacks, all->repacks, sizeof few.repacks);
    memcpy(few.walks, all->walks, sizeof few.walks);
    return gpucoll_context_launch(queue->context, GPUCOLL_KERNEL_SHORT_REPACK, blocks,
                                  queue->stream, &few);
}

GPUCOLL_OUT_OF_LINE static gpucoll_status_t submit_packs(gpucoll_copy_queue_t *queue)
{
    const uint64_t rows = queue->rows;

    queue->rows = 0;
    GPUCOLL_TRY(gpucoll_copy_queue_prepare(queue));
    GPUCOLL_TRY(
        gpucoll_copy_rows(queue->stream, queue->to.at, queue->from.at, queue->row_bytes, rows));
    return has_repacks(queue) ? launch_repacks(queue) : GPUCOLL_OK;
}

gpucoll_status_t gpucoll_copy_queue_submit(gpucoll_copy_queue_t *queue)
{
    GPUCOLL_TRY(queue->rows > 0 || has_repacks(queue) ? submit_packs(queue) : GPUCOLL_OK);
    if (!gpucoll_copy_queue_has_batch(queue)) {
        return gpucoll_copy_queue_follow_legacy(queue);
    }
    const size_t batched = queue->batch != NULL ? queue->batch->count : 0;
    gpucoll_status_t status = gpucoll_copy_queue_prepare(queue);

    queue->known = (gpucoll_span_t){0};
    if (batched > 0) {
        queue->batch->count = 0;
        status =
            status == GPUCOLL_OK ? enqueue_batch(queue->batch, batched, queue->stream) : status;
    }
    if (queue->list != NULL && queue->list->count > 0) {
        status = status == GPUCOLL_OK ? launch_list(queue) : status;
        queue->list->count = 0;
    }
    return status;
}

gpucoll_status_t gpucoll_copy_queue_launch(gpucoll_copy_queue_t *queue, gpucoll_kernel_t kernel,
                                           unsigned blocks, void *arguments)
{
    GPUCOLL_TRY(gpucoll_copy_queue_submit(queue));
    GPUCOLL_TRY(gpucoll_copy_queue_prepare(queue));
    return gpucoll_context_launch(queue->context, kernel, blocks, queue->stream, arguments);
}

uint64_t gpucoll_copy_queue_next_mark(const gpucoll_copy_queue_t *queue)
{
    return queue->marks + queue->unmarked;
}

bool gpucoll_copy_queue_has_reached(gpucoll_copy_queue_t *queue, uint64_t mark)
{
    uint64_t seen = queue->seen_reached;

    if (mark <= seen || queue->memory == NULL) {
        return mark <= seen;
    }
    const uint64_t reached = atomic_load_explicit(&queue->memory->reached, memory_order_acquire);

    while (seen < reached && !atomic_compare_exchange_weak(&queue->seen_reached, &seen, reached)) {
    }
    return reached >= mark;
}

gpucoll_status_t gpucoll_copy_queue_is_idle(gpucoll_copy_queue_t *queue, bool *idle)
{
    GPUCOLL_TRY(gpucoll_copy_queue_submit(queue));
    *idle = !queue->unmarked && gpucoll_copy_queue_has_reached(queue, queue->marks);
    return GPUCOLL_OK;
}

/* The driver puts a fence of system scope before the write. */
static gpucoll_status_t write_value(gpucoll_copy_queue_t *queue, uint64_t address, uint64_t value)
{
    GPUCOLL_TRY(gpucoll_copy_queue_prepare(queue));
    return GPUCOLL_CUDA(cuStreamWriteValue64, queue->stream, address, value,
                        CU_STREAM_WRITE_VALUE_DEFAULT);
}

gpucoll_status_t gpucoll_copy_queue_write_words(gpucoll_copy_queue_t *queue,
                                                CUstreamBatchMemOpParams *writes, unsigned count)
{
    GPUCOLL_TRY(gpucoll_copy_queue_submit(queue));
    GPUCOLL_TRY(gpucoll_copy_queue_prepare(queue));
    return GPUCOLL_CUDA(cuStreamBatchMemOp, queue->stream, count, writes, 0);
}

gpucoll_status_t gpucoll_copy_queue_store(gpucoll_copy_queue_t *queue, gpucoll_word_t word,
                                          uint64_t value)
{
    bool idle;

    GPUCOLL_TRY(gpucoll_copy_queue_is_idle(queue, &idle));
    if (!idle) {
        return write_value(queue, word.device, value);
    }
    atomic_store_explicit(word.host, value, memory_order_release);
    return GPUCOLL_OK;
}

static gpucoll_status_t mark_by_write(gpucoll_copy_queue_t *queue)
{
    GPUCOLL_TRY(gpucoll_copy_queue_submit(queue));
    return queue->unmarked ? write_value(queue, (uint64_t)&queue->memory->reached, queue->marks + 1)
                           : GPUCOLL_OK;
}

/* That is sooner than a write behind it. Its blocks count themselves in the control block. */
static gpucoll_status_t mark_by_repacks(gpucoll_copy_queue_t *queue)
{
    gpucoll_repack_arguments_t *arguments = &queue->repacks->arguments;

    GPUCOLL_TRY(gpucoll_copy_queue_prepare(queue));
    if (gpucoll_queue_equip(queue->cuda) != GPUCOLL_OK) {
        return mark_by_write(queue);
    }
    arguments->frame.control = queue->cuda->control;
    arguments->mark_address = (uint64_t)&queue->memory->reached;
    arguments->mark = queue->marks + 1;
    const gpucoll_status_t status = submit_packs(queue);

    arguments->mark_address = 0;
    return status;
}

gpucoll_status_t gpucoll_copy_queue_mark(gpucoll_copy_queue_t *queue, uint64_t *mark)
{
    GPUCOLL_TRY(has_repacks(queue) && !gpucoll_copy_queue_has_batch(queue) ? mark_by_repacks(queue)
                                                                           : mark_by_write(queue));
    queue->marks += queue->unmarked;
    queue->unmarked = false;
    /* Its owner may free that layout once the mark is reached. */
    queue->uploaded = NULL;
    queue->copies_since_idle = 0;
    *mark = queue->marks;
    return GPUCOLL_OK;
}

/* It has one event, so the next mark waits until the last is reached. */
static gpucoll_status_t mark_by_event(gpucoll_copy_queue_t *queue)
{
    GPUCOLL_TRY(gpucoll_copy_queue_submit(queue));
    if (queue->seen_reached < queue->marks) {
        GPUCOLL_TRY(GPUCOLL_CUDA(cuEventQuery, queue->cuda->event));
        queue->seen_reached = queue->marks;
    }
    if (!queue->unmarked) {
        return GPUCOLL_OK;
    }
    queue->marks++;
    queue->unmarked = false;
    GPUCOLL_TRY(GPUCOLL_CUDA(cuEventRecord, queue->cuda->event, queue->stream));
    return GPUCOLL_BUSY;
}

gpucoll_status_t gpucoll_copy_queue_poll(gpucoll_copy_queue_t *queue)
{
    if (queue->seen_reached == gpucoll_copy_queue_next_mark(queue)) {
        return GPUCOLL_OK;
    }
    enter(queue);
    const gpucoll_status_t status = mark_by_event(queue);

    if (status > GPUCOLL_BUSY) {
        gpucoll_driver.cuStreamSynchronize(queue->stream);
        queue->seen_reached = queue->marks = gpucoll_copy_queue_next_mark(queue);
        queue->unmarked = false;
        /* Their blocks are their owners' again. */
        free(queue->repacks);
        queue->repacks = NULL;
    }
    gpucoll_copy_queue_rest(queue);
    return status;
}

gpucoll_status_t gpucoll_copy_queue_settle(gpucoll_copy_queue_t *queue)
{
    bool idle;

    GPUCOLL_TRY(gpucoll_copy_queue_is_idle(queue, &idle));
    if (!idle) {
        enter(queue);
        GPUCOLL_TRY(GPUCOLL_CUDA(cuStreamSynchronize, queue->stream));
    }
    queue->unmarked = queue->is_behind_legacy = false;
    queue->copies_since_idle = 0;
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_copy_queue_test(gpucoll_copy_queue_t *queue, uint64_t mark,
                                         unsigned *polls)
{
    if (gpucoll_copy_queue_has_reached(queue, mark)) {
        return GPUCOLL_OK;
    }
    if (++*polls % POLLS_BETWEEN_CHECKS != 0 || queue->memory == NULL) {
        return GPUCOLL_BUSY;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(queue->context);
    const gpucoll_status_t status = GPUCOLL_CUDA(cuStreamQuery, queue->stream);

    gpucoll_context_leave(visit);
    return status == GPUCOLL_OK ? GPUCOLL_BUSY : status;
}

bool gpucoll_copy_queue_has_scratch(const gpucoll_copy_queue_t *queue, uint64_t bytes)
{
    return bytes <= GPUCOLL_COPY_QUEUE_SCRATCH_BYTES - queue->scratch_used;
}

gpucoll_status_t gpucoll_copy_queue_scratch(gpucoll_copy_queue_t *queue, uint64_t bytes,
                                            uint64_t *address)
{
    GPUCOLL_TRY(gpucoll_copy_queue_equip(queue));
    if (!gpucoll_copy_queue_has_scratch(queue, bytes)) {
        GPUCOLL_TRY(gpucoll_copy_queue_settle(queue));
        queue->scratch_used = 0;
    }
    *address = (uint64_t)&queue->memory->scratch[queue->scratch_used];
    queue->scratch_used += roundup(bytes, SCRATCH_ALIGNMENT);
    return GPUCOLL_OK;
}
