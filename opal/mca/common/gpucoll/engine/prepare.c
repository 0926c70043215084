/*
 * From the ballot to the first launch. Lanes are leased only once all ranks have arrived, and on
 * all ranks or none, so no call holds one while it waits for a rank that is elsewhere. Then each
 * rank maps what its schedule names. Nothing has been written yet, so if any fails all can step
 * down.
 */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <stdio.h>
#include <sys/param.h>

enum { MOST_ROUNDS_OUT = 64 };

static gpucoll_status_t take_queue(gpucoll_op_t *op)
{
    return op->queue != NULL ? GPUCOLL_OK : gpucoll_queue_take(op->context, &op->queue);
}

void gpucoll_op_release_lane(gpucoll_op_t *op)
{
    gpucoll_op_detach(op, GPUCOLL_LANE);
    gpucoll_joining_release(op);
    op->probing = false;
    if (op->lane != NULL) {
        gpucoll_lane_release(op->lane);
        op->lane = NULL;
    }
}

void gpucoll_op_release(gpucoll_op_t *op)
{
    gpucoll_op_detach(op, GPUCOLL_INPUT);
    gpucoll_op_release_lane(op);
    gpucoll_room_close(op);
    if (op->queue != NULL) {
        gpucoll_queue_give_back(op->queue);
        op->queue = NULL;
    }
}

static gpucoll_status_t lease(gpucoll_op_t *op)
{
    static const gpucoll_contents_t contents[] = {[GPUCOLL_PROTOCOL_LL] = GPUCOLL_PACKETS,
                                                  [GPUCOLL_PROTOCOL_LL128] = GPUCOLL_LINES,
                                                  [GPUCOLL_PROTOCOL_SIMPLE] = GPUCOLL_PLAIN_DATA};
    const gpucoll_track_t *track = op->track;
    gpucoll_lane_need_t need =
        gpucoll_plan_lane(&track->shape, &track->choice, track->team.roster.rank);

    if (gpucoll_choice_multicasts(&track->choice)) {
        GPUCOLL_TRY(take_queue(op));
        return gpucoll_joining_lease(op);
    }
    if (need == GPUCOLL_LANE_NONE && op->kept) {
        need = track->shape.host_lanes ? GPUCOLL_LANE_ON_HOST : GPUCOLL_LANE_ON_GPU;
    }
    if (need == GPUCOLL_LANE_NONE) {
        return GPUCOLL_OK;
    }
    if (need == GPUCOLL_LANE_ON_GPU) {
        GPUCOLL_TRY(take_queue(op));
    }
    return gpucoll_lane_lease(&(gpucoll_lane_wish_t){need == GPUCOLL_LANE_ON_GPU ? op->queue : NULL,
                                                     op->context, op->kept,
                                                     contents[track->choice.protocol]},
                              &op->lane);
}

/*
 * Calls that each got a lane on some ranks only would take the same ones again for ever. So a call
 * that was refused sits out rounds: ever more of them, at random, but the same ones on every rank.
 */
static bool sits_out(const gpucoll_op_t *op)
{
    const gpucoll_team_t *team = &op->track->team;

    return (gpucoll_mix(team->name, team->board.round) >> 32) %
               (1 + MIN(op->refusals, MOST_ROUNDS_OUT)) !=
           0;
}

static gpucoll_state_t post_lease(gpucoll_op_t *op)
{
    const gpucoll_status_t status =
        !gpucoll_order_is_reached(op) || sits_out(op) ? GPUCOLL_BUSY : lease(op);
    gpucoll_lease_t offer = {0};

    if (op->lane != NULL) {
        offer = (gpucoll_lease_t){.lane = op->lane->region, .mark = op->lane->mark};
    }
    for (int i = 0; i < GPUCOLL_OBJECTS; i++) {
        if (op->objects[i] != NULL) {
            offer.names[i] = op->objects[i]->name;
            offer.mark = MAX(offer.mark, op->objects[i]->mark);
        }
    }
    gpucoll_board_post(&op->track->team.board, status, gpucoll_explanation(), &offer, sizeof offer);
    return GPUCOLL_STATE_LEASING;
}

