/* Turns the votes into a shape for the planner, and reuses the plan when the shape repeats. */
#include "opal/mca/common/gpucoll/engine/op.h"

#include <string.h>
#include <sys/param.h>

#define NOT_SCHEDULED UINT64_MAX

static gpucoll_member_t member_of(const gpucoll_op_t *op, int rank)
{
    const gpucoll_peer_t *peers = op->track->peers;
    const gpucoll_vote_t *vote = &peers[rank].vote;
    gpucoll_member_t member = {.gpu = vote->gpu != 0 ? 0 : GPUCOLL_NO_GPU};

    while (member.gpu != GPUCOLL_NO_GPU && peers[member.gpu].vote.gpu != vote->gpu) {
        member.gpu++;
    }
    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        const bool withheld =
            vote->reach[side] == GPUCOLL_REACH_MAPPED && op->access != GPUCOLL_ACCESS_BUFFERS;
        member.reach[side] = withheld ? GPUCOLL_REACH_OWN : vote->reach[side];
    }
    return member;
}

static int fewest_sms_for_a_rank(const gpucoll_track_t *track)
{
    const int size = track->team.roster.size;
    int fewest = INT32_MAX;

    for (int rank = 0; rank < size; rank++) {
        int sharers = 0;
        for (int other = rank; track->members[rank].gpu == rank && other < size; other++) {
            sharers += track->members[other].gpu == rank;
        }
        if (sharers > 0) {
            fewest = MIN(fewest, (int)track->peers[rank].vote.sm_count / sharers);
        }
    }
    return MAX(fewest, 1);
}

void gpucoll_op_plan(gpucoll_op_t *op)
{
    gpucoll_track_t *track = op->track;
    gpucoll_shape_t *shape = &track->shape;
    const bool host_lanes = op->access == GPUCOLL_ACCESS_HOST_LANES;
    bool same = shape->collective == op->call->collective && shape->bytes == op->vote.span &&
                shape->host_lanes == host_lanes;

    for (int rank = 0; rank < track->team.roster.size; rank++) {
        const gpucoll_member_t member = member_of(op, rank);
        same = same && memcmp(&member, &track->members[rank], sizeof member) == 0;
        track->members[rank] = member;
    }
    const int sm_count = fewest_sms_for_a_rank(track);
    if (same && sm_count == shape->sm_count) {
        return;
    }
    *shape = (gpucoll_shape_t){.collective = op->call->collective,
                               .size = track->team.roster.size,
                               .bytes = op->vote.span,
                               .sm_count = sm_count,
                               .host_lanes = host_lanes,
                               .members = track->members,
                               .preferences = &track->settings->preferences};
    track->choice = gpucoll_plan_choose(shape);
    track->scheduled_pass = NOT_SCHEDULED;
}

gpucoll_status_t gpucoll_op_schedule(gpucoll_op_t *op, uint64_t pass)
{
    gpucoll_track_t *track = op->track;

    if (track->scheduled_pass != pass || track->schedule.out_of_memory) {
        gpucoll_plan_schedule(&track->shape, &track->choice, track->team.roster.rank, pass,
                              &track->schedule);
        track->scheduled_pass = pass;
    }
    return track->schedule.out_of_memory ? gpucoll_fail_no_memory() : GPUCOLL_OK;
}
