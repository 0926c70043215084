/*
 * No rank picks a path from what it alone sees: all read the same votes, and decide alike.
 *
 * One kind of vote decides by itself, so its rank need not wait: a short call on host memory alone
 * goes to the stock component whatever the others have. Ranks with GPU data then follow it there.
 */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

_Static_assert(sizeof(gpucoll_vote_t) <= GPUCOLL_RECORD_BYTES, "a vote fits a record");

/* Below these a round of messages, or on the board, costs about as much as the call. */
enum { BYTES_WORTH_MESSAGES = 256 << 10, BYTES_WORTH_WAITING = 4 << 10 };

static const gpucoll_vote_t *vote_of(const gpucoll_board_t *board, int rank)
{
    return (const gpucoll_vote_t *)gpucoll_board_record(board, rank)->body;
}

/* The others are in the stock call, where no word reaches them. So it tries once more. */
static void recover_or_give_up(gpucoll_op_t *op)
{
    if (op->result->status == GPUCOLL_ERR_NO_MEMORY) {
        gpucoll_reserve_spend();
    }
    gpucoll_order_forget(op);
    op->result->status = GPUCOLL_OK;
    gpucoll_op_record(op, gpucoll_op_classify(op));
    gpucoll_op_mark(op);
    if (op->result->status != GPUCOLL_OK && op->result->status != GPUCOLL_ERR_BUFFER) {
        gpucoll_explain("%s", op->result->explanation);
        gpucoll_give_up();
    }
}

gpucoll_state_t gpucoll_ballot_go_alone(gpucoll_op_t *op, const char *why, bool allowed)
{
    if (op->result->status != GPUCOLL_OK) {
        recover_or_give_up(op);
    }
    if (op->result->status != GPUCOLL_OK) {
        return GPUCOLL_STATE_DONE;
    }
    if (op->context == NULL) {
        return gpucoll_staging_leave_to_stock(op);
    }
    op->result->alone = true;
    return gpucoll_staging_choose(op, GPUCOLL_STAGING_WHOLE, why, allowed);
}

bool gpucoll_ballot_is_at_hand(const gpucoll_op_t *op)
{
    return gpucoll_team_has_board(&op->track->team) && !op->call->only_queued &&
           op->call->why_alone == NULL && op->result->status == GPUCOLL_OK;
}

gpucoll_state_t gpucoll_ballot_cast(gpucoll_op_t *op)
{
    gpucoll_team_t *team = &op->track->team;
    gpucoll_vote_t *vote = &op->vote;

    if (op->call->why_alone != NULL) {
        return gpucoll_ballot_go_alone(op, op->call->why_alone, false);
    }
    if (team->roster.ballot == GPUCOLL_BALLOT_BOARD) {
        /* The stock call keeps it from getting two rounds ahead of a rank that is still reading. */
        vote->eager = op->context == NULL && op->call->may_go_ahead &&
                      vote->bytes < BYTES_WORTH_WAITING && op->result->status == GPUCOLL_OK &&
                      !op->track->settings->strict;

        gpucoll_sheet_write(op);
        gpucoll_board_post(&team->board, op->result->status, op->result->explanation, vote,
                           sizeof *vote);
        gpucoll_order_after_voting(op);
        return vote->eager ? gpucoll_staging_leave_to_stock(op) : GPUCOLL_STATE_VOTING;
    }
    if (team->roster.courier != NULL) {
        return gpucoll_nodes_cast(op);
    }
    /* Between two groups no size is common, yet long calls are to be staged in windows. */
    const bool worth_a_round = team->roster.remote_size > 0 ||
                               (op->call->common_size && vote->bytes >= BYTES_WORTH_MESSAGES);
    if (team->roster.ballot == GPUCOLL_BALLOT_NONE || !worth_a_round) {
        return gpucoll_ballot_go_alone(op, team->roster.why_no_board,
                                       team->roster.ballot == GPUCOLL_BALLOT_MESSAGES &&
                                           vote->bytes < BYTES_WORTH_MESSAGES);
    }
    return gpucoll_polling_begin(op);
}

static bool any_gpu(const gpucoll_board_t *board)
{
    for (int rank = 0; rank < board->size; rank++) {
        if (vote_of(board, rank)->gpu != 0) {
            return true;
        }
    }
    return false;
}

/* NULL if kernels can run this rank's part beside rank 0's. */
static const char *why_staged(const gpucoll_op_t *op, const gpucoll_vote_t *vote,
                              const gpucoll_vote_t *first)
{
    if (vote->scattered) {
        return "buffers that no one kernel reaches";
    }
    if (!gpucoll_pattern_reduces(op->call->pattern)) {
        return NULL;
    }
    if (vote->reduction.op == GPUCOLL_OPERATOR_NONE) {
        return "user-defined op";
    }
    if (vote->reduction.type == GPUCOLL_TYPE_NONE) {
        return "no kernel for the type";
    }
    if (memcmp(&vote->reduction, &first->reduction, sizeof vote->reduction) != 0) {
        return "ranks differ in type or op";
    }
    return NULL;
}

