#include "opal/mca/common/gpucoll/p2p/progress.h"

#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/p2p/device.h"
#include "opal/mca/common/gpucoll/p2p/pending.h"
#include "opal/mca/common/gpucoll/p2p/receive.h"
#include "opal/mca/common/gpucoll/p2p/remote.h"
#include "opal/mca/common/gpucoll/p2p/send.h"

/* A round's cost does not grow with the ops that are pending. */
enum { MOST_ACTIVE_RECEIVES = 256, MOST_UNPARKED_SENDS = 64 };

static gpucoll_p2p_pending_t *const pending = &gpucoll_p2p_pending;

/* Under the lock. */
static gpucoll_p2p_list_t new_remote = TAILQ_HEAD_INITIALIZER(new_remote);
static gpucoll_p2p_list_t over = TAILQ_HEAD_INITIALIZER(over);

/* For the part of a poll that calls into Open MPI. Nobody waits for it. */
static atomic_flag is_polling = ATOMIC_FLAG_INIT;

static gpucoll_source_state_t poll_ops(gpucoll_poll_mode_t mode);

gpucoll_source_t gpucoll_p2p_source = {.poll = poll_ops,
                                       .thread = GPUCOLL_THREAD_COLLECTIVES,
                                       .spin_ns = 50 * GPUCOLL_US,
                                       .period_ns = 50 * GPUCOLL_US,
                                       .linger_ns = 10 * GPUCOLL_MS,
                                       .stand_back_ns = 200 * GPUCOLL_US};

/* The static functions need the lock, unless they take it. */

static void set_state(gpucoll_p2p_op_t *op, gpucoll_p2p_state_t state)
{
    atomic_store_explicit(&op->state, state, memory_order_release);
}

static void forget(size_t count)
{
    gpucoll_p2p_forget_buffers();
    GPUCOLL_P2P_COUNT(started, -count);
    GPUCOLL_P2P_COUNT(count, -count);
    if (count > 0 && pending->count == 0) {
        gpucoll_source_release(&gpucoll_p2p_source);
    }
}

static void finish(gpucoll_p2p_op_t *op)
{
    TAILQ_REMOVE(&pending->all, op, in_all);
    GPUCOLL_P2P_COUNT(moving, (size_t)-1);
    if (!op->is_staged) {
        TAILQ_INSERT_TAIL(&over, op, link);
    } else {
        forget(1);
    }
    gpucoll_p2p_note_step();
    set_state(op, GPUCOLL_P2P_OVER);
}

static void activate(gpucoll_p2p_op_t *op)
{
    TAILQ_INSERT_TAIL(&op->device->active[op->sends], op, link);
    op->device->active_counts[op->sends]++;
    set_state(op, GPUCOLL_P2P_ACTIVE);
}

static void deactivate(gpucoll_p2p_op_t *op)
{
    TAILQ_REMOVE(&op->device->active[op->sends], op, link);
    op->device->active_counts[op->sends]--;
}

static void wake(gpucoll_p2p_op_t *op)
{
    if (op->state == GPUCOLL_P2P_PARKED) {
        activate(op);
    }
}

/* Once its block is ready. */
static void admit(gpucoll_p2p_op_t *op)
{
    if (op->descriptor.outbox == 0) {
        TAILQ_INSERT_TAIL(&new_remote, op, link);
        set_state(op, GPUCOLL_P2P_REMOTE);
    } else if (op->sends) {
        activate(op);
    } else {
        TAILQ_INSERT_TAIL(&op->device->queued_receives, op, link);
    }
}

void gpucoll_p2p_progress_add(gpucoll_p2p_op_t *op)
{
    GPUCOLL_P2P_COUNT(started, 1);
    GPUCOLL_P2P_COUNT(moving, 1);
    gpucoll_p2p_note_step();
    set_state(op, GPUCOLL_P2P_QUEUED);
    if (op->legacy_mark > op->device->legacy.passed && !gpucoll_failure_is_set(&op->failure)) {
        TAILQ_INSERT_TAIL(&op->device->behind_legacy, op, link);
    } else {
        admit(op);
    }
}

