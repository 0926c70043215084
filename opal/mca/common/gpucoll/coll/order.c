/*
 * Recording an event is cheap. Asking about it, or about the stream, is not: from a context's
 * launch of a kernel to its next cuCtxSynchronize, each query takes over a microsecond, and the
 * ranks of a GPU take turns at it. So ranks ask while the agreement is under way, and those that
 * launch alone or early have their streams wait instead.
 */
#include "opal/mca/common/gpucoll/coll/order.h"

#include "opal/mca/common/gpucoll/coll/kernel.h"
#include "opal/mca/common/gpucoll/cuda/release.h"

enum { CALLERS = GPUCOLL_SIDES };

static bool is_kernel_fault(CUresult result)
{
    return result == CUDA_ERROR_ILLEGAL_ADDRESS || result == CUDA_ERROR_LAUNCH_FAILED ||
           result == CUDA_ERROR_LAUNCH_TIMEOUT || result == CUDA_ERROR_ASSERT ||
           result == CUDA_ERROR_HARDWARE_STACK_ERROR || result == CUDA_ERROR_ILLEGAL_INSTRUCTION ||
           result == CUDA_ERROR_MISALIGNED_ADDRESS || result == CUDA_ERROR_INVALID_ADDRESS_SPACE ||
           result == CUDA_ERROR_INVALID_PC;
}

/* Where an event has failed us. This needs nothing made, so it fails only in a broken context. */
GPUCOLL_OUT_OF_LINE static gpucoll_status_t await_legacy_stream(const gpucoll_context_t *context)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(context);
    const CUresult result = gpucoll_legacy_synchronize();
    const gpucoll_status_t status = gpucoll_driver_status(result, "cuStreamSynchronize");
    char cause[GPUCOLL_MESSAGE_BYTES];

    gpucoll_context_leave(visit);
    if (!is_kernel_fault(result) || gpucoll_own_kernel_has_failed) {
        return status;
    }
    snprintf(cause, sizeof cause, "%s", gpucoll_explanation());
    return gpucoll_fail(GPUCOLL_ERR_PROGRAM_FAULT,
                        "the program's own work on the GPU had failed before the call: %s", cause);
}

static gpucoll_status_t mark_legacy_stream(gpucoll_order_t *order, int i,
                                           gpucoll_context_t *context)
{
    GPUCOLL_TRY(gpucoll_cuda_event_take(context, &order->marks[i]));
    order->pending |= 1U << i;
    return gpucoll_driver_status(gpucoll_legacy_record(order->marks[i]->handle), "cuEventRecord");
}

static inline gpucoll_status_t mark_in(gpucoll_order_t *order, int i, gpucoll_context_t *context)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(context);
    const gpucoll_status_t status = mark_legacy_stream(order, i, context);

    gpucoll_context_leave(visit);
    return status == GPUCOLL_OK ? status : await_legacy_stream(context);
}

GPUCOLL_OUT_OF_LINE static gpucoll_status_t mark_all(gpucoll_order_t *order,
                                                     const gpucoll_task_env_t *env)
{
    gpucoll_context_t *contexts[GPUCOLL_ORDER_MARKS] = {env->buffers.contexts[GPUCOLL_INPUT],
                                                        env->buffers.contexts[GPUCOLL_OUTPUT]};

    GPUCOLL_TRY(gpucoll_context_current(env->context, &contexts[CALLERS]));
    /* A green context has a legacy stream of its own, which entering the primary one would hide. */
    if (contexts[CALLERS] != NULL && !gpucoll_context_is_current(contexts[CALLERS])) {
        GPUCOLL_TRY(mark_legacy_stream(order, CALLERS, contexts[CALLERS]));
        contexts[CALLERS] = NULL;
    }
    for (int i = 0; i < GPUCOLL_ORDER_MARKS; i++) {
        if (contexts[i] != NULL &&
            (i == 0 || (contexts[i] != contexts[0] && contexts[i] != contexts[i - 1]))) {
            GPUCOLL_TRY(mark_in(order, i, contexts[i]));
        }
    }
    return GPUCOLL_OK;
}

