/* Runs the same schedules with no host in the loop: a barrier kernel stands in for each meeting. */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <stdlib.h>

typedef struct replay {
    gpucoll_op_t op;
    gpucoll_call_t call;
    gpucoll_result_t result;
} replay_t;

static gpucoll_status_t check_replayable(const gpucoll_op_t *op)
{
    if (op->track->team.roster.size > GPUCOLL_MAX_FAN) {
        return gpucoll_fail(GPUCOLL_ERR_STRICT, "a replayed call has at most %d ranks",
                            GPUCOLL_MAX_FAN);
    }
    if (op->context == NULL || op->vote.reach[GPUCOLL_INPUT] == GPUCOLL_REACH_HOST ||
        op->vote.reach[GPUCOLL_OUTPUT] == GPUCOLL_REACH_HOST) {
        return gpucoll_fail(GPUCOLL_ERR_STRICT, "a replayed call needs GPU buffers");
    }
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_replay_prepare(gpucoll_track_t *track, const gpucoll_call_t *call,
                                        gpucoll_op_t **prepared)
{
    replay_t *replay = malloc(sizeof *replay);

    if (replay == NULL) {
        return gpucoll_fail_no_memory();
    }
    replay->call = *call;
    gpucoll_op_start(&replay->op, track, &replay->call, &replay->result);
    replay->op.kept = true;
    gpucoll_op_mark(&replay->op);
    gpucoll_op_record(&replay->op, check_replayable(&replay->op));
    gpucoll_op_wait(&replay->op, GPUCOLL_STATE_READY);

    const gpucoll_status_t status = replay->result.status;
    if (status == GPUCOLL_OK) {
        replay->op.queue->mailbox->abort = 0;
        *prepared = &replay->op;
    } else {
        gpucoll_explain("%s", replay->result.explanation);
        free(replay);
    }
    return status;
}

static gpucoll_status_t enqueue_passes(gpucoll_op_t *op, CUstream stream)
{
    const gpucoll_schedule_t *schedule = &op->track->schedule;

    GPUCOLL_TRY(gpucoll_launch_barrier(op, stream));
    for (uint64_t pass = 0; pass < op->track->choice.passes; pass++) {
        GPUCOLL_TRY(gpucoll_op_schedule(op, pass));
        for (uint32_t i = 0; i < schedule->stage_count; i++) {
            if (gpucoll_stage_launches(op, &schedule->stages[i])) {
                GPUCOLL_TRY(
                    gpucoll_launch_stage(op, &schedule->stages[i], stream, GPUCOLL_START_FRESH));
            }
            if (schedule->stages[i].meet) {
                GPUCOLL_TRY(gpucoll_launch_barrier(op, stream));
            }
        }
    }
    return GPUCOLL_OK;
}

gpucoll_status_t gpucoll_replay_enqueue(gpucoll_op_t *replay, CUstream stream)
{
    const gpucoll_visit_t visit = gpucoll_context_enter(replay->context);
    const gpucoll_status_t status = enqueue_passes(replay, stream);

    gpucoll_context_leave(visit);
    return status;
}

void gpucoll_replay_release(gpucoll_op_t *replay)
{
    gpucoll_op_release(replay);
    free((replay_t *)replay);
}
