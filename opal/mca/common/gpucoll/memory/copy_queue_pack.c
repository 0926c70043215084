/* Copies between blocks and their host copies, and gathers many into one copy or one launch. */
#include "opal/mca/common/gpucoll/memory/copy_queue_parts.h"

#include <stdlib.h>

#include "opal/mca/common/gpucoll/memory/repack.h"

/* The kernel moves what is not aligned to words byte by byte, and the driver does not. */
enum { MOST_BYTES_ONE_BY_ONE = 256 << 10 };

gpucoll_status_t gpucoll_copy_queue_add(gpucoll_copy_queue_t *queue, const gpucoll_copy_t *copy)
{
    if (queue->context == NULL) {
        gpucoll_copy_on_host(copy);
        return GPUCOLL_OK;
    }
    GPUCOLL_TRY(gpucoll_copy_queue_prepare(queue));
    return gpucoll_copy_on_stream(copy, queue->stream);
}

gpucoll_status_t gpucoll_copy_queue_add_as_rows(gpucoll_copy_queue_t *queue,
                                                const gpucoll_copy_t *copy)
{
    const uint64_t to = copy->block->address + copy->start;
    const uint64_t from = copy->host + (copy->packed ? 0 : copy->start);
    const uint64_t half = copy->bytes / 2;

    if (queue->context == NULL || copy->block->layout != NULL || half == 0) {
        return gpucoll_copy_queue_add(queue, copy);
    }
    GPUCOLL_TRY(gpucoll_copy_queue_prepare(queue));
    GPUCOLL_TRY(gpucoll_copy_rows(queue->stream, (gpucoll_rows_t){to, (int64_t)half},
                                  (gpucoll_rows_t){from, (int64_t)half}, half, 2));
    /* An odd last byte goes with the one before it. */
    return copy->bytes % 2 == 0
               ? GPUCOLL_OK
               : gpucoll_copy_rows(queue->stream, (gpucoll_rows_t){to + copy->bytes - 2, 1},
                                   (gpucoll_rows_t){from + copy->bytes - 2, 1}, 1, 2);
}

/* The driver takes all rows to be pageable if the first is, so they have to be of one type. */
static bool continues(gpucoll_side_of_copy_t *rows, uint64_t count, gpucoll_side_of_copy_t next)
{
    rows->at.pitch = count == 1 ? (int64_t)(next.at.address - rows->at.address) : rows->at.pitch;
    return next.memory_type == rows->memory_type &&
           next.at.address == rows->at.address + count * (uint64_t)rows->at.pitch;
}

