/* Copies a block's data, and nothing in its gaps, to or from host memory. */
#include "opal/mca/common/gpucoll/memory/copy.h"

#include <string.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/cuda/pointer.h"

typedef struct copier {
    const gpucoll_copy_t *copy;
    const gpucoll_queue_t *queue;
} copier_t;

static bool suits_2d_copy(gpucoll_rows_t rows, uint64_t row_bytes)
{
    return rows.pitch >= (int64_t)row_bytes && rows.pitch <= INT32_MAX;
}

/*
 * The driver refuses a copy that leaves an allocation, or the part of host memory that is
 * registered. Halving the length finds that place, and doubling it gets away again.
 */
static gpucoll_status_t enqueue_row(CUstream stream, uint64_t to, uint64_t from, uint64_t bytes)
{
    for (uint64_t done = 0, step = bytes; done < bytes;) {
        const CUresult result = gpucoll_driver.cuMemcpyAsync(to + done, from + done, step, stream);

        if (result == CUDA_SUCCESS) {
            done += step;
            step = MIN(2 * step, bytes - done);
        } else if (result == CUDA_ERROR_INVALID_VALUE && step > 1) {
            step /= 2;
        } else {
            return gpucoll_driver_status(result, "cuMemcpyAsync");
        }
    }
    return GPUCOLL_OK;
}

static bool enqueue_2d(CUstream stream, gpucoll_rows_t to, gpucoll_rows_t from, uint64_t bytes,
                       uint64_t rows)
{
    const CUDA_MEMCPY2D rectangle = {.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                                     .srcDevice = from.address,
                                     .srcPitch = (size_t)from.pitch,
                                     .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                                     .dstDevice = to.address,
                                     .dstPitch = (size_t)to.pitch,
                                     .WidthInBytes = bytes,
                                     .Height = rows};

    return gpucoll_driver.cuMemcpy2DAsync(&rectangle, stream) == CUDA_SUCCESS;
}

/* Rows that the driver refuses together are halved, as a row's bytes are. */
static gpucoll_status_t copy_rows(const gpucoll_queue_t *queue, gpucoll_rows_t to,
                                  gpucoll_rows_t from, const gpucoll_run_t *run, bool singly)
{
    singly |= queue == NULL || !suits_2d_copy(to, run->bytes) || !suits_2d_copy(from, run->bytes);
    for (uint64_t done = 0, step = singly ? 1 : run->rows; done < run->rows;) {
        if (queue == NULL) {
            memcpy((void *)to.address, (const void *)from.address, run->bytes);
        } else if (step == 1) {
            GPUCOLL_TRY(enqueue_row(queue->stream, to.address, from.address, run->bytes));
        } else if (!enqueue_2d(queue->stream, to, from, run->bytes, step)) {
            step /= 2;
            continue;
        }
        to.address += step * (uint64_t)to.pitch;
        from.address += step * (uint64_t)from.pitch;
        done += step;
        step = singly ? 1 : MIN(2 * step, run->rows - done);
    }
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_copy_rows(const gpucoll_queue_t *queue, gpucoll_rows_t to,
                                   gpucoll_rows_t from, const gpucoll_run_t *run)
{
    return copy_rows(queue, to, from, run, false);
}

/* The driver takes all rows to be pageable if the first is, but a datatype may go on to a GPU. */
static bool leaves_pageable_memory(gpucoll_rows_t rows, uint64_t count)
{
    return count > 1 && gpucoll_pointer_is_pageable(rows.address) &&
           !gpucoll_pointer_is_pageable(rows.address + (count - 1) * (uint64_t)rows.pitch);
}

static gpucoll_status_t copy_run(void *state, const gpucoll_run_t *run, uint64_t packed_pitch)
{
    const copier_t *copier = state;
    const gpucoll_copy_t *copy = copier->copy;
    const gpucoll_rows_t block = {copy->block->address + (uint64_t)run->offset, run->pitch};
    const gpucoll_rows_t host =
        copy->packed ? (gpucoll_rows_t){copy->host + run->packed, (int64_t)packed_pitch}
                     : (gpucoll_rows_t){copy->host + (uint64_t)run->offset, run->pitch};
    const bool singly = copier->queue != NULL && leaves_pageable_memory(block, run->rows);

    return copy->to_host ? copy_rows(copier->queue, host, block, run, singly)
                         : copy_rows(copier->queue, block, host, run, singly);
}

gpucoll_status_t gpucoll_copy(const gpucoll_copy_t *copy, const gpucoll_queue_t *queue)
{
    return gpucoll_block_walk(copy->block, copy->start, copy->bytes, copy_run,
                              &(copier_t){copy, queue});
}

gpucoll_status_t gpucoll_copy_and_wait(gpucoll_context_t *context, gpucoll_copier_t *enqueue,
                                       const void *state)
{
    gpucoll_queue_t *queue;

    if (context == NULL) {
        return enqueue(state, NULL);
    }
    GPUCOLL_TRY(gpucoll_queue_take(context, &queue));
    const gpucoll_visit_t visit = gpucoll_context_enter(context);
    const gpucoll_status_t status = enqueue(state, queue);
    const gpucoll_status_t finished = GPUCOLL_CUDA(cuStreamSynchronize, queue->stream);

    gpucoll_context_leave(visit);
    gpucoll_queue_give_back(queue);
    return status != GPUCOLL_OK ? status : finished;
}

static gpucoll_status_t enqueue_copy(const void *copy, const gpucoll_queue_t *queue)
{
    return gpucoll_copy(copy, queue);
}

gpucoll_status_t gpucoll_copy_now(gpucoll_context_t *context, const gpucoll_copy_t *copy)
{
    return gpucoll_copy_and_wait(context, enqueue_copy, copy);
}
