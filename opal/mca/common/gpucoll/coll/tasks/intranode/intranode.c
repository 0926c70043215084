/*
 * The order of a call's steps. A state is something to wait for. When that has come, its function
 * names the next state. Nothing is written before the ranks have confirmed that they are ready, so
 * if any fails until then, all can step down.
 */
#include "opal/mca/common/gpucoll/coll/tasks/intranode/intranode.h"

#include "opal/mca/common/gpucoll/coll/describe.h"
#include "opal/mca/common/gpucoll/coll/order.h"
#include "opal/mca/common/gpucoll/coll/tasks/intranode/agreement.h"
#include "opal/mca/common/gpucoll/coll/tasks/intranode/execution.h"
#include "opal/mca/common/gpucoll/coll/tasks/intranode/lending.h"
#include "opal/mca/common/gpucoll/cuda/release.h"
#include "opal/mca/common/gpucoll/memory/wire.h"
#include "opal/mca/common/gpucoll/observe/watchdog.h"
#include "opal/mca/gpuproxy/base/base.h"

enum { POLLS_BETWEEN_PEER_CHECKS = 4096 };

typedef enum state {
    AGREEING,
    DISCOVERING, /* where the GPUs sit */
    ARRIVING,    /* at the start of a persistent call that needs scratch */
    LEASING,
    HELD_UP,   /* after a refusal, by its legacy default stream */
    REJOINING, /* until no rank is */
    QUEUEING,  /* for scratch, after a refusal */
    BUILDING,  /* multicast objects, a step a round */
    ORDERING,  /* behind the legacy default stream */
    CONFIRMING,
    RUNNING,
    DONE,
} state_t;

typedef struct intranode {
    gpucoll_task_t super;
    gpucoll_ctrl_t *ctrl;
    state_t state;
    bool may_gate;  /* while confirming: it can launch before the others are ready */
    uint32_t polls; /* while it abandons a call */

    gpucoll_descriptor_round_t agreement;
    gpucoll_lease_t lease;
    gpucoll_execution_t execution;
    gpucoll_intranode_planner_t planner;
} intranode_t;

static void set_at_work(const intranode_t *task, bool at_work)
{
    atomic_store_explicit(&task->ctrl->own->at_work, at_work, memory_order_release);
}

static inline state_t post_confirmation(intranode_t *task, gpucoll_status_t status, bool may_gate)
{
    set_at_work(task, true);
    gpucoll_ctrl_post(task->ctrl, status, status != GPUCOLL_OK ? gpucoll_explanation() : NULL, NULL,
                      0);
    task->may_gate = may_gate;
    task->execution = (gpucoll_execution_t){.lease = &task->lease};
    return CONFIRMING;
}

/* A call could not return then, if its kernel were queued behind the program's work. */
static bool may_be_cut_short(const gpucoll_task_env_t *env)
{
    return gpucoll_watchdog_settings.timeout_seconds != 0 || env->error_state->check != NULL;
}

/* It can be repeated, until the order lets it post. */
static state_t confirm(intranode_t *task)
{
    gpucoll_task_env_t *env = task->super.env;
    const gpucoll_intranode_plan_t *plan = task->lease.plan;

    /* Loading the kernels takes an idle context, so the work that comes first has to be over. */
    if (env->context != NULL && gpucoll_context_awaits_kernels(env->context) &&
        !gpucoll_order_test(env->order, env)) {
        return ORDERING;
    }
    const gpucoll_status_t status =
        gpucoll_lease_equip(&task->lease, gpucoll_planner_tests_lines(&task->planner));
    const bool is_left_to_stream =
        status == GPUCOLL_OK && plan->orders_by_stream && !may_be_cut_short(env);

    if (is_left_to_stream) {
        gpucoll_order_leave_to_stream(env->order, env, task->lease.queue->stream);
    } else if (status == GPUCOLL_OK && !gpucoll_order_test(env->order, env)) {
        return ORDERING;
    }
    return post_confirmation(task, status, is_left_to_stream);
}