static bool launches_anything(const gpucoll_op_t *op)
{
    const gpucoll_schedule_t *schedule = &op->track->schedule;

    for (uint32_t stage = 0; stage < schedule->stage_count; stage++) {
        if (gpucoll_stage_launches(op, &schedule->stages[stage])) {
            return true;
        }
    }
    return op->kept;
}

static gpucoll_status_t equip_queue(gpucoll_op_t *op)
{
    GPUCOLL_TRY(take_queue(op));
    if (op->queue->mailbox != NULL && !op->kept) {
        return GPUCOLL_OK;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(op->context);
    gpucoll_status_t status = gpucoll_queue_equip(op->queue);
    if (status == GPUCOLL_OK && op->kept) {
        status = gpucoll_queue_clear(op->queue, op->queue->control, sizeof(gpucoll_control_t));
    }
    gpucoll_context_leave(visit);
    return status;
}

static gpucoll_status_t get_ready(gpucoll_op_t *op)
{
    GPUCOLL_TRY(gpucoll_op_schedule(op, 0));
    if (!launches_anything(op)) {
        return GPUCOLL_OK;
    }
    const bool has_tables = op->started && op->attached;
    GPUCOLL_TRY(equip_queue(op));
    if (op->vote.strided && !has_tables) {
        GPUCOLL_TRY(gpucoll_sheet_upload_tables(op));
    }
    return gpucoll_op_attach(op);
}

static gpucoll_state_t post_confirmation(gpucoll_op_t *op, gpucoll_status_t status)
{
    gpucoll_board_post(&op->track->team.board, status, gpucoll_explanation(), NULL, 0);
    return GPUCOLL_STATE_CONFIRMING;
}

gpucoll_state_t gpucoll_prepare_after_ordering(gpucoll_op_t *op)
{
    return gpucoll_order_is_reached(op) ? post_confirmation(op, GPUCOLL_OK)
                                        : GPUCOLL_STATE_ORDERING;
}

static gpucoll_state_t confirm(gpucoll_op_t *op)
{
    const gpucoll_status_t status = get_ready(op);

    if (status != GPUCOLL_OK) {
        return post_confirmation(op, status);
    }
    if (op->track->choice.workers != 1 || op->queue == NULL || op->lane != NULL ||
        op->track->choice.uses_lanes) {
        return gpucoll_prepare_after_ordering(op);
    }
    /* A sole worker. Passing the gate costs about as much as waiting for one rank's query. */
    gpucoll_board_t *board = &op->track->team.board;
    const gpucoll_stage_t *stage = &op->track->schedule.stages[0];
    gpucoll_order_leave_to_stream(op);
    post_confirmation(op, GPUCOLL_OK);
    if (gpucoll_board_missing(board) > 1 && op->result->status == GPUCOLL_OK &&
        op->persistent == op->started && gpucoll_stage_launches(op, stage) &&
        gpucoll_stage_is_one_launch(op, stage)) {
        gpucoll_execute_ahead(op);
    }
    return GPUCOLL_STATE_CONFIRMING;
}

gpucoll_state_t gpucoll_prepare_begin(gpucoll_op_t *op)
{
    const gpucoll_track_t *track = op->track;
    const gpucoll_preferences_t *forced = &track->settings->preferences;
    const gpucoll_status_t status = gpucoll_op_plan(op);

    if (status != GPUCOLL_OK) {
        gpucoll_op_record(op, status);
        return GPUCOLL_STATE_DONE;
    }
    if (track->choice.algorithm == GPUCOLL_ALGORITHM_HOST) {
        return gpucoll_staging_choose(op, op->staging,
                                      "no algorithm for these buffers on so many ranks", false);
    }
    if (track->choice.unmet != NULL && track->settings->strict) {
        const char *why = op->result->warning == GPUCOLL_MULTICAST_FAILED ? op->result->explanation
                                                                          : track->choice.unmet;

        gpucoll_op_record(op, gpucoll_fail(GPUCOLL_ERR_STRICT,
                                           "algorithm %s with protocol %s was asked for, but %s",
                                           gpucoll_algorithm_name(forced->algorithm),
                                           gpucoll_protocol_name(forced->protocol), why));
        return GPUCOLL_STATE_DONE;
    }
    return track->choice.uses_lanes || op->kept ? post_lease(op) : confirm(op);
}

/* Without lanes, confirming also says that a rank has started. */
gpucoll_state_t gpucoll_prepare_again(gpucoll_op_t *op)
{
    if (!op->track->choice.uses_lanes) {
        return confirm(op);
    }
    gpucoll_board_post(&op->track->team.board, GPUCOLL_OK, NULL, NULL, 0);
    return GPUCOLL_STATE_ARRIVING;
}

gpucoll_state_t gpucoll_prepare_after_arriving(gpucoll_op_t *op)
{
    return post_lease(op);
}

static gpucoll_state_t step_down(gpucoll_op_t *op, gpucoll_status_t cause)
{
    gpucoll_result_t *result = op->result;

    snprintf(result->explanation, GPUCOLL_MESSAGE_BYTES, "%s", gpucoll_explanation());
    /* What was left to our stream must be over: the wait for the legacy one, and a gated kernel. */
    if (op->queue != NULL) {
        const gpucoll_visit_t visit = gpucoll_context_enter(op->context);
        gpucoll_driver.cuStreamSynchronize(op->queue->stream);
        gpucoll_context_leave(visit);
        op->ahead = false;
    }
    gpucoll_op_release(op);
    if (op->access != GPUCOLL_ACCESS_HOST_LANES &&
        (cause == GPUCOLL_ERR_UNREACHABLE || cause == GPUCOLL_ERR_NO_MEMORY)) {
        op->access++;
        op->track->gpus_cannot_map =
            op->access == GPUCOLL_ACCESS_HOST_LANES && cause == GPUCOLL_ERR_UNREACHABLE;
        return gpucoll_prepare_begin(op);
    }
    result->obstacle = cause;
    return gpucoll_staging_choose(
        op, op->staging, cause == GPUCOLL_ERR_NO_IMAGE ? "no kernel image" : "set-up failed",
        false);
}

/* A fast path has been ruled out. */
static gpucoll_state_t plan_anew(gpucoll_op_t *op)
{
    gpucoll_op_release(op);
    gpucoll_track_forget_plan(op->track);
    return gpucoll_prepare_begin(op);
}

gpucoll_state_t gpucoll_prepare_after_joining(gpucoll_op_t *op)
{
    const gpucoll_status_t status = gpucoll_joining_go_on(op);

    if (status != GPUCOLL_OK) {
        return status == GPUCOLL_BUSY ? GPUCOLL_STATE_JOINING : plan_anew(op);
    }
    if (op->objects[GPUCOLL_ARENA_OBJECT] != NULL) {
        op->objects[GPUCOLL_ARENA_OBJECT]->mark =
            op->sequence - 1 + op->track->choice.sequence_span;
    }
    return confirm(op);
}

gpucoll_state_t gpucoll_prepare_after_probing(gpucoll_op_t *op)
{
    gpucoll_track_t *track = op->track;

    for (int rank = 0; rank < track->shape.size; rank++) {
        if (*(const bool *)gpucoll_board_record(&track->team.board, rank)->body) {
            gpucoll_track_forbid_lines(track);
            return plan_anew(op);
        }
    }
    track->lines_proven = true;
    op->probing = false;
    op->sequence += GPUCOLL_LINE_TEST_ROUNDS;
    return GPUCOLL_STATE_READY;
}

static gpucoll_status_t wipe_lane(gpucoll_op_t *op)
{
    if (op->lane->context == NULL) {
        return gpucoll_lane_wipe(op->lane, NULL);
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(op->context);
    const gpucoll_status_t status = gpucoll_lane_wipe(op->lane, op->queue);
    gpucoll_context_leave(visit);
    return status;
}

gpucoll_state_t gpucoll_prepare_after_leasing(gpucoll_op_t *op)
{
    gpucoll_track_t *track = op->track;
    const gpucoll_board_t *board = &track->team.board;
    const uint64_t last_flag = track->settings->flag_mask;
    const bool probes = track->choice.protocol == GPUCOLL_PROTOCOL_LL128 && !track->lines_proven;
    const uint64_t span = track->choice.sequence_span * track->choice.passes +
                          (probes ? GPUCOLL_LINE_TEST_ROUNDS : 0);
    gpucoll_status_t status = gpucoll_board_verdict(board);
    uint64_t highest = 0;

    if (status == GPUCOLL_BUSY) {
        gpucoll_op_release_lane(op);
        op->refusals++;
        return post_lease(op);
    }
    if (status != GPUCOLL_OK) {
        return step_down(op, status);
    }
    for (int rank = 0; rank < board->size; rank++) {
        const gpucoll_lease_t *offer = (const void *)gpucoll_board_record(board, rank)->body;
        track->peers[rank].lane = offer->lane;
        highest = MAX(highest, offer->mark);
    }
    if (gpucoll_choice_multicasts(&track->choice)) {
        op->sequence = MAX(highest, GPUCOLL_ARENA_TEST_MARK) + 1;
        return gpucoll_prepare_after_joining(op);
    }
    op->probing = probes;
    /* Flags would wrap. Peers launch only after the next round, so there is time to start anew. */
    const bool wraps = highest + span > last_flag;
    op->sequence = wraps ? 1 : highest + 1;
    if (op->lane != NULL) {
        status = wraps || op->lane->littered ? wipe_lane(op) : GPUCOLL_OK;
        /* Nobody counts a kept call's runs, so whoever comes next has to wipe. */
        op->lane->mark = op->kept || status != GPUCOLL_OK ? last_flag + 1 : op->sequence - 1 + span;
    }
    return status == GPUCOLL_OK ? confirm(op) : post_confirmation(op, status);
}

static const char *transport_of(const gpucoll_track_t *track)
{
    if (gpucoll_choice_multicasts(&track->choice)) {
        return "multicast";
    }
    for (int rank = 0; track->choice.uses_lanes && rank < track->shape.size; rank++) {
        if (gpucoll_region_is_segment(track->peers[rank].lane)) {
            return "shm";
        }
    }
    return "ipc";
}

static const char *note_on(const gpucoll_op_t *op)
{
    const gpucoll_choice_t *choice = &op->track->choice;

    if (choice->unmet != NULL) {
        return choice->unmet;
    }
    if (op->access == GPUCOLL_ACCESS_HOST_LANES) {
        return "GPU memory could not be mapped";
    }
    if (op->track->setback != NULL) {
        return op->track->setback;
    }
    return choice->workers > 0 && choice->uses_lanes ? "bounced" : "";
}

gpucoll_state_t gpucoll_prepare_after_confirming(gpucoll_op_t *op)
{
    const gpucoll_track_t *track = op->track;
    const gpucoll_status_t status = gpucoll_board_verdict(&track->team.board);

    if (status != GPUCOLL_OK) {
        return step_down(op, status);
    }
    op->result->path = (gpucoll_path_t){.algorithm = gpucoll_choice_name(&track->choice),
                                        .protocol = gpucoll_protocol_name(track->choice.protocol),
                                        .transport = transport_of(track),
                                        .note = note_on(op)};
    if (op->probing) {
        op->queue->mailbox->torn = 0;
        return gpucoll_execute_begin(op);
    }
    return GPUCOLL_STATE_READY;
}
