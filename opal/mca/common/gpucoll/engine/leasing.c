/*
 * Scratch is leased only once all ranks have arrived, and on all ranks or none, so no call holds
 * any while it waits for a rank that is elsewhere.
 *
 * At first all ranks try at once. Calls that each get a lane on some ranks only could do so for
 * ever, so one that was refused queues: its ranks wait for a lane one after another, in an order
 * that is the same for all communicators.
 */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <sys/param.h>

gpucoll_status_t gpucoll_op_take_queue(gpucoll_op_t *op)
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

static gpucoll_status_t lease(gpucoll_op_t *op)
{
    static const gpucoll_contents_t contents[] = {[GPUCOLL_PROTOCOL_LL] = GPUCOLL_PACKETS,
                                                  [GPUCOLL_PROTOCOL_LL128] = GPUCOLL_LINES,
                                                  [GPUCOLL_PROTOCOL_SIMPLE] = GPUCOLL_PLAIN_DATA};
    const gpucoll_track_t *track = op->track;
    const gpucoll_lane_need_t need =
        gpucoll_plan_lane(&track->shape, &track->choice, track->team.roster.rank);

    if (gpucoll_choice_multicasts(&track->choice)) {
        GPUCOLL_TRY(gpucoll_op_equip_queue(op));
        return gpucoll_joining_lease(op);
    }
    if (need == GPUCOLL_LANE_NONE) {
        return GPUCOLL_OK;
    }
    if (need == GPUCOLL_LANE_ON_GPU) {
        GPUCOLL_TRY(gpucoll_op_take_queue(op));
    }
    return gpucoll_lane_lease(&(gpucoll_lane_wish_t){need == GPUCOLL_LANE_ON_GPU ? op->queue : NULL,
                                                     op->context, contents[track->choice.protocol]},
                              &op->lane);
}

static gpucoll_state_t post(gpucoll_op_t *op, gpucoll_status_t status, bool behind_stream)
{
    gpucoll_lease_t offer = {.behind_stream = behind_stream};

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

gpucoll_state_t gpucoll_leasing_post(gpucoll_op_t *op)
{
    const bool behind_stream = !gpucoll_order_is_reached(op);

    return post(op, behind_stream ? GPUCOLL_BUSY : lease(op), behind_stream);
}

gpucoll_state_t gpucoll_leasing_queue(gpucoll_op_t *op)
{
    const gpucoll_board_t *board = &op->track->team.board;

    for (int rank = 0; rank < board->size; rank++) {
        if (gpucoll_board_seat(board, rank)->process < gpucoll_wire_self &&
            gpucoll_board_next_record(board, rank) == NULL) {
            return GPUCOLL_STATE_QUEUEING;
        }
    }
    const gpucoll_status_t status = lease(op);

    if (status == GPUCOLL_BUSY) {
        gpucoll_op_release_lane(op);
        return GPUCOLL_STATE_QUEUEING;
    }
    return post(op, status, false);
}

gpucoll_state_t gpucoll_leasing_retry(gpucoll_op_t *op)
{
    const gpucoll_board_t *board = &op->track->team.board;

    op->behind_stream = -1;
    for (int rank = board->size; rank-- > 0;) {
        const gpucoll_lease_t *offer = (const void *)gpucoll_board_record(board, rank)->body;

        op->behind_stream = offer->behind_stream ? rank : op->behind_stream;
    }
    gpucoll_op_release_lane(op);
    op->refusals++;
    return op->behind_stream >= 0 ? gpucoll_leasing_post(op) : GPUCOLL_STATE_QUEUEING;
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

gpucoll_status_t gpucoll_leasing_accept(gpucoll_op_t *op)
{
    gpucoll_track_t *track = op->track;
    const gpucoll_board_t *board = &track->team.board;
    const uint64_t last_flag = track->settings->flag_mask;
    uint64_t highest = 0;

    for (int rank = 0; rank < board->size; rank++) {
        const gpucoll_lease_t *offer = (const void *)gpucoll_board_record(board, rank)->body;

        track->peers[rank].lane = offer->lane;
        highest = MAX(highest, offer->mark);
    }
    if (gpucoll_choice_multicasts(&track->choice)) {
        op->sequence = MAX(highest, GPUCOLL_ARENA_TEST_MARK) + 1;
        return GPUCOLL_OK;
    }
    op->probing = track->choice.protocol == GPUCOLL_PROTOCOL_LL128 && !track->lines_proven;
    const uint64_t span = track->choice.sequence_span * track->choice.passes +
                          (op->probing ? GPUCOLL_LINE_TEST_ROUNDS : 0);
    /* Flags would wrap. Peers launch only after the next round, so there is time to start anew. */
    const bool wraps = highest + span > last_flag;

    op->sequence = wraps ? 1 : highest + 1;
    if (op->lane == NULL) {
        return GPUCOLL_OK;
    }
    const gpucoll_status_t status = wraps || op->lane->littered ? wipe_lane(op) : GPUCOLL_OK;

    op->lane->mark = status != GPUCOLL_OK ? last_flag + 1 : op->sequence - 1 + span;
    return status;
}