/* Passing the gate costs about as much as waiting for one rank's query. */
static void gate(intranode_t *task, int missing)
{
    const gpucoll_task_env_t *env = task->super.env;

    if (missing > 1 && !gpucoll_env_has_failed(env) && env->persistent == task->super.is_prepared &&
        task->lease.plan->launches[0].is_one_launch) {
        gpucoll_execution_launch_gated(&task->execution);
    }
    task->may_gate = false;
}

static state_t lease(intranode_t *task)
{
    gpucoll_lease_post(&task->lease);
    return LEASING;
}

static state_t lease_first(intranode_t *task)
{
    if (!task->lease.plan->choice.launches_early) {
        return lease(task);
    }
    gpucoll_lease_post_early(&task->lease);
    return LEASING;
}

/* To try again and again meanwhile would keep scratch from other calls. */
static state_t await_stream(intranode_t *task)
{
    if (!gpucoll_order_test(task->super.env->order, task->super.env)) {
        return HELD_UP;
    }
    gpucoll_ctrl_post(task->ctrl, GPUCOLL_OK, NULL, NULL, 0);
    return REJOINING;
}

static state_t await_turn(intranode_t *task)
{
    return gpucoll_lease_post_in_turn(&task->lease) ? LEASING : QUEUEING;
}

static inline state_t follow_plan(intranode_t *task)
{
    gpucoll_task_env_t *env = task->super.env;
    const gpucoll_choice_t *choice = &task->planner.plans[0]->choice;

    task->lease.plan = task->planner.plans[0];
    if (choice->algorithm == GPUCOLL_ALGORITHM_HOST) {
        gpucoll_descriptors_decline(env, task->lease.plan,
                                    choice->passes > 0
                                        ? "short, and ranks share a GPU without MPS"
                                        : "no algorithm for these buffers on so many ranks");
        env->staging->avoids_time_slices = choice->passes > 0;
        return DONE;
    }
    if (choice->unmet != NULL && env->settings->strict) {
        const char *why = env->result->warning == GPUCOLL_MULTICAST_FAILED
                              ? env->result->explanation
                              : choice->unmet;

        gpucoll_env_record(env, gpucoll_fail_unmet(&env->settings->preferences, why));
        return DONE;
    }
    return choice->uses_scratch ? lease_first(task) : confirm(task);
}

static state_t choose(intranode_t *task)
{
    gpucoll_planner_choose(&task->planner);
    return follow_plan(task);
}

/* Before another attempt, which may need the room. */
static void give_all_back(intranode_t *task)
{
    gpucoll_lease_release(&task->lease, false);
    if (gpucoll_env_may_drain(task->super.env)) {
        gpucoll_releases_drain();
    }
}

static state_t rule_out_choice(intranode_t *task, const char *why)
{
    gpucoll_planner_rule_out(&task->planner, why);
    give_all_back(task);
    return choose(task);
}

GPUCOLL_OUT_OF_LINE static state_t step_down(intranode_t *task, gpucoll_status_t cause)
{
    const gpucoll_task_env_t *env = task->super.env;

    snprintf(env->result->explanation, GPUCOLL_MESSAGE_BYTES, "%s", gpucoll_explanation());
    /* What was left to our stream must be over: the wait for the legacy one, and a gated kernel. */
    if (task->lease.queue != NULL) {
        gpucoll_queue_await(task->lease.queue);
        task->execution = (gpucoll_execution_t){0};
    }
    set_at_work(task, false);
    give_all_back(task);
    if (gpucoll_planner_step_down(&task->planner, cause)) {
        /* All ranks know the cause, so one speaks. */
        if (cause == GPUCOLL_ERR_NO_MEMORY && task->ctrl->rank == 0 &&
            task->lease.plan->access == GPUCOLL_ACCESS_HOST_SCRATCH) {
            env->result->warning = GPUCOLL_NO_ROOM_FOR_SCRATCH;
        }
        return choose(task);
    }
    env->result->fallback_reason = cause;
    gpucoll_descriptors_decline(env, task->lease.plan, NULL);
    gpucoll_staging_fall_back(env->staging, cause);
    return DONE;
}

