/*
 * Orders a call after the work that was in the legacy default stream when it was made. An idle
 * stream costs one query. A busy one gets an event, since later work must not hold the call up.
 */
#include "opal/mca/common/gpucoll/engine/op.h"

static gpucoll_status_t mark_legacy_stream(gpucoll_context_t *context, gpucoll_queue_t **queue)
{
    CUstreamCaptureStatus capture;

    /* While a blocking stream is being captured, any other use would ruin the capture. */
    if (gpucoll_driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) ==
        CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) {
        return GPUCOLL_OK;
    }
    /* Querying a legacy stream that was never used takes 4 us; after one event, 0.2 us. */
    if (context->legacy_stream_used) {
        const gpucoll_status_t status = GPUCOLL_CUDA(cuStreamQuery, CU_STREAM_LEGACY);
        if (status != GPUCOLL_BUSY) {
            return status;
        }
    }
    context->legacy_stream_used = true;
    GPUCOLL_TRY(gpucoll_queue_take(context, queue));
    return GPUCOLL_CUDA(cuEventRecord, (*queue)->event, CU_STREAM_LEGACY);
}

gpucoll_status_t gpucoll_op_order(gpucoll_op_t *op)
{
    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        gpucoll_context_t *context = op->contexts[side];
        if (context == NULL || (side > 0 && context == op->contexts[0])) {
            continue;
        }
        const gpucoll_visit_t visit = gpucoll_context_enter(context);
        const gpucoll_status_t status = mark_legacy_stream(context, &op->ordering[side]);
        gpucoll_context_leave(visit);
        GPUCOLL_TRY(status);
    }
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_op_test_order(gpucoll_op_t *op)
{
    gpucoll_status_t outcome = GPUCOLL_OK;

    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        gpucoll_queue_t *queue = op->ordering[side];
        if (queue == NULL) {
            continue;
        }
        const gpucoll_visit_t visit = gpucoll_context_enter(queue->context);
        const gpucoll_status_t status = GPUCOLL_CUDA(cuEventQuery, queue->event);
        gpucoll_context_leave(visit);
        if (status == GPUCOLL_BUSY) {
            return status;
        }
        gpucoll_queue_give_back(queue);
        op->ordering[side] = NULL;
        outcome = outcome == GPUCOLL_OK ? status : outcome;
    }
    return outcome;
}
