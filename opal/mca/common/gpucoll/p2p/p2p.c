/* Opening and closing, and the calls with which an op's owner gets it under way. */
#include "opal/mca/common/gpucoll/p2p/p2p.h"

#include <sched.h>
#include <stdlib.h>

#include "opal/mca/common/gpucoll/cuda/legacy_wait.h"
#include "opal/mca/common/gpucoll/memory/reserve.h"
#include "opal/mca/common/gpucoll/p2p/buffers.h"
#include "opal/mca/common/gpucoll/p2p/device.h"
#include "opal/mca/common/gpucoll/p2p/pending.h"
#include "opal/mca/common/gpucoll/p2p/progress.h"
#include "opal/mca/common/gpucoll/p2p/send.h"
#include "opal/mca/common/gpucoll/p2p/watch.h"

enum { POLLS_BEFORE_YIELDING = 1000 };

static gpucoll_p2p_pending_t *const pending = &gpucoll_p2p_pending;
static atomic_bool is_open;
static gpucoll_p2p_peer_t self; /* at the far end of copies */

void gpucoll_p2p_open(const gpucoll_p2p_settings_t *settings)
{
    pending->settings = *settings;
    self = (gpucoll_p2p_peer_t){.process = gpucoll_wire_self};
    while (gpucoll_source_register(&gpucoll_p2p_source) != GPUCOLL_OK) {
        gpucoll_reserve_spend();
    }
    is_open = true;
}

void gpucoll_p2p_close(void)
{
    is_open = false;
    gpucoll_p2p_unwatch();
    gpucoll_p2p_progress_close();
    gpucoll_p2p_devices_close();
    gpucoll_outbox_close();
}

bool gpucoll_p2p_is_open(void)
{
    return is_open;
}

/* Our own copies would make the context look busy. */
static void load_kernels(gpucoll_context_t *context)
{
    if (gpucoll_context_awaits_kernels(context) && pending->moving == 0) {
        const gpucoll_visit_t visit = gpucoll_context_enter(context);

        gpucoll_context_try_load_kernels(context);
        gpucoll_context_leave(visit);
    }
}

/* Few programs pass a buffer of another context than their own, so that one is simply awaited. */
static void await_callers_legacy(void)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;

    gpucoll_driver.cuThreadExchangeStreamCaptureMode(&mode);
    gpucoll_legacy_synchronize();
    gpucoll_driver.cuThreadExchangeStreamCaptureMode(&mode);
}

/* Takes the lock. Returns false if it was to mark the legacy stream, and could not. */
static bool enlist(gpucoll_p2p_op_t *op, bool marks)
{
    pthread_mutex_lock(&pending->lock);
    gpucoll_p2p_device_t *device = op->device = gpucoll_p2p_device_of(op->memory.context);
    const bool has_failed = marks && gpucoll_legacy_marks_add(&device->legacy) != GPUCOLL_OK;

    op->legacy_mark = device->legacy.made;
    atomic_store_explicit(&pending->has_new_mark, true, memory_order_relaxed);
    gpucoll_p2p_remember_buffer(op);
    TAILQ_INSERT_TAIL(&pending->all, op, in_all);
    GPUCOLL_P2P_COUNT(count, 1);
    if (pending->count == 1) {
        gpucoll_source_hold(&gpucoll_p2p_source);
    }
    pthread_mutex_unlock(&pending->lock);
    return !has_failed;
}

static void enlist_behind_legacy(gpucoll_p2p_op_t *op)
{
    const gpucoll_context_t *context = op->memory.context;
    CUcontext current = NULL;
    bool is_marked;

    gpucoll_driver.cuCtxGetCurrent(&current);
    if (current == context->handle) {
        is_marked = enlist(op, true);
    } else {
        if (current != NULL) {
            await_callers_legacy();
        }
        const gpucoll_visit_t visit = gpucoll_context_enter(context);

        is_marked = enlist(op, true);
        gpucoll_context_leave(visit);
    }
    if (!is_marked) {
        gpucoll_failure_record(&op->failure, gpucoll_legacy_await(context));
    }
}

void gpucoll_p2p_begin(gpucoll_p2p_op_t *op, const gpucoll_context_t *marked)
{
    gpucoll_context_t *context = op->memory.context;

    atomic_init(&op->failure.status, GPUCOLL_OK);
    atomic_init(&op->state, GPUCOLL_P2P_BEGUN);
    op->fallback_reason = GPUCOLL_OK;
    op->path = (gpucoll_path_t){0};
    op->descriptor = (gpucoll_p2p_descriptor_t){0};
    atomic_init(&op->is_staged, false);
    op->is_copy = false;
    op->pieces = (gpucoll_p2p_pieces_t){0};
    /* Its thread must not take the first of a row of messages alone. */
    gpucoll_source_attend(&gpucoll_p2p_source);
    if (context != NULL) {
        load_kernels(context);
    }
    if (context == NULL || context == marked || !pending->settings.follows_legacy) {
        enlist(op, false);
    } else {
        enlist_behind_legacy(op);
    }
    if (context != NULL) {
        gpucoll_p2p_watch();
    }
}

