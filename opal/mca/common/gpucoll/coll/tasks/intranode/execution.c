#include "opal/mca/common/gpucoll/coll/tasks/intranode/execution.h"

#include <inttypes.h>

#include "opal/mca/common/gpucoll/coll/describe.h"
#include "opal/mca/common/gpucoll/coll/kernel.h"
#include "opal/mca/common/gpucoll/memory/copy_queue.h"

typedef gpucoll_execution_t execution_t;

static gpucoll_stage_launch_t *current_stage(const execution_t *self)
{
    return &self->lease->plan->launches[self->stage];
}

static bool is_last_stage(const execution_t *self)
{
    return self->stage + 1 == self->lease->plan->schedule.stage_count &&
           self->pass + 1 == self->lease->plan->choice.passes;
}

/*
 * The schedule knows, even of a pass that could not be built. A bounce ends with no round, unless
 * the ranks have to wait for each other's mappings to be closed.
 */
static inline bool meets(const execution_t *self)
{
    const gpucoll_intranode_plan_t *plan = self->lease->plan;

    return plan->schedule.stages[self->stage].meet ||
           (plan->ends_loans && plan->choice.workers > 0 && is_last_stage(self));
}

static void launch(execution_t *self, gpucoll_start_t start)
{
    static gpucoll_launch_function_t *const functions[] = {
        [GPUCOLL_LAUNCH_STEPS] = gpucoll_launch_steps,
        [GPUCOLL_LAUNCH_FUSED] = gpucoll_launch_fused,
        [GPUCOLL_LAUNCH_FUSED_LIST] = gpucoll_launch_fused_list,
        [GPUCOLL_LAUNCH_MULTICAST] = gpucoll_launch_multicast,
        [GPUCOLL_LAUNCH_COPIES] = gpucoll_launch_copies,
        [GPUCOLL_LAUNCH_REPACKS] = gpucoll_launch_repacks,
        [GPUCOLL_LAUNCH_MOVES] = gpucoll_launch_moves};
    const gpucoll_lease_t *lease = self->lease;
    const uint64_t sequence = lease->sequence + self->pass * lease->plan->choice.sequence_span;
    gpucoll_launch_t launch = {lease->plan, current_stage(self), lease->queue,
                               lease->multicasts.objects,
                               gpucoll_queue_frame(lease->queue, lease->env->settings, sequence)};

    launch.frame.start = start;
    launch.frame.reports = !launch.stage->is_followed;
    if (start == GPUCOLL_START_GATED) {
        launch.frame.sequence = ++lease->queue->gates;
    }
    lease->queue->mailbox->abort = 0;
    self->polls = 0;
    const gpucoll_visit_t visit = gpucoll_context_enter(lease->env->context);
    const gpucoll_status_t status = self->tests_lines ? gpucoll_launch_line_test(&launch)
                                                      : functions[launch.stage->launcher](&launch);

    gpucoll_context_leave(visit);
    gpucoll_env_record(lease->env, status);
    self->has_kernel = status == GPUCOLL_OK && launch.frame.reports;
    /* Nothing else would wait for the stage that this one follows. */
    if (status != GPUCOLL_OK && self->stage > 0) {
        gpucoll_queue_await(lease->queue);
    }
}

/* Between a host buffer and scratch. A reduction's block keeps its padding untouched. */
GPUCOLL_OUT_OF_LINE static gpucoll_status_t copy_on_host(const gpucoll_lease_t *lease,
                                                         const gpucoll_move_t *move)
{
    const gpucoll_task_env_t *env = lease->env;
    const gpucoll_place_t *places = &lease->plan->schedule.places[move->first_place];
    const bool inwards = places[0].space == GPUCOLL_INPUT;
    const gpucoll_place_t own = places[inwards ? 0 : 1];
    const gpucoll_block_t block = gpucoll_side_block(&env->call->sides[own.space], own.block);
    unsigned char *slot =
        (unsigned char *)lease->scratch->segment.memory + places[inwards ? 1 : 0].offset;
    unsigned char *data = (unsigned char *)block.address + own.offset;
    const unsigned padding = env->call->reduction.padding;

    if (padding == 0) {
        return gpucoll_copy_now(
            env->buffers.contexts[own.space],
            &(gpucoll_copy_t){&block, own.offset, move->bytes, (uint64_t)slot, true, inwards});
    }
    for (uint64_t i = 0; i < move->bytes; i++) {
        if ((padding >> i % GPUCOLL_VECTOR_BYTES & 1) == 0) {
            (inwards ? slot : data)[i] = (inwards ? data : slot)[i];
        }
    }
    return GPUCOLL_OK;
}

/* Our part of it is over. */
static void end_stage(const execution_t *self)
{
    const gpucoll_task_env_t *env = self->lease->env;
    const bool torn = self->tests_lines && self->lease->queue->mailbox->torn != 0;

    if (!meets(self)) {
        return;
    }
    if (is_last_stage(self) && !self->tests_lines && !env->persistent) {
        gpucoll_lease_unmap(self->lease);
    }
    gpucoll_ctrl_post(&env->team->ctrl, env->result->status, env->result->explanation, &torn,
                      sizeof torn);
}

