/* What the MPI layer sees of the collectives: collective queues, and the calls on them. */
#ifndef GPUCOLL_COLL_ENGINE_H
#define GPUCOLL_COLL_ENGINE_H

#include "opal/mca/common/gpucoll/base/hash.h"
#include "opal/mca/common/gpucoll/coll/call.h"
#include "opal/mca/common/gpucoll/cuda/pointer.h"
#include "opal/mca/common/gpucoll/memory/reserve.h"
#include "opal/mca/common/gpucoll/observe/watchdog.h"
#include "opal/mca/common/gpucoll/team/team.h"

/* A team, and the calls that it makes one after another. */
typedef struct gpucoll_coll_queue gpucoll_coll_queue_t;

/* Openings are counted. The last closing frees everything, and a new start may follow. */
GPUCOLL_EXPORT void gpucoll_engine_open(void);
GPUCOLL_EXPORT void gpucoll_engine_close(void);
/* If set, the last closing calls it first. For libgpucoll-aware, which no framework closes. */
GPUCOLL_EXPORT extern void (*gpucoll_engine_before_close)(void);

/* Local: ranks first talk in the first call. The settings must outlive it. */
GPUCOLL_EXPORT gpucoll_coll_queue_t *gpucoll_coll_queue_create(const gpucoll_team_params_t *params,
                                                               const gpucoll_settings_t *settings);
GPUCOLL_EXPORT void gpucoll_coll_queue_destroy(gpucoll_coll_queue_t *coll_queue);

/* Once its error state is broken: tells its ranks on this node. Safe on any thread. */
GPUCOLL_EXPORT void gpucoll_coll_queue_tell_ctrl(gpucoll_coll_queue_t *coll_queue);

/* Runs a call to its end on this thread. The collective queue must have no other. */
GPUCOLL_EXPORT void gpucoll_run(gpucoll_coll_queue_t *coll_queue, const gpucoll_call_t *call,
                                gpucoll_result_t *result);

GPUCOLL_EXPORT bool gpucoll_coll_queue_is_broken(const gpucoll_coll_queue_t *coll_queue);
/* Calls of a common size under this take no agreement, as far as is known by now. */
GPUCOLL_EXPORT uint64_t gpucoll_coll_queue_threshold(const gpucoll_coll_queue_t *coll_queue);

/*
 * Starts a call behind the collective queue's earlier ones, and returns. `finished` runs under
 * opal_progress; the call must live until then.
 */
typedef void (*gpucoll_finished_t)(const gpucoll_call_t *call, const gpucoll_result_t *result);
GPUCOLL_EXPORT void gpucoll_submit(gpucoll_coll_queue_t *coll_queue, const gpucoll_call_t *call,
                                   gpucoll_finished_t finished);

/* Whether every submitted call has made its last stock call, or will make none. */
GPUCOLL_EXPORT bool gpucoll_coll_queue_is_idle(const gpucoll_coll_queue_t *coll_queue);

/* For tools: the latest plan that a call followed, or NULL. Valid until the next call. */
GPUCOLL_EXPORT const gpucoll_choice_t *
gpucoll_coll_queue_plan(const gpucoll_coll_queue_t *coll_queue, const gpucoll_shape_t **shape);

/*
 * A call that is started many times. Making it is local, and it takes over the collective queue
 * until released. Its first start agrees, plans and maps; each start leases scratch buffers.
 */
typedef struct gpucoll_persistent gpucoll_persistent_t;
GPUCOLL_EXPORT gpucoll_persistent_t *gpucoll_persistent_create(gpucoll_coll_queue_t *coll_queue,
                                                               const gpucoll_call_t *call,
                                                               gpucoll_finished_t finished);
/* Has hand_over prepare the stock request that any start may fall back to. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_persistent_prepare_stock(gpucoll_persistent_t *persistent);
/* A start gets nowhere before this. */
GPUCOLL_EXPORT void gpucoll_persistent_enable(gpucoll_persistent_t *persistent);
/* After a start: whether all later ones would only start that request, on the program's buffers. */
GPUCOLL_EXPORT bool gpucoll_persistent_is_stock(const gpucoll_persistent_t *persistent);
GPUCOLL_EXPORT void gpucoll_persistent_start(gpucoll_persistent_t *persistent);
GPUCOLL_EXPORT void gpucoll_persistent_release(gpucoll_persistent_t *persistent);

#endif