bool gpucoll_p2p_offer(gpucoll_p2p_op_t *op, bool outlasts, gpucoll_p2p_descriptor_t *descriptor)
{
    if (op->peer->process == 0) {
        return false;
    }
    gpucoll_p2p_decide_loan(op);
    pthread_mutex_lock(&pending->lock);
    const bool has_slot = gpucoll_p2p_lease_slot(op, outlasts, descriptor);

    pthread_mutex_unlock(&pending->lock);
    return has_slot;
}

void gpucoll_p2p_name(gpucoll_p2p_op_t *op, gpucoll_p2p_descriptor_t *descriptor)
{
    static _Atomic uint32_t names;

    *descriptor = (gpucoll_p2p_descriptor_t){.bytes = op->block.bytes, .name = ++names};
}

/* Host data that goes by MPI takes no thread. Without one, ops go on only inside MPI calls. */
void gpucoll_p2p_start(gpucoll_p2p_op_t *op, const gpucoll_p2p_descriptor_t *descriptor)
{
    const bool is_on_host = op->memory.context == NULL;
    const bool has_slot = descriptor->outbox != 0;

    op->descriptor = *descriptor;
    pthread_mutex_lock(&pending->lock);
    gpucoll_p2p_progress_add(op);
    pthread_mutex_unlock(&pending->lock);
    if (is_on_host && !has_slot) {
        return;
    }
    if (is_on_host) {
        gpucoll_p2p_watch();
    }
    if (!gpucoll_p2p_source.is_started) {
        gpucoll_source_start(&gpucoll_p2p_source);
    }
    gpucoll_source_wake(&gpucoll_p2p_source);
}

void gpucoll_p2p_end(gpucoll_p2p_op_t *op)
{
    pthread_mutex_lock(&pending->lock);
    if (op->pieces.slot != NULL) {
        gpucoll_p2p_return_slot(op);
    }
    gpucoll_p2p_progress_skip(op);
    pthread_mutex_unlock(&pending->lock);
}

static void free_op(gpucoll_p2p_op_t *op)
{
    free(op);
}

static gpucoll_status_t copy_now(const gpucoll_p2p_op_t *op, const gpucoll_block_t *host)
{
    GPUCOLL_TRY(gpucoll_failure_status(&op->failure));
    GPUCOLL_TRY(gpucoll_legacy_await(op->memory.context));
    return gpucoll_copy_now(op->memory.context, &(gpucoll_copy_t){&op->block, 0, host->bytes,
                                                                  host->address, true, op->sends});
}

/* As a message to oneself, a copy passes through pinned memory and shares its launch. */
void gpucoll_p2p_start_copy(gpucoll_p2p_op_t *op, void *data, uint64_t bytes)
{
    const gpucoll_block_t host = {(uint64_t)data, bytes, NULL};
    gpucoll_p2p_op_t *other = gpucoll_vital_calloc(1, sizeof *other);
    gpucoll_p2p_op_t *send = op->sends ? op : other;
    gpucoll_p2p_descriptor_t descriptor;

    other->block = host;
    other->sends = !op->sends;
    other->finished = free_op;
    gpucoll_p2p_begin(other, NULL);
    op->peer = other->peer = &self;
    op->is_copy = other->is_copy = send->is_synchronous = true;
    if (!gpucoll_failure_is_set(&op->failure) && gpucoll_p2p_offer(send, false, &descriptor)) {
        gpucoll_p2p_start(other, &descriptor);
        gpucoll_p2p_start(op, &descriptor);
        return;
    }
    gpucoll_failure_record(&op->failure, copy_now(op, &host));
    gpucoll_p2p_end(other);
    gpucoll_p2p_end(op);
}

void gpucoll_p2p_stage(gpucoll_p2p_op_t *op, void *data)
{
    op->is_staged = true;
    gpucoll_p2p_start_copy(op, data, op->block.bytes);
    for (unsigned polls = 0; op->state != GPUCOLL_P2P_OVER; polls++) {
        gpucoll_source_attend(&gpucoll_p2p_source);
        gpucoll_p2p_progress_staged(op);
        if (polls > POLLS_BEFORE_YIELDING) {
            sched_yield();
        }
    }
}
