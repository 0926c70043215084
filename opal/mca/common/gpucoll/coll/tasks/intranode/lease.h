/*
 * What a call holds of the process's pools: a queue, scratch or multicast objects, and mappings.
 *
 * Scratch is leased only once all ranks have arrived, and on all ranks or none, so no call holds
 * any while it waits for a rank that is elsewhere.
 *
 * At first all ranks try at once. Calls that each get scratch on some ranks only could do
 * so for ever, so one that was refused queues: its ranks wait for scratch one after
 * another, in an order that is the same for all communicators.
 *
 * A rank whose legacy stream is busy counts as elsewhere, but asking is slow. So one call of a
 * process at a time may lease early, without asking. If it is held up, others have scratch left.
 */
#ifndef GPUCOLL_COLL_TASKS_INTRANODE_LEASE_H
#define GPUCOLL_COLL_TASKS_INTRANODE_LEASE_H

#include "opal/mca/common/gpucoll/coll/tasks/intranode/multicast.h"
#include "opal/mca/common/gpucoll/memory/scratch.h"

/* Starts zeroed. Its owner sets the first three, and only lease.c writes the rest. */
typedef struct gpucoll_lease {
    gpucoll_task_env_t *env;
    gpucoll_intranode_plan_t *plan; /* the same until all is released */
    bool may_map;                   /* the ipc transport is there */

    bool has_tables; /* of the call's irregular layouts, in the queue */
    bool is_early;
    gpucoll_queue_t *queue;
    size_t mappings; /* that it holds, from the start of the plan's list */
    gpucoll_scratch_t *scratch;
    uint64_t sequence; /* of the first pass; a line test takes the values below it */
    gpucoll_multicasts_t multicasts;
} gpucoll_lease_t;

/* Opens a round of leases. Its verdict is GPUCOLL_BUSY if any rank was refused. */
void gpucoll_lease_post(gpucoll_lease_t *lease);
/* The same, on all ranks or none. A refusal is as if their legacy streams held them up. */
void gpucoll_lease_post_early(gpucoll_lease_t *lease);
/* After a refusal: gives ours back. Returns whether a legacy stream may have held a rank up. */
bool gpucoll_lease_withdraw(gpucoll_lease_t *lease);
/* If none did: opens the next round once it is our turn and we have our lease, and says whether. */
bool gpucoll_lease_post_in_turn(gpucoll_lease_t *lease);
/* Once all have theirs: notes where they are, picks the sequence, and readies our scratch. */
gpucoll_status_t gpucoll_lease_accept(gpucoll_lease_t *lease, bool tests_lines);
/* For the report, after that. */
const char *gpucoll_lease_transport(const gpucoll_lease_t *lease);

/* Local: gets the queue and the mappings that this rank's kernels need, if it lacks them. */
gpucoll_status_t gpucoll_lease_equip(gpucoll_lease_t *lease, bool tests_lines);
/* As soon as those kernels have reported. */
void gpucoll_lease_unmap(gpucoll_lease_t *lease);

/* Before the release, if a peer which wakes up might write: none of it is ever used again. */
void gpucoll_lease_retire(const gpucoll_lease_t *lease);
/* A persistent call that `is_prepared` keeps its buffers mapped, and a queue with tables. */
void gpucoll_lease_release(gpucoll_lease_t *lease, bool is_prepared);

#endif