static gpucoll_status_t compare(const gpucoll_op_t *op, const gpucoll_vote_t *first,
                                const gpucoll_vote_t *vote, int rank)
{
    const char *const *names = op->call->kind_names;

    if (vote->kind != first->kind) {
        return gpucoll_fail(GPUCOLL_ERR_MISMATCH, "rank 0 called %s and rank %d %s",
                            names[first->kind], rank, names[vote->kind]);
    }
    if (vote->root != first->root) {
        return gpucoll_fail(GPUCOLL_ERR_MISMATCH, "rank 0 named root %d and rank %d root %d",
                            first->root, rank, vote->root);
    }
    if (gpucoll_pattern_reduces(op->call->pattern) && vote->bytes != first->bytes) {
        return gpucoll_fail(GPUCOLL_ERR_MISMATCH,
                            "rank 0 passed %" PRIu64 " bytes and rank %d %" PRIu64, first->bytes,
                            rank, vote->bytes);
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t find_fault(const gpucoll_op_t *op)
{
    const gpucoll_board_t *board = &op->track->team.board;

    GPUCOLL_TRY(gpucoll_board_verdict(board));
    for (int rank = any_gpu(board) ? 1 : board->size; rank < board->size; rank++) {
        GPUCOLL_TRY(compare(op, vote_of(board, 0), vote_of(board, rank), rank));
    }
    return GPUCOLL_OK;
}

static const gpucoll_vote_t *first_eager(const gpucoll_board_t *board)
{
    for (int rank = 0; rank < board->size; rank++) {
        if (vote_of(board, rank)->eager) {
            return vote_of(board, rank);
        }
    }
    return NULL;
}

bool gpucoll_go_ahead(gpucoll_track_t *track, uint8_t kind, const void *input, const void *output,
                      uint64_t bytes, uint32_t element_bytes)
{
    const bool same_page =
        (uint64_t)input / GPUCOLL_PAGE_BYTES == (uint64_t)output / GPUCOLL_PAGE_BYTES;

    if (!track->on_host_lately || bytes == 0 || bytes >= BYTES_WORTH_WAITING ||
        track->settings->strict || track->team.state != GPUCOLL_TEAM_FORMED ||
        track->team.roster.ballot != GPUCOLL_BALLOT_BOARD ||
        gpucoll_board_is_broken(&track->team.board) ||
        !gpucoll_pointer_is_pageable((uint64_t)output) ||
        !(same_page || gpucoll_pointer_is_pageable((uint64_t)input))) {
        return false;
    }
    /* Beside such a vote, peers look at nothing else. */
    const gpucoll_vote_t vote = {
        .kind = kind, .eager = true, .bytes = bytes, .element_bytes = element_bytes};

    gpucoll_board_post(&track->team.board, GPUCOLL_OK, NULL, &vote,
                       offsetof(gpucoll_vote_t, sides));
    return true;
}

bool gpucoll_peer_found_fault(const gpucoll_track_t *track)
{
    return gpucoll_board_seat(&track->team.board, 0)->troubled_round == track->team.board.round;
}

gpucoll_status_t gpucoll_ballot_recount(gpucoll_op_t *op)
{
    return gpucoll_peer_found_fault(op->track) && gpucoll_board_is_complete(&op->track->team.board)
               ? find_fault(op)
               : GPUCOLL_OK;
}

void gpucoll_result_of_going_ahead(gpucoll_track_t *track, const gpucoll_call_t *call,
                                   gpucoll_result_t *result)
{
    gpucoll_op_t op;

    gpucoll_op_start(&op, track, call, result);
    gpucoll_staging_leave_to_stock(&op);
    op.state = gpucoll_op_end(&op, gpucoll_ballot_recount(&op));
    gpucoll_op_advance(&op, true);
}

static gpucoll_state_t fail_together(gpucoll_op_t *op, gpucoll_status_t fault)
{
    const gpucoll_board_t *board = &op->track->team.board;
    const gpucoll_vote_t *eager = first_eager(board);

    gpucoll_op_fail_as_agreed(op, fault);
    if (eager != NULL) {
        gpucoll_board_seat(board, 0)->troubled_round = board->round;
        op->call->release_early_ranks(op->call, eager->bytes, MAX(eager->element_bytes, 1));
    }
    return GPUCOLL_STATE_DONE;
}

gpucoll_state_t gpucoll_ballot_count(gpucoll_op_t *op)
{
    gpucoll_track_t *track = op->track;
    const gpucoll_board_t *board = &track->team.board;
    const gpucoll_vote_t *first = vote_of(board, 0);
    const gpucoll_status_t fault = find_fault(op);
    const char *why = NULL;
    bool comparable = true;

    if (fault != GPUCOLL_OK) {
        return fail_together(op, fault);
    }
    if (!any_gpu(board)) {
        return gpucoll_staging_leave_to_stock(op);
    }
    if (first_eager(board) != NULL) {
        op->result->alone = true;
        return gpucoll_staging_choose(op, GPUCOLL_STAGING_WHOLE, "short, and on the host elsewhere",
                                      true);
    }
    gpucoll_staging_agree(op, first->bytes, gpucoll_element_key(first));
    for (int rank = 0; rank < board->size; rank++) {
        const gpucoll_vote_t *vote = vote_of(board, rank);
        if (gpucoll_element_key(vote) != gpucoll_element_key(first)) {
            op->staging = GPUCOLL_STAGING_WHOLE;
        }
        why = why != NULL ? why : why_staged(op, vote, first);
        comparable &=
            !vote->scattered && (gpucoll_element_key(vote) == gpucoll_element_key(first) ||
                                 !gpucoll_pattern_reduces(op->call->pattern));
        track->peers[rank].vote = *vote;
    }
    why = why == NULL && track->settings->preferences.algorithm == GPUCOLL_ALGORITHM_HOST ? "forced"
                                                                                          : why;
    if (why != NULL) {
        const gpucoll_status_t misfit = comparable ? gpucoll_op_check(op) : GPUCOLL_OK;

        return misfit != GPUCOLL_OK ? gpucoll_op_end(op, misfit)
                                    : gpucoll_staging_choose(op, op->staging, why, false);
    }
    op->access = track->gpus_cannot_map ? GPUCOLL_ACCESS_HOST_LANES : GPUCOLL_ACCESS_BUFFERS;
    return gpucoll_survey_begin(op);
}