void gpucoll_order_mark(gpucoll_order_t *order, gpucoll_task_env_t *env)
{
    if (env->context == NULL) {
        return;
    }
    /* By the time that the other ranks have come, the program may have started more work. */
    if (gpucoll_context_awaits_kernels(env->context)) {
        gpucoll_context_load_kernels_early(env->context);
    }
    if (env->call->test_stock != NULL) {
        gpucoll_releases_drain();
    }
    /* Deferring has shown that the buffers' one context is the caller's too. */
    gpucoll_env_record(env,
                       order->is_deferred ? mark_in(order, 0, env->context) : mark_all(order, env));
    order->is_deferred = false;
}

/* Whether one legacy stream is all that the call waits for, and that looks sound. */
static bool has_one_sound_stream(const gpucoll_task_env_t *env)
{
    CUstreamCaptureStatus capture;
    CUcontext current = NULL;

    if (env->context == NULL || env->buffers.descriptor.scattered) {
        return false;
    }
    /* A spoilt context fails this too, and then the descriptor has to say so. */
    return gpucoll_driver.cuCtxGetCurrent(&current) == CUDA_SUCCESS &&
           current == env->context->handle &&
           gpucoll_driver.cuStreamIsCapturing(CU_STREAM_LEGACY, &capture) == CUDA_SUCCESS;
}

void gpucoll_order_defer(gpucoll_order_t *order, gpucoll_task_env_t *env)
{
    order->is_deferred = has_one_sound_stream(env);
    if (!order->is_deferred) {
        gpucoll_order_mark(order, env);
    }
}

static bool legacy_is_idle(const gpucoll_context_t *context)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(context);
    const bool is_idle = gpucoll_legacy_is_usable() &&
                         gpucoll_driver.cuStreamQuery(CU_STREAM_LEGACY) == CUDA_SUCCESS;

    gpucoll_context_leave(visit);
    return is_idle;
}

void gpucoll_order_catch_up(gpucoll_order_t *order, gpucoll_task_env_t *env, bool for_a_stream)
{
    if (order->is_deferred && (for_a_stream || !legacy_is_idle(env->context))) {
        gpucoll_order_mark(order, env);
    } else if (!for_a_stream) {
        order->is_deferred = false;
        gpucoll_order_test(order, env);
    }
}

static gpucoll_cuda_event_t *first_mark(const gpucoll_order_t *order)
{
    return order->marks[__builtin_ctz(order->pending)];
}

static void forget_first(gpucoll_order_t *order)
{
    gpucoll_cuda_event_give_back(first_mark(order));
    order->pending &= order->pending - 1;
}

/* With no stream to put the wait in, it asks. */
static inline bool settle(gpucoll_order_t *order, gpucoll_task_env_t *env, CUstream waiter)
{
    while (gpucoll_order_is_pending(order)) {
        const gpucoll_cuda_event_t *event = first_mark(order);
        const gpucoll_visit_t visit =
            gpucoll_context_enter(waiter != NULL ? env->context : event->context);
        const gpucoll_status_t status =
            waiter != NULL ? GPUCOLL_CUDA(cuStreamWaitEvent, waiter, event->handle, 0)
                           : GPUCOLL_CUDA(cuEventQuery, event->handle);

        gpucoll_context_leave(visit);
        if (status == GPUCOLL_BUSY) {
            return false;
        }
        if (status != GPUCOLL_OK) {
            gpucoll_env_record(env, await_legacy_stream(event->context));
        }
        forget_first(order);
    }
    return true;
}

bool gpucoll_order_test(gpucoll_order_t *order, gpucoll_task_env_t *env)
{
    return !gpucoll_order_is_pending(order) || settle(order, env, NULL);
}

void gpucoll_order_leave_to_stream(gpucoll_order_t *order, gpucoll_task_env_t *env, CUstream stream)
{
    settle(order, env, stream);
}

bool gpucoll_order_leave_to_copy(gpucoll_order_t *order, const gpucoll_task_env_t *env)
{
    bool is_possible =
        gpucoll_order_is_pending(order) && order->pending >> CALLERS == 0 && !env->buffers.pinned;

    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        const gpucoll_context_t *context = env->buffers.contexts[side];

        is_possible &= context == NULL || context == env->context;
    }
    if (!is_possible || !has_one_sound_stream(env)) {
        return false;
    }
    gpucoll_order_forget(order);
    return true;
}

void gpucoll_order_forget(gpucoll_order_t *order)
{
    while (gpucoll_order_is_pending(order)) {
        forget_first(order);
    }
    order->is_deferred = false;
}