GPUCOLL_OUT_OF_LINE static state_t make_plan(intranode_t *task)
{
    gpucoll_task_env_t *env = task->super.env;

    /* A call on host memory needs no plan, and must not displace one. */
    if (gpucoll_descriptors_are_on_host(env)) {
        return DONE;
    }
    gpucoll_planner_add(&task->planner, env);
    if (!gpucoll_descriptors_examine(env, task->planner.plans[0])) {
        return DONE;
    }
    return gpucoll_planner_begin_discovery(&task->planner, env) ? DISCOVERING : choose(task);
}

/* Descriptors that a plan was made for have been examined before. */
static state_t after_agreeing(intranode_t *task)
{
    const gpucoll_status_t verdict = gpucoll_ctrl_verdict(task->ctrl);

    if (verdict != GPUCOLL_OK) {
        gpucoll_env_fail_as_agreed(task->super.env, verdict);
        return DONE;
    }
    return gpucoll_planner_recall(&task->planner, task->ctrl) ? follow_plan(task) : make_plan(task);
}

static state_t after_discovering(intranode_t *task)
{
    gpucoll_planner_end_discovery(&task->planner, task->ctrl);
    return choose(task);
}

static state_t build(intranode_t *task)
{
    const char *why = NULL;
    const gpucoll_status_t status =
        gpucoll_multicasts_build(&task->lease.multicasts, task->lease.sequence, &why);

    if (status != GPUCOLL_OK) {
        return status == GPUCOLL_BUSY ? BUILDING : rule_out_choice(task, why);
    }
    return confirm(task);
}

static state_t after_leasing(intranode_t *task)
{
    gpucoll_status_t status = gpucoll_ctrl_verdict(task->ctrl);

    if (status == GPUCOLL_BUSY) {
        return gpucoll_lease_withdraw(&task->lease) ? HELD_UP : QUEUEING;
    }
    if (status != GPUCOLL_OK) {
        return step_down(task, status);
    }
    status = gpucoll_lease_accept(&task->lease, gpucoll_planner_tests_lines(&task->planner));
    if (status != GPUCOLL_OK) {
        return post_confirmation(task, status, false);
    }
    return gpucoll_choice_multicasts(&task->lease.plan->choice) ? build(task) : confirm(task);
}

static state_t run(intranode_t *task)
{
    const bool tests_lines = gpucoll_planner_tests_lines(&task->planner);

    task->super.is_prepared = task->super.env->persistent && !tests_lines;
    gpucoll_execution_begin(&task->execution, tests_lines);
    return RUNNING;
}

static state_t after_confirming(intranode_t *task)
{
    gpucoll_result_t *result = task->super.env->result;
    const gpucoll_status_t status = gpucoll_ctrl_verdict(task->ctrl);

    if (status != GPUCOLL_OK) {
        return step_down(task, status);
    }
    if (task->lease.plan->ends_loans && !task->super.is_prepared) {
        gpucoll_lending_end_loans(task->super.env, task->lease.plan);
    }
    result->path = task->lease.plan->path;
    if (task->lease.plan->choice.uses_scratch) {
        result->path.transport = gpucoll_lease_transport(&task->lease);
    }
    return run(task);
}

static state_t await_execution(intranode_t *task)
{
    if (!gpucoll_execution_progress(&task->execution)) {
        return RUNNING;
    }
    if (!gpucoll_planner_tests_lines(&task->planner) || gpucoll_env_has_failed(task->super.env)) {
        return DONE;
    }
    if (gpucoll_execution_tore_lines(task->ctrl)) {
        return rule_out_choice(task, "LL128 failed its self-test");
    }
    gpucoll_planner_prove_lines(&task->planner);
    gpucoll_env_note_progress(task->super.env);
    return run(task);
}

