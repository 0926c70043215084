#include "opal/mca/common/gpucoll/coll/tasks/host/buffer.h"

#include "opal/mca/common/gpucoll/memory/copy_queue.h"
#include "opal/mca/common/gpucoll/memory/reserve.h"

/* Without a stream it takes one of its own, and without a context the CPU copies. */
static gpucoll_status_t copy_pieces(const gpucoll_host_task_t *task, gpucoll_space_t side,
                                    bool to_host, CUstream stream)
{
    gpucoll_copy_queue_t queue = {.context = task->super.env->buffers.contexts[side],
                                  .stream = stream};
    const bool as_rows = !to_host && stream == NULL && task->super.env->staging->avoids_time_slices;
    gpucoll_status_t status = GPUCOLL_OK;

    for (uint32_t i = 0; status == GPUCOLL_OK && i < task->sides[side].piece_count; i++) {
        const gpucoll_staged_piece_t *piece = &task->sides[side].pieces[i];

        status = (as_rows ? gpucoll_copy_queue_add_as_rows : gpucoll_copy_queue_add)(
            &queue, &(gpucoll_copy_t){&piece->block, piece->start, piece->bytes,
                                      task->staged.addresses[side] + piece->offset,
                                      task->staged.packed, to_host});
    }
    return gpucoll_copy_queue_finish(&queue, status);
}

static gpucoll_status_t copy_side(gpucoll_host_task_t *task, gpucoll_space_t side, bool to_host)
{
    if (task->sides[side].piece_count == 0) {
        return GPUCOLL_OK;
    }
    if (task->super.env->buffers.contexts[side] == NULL) {
        return copy_pieces(task, side, to_host, NULL);
    }
    const gpucoll_status_t status =
        copy_pieces(task, side, to_host, task->copies_in_legacy_stream ? CU_STREAM_LEGACY : NULL);

    task->copies_in_legacy_stream = false;
    /* No round is left in which to tell of a failure, and the legacy stream needs nothing made. */
    return status == GPUCOLL_OK ? status : copy_pieces(task, side, to_host, CU_STREAM_LEGACY);
}

/* Where the stock call may leave part of the output alone, or reads it, the copy needs it first. */
static bool output_goes_in(gpucoll_pattern_t pattern)
{
    return gpucoll_pattern_reduces(pattern) ? pattern == GPUCOLL_REDUCE_LOCAL
                                            : pattern != GPUCOLL_BROADCAST;
}

static void copy_in(gpucoll_host_task_t *task)
{
    gpucoll_task_env_t *env = task->super.env;
    const bool is_shared = gpucoll_staging_buffer_is_shared(task);
    /* In place, all of the one buffer goes in as the input. */
    const gpucoll_space_t input =
        is_shared && task->sides[GPUCOLL_OUTPUT].bytes > 0 ? GPUCOLL_OUTPUT : GPUCOLL_INPUT;

    if (!is_shared && output_goes_in(env->call->pattern)) {
        gpucoll_env_record(env, copy_side(task, GPUCOLL_OUTPUT, true));
    }
    const gpucoll_status_t status = copy_side(task, input, true);

    /* The stock call would give the others a wrong result, and without us they wait for ever. */
    if (status != GPUCOLL_OK && env->team->params.size + env->team->params.remote_size > 1) {
        gpucoll_give_up();
    }
    gpucoll_env_record(env, status);
}

static gpucoll_status_t start_fragment(gpucoll_host_task_t *task)
{
    const gpucoll_call_t *call = task->super.env->call;

    gpucoll_staging_buffer_arrange(task);
    copy_in(task);
    atomic_store_explicit(task->is_blocked, true, memory_order_relaxed);
    const gpucoll_status_t status = call->hand_over(call, &task->staged);
    atomic_store_explicit(task->is_blocked, false, memory_order_relaxed);
    return status;
}

static gpucoll_status_t run_fragments(gpucoll_host_task_t *task, gpucoll_task_env_t *env)
{
    for (; task->fragment < task->fragments; task->fragment++) {
        const gpucoll_status_t status =
            task->in_stock ? env->call->test_stock(env->call) : start_fragment(task);
        task->in_stock = status == GPUCOLL_BUSY;
        GPUCOLL_TRY(status);
        gpucoll_env_record(env, copy_side(task, GPUCOLL_OUTPUT, false));
        gpucoll_env_note_progress(env);
    }
    return GPUCOLL_OK;
}

/* A stock request cannot be cancelled, so it can be left only if it works on copies. */
static bool leave_stock_request(gpucoll_host_task_t *task, const gpucoll_task_env_t *env)
{
    const gpucoll_buffers_t *buffers = &env->buffers;

    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        if (task->mode == GPUCOLL_STAGING_NONE ||
            (task->mode == GPUCOLL_STAGING_WHOLE && buffers->contexts[side] == NULL &&
             buffers->descriptor.reach[side] != GPUCOLL_REACH_NONE)) {
            return env->call->test_stock(env->call) != GPUCOLL_BUSY;
        }
    }
    task->buffer = NULL; /* the request keeps it */
    task->in_stock = false;
    return true;
}

static void post(gpucoll_task_t *super)
{
    ((gpucoll_host_task_t *)super)->fragment = 0;
}

static bool progress(gpucoll_task_t *super)
{
    gpucoll_host_task_t *task = (gpucoll_host_task_t *)super;
    gpucoll_task_env_t *env = super->env;

    env->needs_mpi = true;
    if (env->abandoned_ns != 0) {
        return !task->in_stock || (env->inside_mpi && leave_stock_request(task, env));
    }
    if (!env->inside_mpi) {
        return false;
    }
    /* Asking about the legacy stream would add a tenth to a short call. */
    if (env->call->test_stock == NULL && task->mode != GPUCOLL_STAGING_NONE && !task->is_open) {
        task->copies_in_legacy_stream = gpucoll_order_leave_to_copy(env->order, env);
    }
    if (!gpucoll_order_test(env->order, env)) {
        return false;
    }
    gpucoll_staging_buffer_open(task);
    return gpucoll_env_record_test(env, run_fragments(task, env));
}

void gpucoll_host_task_init(gpucoll_host_task_t *task, gpucoll_task_env_t *env,
                            atomic_bool *is_blocked)
{
    static const gpucoll_task_ops_t ops = {.post = post, .progress = progress};

    *task = (gpucoll_host_task_t){
        .super = {&ops, env}, .is_blocked = is_blocked, .mode = env->staging->mode, .fragments = 1};
    task->staged.in_rank_order =
        env->staging->avoids_time_slices && gpucoll_pattern_reduces(env->call->pattern);
    if (env->persistent) {
        gpucoll_staging_buffer_open(task);
    }
}

gpucoll_status_t gpucoll_host_task_prepare_stock(const gpucoll_host_task_t *task)
{
    const gpucoll_call_t *call = task->super.env->call;
    gpucoll_staged_t staged = task->staged;

    staged.preparing = true;
    return call->hand_over(call, &staged);
}