void gpucoll_p2p_progress_skip(gpucoll_p2p_op_t *op)
{
    GPUCOLL_P2P_COUNT(started, 1);
    GPUCOLL_P2P_COUNT(moving, 1);
    finish(op);
}

/* All on that device whose mark or copy is in doubt. */
static void fail_device(const gpucoll_p2p_device_t *device, gpucoll_status_t status,
                        uint64_t passed)
{
    gpucoll_p2p_op_t *op;

    TAILQ_FOREACH (op, &pending->all, in_all) {
        if (op->device == device &&
            (op->legacy_mark > passed || op->pieces.copied != op->pieces.started)) {
            gpucoll_failure_record(&op->failure, status);
        }
    }
}

static void admit_ready(gpucoll_p2p_device_t *device)
{
    for (gpucoll_p2p_op_t *op = TAILQ_FIRST(&device->behind_legacy), *next; op != NULL; op = next) {
        next = TAILQ_NEXT(op, link);
        if (op->legacy_mark <= device->legacy.passed || gpucoll_failure_is_set(&op->failure)) {
            TAILQ_REMOVE(&device->behind_legacy, op, link);
            admit(op);
        }
    }
    device->admitted_mark = device->legacy.passed;
}

/* Asking is slow, so receives do it once while they wait for their match. */
static void follow_legacy(gpucoll_p2p_device_t *device)
{
    const uint64_t passed = device->legacy.passed;

    if (TAILQ_EMPTY(&device->behind_legacy) && device->tested_mark == device->legacy.made) {
        return;
    }
    device->tested_mark = device->legacy.made;
    const gpucoll_status_t status = gpucoll_legacy_marks_test(&device->legacy);

    if (status != GPUCOLL_OK) {
        fail_device(device, status, passed);
    }
    if (device->admitted_mark != device->legacy.passed) {
        admit_ready(device);
    }
}

/* Another core wrote the slots last. This has their misses overlap. */
static void prefetch_slots(const gpucoll_p2p_list_t *ops)
{
    const gpucoll_p2p_op_t *op;

    TAILQ_FOREACH (op, ops, link) {
        __builtin_prefetch(op->pieces.slot);
    }
}

static void advance_sends(gpucoll_p2p_device_t *device, int64_t now_ns)
{
    prefetch_slots(&device->active[true]);
    for (gpucoll_p2p_op_t *op = TAILQ_FIRST(&device->active[true]), *next; op != NULL; op = next) {
        next = TAILQ_NEXT(op, link);
        if (gpucoll_p2p_advance_send(op, now_ns)) {
            deactivate(op);
            finish(op);
        } else if (device->active_counts[true] > MOST_UNPARKED_SENDS &&
                   gpucoll_p2p_try_to_park(op)) {
            deactivate(op);
            set_state(op, GPUCOLL_P2P_PARKED);
        }
    }
}

static void advance_receives(gpucoll_p2p_device_t *device)
{
    gpucoll_p2p_op_t *op;

    while (device->active_counts[false] < MOST_ACTIVE_RECEIVES &&
           (op = TAILQ_FIRST(&device->queued_receives)) != NULL) {
        TAILQ_REMOVE(&device->queued_receives, op, link);
        activate(op);
        if (op->pieces.slot == NULL) {
            gpucoll_p2p_find_slot(op);
        }
    }
    prefetch_slots(&device->active[false]);
    op = TAILQ_FIRST(&device->active[false]);
    for (gpucoll_p2p_op_t *next; op != NULL; op = next) {
        next = TAILQ_NEXT(op, link);
        if (gpucoll_p2p_advance_receive(op)) {
            deactivate(op);
            finish(op);
        } else if (!op->pieces.has_claimed && !TAILQ_EMPTY(&device->queued_receives)) {
            /* Its sender may be behind its legacy stream for as long as the program likes. */
            deactivate(op);
            set_state(op, GPUCOLL_P2P_QUEUED);
            admit(op);
        }
    }
}

