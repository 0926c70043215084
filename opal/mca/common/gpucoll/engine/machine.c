/*
 * The one state machine. A state is something to wait for; when that has come, its function does
 * what follows and names the next state.
 *
 * A rank that fails goes on to the next round and posts the failure there, so all ranks end a call
 * in the same round, and only when none can still write another's buffers.
 */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <stdio.h>

void gpucoll_op_record(gpucoll_op_t *op, gpucoll_status_t status)
{
    if (status != GPUCOLL_OK && op->result->status == GPUCOLL_OK) {
        op->result->status = status;
        snprintf(op->result->explanation, GPUCOLL_MESSAGE_BYTES, "%s", gpucoll_explanation());
    }
}

gpucoll_state_t gpucoll_op_end(gpucoll_op_t *op, gpucoll_status_t status)
{
    gpucoll_op_record(op, status);
    return GPUCOLL_STATE_DONE;
}

void gpucoll_op_fail_as_agreed(gpucoll_op_t *op, gpucoll_status_t verdict)
{
    op->result->status = GPUCOLL_OK;
    gpucoll_op_record(op, verdict);
}

void gpucoll_op_warn(gpucoll_op_t *op, int warning)
{
    op->result->warning = warning;
    snprintf(op->result->explanation, GPUCOLL_MESSAGE_BYTES, "%s", gpucoll_explanation());
}

void gpucoll_op_start(gpucoll_op_t *op, gpucoll_track_t *track, const gpucoll_call_t *call,
                      gpucoll_result_t *result)
{
    *op = (gpucoll_op_t){.call = call, .track = track, .result = result};
    result->status = GPUCOLL_OK;
    result->obstacle = GPUCOLL_OK;
    result->teller = 0;
    result->warning = GPUCOLL_NO_WARNING;
    result->alone = false;
    result->told_round = NULL;
    gpucoll_op_record(op, gpucoll_op_classify(op));
}

void gpucoll_op_mark(gpucoll_op_t *op)
{
    if (op->context != NULL || op->pinned) {
        gpucoll_op_record(op, gpucoll_order_mark(op));
    }
}

static gpucoll_state_t begin(gpucoll_op_t *op)
{
    if (op->started && op->way == GPUCOLL_WAY_EXCHANGE) {
        return gpucoll_exchange_begin(op);
    }
    if (op->started && op->way == GPUCOLL_WAY_CROSSING) {
        return op->berth != NULL ? gpucoll_crossing_begin(op) : GPUCOLL_STATE_BERTHING;
    }
    if (op->started) {
        return op->is_staged ? GPUCOLL_STATE_STAGING : gpucoll_prepare_again(op);
    }
    if (op->call->only_queued) {
        return gpucoll_staging_choose(op, GPUCOLL_STAGING_NONE, "no data", true);
    }
    return op->track->team.state == GPUCOLL_TEAM_FORMED || op->call->why_alone != NULL
               ? gpucoll_ballot_cast(op)
               : GPUCOLL_STATE_FORMING;
}

static gpucoll_state_t after_forming(gpucoll_op_t *op)
{
    const gpucoll_status_t status = gpucoll_team_form(&op->track->team);

    if (status == GPUCOLL_BUSY) {
        return GPUCOLL_STATE_FORMING;
    }
    gpucoll_op_record(op, status);
    return status == GPUCOLL_OK ? gpucoll_ballot_cast(op) : GPUCOLL_STATE_DONE;
}

static gpucoll_state_t stay_ready(gpucoll_op_t *op)
{
    return op->kept || (op->persistent && !op->started) ? GPUCOLL_STATE_READY
                                                        : gpucoll_execute_begin(op);
}

static const struct {
    gpucoll_state_t (*go_on)(gpucoll_op_t *op);
    enum { NOTHING, BOARD, MPI } needs;
} states[] = {
    [GPUCOLL_STATE_NEW] = {begin, NOTHING},
    [GPUCOLL_STATE_FORMING] = {after_forming, MPI},
    [GPUCOLL_STATE_VOTING] = {gpucoll_ballot_count, BOARD},
    [GPUCOLL_STATE_POLLING] = {gpucoll_polling_count, MPI},
    [GPUCOLL_STATE_EXPLAINING] = {gpucoll_polling_hear_why, MPI},
    [GPUCOLL_STATE_SURVEYING] = {gpucoll_survey_conclude, BOARD},
    [GPUCOLL_STATE_ARRIVING] = {gpucoll_leasing_post, BOARD},
    [GPUCOLL_STATE_LEASING] = {gpucoll_prepare_after_leasing, BOARD},
    [GPUCOLL_STATE_JOINING] = {gpucoll_prepare_after_joining, BOARD},
    [GPUCOLL_STATE_ORDERING] = {gpucoll_prepare_after_ordering, NOTHING},
    [GPUCOLL_STATE_CONFIRMING] = {gpucoll_prepare_after_confirming, BOARD},
    [GPUCOLL_STATE_READY] = {stay_ready, NOTHING},
    [GPUCOLL_STATE_RUNNING] = {gpucoll_execute_poll, NOTHING},
    [GPUCOLL_STATE_MEETING] = {gpucoll_execute_after_meeting, BOARD},
    [GPUCOLL_STATE_STAGING] = {gpucoll_staging_run, MPI},
    [GPUCOLL_STATE_SEATING] = {gpucoll_nodes_seat, MPI},
    [GPUCOLL_STATE_COUNTING] = {gpucoll_nodes_count_gpus, NOTHING},
    [GPUCOLL_STATE_BERTHING] = {gpucoll_nodes_after_berthing, MPI},
    [GPUCOLL_STATE_INTRODUCING] = {gpucoll_nodes_after_introducing, MPI},
    [GPUCOLL_STATE_CROSSING] = {gpucoll_crossing_advance, NOTHING},
    [GPUCOLL_STATE_CLOSING] = {gpucoll_crossing_close, MPI},
    [GPUCOLL_STATE_EXCHANGING] = {gpucoll_exchange_advance, NOTHING},
};

bool gpucoll_op_awaits_messages(const gpucoll_op_t *op)
{
    return states[op->state].needs == MPI || op->state == GPUCOLL_STATE_EXCHANGING;
}

static void end(gpucoll_op_t *op)
{
    const gpucoll_team_t *team = &op->track->team;

    if (op->result->status != GPUCOLL_OK && op->call->why_alone == NULL &&
        team->state == GPUCOLL_TEAM_FORMED && team->roster.ballot == GPUCOLL_BALLOT_BOARD) {
        op->result->told_round = &gpucoll_board_seat(&team->board, 0)->told_round;
        op->result->round = team->board.round;
    }
    gpucoll_order_forget(op);
    (op->started ? gpucoll_op_release_lane : gpucoll_op_release)(op);
    op->off_track = true;
}

bool gpucoll_op_advance(gpucoll_op_t *op, bool inside_mpi)
{
    bool moved = false;

    op->inside_mpi = inside_mpi;
    op->stirred = false;
    while (op->state != GPUCOLL_STATE_DONE) {
        const gpucoll_state_t state = op->state;

        if ((states[state].needs == MPI && !inside_mpi) ||
            (states[state].needs == BOARD && !gpucoll_board_is_complete(&op->track->team.board))) {
            break;
        }
        op->state = states[state].go_on(op);
        if (op->state == state) {
            break;
        }
        moved = true;
    }
    if (op->state == GPUCOLL_STATE_DONE) {
        end(op);
    }
    return moved || op->stirred;
}
