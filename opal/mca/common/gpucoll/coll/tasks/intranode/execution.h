/*
 * Runs a plan's stages: launches each, relaunches it while it pauses, and meets the other ranks.
 * Failures are recorded in the environment, and later stages only pass them on.
 */
#ifndef GPUCOLL_COLL_TASKS_INTRANODE_EXECUTION_H
#define GPUCOLL_COLL_TASKS_INTRANODE_EXECUTION_H

#include "opal/mca/common/gpucoll/coll/tasks/intranode/lease.h"

/* For each call, its owner sets the lease and zeroes the rest, which only execution.c uses. */
typedef struct gpucoll_execution {
    gpucoll_lease_t *lease;
    uint64_t pass;
    uint32_t stage;
    uint32_t polls;
    bool has_kernel; /* that it has not seen end */
    bool tests_lines;
    bool has_paused;
} gpucoll_execution_t;

/* Before all ranks are ready: launches the first stage behind a gate, which beginning opens. */
void gpucoll_execution_launch_gated(gpucoll_execution_t *execution);
/* If it `tests_lines`, it runs only that test, and can then begin again. */
void gpucoll_execution_begin(gpucoll_execution_t *execution, bool tests_lines);
/* Returns whether it is over. On a broken team it may never be. */
bool gpucoll_execution_progress(gpucoll_execution_t *execution);
/* Right after a line test: whether any rank saw one torn. */
bool gpucoll_execution_tore_lines(const gpucoll_ctrl_t *ctrl);
/* Tells its kernel to leave, if it has one, and returns whether that has. */
bool gpucoll_execution_stop(gpucoll_execution_t *execution);
void gpucoll_execution_describe(const gpucoll_execution_t *execution, FILE *out);

/* For execution.c: launch.c and moves.c turn a stage into launches. The context must be entered. */

typedef struct gpucoll_launch {
    const gpucoll_intranode_plan_t *plan;
    gpucoll_stage_launch_t *stage;
    gpucoll_queue_t *queue;
    gpucoll_multicast_t *const *objects;
    gpucoll_frame_t frame; /* of the stage's last launch, which alone may report to the host */
} gpucoll_launch_t;

typedef gpucoll_status_t gpucoll_launch_function_t(const gpucoll_launch_t *launch);
gpucoll_launch_function_t gpucoll_launch_steps, gpucoll_launch_fused, gpucoll_launch_fused_list,
    gpucoll_launch_multicast, gpucoll_launch_line_test;
gpucoll_launch_function_t gpucoll_launch_copies, gpucoll_launch_repacks, gpucoll_launch_moves;

#endif