/* The blocks of many ranks tend to be evenly spaced at both ends, and then take one copy. */
static gpucoll_status_t add_row(gpucoll_copy_queue_t *queue, gpucoll_side_of_copy_t to,
                                gpucoll_side_of_copy_t from, uint64_t bytes)
{
    if (queue->rows > 0 && (bytes != queue->row_bytes || !continues(&queue->to, queue->rows, to) ||
                            !continues(&queue->from, queue->rows, from))) {
        GPUCOLL_TRY(gpucoll_copy_queue_submit(queue));
    }
    if (queue->rows++ == 0) {
        queue->to = to;
        queue->from = from;
        queue->row_bytes = bytes;
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t upload_table(gpucoll_copy_queue_t *queue, const gpucoll_layout_t *layout)
{
    const size_t bytes = layout->run_count * sizeof(gpucoll_run_t);

    GPUCOLL_TRY(gpucoll_copy_queue_submit(queue));
    GPUCOLL_TRY(gpucoll_queue_reserve_tables(queue->cuda, bytes));
    queue->uploaded = layout;
    return GPUCOLL_CUDA(cuMemcpyAsync, queue->cuda->tables, (uint64_t)layout->runs, bytes,
                        queue->stream);
}

static gpucoll_status_t add_repack(gpucoll_copy_queue_t *queue, const gpucoll_copy_t *copy,
                                   gpucoll_strided_t other)
{
    gpucoll_strided_t block = copy->block->layout != NULL
                                  ? gpucoll_block_strided(copy->block)
                                  : (gpucoll_strided_t){.address = copy->block->address};

    if (queue->repacks == NULL && (queue->repacks = calloc(1, sizeof *queue->repacks)) == NULL) {
        return gpucoll_fail_no_memory();
    }
    if (block.strides.run_count > 0 && queue->uploaded != copy->block->layout) {
        GPUCOLL_TRY(upload_table(queue, copy->block->layout));
    }
    if (gpucoll_repacks_are_full(queue->repacks)) {
        GPUCOLL_TRY(gpucoll_copy_queue_submit(queue));
    }
    block.start = copy->start;
    block.table = queue->cuda->tables;
    gpucoll_repacks_add(queue->repacks, copy->to_host ? block : other,
                        copy->to_host ? other : block, copy->bytes);
    return GPUCOLL_OK;
}

static gpucoll_status_t pack_on_stream(gpucoll_copy_queue_t *queue, const gpucoll_copy_t *copy,
                                       gpucoll_memory_type_t memory_type, uint64_t host_on_gpu)
{
    GPUCOLL_TRY(gpucoll_copy_queue_prepare(queue));
    if (copy->packed && copy->block->layout == NULL) {
        const gpucoll_side_of_copy_t ends[] = {
            {{copy->block->address + copy->start, 0}, memory_type},
            {{copy->host, 0}, GPUCOLL_IN_PAGEABLE}};

        return add_row(queue, ends[copy->to_host], ends[!copy->to_host], copy->bytes);
    }
    return copy->packed && host_on_gpu != 0 && memory_type == GPUCOLL_IN_DEVICE &&
                   queue->context->module_status == GPUCOLL_OK
               ? add_repack(queue, copy, (gpucoll_strided_t){.address = host_on_gpu})
               : gpucoll_copy_on_stream(copy, queue->stream);
}

gpucoll_status_t gpucoll_copy_queue_pack(gpucoll_copy_queue_t *queue, const gpucoll_copy_t *copy,
                                         gpucoll_memory_type_t memory_type, uint64_t host_on_gpu)
{
    if (copy->bytes == 0 ||
        (queue->stream == NULL && gpucoll_is_on_host(memory_type) && host_on_gpu == 0)) {
        gpucoll_copy_on_host(copy);
        return GPUCOLL_OK;
    }
    const gpucoll_status_t status = pack_on_stream(queue, copy, memory_type, host_on_gpu);

    gpucoll_copy_queue_rest(queue);
    return status;
}

gpucoll_status_t gpucoll_copy_queue_repack(gpucoll_copy_queue_t *queue, const gpucoll_copy_t *copy,
                                           const gpucoll_strides_t *strides)
{
    const uint64_t bits = (copy->block->address + copy->start) | copy->host | copy->bytes;

    GPUCOLL_TRY(gpucoll_copy_queue_prepare(queue));
    if (strides == NULL && copy->block->layout == NULL && bits % sizeof(uint32_t) != 0 &&
        copy->bytes > MOST_BYTES_ONE_BY_ONE) {
        return gpucoll_copy_on_stream(copy, queue->stream);
    }
    return add_repack(
        queue, copy,
        (gpucoll_strided_t){.address = copy->host,
                            .strides = strides != NULL ? *strides : (gpucoll_strides_t){0}});
}

gpucoll_status_t gpucoll_copy_now(gpucoll_context_t *context, const gpucoll_copy_t *copy)
{
    gpucoll_copy_queue_t queue = {.context = context};

    return gpucoll_copy_queue_finish(&queue, gpucoll_copy_queue_add(&queue, copy));
}

gpucoll_status_t gpucoll_copy_bytes_now(gpucoll_context_t *context, uint64_t to, uint64_t from,
                                        uint64_t bytes)
{
    const gpucoll_block_t source = {from, bytes, NULL};

    return gpucoll_copy_now(context, &(gpucoll_copy_t){&source, 0, bytes, to, true, true});
}
