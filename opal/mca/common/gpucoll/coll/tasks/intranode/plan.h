/*
 * A plan is all that follows from the ranks' descriptors apart from their addresses, so like calls
 * share it. A team's planner knows how its GPUs are joined, and keeps its latest few plans. Others
 * only read both, unless a field says otherwise.
 *
 * All ranks take the same steps with their planners, so they have the same plans in the same order.
 * Each therefore compares only its own descriptor, and tells the others which plans that fits.
 */
#ifndef GPUCOLL_COLL_TASKS_INTRANODE_PLAN_H
#define GPUCOLL_COLL_TASKS_INTRANODE_PLAN_H

#include "opal/mca/common/gpucoll/coll/task.h"
#include "opal/mca/common/gpucoll/memory/import.h"
#include "opal/mca/common/gpucoll/memory/repack.h"

/* What peers may map. A call steps down when any rank fails to. */
typedef enum gpucoll_access {
    GPUCOLL_ACCESS_BUFFERS,
    GPUCOLL_ACCESS_SCRATCH,
    GPUCOLL_ACCESS_HOST_SCRATCH,
} gpucoll_access_t;

typedef enum gpucoll_launcher {
    GPUCOLL_LAUNCH_NOTHING, /* it is empty, or the CPU copies */
    GPUCOLL_LAUNCH_STEPS,
    GPUCOLL_LAUNCH_FUSED,
    GPUCOLL_LAUNCH_FUSED_LIST,
    GPUCOLL_LAUNCH_MULTICAST,
    GPUCOLL_LAUNCH_COPIES,
    GPUCOLL_LAUNCH_REPACKS,
    GPUCOLL_LAUNCH_MOVES,
} gpucoll_launcher_t;

/* How this rank runs a stage. */
typedef struct gpucoll_stage_launch {
    gpucoll_launcher_t launcher;
    bool is_one_launch; /* only such a stage can be gated */
    bool is_followed;   /* by the next one on the stream, so the host waits only for that */
    const gpucoll_move_t *moves;
    uint32_t move_count;
    uint32_t short_count; /* of its places if its moves suit the short kernel, and else 0 */
    unsigned short_blocks;
    gpucoll_short_move_arguments_t short_moves; /* each launch fills in frame and addresses */
    struct gpucoll_fixed_place {
        const uint64_t *base; /* the address of its space */
        uint64_t offset;
    } short_places[GPUCOLL_SHORT_ADDRESSES];
} gpucoll_stage_launch_t;

/* By space, in the current call. The lease fills in the scratch, and maps. */
typedef gpucoll_peer_memory_t gpucoll_rank_memory_t[GPUCOLL_SCRATCH + 1];

typedef struct gpucoll_intranode_plan {
    int rank;
    gpucoll_rank_memory_t *ranks;           /* the planner's */
    gpucoll_call_descriptor_t *descriptors; /* that it was made for, with stale regions */
    gpucoll_member_t *members;
    gpucoll_access_t access;
    bool ends_loans;
    gpucoll_shape_t shape;
    gpucoll_choice_t choice; /* without passes if the plan is not valid */
    gpucoll_path_t path;     /* for the report */

    uint64_t pass; /* the next three are for that */
    bool launches_anything;
    gpucoll_schedule_t schedule;
    gpucoll_stage_launch_t launches[GPUCOLL_MAX_STAGES];

    bool orders_by_stream; /* our stream can wait for the legacy one, in place of the host */

    /* What our kernels need mapped. Each count takes in the one before. */
    gpucoll_peer_memory_t **mapped;
    size_t mapped_buffers;
    size_t mapped_with_scratch;
    size_t mapped_with_line_test;
    uint8_t *spaces; /* while that is listed: a bit for each of a rank's */
} gpucoll_intranode_plan_t;

#define GPUCOLL_NO_PASS UINT64_MAX

/* Enough for the few collectives that a solver's step makes in turn. */
enum { GPUCOLL_KEPT_PLANS = 4 };

typedef struct gpucoll_intranode_planner {
    gpucoll_intranode_plan_t *plans[GPUCOLL_KEPT_PLANS]; /* latest first; made on first use */
    gpucoll_rank_memory_t *ranks;
    gpucoll_access_t access; /* that a call tries first */
    bool lines_proven;
    const char *why_lines_tore;
    const char *fallback_reason; /* static: the latest fast path that failed, for the report */
    uint64_t *gpus;              /* that the fabric has the ranks on */
    gpucoll_fabric_t fabric;
} gpucoll_intranode_planner_t;

/* plan.c. A planner starts zeroed. */

void gpucoll_planner_init(gpucoll_intranode_planner_t *planner, int ranks);
void gpucoll_planner_destroy(gpucoll_intranode_planner_t *planner);
/* A bit for each plan that this rank's part of the call fits. */
uint16_t gpucoll_planner_match(const gpucoll_intranode_planner_t *planner,
                               const gpucoll_task_env_t *env);
/* Notes where the round's descriptors have their buffers. True if a plan fits: it is the latest. */
bool gpucoll_planner_recall(gpucoll_intranode_planner_t *planner, const gpucoll_ctrl_t *ctrl);
/* Otherwise: makes a plan with their shape, which is valid once it has been chosen. */
void gpucoll_planner_add(gpucoll_intranode_planner_t *planner, const gpucoll_task_env_t *env);
void gpucoll_planner_choose(gpucoll_intranode_planner_t *planner);
/* After that failure, has the latest plan map less, to be chosen anew. False if that is no help. */
bool gpucoll_planner_step_down(gpucoll_intranode_planner_t *planner, gpucoll_status_t cause);

/* discovery.c. When the fabric changes, no plan stays valid. */

/* For a new plan. Returns whether it has posted a round, which the next function concludes. */
bool gpucoll_planner_begin_discovery(gpucoll_intranode_planner_t *planner,
                                     const gpucoll_task_env_t *env);
void gpucoll_planner_end_discovery(gpucoll_intranode_planner_t *planner,
                                   const gpucoll_ctrl_t *ctrl);
/* The latest plan's fast path, which is LL128 or multicast, for a static reason. */
void gpucoll_planner_rule_out(gpucoll_intranode_planner_t *planner, const char *why);
void gpucoll_planner_prove_lines(gpucoll_intranode_planner_t *planner);

/* Whether LL128's self-test has to come before the latest plan's call. */
static inline bool gpucoll_planner_tests_lines(const gpucoll_intranode_planner_t *planner)
{
    return planner->plans[0]->choice.protocol == GPUCOLL_PROTOCOL_LL128 && !planner->lines_proven;
}

/* pass.c */

/* Builds a pass's schedule, and works out how to launch its stages. */
gpucoll_status_t gpucoll_pass_build(gpucoll_intranode_plan_t *plan, uint64_t pass);

static inline gpucoll_status_t gpucoll_pass_ready(gpucoll_intranode_plan_t *plan, uint64_t pass)
{
    return plan->pass == pass ? GPUCOLL_OK : gpucoll_pass_build(plan, pass);
}

static inline bool gpucoll_sums_in_floats(const gpucoll_shape_t *shape)
{
    return gpucoll_sums_halves(shape->reduction) && !shape->preferences->reproducible;
}

/* In the current call: where a place's block starts, with its layout and the place's offset. */
gpucoll_strided_t gpucoll_place_locate(const gpucoll_intranode_plan_t *plan, gpucoll_place_t place);
/* Only of contiguous blocks. */
uint64_t gpucoll_place_address(const gpucoll_intranode_plan_t *plan, gpucoll_place_t place);

#endif