static const struct {
    state_t (*go_on)(intranode_t *task);
    bool is_round; /* it waits until all ranks have posted in the control segment */
    const char *awaited;
} states[] = {
    [AGREEING] = {after_agreeing, true, "the agreement"},
    [DISCOVERING] = {after_discovering, true, "the topology discovery of the GPUs"},
    [ARRIVING] = {lease_first, true, "all to start the request"},
    [LEASING] = {after_leasing, true, "scratch on all ranks"},
    [HELD_UP] = {await_stream, false, "the program's work in the legacy default stream"},
    [REJOINING] = {lease, true, "scratch on all ranks"},
    [QUEUEING] = {await_turn, false, "scratch that other calls hold"},
    [BUILDING] = {build, true, "a multicast object"},
    [ORDERING] = {confirm, false, "the program's work in the legacy default stream"},
    [CONFIRMING] = {after_confirming, true, "all to be ready"},
    [RUNNING] = {await_execution, false, NULL},
};

/* Peers that live and have mapped our buffers see the team broken, and leave as we do. */
static bool buffers_are_safe(intranode_t *task)
{
    const gpucoll_task_env_t *env = task->super.env;
    const bool lent = env->buffers.descriptor.reach[GPUCOLL_INPUT] == GPUCOLL_REACH_MAPPED ||
                      env->buffers.descriptor.reach[GPUCOLL_OUTPUT] == GPUCOLL_REACH_MAPPED;

    if (!lent || (task->state != CONFIRMING && task->state != RUNNING) ||
        gpucoll_error_state_ends_job(env->error_state)) {
        return true;
    }
    const bool asks = ++task->polls % POLLS_BETWEEN_PEER_CHECKS == 0;

    for (int rank = 0; rank < task->ctrl->size; rank++) {
        const gpucoll_ctrl_entry_t *entry = gpucoll_ctrl_entry(task->ctrl, rank);

        if (entry->at_work && (!asks || gpucoll_wire_check(entry->process, rank) == GPUCOLL_OK)) {
            return false;
        }
    }
    return true;
}

/* No round can be counted on any more, so each rank leaves by itself. */
GPUCOLL_OUT_OF_LINE static state_t abandon(intranode_t *task)
{
    gpucoll_env_abandon(task->super.env);
    gpucoll_order_forget(task->super.env->order);
    if (!gpucoll_execution_stop(&task->execution)) {
        return task->state;
    }
    set_at_work(task, false);
    if (!buffers_are_safe(task)) {
        return task->state;
    }
    gpucoll_lease_retire(&task->lease);
    return DONE;
}

/* In this order: a round that a rank completed before it left must not be taken for good. */
static state_t step(intranode_t *task)
{
    const state_t state = task->state;
    const int missing = states[state].is_round ? gpucoll_ctrl_missing(task->ctrl) : 0;

    if (gpucoll_error_state_is_broken(task->super.env->error_state) ||
        gpucoll_failure_is_set(gpucoll_ctrl_failure(task->ctrl))) {
        return abandon(task);
    }
    if (missing == 0) {
        return states[state].go_on(task);
    }
    if (state == CONFIRMING && task->may_gate) {
        gate(task, missing);
    }
    return state == AGREEING && gpucoll_descriptors_take_back(&task->agreement, task->super.env)
               ? DONE
               : state;
}

/* Without scratch, confirming also says that a rank has started. */
static state_t start_again(intranode_t *task)
{
    if (!task->lease.plan->choice.uses_scratch) {
        return confirm(task);
    }
    gpucoll_ctrl_post(task->ctrl, GPUCOLL_OK, NULL, NULL, 0);
    return ARRIVING;
}

