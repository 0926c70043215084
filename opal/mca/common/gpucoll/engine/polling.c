/* The ballot of ranks that share no memory: they learn only the extremes of their votes. */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

/* A minimum travels as the maximum of complements. */
enum {
    FAILURE,
    ANY_GPU,
    MOST_BYTES,
    FEWEST_BYTES,
    LARGEST_ELEMENT,
    SMALLEST_ELEMENT,
    LAST_KIND,
    FIRST_KIND,
    HIGHEST_ROOT,
    LOWEST_ROOT,
    HIGHEST_REDUCTION,
    LOWEST_REDUCTION,
    VALUES
};

_Static_assert((int)VALUES == (int)GPUCOLL_COMMON_VALUES, "the rest are for crossing nodes");

uint64_t gpucoll_polling_trouble(const gpucoll_op_t *op, gpucoll_status_t status)
{
    return status == GPUCOLL_OK ? 0
                                : (uint64_t)status << 32 | (uint32_t)op->track->team.roster.rank;
}

/* mpirun shows only the first of like messages, so every rank's has to name the cause. */
gpucoll_state_t gpucoll_polling_ask_why(gpucoll_op_t *op, uint64_t trouble, bool fatal)
{
    gpucoll_team_t *team = &op->track->team;

    memset(team->values, 0, sizeof team->values);
    if ((int)(uint32_t)trouble == team->roster.rank) {
        gpucoll_explain_on_rank(team->roster.rank, op->result->explanation);
        memcpy(team->values, gpucoll_explanation(),
               strnlen(gpucoll_explanation(), sizeof team->values));
    }
    *(fatal ? &op->result->status : &op->result->obstacle) = gpucoll_trouble_status(trouble);
    return GPUCOLL_STATE_EXPLAINING;
}

gpucoll_state_t gpucoll_polling_hear_why(gpucoll_op_t *op)
{
    gpucoll_team_t *team = &op->track->team;
    const gpucoll_status_t status = team->roster.agree(team->roster.messenger, team->values);

    if (status != GPUCOLL_OK) {
        return status == GPUCOLL_BUSY ? GPUCOLL_STATE_EXPLAINING : gpucoll_op_end(op, status);
    }
    snprintf(op->result->explanation, GPUCOLL_MESSAGE_BYTES, "%.*s", (int)sizeof team->values,
             (const char *)team->values);
    return op->result->status != GPUCOLL_OK ? GPUCOLL_STATE_DONE : gpucoll_staging_give_way(op);
}

gpucoll_state_t gpucoll_polling_begin(gpucoll_op_t *op)
{
    gpucoll_team_t *team = &op->track->team;
    const gpucoll_vote_t *vote = &op->vote;

    memset(team->values, 0, sizeof team->values);
    team->values[FAILURE] = gpucoll_polling_trouble(op, op->result->status);
    team->values[ANY_GPU] = vote->gpu != 0;
    team->values[MOST_BYTES] = vote->bytes;
    team->values[FEWEST_BYTES] = ~vote->bytes;
    team->values[LARGEST_ELEMENT] = gpucoll_element_key(vote);
    team->values[SMALLEST_ELEMENT] = vote->bytes > 0 ? ~gpucoll_element_key(vote) : 0;
    team->values[LAST_KIND] = vote->kind;
    team->values[FIRST_KIND] = ~(uint64_t)vote->kind;
    team->values[HIGHEST_ROOT] = (uint64_t)MAX(vote->root, 0);
    team->values[LOWEST_ROOT] = vote->root >= 0 ? ~(uint64_t)vote->root : 0;
    team->values[HIGHEST_REDUCTION] = gpucoll_reduction_key(vote->reduction);
    team->values[LOWEST_REDUCTION] = ~gpucoll_reduction_key(vote->reduction);
    if (team->roster.courier != NULL) {
        gpucoll_nodes_vote(op, team->values);
    }
    return GPUCOLL_STATE_POLLING;
}

static gpucoll_status_t compare_extremes(const gpucoll_op_t *op, const uint64_t *values)
{
    const gpucoll_call_t *call = op->call;
    /* In these, what one group sends may be more than what it gets. */
    const bool lopsided = op->track->team.roster.remote_size > 0 &&
                          (call->pattern == GPUCOLL_ALLGATHER || call->pattern == GPUCOLL_ALLTOALL);

    if (values[LAST_KIND] != ~values[FIRST_KIND]) {
        return gpucoll_fail(GPUCOLL_ERR_MISMATCH, "one rank called %s and another %s",
                            call->kind_names[~values[FIRST_KIND]],
                            call->kind_names[values[LAST_KIND]]);
    }
    if (values[HIGHEST_ROOT] > ~values[LOWEST_ROOT]) {
        return gpucoll_fail(GPUCOLL_ERR_MISMATCH,
                            "one rank named root %" PRIu64 " and another root %" PRIu64,
                            ~values[LOWEST_ROOT], values[HIGHEST_ROOT]);
    }
    if (call->common_size && !lopsided && values[MOST_BYTES] != ~values[FEWEST_BYTES]) {
        return gpucoll_fail(GPUCOLL_ERR_MISMATCH,
                            "one rank passed %" PRIu64 " bytes and another %" PRIu64,
                            ~values[FEWEST_BYTES], values[MOST_BYTES]);
    }
    return gpucoll_ballot_compare_reductions(~values[LOWEST_REDUCTION], values[HIGHEST_REDUCTION]);
}

gpucoll_state_t gpucoll_polling_count(gpucoll_op_t *op)
{
    gpucoll_team_t *team = &op->track->team;
    const uint64_t *values = team->values;
    const gpucoll_status_t status = team->roster.agree(team->roster.messenger, team->values);

    if (status != GPUCOLL_OK) {
        return status == GPUCOLL_BUSY ? GPUCOLL_STATE_POLLING : gpucoll_op_end(op, status);
    }
    /* Between two groups, a rank's number does not tell it from all others. */
    if (values[FAILURE] != 0 && team->roster.remote_size > 0) {
        return gpucoll_op_end(
            op, gpucoll_fail(gpucoll_trouble_status(values[FAILURE]), "another rank failed"));
    }
    if (values[FAILURE] != 0) {
        return gpucoll_polling_ask_why(op, values[FAILURE], true);
    }
    if (values[ANY_GPU] == 0) {
        return gpucoll_staging_leave_to_stock(op);
    }
    const gpucoll_status_t fault = compare_extremes(op, values);

    if (fault != GPUCOLL_OK) {
        return gpucoll_op_end(op, fault);
    }
    gpucoll_staging_agree(
        op, values[MOST_BYTES],
        values[LARGEST_ELEMENT] == ~values[SMALLEST_ELEMENT] ? values[LARGEST_ELEMENT] : 0);
    return team->roster.courier != NULL
               ? gpucoll_nodes_count(op, values)
               : gpucoll_staging_choose(op, op->staging, team->roster.why_no_board, false);
}