static void advance_all(void)
{
    const int64_t now_ns = gpucoll_now_ns();

    atomic_store_explicit(&pending->has_new_mark, false, memory_order_relaxed);
    gpucoll_outbox_collect(wake);
    for (gpucoll_p2p_device_t *device = gpucoll_p2p_first_device(); device != NULL;
         device = device->next) {
        follow_legacy(device);
        advance_sends(device, now_ns);
        advance_receives(device);
        const gpucoll_status_t status = gpucoll_p2p_device_flush(device);

        if (status != GPUCOLL_OK) {
            fail_device(device, status, UINT64_MAX);
        }
    }
}

/* A time-out is void once anything has got on, since later calls would take it for theirs. */
static gpucoll_status_t take_abort(void)
{
    const gpucoll_status_t status = gpucoll_failure_take(&pending->abort);

    return status == GPUCOLL_ERR_TIMEOUT && pending->steps != pending->stalled_steps ? GPUCOLL_OK
                                                                                     : status;
}

/*
 * A time-out fails those that a call waits for, and a lost peer its own. It lists the receives
 * among them that their owners hold, and returns whether any is a transfer's.
 */
static bool abort_ops(gpucoll_status_t status, gpucoll_p2p_op_t **unmatched)
{
    bool has_remote = false;
    gpucoll_p2p_op_t *op;

    TAILQ_FOREACH (op, &pending->all, in_all) {
        const bool is_begun = op->state == GPUCOLL_P2P_BEGUN;

        if (status == GPUCOLL_ERR_TIMEOUT ? !gpucoll_p2p_is_awaited(op)
                                          : is_begun || !op->peer->is_lost) {
            continue;
        }
        gpucoll_failure_record(&op->failure, status);
        wake(op);
        has_remote |= !is_begun && op->descriptor.outbox == 0;
        if (is_begun && !op->sends) {
            op->next_to_cancel = *unmatched;
            *unmatched = op;
        }
    }
    for (gpucoll_p2p_device_t *device = gpucoll_p2p_first_device(); device != NULL;
         device = device->next) {
        admit_ready(device);
    }
    return has_remote;
}

/* The watchdog comes back for the others. */
void gpucoll_p2p_progress_staged(gpucoll_p2p_op_t *op)
{
    pthread_mutex_lock(&pending->lock);
    if (take_abort() == GPUCOLL_ERR_TIMEOUT) {
        gpucoll_failure_record(&op->failure, GPUCOLL_ERR_TIMEOUT);
        admit_ready(op->device);
    }
    advance_all();
    pthread_mutex_unlock(&pending->lock);
}

bool gpucoll_p2p_is_ready(gpucoll_p2p_op_t *op)
{
    pthread_mutex_lock(&pending->lock);
    if (op->legacy_mark > op->device->legacy.passed) {
        follow_legacy(op->device);
    }
    const bool is_ready = op->legacy_mark <= op->device->legacy.passed;

    pthread_mutex_unlock(&pending->lock);
    return is_ready;
}

/* No op is handed back meanwhile, so those to cancel stay valid. */
GPUCOLL_OUT_OF_LINE static void heed_watchdog(void)
{
    gpucoll_p2p_op_t *unmatched = NULL;

    pthread_mutex_lock(&pending->lock);
    const gpucoll_status_t status = take_abort();
    const bool has_remote = status != GPUCOLL_OK && abort_ops(status, &unmatched);

    pthread_mutex_unlock(&pending->lock);
    if (has_remote) {
        gpucoll_p2p_remote_abort(status);
    }
    for (; unmatched != NULL; unmatched = unmatched->next_to_cancel) {
        pending->settings.cancel(unmatched);
    }
}