static void post(gpucoll_task_t *super)
{
    intranode_t *task = (intranode_t *)super;
    gpucoll_task_env_t *env = super->env;

    env->staging->why = NULL;
    task->lease.env = env;
    if (super->is_prepared) {
        task->state = start_again(task);
        return;
    }
    task->state = AGREEING;
    gpucoll_lending_decide(env, &task->planner.fabric);
    gpucoll_descriptors_post(&task->agreement, env, &task->planner);
    const unsigned fitting = env->buffers.descriptor.fitting_plans;

    gpucoll_order_catch_up(env->order, env,
                           fitting != 0
                               ? task->planner.plans[__builtin_ctz(fitting)]->orders_by_stream
                               : task->ctrl->rank == 0);
}

static bool progress(gpucoll_task_t *super)
{
    intranode_t *task = (intranode_t *)super;

    for (bool has_moved = false; task->state != DONE; has_moved = true) {
        const state_t next = step(task);

        if (next == task->state) {
            if (has_moved) {
                gpucoll_env_note_progress(super->env);
            }
            return false;
        }
        task->state = next;
    }
    /* Its own failure may have broken the communicator. */
    if (gpucoll_env_has_failed(super->env) &&
        gpucoll_error_state_is_broken(super->env->error_state)) {
        abandon(task);
    }
    super->is_prepared &= super->env->staging->why == NULL;
    gpucoll_lease_release(&task->lease, super->is_prepared);
    set_at_work(task, false);
    return true;
}

static void describe(const gpucoll_task_t *super, FILE *out)
{
    const intranode_t *task = (const intranode_t *)super;

    if (task->state == RUNNING) {
        gpucoll_execution_describe(&task->execution, out);
    } else {
        gpucoll_describe_wait(
            task->ctrl, states[task->state].awaited,
            task->state != AGREEING && gpucoll_order_is_pending(super->env->order), out);
    }
    if (task->state != REJOINING) {
        gpucoll_describe_ctrl(task->ctrl, out);
        return;
    }
    for (int rank = 0; rank < task->ctrl->size; rank++) {
        if (!gpucoll_ctrl_has_posted(task->ctrl, rank)) {
            fprintf(out, "  Rank %d is held up by its legacy default stream.\n",
                    gpucoll_ctrl_name(task->ctrl, rank));
        }
    }
}

static void release(gpucoll_task_t *super)
{
    super->is_prepared = false;
    gpucoll_lease_release(&((intranode_t *)super)->lease, false);
}

static void cleanup(gpucoll_task_t *super)
{
    gpucoll_planner_destroy(&((intranode_t *)super)->planner);
}

gpucoll_task_t *gpucoll_intranode_task_create(gpucoll_team_t *team, gpucoll_ahead_t *ahead)
{
    static const gpucoll_task_ops_t ops = {.post = post,
                                           .progress = progress,
                                           .describe = describe,
                                           .release = release,
                                           .cleanup = cleanup};
    intranode_t *task = gpucoll_task_create(&ops, sizeof *task);

    task->ctrl = &team->ctrl;
    task->state = DONE;
    task->agreement.ahead = ahead;
    task->lease.may_map = gpuproxy_base_has_module(false);
    gpucoll_planner_init(&task->planner, team->params.size);
    return &task->super;
}

bool gpucoll_intranode_task_is_running(const gpucoll_task_t *task)
{
    return ((const intranode_t *)task)->state == RUNNING;
}

const gpucoll_choice_t *gpucoll_intranode_task_plan(const gpucoll_task_t *task,
                                                    const gpucoll_shape_t **shape)
{
    const gpucoll_intranode_plan_t *plan = ((const intranode_t *)task)->lease.plan;

    if (plan == NULL) {
        return NULL;
    }
    *shape = &plan->shape;
    return &plan->choice;
}