static void begin_stage(execution_t *self)
{
    gpucoll_task_env_t *env = self->lease->env;
    const gpucoll_stage_launch_t *stage = current_stage(self);

    gpucoll_env_record(env, gpucoll_pass_ready(self->lease->plan, self->pass));
    if (stage->launcher == GPUCOLL_LAUNCH_NOTHING) {
        for (uint32_t i = 0; i < stage->move_count && !gpucoll_env_has_failed(env); i++) {
            gpucoll_env_record(env, copy_on_host(self->lease, &stage->moves[i]));
        }
    } else if (!gpucoll_env_has_failed(env)) {
        launch(self, GPUCOLL_START_FRESH);
    }
    if (!self->has_kernel) {
        end_stage(self);
    }
}

void gpucoll_execution_launch_gated(execution_t *self)
{
    launch(self, GPUCOLL_START_GATED);
}

static void open_gates(const gpucoll_queue_t *queue)
{
    const uint64_t gate = queue->gates;

    for (unsigned i = 0; i < queue->reports; i++) {
        __atomic_store_n(&queue->mailbox->reports[i].gate, gate, __ATOMIC_RELEASE);
    }
}

void gpucoll_execution_begin(execution_t *self, bool tests_lines)
{
    if (self->has_kernel) {
        open_gates(self->lease->queue);
        return;
    }
    if (tests_lines) {
        self->lease->queue->mailbox->torn = 0;
    }
    self->tests_lines = tests_lines;
    begin_stage(self);
}

static void poll_kernel(execution_t *self)
{
    const gpucoll_ctrl_t *ctrl = &self->lease->env->team->ctrl;
    const gpucoll_queue_t *queue = self->lease->queue;
    const gpucoll_outcome_t outcome = gpucoll_queue_outcome(queue);

    if (outcome == GPUCOLL_OUTCOME_RUNNING) {
        self->has_kernel =
            !gpucoll_env_record_test(self->lease->env, gpucoll_queue_check(queue, &self->polls));
        if (self->polls % GPUCOLL_POLLS_BETWEEN_CHECKS == 0) {
            queue->mailbox->abort = gpucoll_ctrl_peer_failed(ctrl);
        }
    } else if (outcome == GPUCOLL_OUTCOME_PAUSED && !gpucoll_ctrl_peer_failed(ctrl)) {
        self->has_paused = true;
        launch(self, GPUCOLL_START_RESUMED);
    } else {
        self->has_kernel = false;
    }
}

static bool stage_is_over(execution_t *self)
{
    gpucoll_team_t *team = self->lease->env->team;

    if (self->has_kernel) {
        poll_kernel(self);
        if (self->has_kernel) {
            return false;
        }
        end_stage(self);
        gpucoll_env_note_progress(self->lease->env);
    }
    /* In this order: a round that a rank completed before it left must not be taken for good. */
    return !meets(self) || (gpucoll_ctrl_is_complete(&team->ctrl) && !gpucoll_team_is_broken(team));
}

bool gpucoll_execution_progress(execution_t *self)
{
    while (stage_is_over(self)) {
        const gpucoll_status_t verdict =
            meets(self) ? gpucoll_ctrl_verdict(&self->lease->env->team->ctrl) : GPUCOLL_OK;

        if (verdict != GPUCOLL_OK) {
            gpucoll_env_fail_as_agreed(self->lease->env, verdict);
            return true;
        }
        if (self->tests_lines || is_last_stage(self)) {
            return true;
        }
        if (++self->stage == self->lease->plan->schedule.stage_count) {
            self->stage = 0;
            self->pass++;
        }
        gpucoll_env_note_progress(self->lease->env);
        begin_stage(self);
    }
    return false;
}

bool gpucoll_execution_tore_lines(const gpucoll_ctrl_t *ctrl)
{
    for (int rank = 0; rank < ctrl->size; rank++) {
        if (*(const bool *)gpucoll_ctrl_record(ctrl, rank)->body) {
            return true;
        }
    }
    return false;
}

bool gpucoll_execution_stop(execution_t *self)
{
    if (self->has_kernel) {
        const gpucoll_queue_t *queue = self->lease->queue;

        self->has_kernel = gpucoll_queue_outcome(queue) == GPUCOLL_OUTCOME_RUNNING &&
                           gpucoll_queue_check(queue, &self->polls) == GPUCOLL_BUSY;
        queue->mailbox->abort = self->has_kernel;
    }
    return !self->has_kernel;
}

void gpucoll_execution_describe(const execution_t *self, FILE *out)
{
    const gpucoll_ctrl_t *ctrl = &self->lease->env->team->ctrl;
    const gpucoll_intranode_plan_t *plan = self->lease->plan;
    /* One that had started would have paused by now. */
    const bool is_queued =
        self->has_kernel && !self->has_paused && self->pass == 0 && plan->orders_by_stream;

    gpucoll_describe_wait(ctrl, self->has_kernel ? "its kernel" : "the other ranks' kernels",
                          is_queued, out);
    fprintf(out, "  algorithm %s, protocol %s, pass %" PRIu64 " of %" PRIu64 ", stage %u of %u\n",
            gpucoll_choice_name(&plan->choice), gpucoll_protocol_name(plan->choice.protocol),
            self->pass + 1, plan->choice.passes, self->stage + 1, plan->schedule.stage_count);
    if (self->has_kernel && !self->tests_lines &&
        current_stage(self)->launcher == GPUCOLL_LAUNCH_STEPS) {
        gpucoll_queue_describe_channels(self->lease->queue, &plan->schedule.program, ctrl->names,
                                        out);
    }
}