/* Returns whether anything happened. */
static bool advance_remote(gpucoll_p2p_list_t *new_ops, bool inside_mpi)
{
    gpucoll_p2p_list_t ended = TAILQ_HEAD_INITIALIZER(ended);
    gpucoll_p2p_op_t *op;

    while ((op = TAILQ_FIRST(new_ops)) != NULL) {
        TAILQ_REMOVE(new_ops, op, link);
        gpucoll_p2p_remote_post(op, &pending->settings);
    }
    if (!gpucoll_p2p_remote_progress(inside_mpi, &ended) && TAILQ_EMPTY(&ended)) {
        return false;
    }
    pthread_mutex_lock(&pending->lock);
    gpucoll_p2p_note_step();
    while ((op = TAILQ_FIRST(&ended)) != NULL) {
        TAILQ_REMOVE(&ended, op, link);
        finish(op);
    }
    pthread_mutex_unlock(&pending->lock);
    return true;
}

/* Takes the lock. Returns whether anything happened. */
static bool poll_once(bool inside_mpi, gpucoll_p2p_list_t *finished)
{
    gpucoll_p2p_list_t new_ops = TAILQ_HEAD_INITIALIZER(new_ops);

    if (pthread_mutex_trylock(&pending->lock) != 0) {
        return false;
    }
    const uint64_t steps = pending->steps;

    advance_all();
    const bool has_stepped = pending->steps != steps;
    const bool has_dropped_mapping = pending->has_dropped_mapping;

    pending->has_dropped_mapping = false;
    if (inside_mpi) {
        size_t count = 0;
        const gpucoll_p2p_op_t *op;

        TAILQ_CONCAT(&new_ops, &new_remote, link);
        TAILQ_CONCAT(finished, &over, link);
        TAILQ_FOREACH (op, finished, link) {
            count++;
        }
        forget(count);
    }
    pthread_mutex_unlock(&pending->lock);
    if (has_dropped_mapping && inside_mpi) {
        gpucoll_releases_retry();
    }
    return advance_remote(&new_ops, inside_mpi) || has_stepped;
}

static gpucoll_source_state_t poll_ops(gpucoll_poll_mode_t mode)
{
    const bool inside_mpi = mode == GPUCOLL_POLL_INSIDE_MPI;
    gpucoll_p2p_list_t finished = TAILQ_HEAD_INITIALIZER(finished);
    const bool is_aborted = inside_mpi && gpucoll_failure_is_set(&pending->abort);

    if (pending->started == 0 && !is_aborted && !pending->has_new_mark) {
        return GPUCOLL_SOURCE_IDLE;
    }
    if (atomic_flag_test_and_set_explicit(&is_polling, memory_order_acquire)) {
        return GPUCOLL_SOURCE_PENDING;
    }
    if (is_aborted) {
        heed_watchdog();
    }
    const bool is_active = poll_once(inside_mpi, &finished) || !TAILQ_EMPTY(&finished);

    atomic_flag_clear_explicit(&is_polling, memory_order_release);
    for (gpucoll_p2p_op_t *op = TAILQ_FIRST(&finished), *next; op != NULL; op = next) {
        next = TAILQ_NEXT(op, link);
        op->finished(op);
    }
    if (is_active) {
        return GPUCOLL_SOURCE_ACTIVE;
    }
    return pending->moving > 0 ? GPUCOLL_SOURCE_PENDING : GPUCOLL_SOURCE_IDLE;
}

void gpucoll_p2p_progress_close(void)
{
    gpucoll_source_stop(&gpucoll_p2p_source);
    gpucoll_p2p_remote_close();
    pending->started = pending->count;
    pending->moving = 0;
    forget(pending->count);
    gpucoll_failure_take(&pending->abort);
    TAILQ_INIT(&pending->all);
    TAILQ_INIT(&new_remote);
    TAILQ_INIT(&over);
}
