/*
 * The watchdog's view of the pending messages. A receive may be posted long before it is needed, so
 * time counts only while a call waits for one of them, and none gets on.
 */
#include "opal/mca/common/gpucoll/p2p/watch.h"

#include <inttypes.h>

#include "opal/mca/common/gpucoll/memory/wire.h"
#include "opal/mca/common/gpucoll/observe/text.h"
#include "opal/mca/common/gpucoll/observe/watchdog.h"
#include "opal/mca/common/gpucoll/p2p/device.h"
#include "opal/mca/common/gpucoll/p2p/pending.h"

enum { MOST_DESCRIBED = 8 };

static gpucoll_watch_t watch;
static atomic_bool is_watched;

/* A poll holds the lock briefly, unless the driver holds that up. */
static bool lock_briefly(gpucoll_p2p_pending_t *pending)
{
    const struct timespec limit = gpucoll_time_of_day_after(10 * GPUCOLL_MS);

    return pthread_mutex_timedlock(&pending->lock, &limit) == 0;
}

static bool any_is_awaited(gpucoll_p2p_pending_t *pending)
{
    if (!lock_briefly(pending)) {
        return true;
    }
    gpucoll_p2p_op_t *op = TAILQ_FIRST(&pending->all);

    while (op != NULL && !gpucoll_p2p_is_awaited(op)) {
        op = TAILQ_NEXT(op, in_all);
    }
    pthread_mutex_unlock(&pending->lock);
    return op != NULL;
}

static gpucoll_pendency_t look(void *owner, uint64_t *progress)
{
    gpucoll_p2p_pending_t *pending = owner;

    *progress = pending->steps;
    const bool has_stalled = atomic_exchange(&pending->stalled_steps, *progress) == *progress;

    if (pending->count == 0) {
        return GPUCOLL_IDLE;
    }
    return has_stalled && any_is_awaited(pending) ? GPUCOLL_PENDING : GPUCOLL_DORMANT;
}

/* A receive that nothing has matched may never have been meant to get a message. */
static gpucoll_status_t check_peers(void *owner)
{
    static uint64_t checks;
    gpucoll_p2p_pending_t *pending = owner;
    gpucoll_status_t status = GPUCOLL_OK;
    const gpucoll_p2p_op_t *op;

    if (!lock_briefly(pending)) {
        return GPUCOLL_OK;
    }
    checks++;
    TAILQ_FOREACH (op, &pending->all, in_all) {
        gpucoll_p2p_peer_t *peer = op->state != GPUCOLL_P2P_BEGUN ? op->peer : NULL;

        if (peer != NULL && peer->process != 0 && peer->checked != checks && status == GPUCOLL_OK) {
            peer->checked = checks;
            status = gpucoll_wire_check(peer->process, op->rank);
            peer->is_lost = status != GPUCOLL_OK;
        }
    }
    pthread_mutex_unlock(&pending->lock);
    return status;
}

static const char *awaited_by(const gpucoll_p2p_op_t *op)
{
    if (op->state == GPUCOLL_P2P_BEGUN && !op->sends) {
        return "a matching send";
    }
    if (op->legacy_mark > op->device->legacy.passed) {
        return "the legacy default stream";
    }
    if (op->state == GPUCOLL_P2P_REMOTE || op->pieces.slot == NULL) {
        return "that rank";
    }
    if (op->pieces.copied != op->pieces.started) {
        return "its copy on the GPU";
    }
    return op->sends && op->pieces.slot->claim == GPUCOLL_UNCLAIMED ? "a matching receive"
                                                                    : "that rank";
}

static void describe_op(const gpucoll_p2p_op_t *op, FILE *report)
{
    char name[GPUCOLL_PRINTABLE_NAME_BYTES];
    char digits[2][GPUCOLL_DECIMAL_BYTES];
    /* Its owner fills in a receive's rank as it starts, under no lock. */
    const int rank = op->state == GPUCOLL_P2P_BEGUN ? op->activity.peer : op->rank;

    gpucoll_printable_name(&op->activity.object, name);
    fprintf(report, "  %s of %" PRIu64 " bytes %s rank %s with tag %s on %s waits for %s.\n",
            op->activity.call, op->activity.bytes, op->sends ? "to" : "from",
            rank >= 0 ? gpucoll_decimal((uint64_t)rank, digits[0]) : "any",
            op->tag >= 0 ? gpucoll_decimal((uint64_t)op->tag, digits[1]) : "any", name,
            awaited_by(op));
}

static void describe(void *owner, FILE *report)
{
    gpucoll_p2p_pending_t *pending = owner;
    gpucoll_p2p_op_t *op;
    size_t count = 0;

    if (!lock_briefly(pending)) {
        fputs("  A send or receive waits inside the CUDA driver.\n", report);
        return;
    }
    TAILQ_FOREACH (op, &pending->all, in_all) {
        if (gpucoll_p2p_is_awaited(op) && count++ < MOST_DESCRIBED) {
            describe_op(op, report);
        }
    }
    pthread_mutex_unlock(&pending->lock);
    if (count > MOST_DESCRIBED) {
        fprintf(report, "  Calls wait for %zu more sends and receives.\n", count - MOST_DESCRIBED);
    }
}

static void abort_ops(void *owner, gpucoll_status_t status)
{
    gpucoll_failure_record(&((gpucoll_p2p_pending_t *)owner)->abort, status);
}

void gpucoll_p2p_watch(void)
{
    static const gpucoll_watch_calls_t calls = {look, check_peers, describe, abort_ops};

    if (!is_watched) {
        gpucoll_watch_add(&watch, &calls, &gpucoll_p2p_pending);
        is_watched = true;
    }
    gpucoll_watchdog_wake();
}

void gpucoll_p2p_unwatch(void)
{
    gpucoll_watch_remove(&watch);
    is_watched = false;
}
