/* No rank picks a path from what it alone sees: all read the same votes, and decide alike. */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <inttypes.h>
#include <sys/param.h>

_Static_assert(sizeof(gpucoll_vote_t) <= GPUCOLL_RECORD_BYTES, "a vote fits a record");

static const gpucoll_vote_t *vote_of(const gpucoll_board_t *board, int rank)
{
    return (const gpucoll_vote_t *)gpucoll_board_record(board, rank)->body;
}

/* The others are in the stock call, where no word reaches them. So it tries once more. */
static void recover_or_give_up(gpucoll_op_t *op)
{
    if (!op->persistent) {
        gpucoll_order_forget(op);
        gpucoll_op_classify_again(op);
        gpucoll_op_mark(op);
    }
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

/* Between nodes, forming the team would hold up ranks that Open MPI's own call lets go on. */
static bool leaves_forming_to_a_later_call(const gpucoll_op_t *op)
{
    const gpucoll_roster_t *roster = &op->track->team.roster;
    const gpucoll_pattern_t pattern = op->call->pattern;

    return roster->ballot == GPUCOLL_BALLOT_MESSAGES && op->call->common_size && !op->persistent &&
           (gpucoll_pattern_has_root(pattern) || gpucoll_pattern_scans(pattern)) &&
           op->vote.bytes <
               MIN(GPUCOLL_SHORT_BYTES, gpucoll_nodes_threshold(op->track->settings, roster->size));
}

gpucoll_state_t gpucoll_ballot_begin(gpucoll_op_t *op)
{
    if (op->track->team.state == GPUCOLL_TEAM_FORMED) {
        return gpucoll_ballot_cast(op);
    }
    return leaves_forming_to_a_later_call(op) ? gpucoll_nodes_stage_short(op)
                                              : GPUCOLL_STATE_FORMING;
}

uint64_t gpucoll_track_threshold(const gpucoll_track_t *track)
{
    const gpucoll_roster_t *roster = &track->team.roster;

    if (track->team.state != GPUCOLL_TEAM_FORMED || roster->courier == NULL ||
        roster->device_only) {
        return 0;
    }
    return gpucoll_nodes_threshold(track->settings, roster->size);
}

static void post_vote(gpucoll_op_t *op)
{
    gpucoll_team_t *team = &op->track->team;
    const gpucoll_result_t *result = op->result;

    gpucoll_sheet_write(op);
    if (gpucoll_op_is_positioned(op)) {
        gpucoll_board_post_tentative(&team->board, team->roster.position->call / 2, result->status,
                                     result->explanation, &op->vote, sizeof op->vote);
    } else {
        gpucoll_board_post(&team->board, result->status, result->explanation, &op->vote,
                           sizeof op->vote);
    }
}

gpucoll_state_t gpucoll_ballot_cast(gpucoll_op_t *op)
{
    const gpucoll_team_t *team = &op->track->team;

    if (team->roster.ballot == GPUCOLL_BALLOT_BOARD) {
        post_vote(op);
        gpucoll_order_after_voting(op);
        return GPUCOLL_STATE_VOTING;
    }
    if (team->roster.courier != NULL) {
        return gpucoll_nodes_cast(op);
    }
    const bool is_short = op->vote.bytes < GPUCOLL_SHORT_BYTES;
    /* All that a round can gain here is windows. Two groups bring only the calls that want them. */
    const bool worth_a_round =
        team->roster.remote_size > 0 || (!is_short && op->call->common_size && !op->persistent);

    if (team->roster.ballot == GPUCOLL_BALLOT_NONE || !worth_a_round) {
        return gpucoll_ballot_go_alone(op, team->roster.why_no_board,
                                       team->roster.ballot == GPUCOLL_BALLOT_MESSAGES && is_short);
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

/* NULL if kernels can run this rank's part. */
static const char *why_staged(const gpucoll_op_t *op, const gpucoll_vote_t *vote)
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
    return NULL;
}

/* An op on halves counts as user-defined where a rank's datatype has gaps. */
gpucoll_status_t gpucoll_ballot_compare_reductions(uint64_t lower, uint64_t higher)
{
    const gpucoll_type_t type = (uint8_t)higher;

    if (lower == higher || (lower >> 8 == GPUCOLL_OPERATOR_NONE &&
                            (type == GPUCOLL_TYPE_FLOAT16 || type == GPUCOLL_TYPE_BFLOAT16))) {
        return GPUCOLL_OK;
    }
    return gpucoll_fail(GPUCOLL_ERR_MISMATCH, "the ranks passed different %s",
                        lower >> 8 != higher >> 8 ? "ops" : "element types");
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
    const uint64_t firsts = gpucoll_reduction_key(first->reduction);
    const uint64_t key = gpucoll_reduction_key(vote->reduction);

    return gpucoll_ballot_compare_reductions(MIN(firsts, key), MAX(firsts, key));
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

gpucoll_state_t gpucoll_ballot_count(gpucoll_op_t *op)
{
    gpucoll_track_t *track = op->track;
    const gpucoll_board_t *board = &track->team.board;
    const gpucoll_vote_t *first = vote_of(board, 0);
    const gpucoll_status_t fault = find_fault(op);
    const char *why = NULL;
    bool comparable = true;

    track->seen_revision = track->revision;
    if (fault != GPUCOLL_OK) {
        gpucoll_op_fail_as_agreed(op, fault);
        return GPUCOLL_STATE_DONE;
    }
    if (!any_gpu(board)) {
        return gpucoll_staging_leave_to_stock(op);
    }
    gpucoll_staging_agree(op, first->bytes, gpucoll_element_key(first));
    for (int rank = 0; rank < board->size; rank++) {
        const gpucoll_vote_t *vote = vote_of(board, rank);
        if (gpucoll_element_key(vote) != gpucoll_element_key(first)) {
            op->staging = GPUCOLL_STAGING_WHOLE;
        }
        why = why != NULL ? why : why_staged(op, vote);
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
