/* The process's ops, and the lock that guards them, their devices and the outbox. */
#ifndef GPUCOLL_P2P_PENDING_H
#define GPUCOLL_P2P_PENDING_H

#include <pthread.h>

#include "opal/mca/common/gpucoll/p2p/p2p.h"

typedef struct gpucoll_p2p_pending {
    gpucoll_p2p_settings_t settings;

    /* Never held across a call into Open MPI, whose callbacks take it. */
    pthread_mutex_t lock;
    gpucoll_p2p_list_t all; /* that are not over */
    bool has_dropped_mapping;

    /* Written under the lock, and read without it too. */
    _Atomic size_t count;   /* from their beginning until they are handed back */
    _Atomic size_t started; /* the same from their start */
    _Atomic size_t moving;  /* from their start until they are over */
    _Atomic uint64_t steps;
    atomic_bool has_new_mark; /* in a legacy stream, since the latest round */

    /* Without the lock. */
    gpucoll_failure_t abort;
    _Atomic uint64_t stalled_steps; /* as the watchdog saw them last */
} gpucoll_p2p_pending_t;

extern gpucoll_p2p_pending_t gpucoll_p2p_pending;

/* Cheaper than an atomic addition, for what only the lock's holder writes. */
#define GPUCOLL_P2P_COUNT(field, amount)                                                           \
    atomic_store_explicit(&gpucoll_p2p_pending.field,                                              \
                          atomic_load_explicit(&gpucoll_p2p_pending.field, memory_order_relaxed) + \
                              (amount),                                                            \
                          memory_order_relaxed)

/* Needs the lock. One that is staged is waited for where it is. */
static inline bool gpucoll_p2p_is_awaited(gpucoll_p2p_op_t *op)
{
    return op->activity.call != NULL &&
           (op->is_staged || gpucoll_p2p_pending.settings.is_awaited(op));
}

static inline void gpucoll_p2p_note_step(void)
{
    GPUCOLL_P2P_COUNT(steps, 1);
}

#endif
