#include "opal/mca/common/gpucoll/coll/tasks/fused.h"

#include <string.h>

#include "opal/mca/common/gpucoll/cuda/queue.h"
#include "opal/mca/common/gpucoll/plan/fused.h"

typedef struct fused_task {
    gpucoll_task_t super;
    gpucoll_fused_channels_t *channels;
    gpucoll_queue_t *queue; /* while a kernel that was posted runs */
} fused_task_t;

static gpucoll_fused_t plan_kernel(const fused_task_t *self, uint64_t bytes)
{
    const gpucoll_task_plan_t *plan = self->super.plan;
    const gpucoll_hierarchy_t *hierarchy = self->super.schedule->spec.hierarchy;
    const gpucoll_operand_t *input = &plan->operands[GPUCOLL_INPUT];
    const gpucoll_operand_t *output = &plan->operands[GPUCOLL_OUTPUT];
    const gpucoll_fused_scratch_t scratch = self->channels->scratch;

    if (plan->sliced) {
        const gpucoll_slices_t slices = {hierarchy->params.rails, hierarchy->slice_bytes, bytes};
        const gpucoll_rank_range_t root = {(uint8_t)plan->root, 1};
        const gpucoll_rank_range_t all = {0, (uint8_t)scratch.local_ranks};

        return plan->pattern == GPUCOLL_REDUCE_SCATTER
                   ? gpucoll_fused_collecting(scratch, slices)
                   : gpucoll_fused_spreading(plan->pattern == GPUCOLL_GATHER ? root : all, slices);
    }
    gpucoll_fused_t fused = gpucoll_fused_plan(scratch, plan->pattern, plan->root, bytes);

    fused.input_stride = input->stride != 0 ? input->stride : fused.input_stride;
    fused.output_stride = output->stride != 0 ? output->stride : fused.output_stride;
    fused.rows = (uint64_t)plan->rows;
    fused.input_pitch = input->pitch;
    fused.output_pitch = output->pitch;
    return fused;
}

/* Its output then lands on what peers still need, so they must not read that where it lies. */
static bool overwrites_parts(const gpucoll_call_t *call)
{
    return call->in_place &&
           (call->pattern == GPUCOLL_ALLTOALL || call->pattern == GPUCOLL_REDUCE_SCATTER);
}

static gpucoll_status_t enqueue(gpucoll_task_t *task, CUstream stream)
{
    const fused_task_t *self = (fused_task_t *)task;
    gpucoll_fused_channels_t *channels = self->channels;
    const gpucoll_task_env_t *env = task->env;
    const gpucoll_reduction_t reduction = env->call->reduction;
    const int local_rank = task->schedule->local_rank;
    const uint64_t bytes = gpucoll_task_schedule_bytes(task->schedule, task->fragment);

    if (bytes == 0) {
        return GPUCOLL_OK;
    }
    const gpucoll_fused_t fused = plan_kernel(self, bytes);
    const uint64_t input = gpucoll_task_address(task, GPUCOLL_INPUT);
    const uint64_t output = gpucoll_task_address(task, GPUCOLL_OUTPUT);
    gpucoll_fused_arguments_t arguments = {
        .frame = gpucoll_fused_frame(channels),
        .label = task->schedule->spec.label,
        .fused = fused,
        .scratch = channels->scratch,
        .cut = gpucoll_fused_cut(channels->scratch, &fused),
        .local_rank = (uint32_t)local_rank,
        .reduction = reduction,
        .sums_in_floats =
            gpucoll_sums_halves(reduction) && !env->settings->preferences.reproducible,
        .input = input,
        .output = output,
        .reached = {overwrites_parts(env->call)
                        ? UINT64_MAX
                        : gpucoll_fused_reach(&fused, local_rank, GPUCOLL_INPUT),
                    gpucoll_fused_reach(&fused, local_rank, GPUCOLL_OUTPUT)}};
    const bool is_short = arguments.cut.chunk_bytes == 0;

    gpucoll_fused_note_alignment(&arguments, input | output);
    arguments.frame.flag_mask = env->settings->flag_mask;
    memcpy(arguments.scratch_buffers, channels->scratch_buffers, sizeof arguments.scratch_buffers);
    if (!is_short) {
        atomic_store_explicit(&channels->offer_windows, true, memory_order_relaxed);
    }
    if (task->schedule->spec.node_map->nodes == 1) {
        env->result->path.protocol =
            gpucoll_protocol_name(is_short ? GPUCOLL_PROTOCOL_LL : GPUCOLL_PROTOCOL_SIMPLE);
    }
    channels->launched_blocks += arguments.cut.blocks;
    return gpucoll_context_launch(env->context,
                                  is_short ? GPUCOLL_KERNEL_SHORT_FUSED : GPUCOLL_KERNEL_FUSED,
                                  arguments.cut.blocks, stream, &arguments);
}

static void post(gpucoll_task_t *task)
{
    fused_task_t *self = (fused_task_t *)task;
    gpucoll_task_env_t *env = task->env;

    if (!gpucoll_env_has_failed(env)) {
        gpucoll_env_record(env, gpucoll_queue_take(env->context, &self->queue));
    }
    if (self->queue != NULL) {
        const gpucoll_visit_t visit = gpucoll_context_enter(env->context);

        gpucoll_env_record(env, enqueue(task, self->queue->stream));
        gpucoll_context_leave(visit);
    }
}

static gpucoll_status_t outcome_of(const gpucoll_fused_mailbox_t *mailbox)
{
    if (__atomic_load_n(&mailbox->mismatch, __ATOMIC_ACQUIRE) != 0) {
        return gpucoll_fail(GPUCOLL_ERR_MISMATCH, "a rank of this node ran another call");
    }
    return __atomic_load_n(&mailbox->mailbox.abort, __ATOMIC_RELAXED) != 0
               ? gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "the node's fused kernels were aborted")
               : GPUCOLL_OK;
}

/* The kernel writes no report, which would cost every enqueued call a trip to the host. */
static bool progress(gpucoll_task_t *task)
{
    fused_task_t *self = (fused_task_t *)task;

    if (self->queue == NULL) {
        return true;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(task->env->context);
    const gpucoll_status_t status = GPUCOLL_CUDA(cuStreamQuery, self->queue->stream);

    gpucoll_context_leave(visit);
    if (status == GPUCOLL_BUSY) {
        return false;
    }
    gpucoll_env_record(task->env,
                       status == GPUCOLL_OK ? outcome_of(self->channels->mailbox) : status);
    gpucoll_queue_give_back(self->queue);
    self->queue = NULL;
    return true;
}

static void abort_kernel(gpucoll_task_t *task)
{
    __atomic_store_n(&((fused_task_t *)task)->channels->mailbox->mailbox.abort, 1,
                     __ATOMIC_RELAXED);
}

gpucoll_task_t *gpucoll_fused_task_create(gpucoll_fused_channels_t *channels)
{
    static const gpucoll_task_ops_t ops = {
        .post = post, .progress = progress, .enqueue = enqueue, .abort = abort_kernel};
    fused_task_t *self = gpucoll_task_create(&ops, sizeof *self);

    self->channels = channels;
    return &self->super;
}
