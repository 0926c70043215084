/*
 * Finds out how the ranks' GPUs are joined, whenever a ballot shows them on other GPUs than before.
 * Each tells only of its own, so it works where a rank can see no other.
 */
#include "opal/mca/common/gpucoll/engine/op.h"

gpucoll_state_t gpucoll_survey_begin(gpucoll_op_t *op)
{
    gpucoll_track_t *track = op->track;
    gpucoll_board_t *board = &track->team.board;
    uint64_t placement = 0;
    uint64_t some_gpu = 0;
    bool several = false;

    for (int rank = 0; rank < board->size; rank++) {
        const uint64_t gpu = track->peers[rank].vote.gpu;

        placement = gpucoll_mix(placement, gpu);
        several |= gpu != 0 && some_gpu != 0 && gpu != some_gpu;
        some_gpu = gpu != 0 ? gpu : some_gpu;
    }
    if (placement == track->placement) {
        return gpucoll_prepare_begin(op);
    }
    track->placement = placement;
    track->lines_proven = false;
    track->setback = NULL;
    gpucoll_track_forget_plan(track);
    if (!several) {
        gpucoll_fabric_of_one_gpu(&track->fabric, board->size);
        return gpucoll_prepare_begin(op);
    }
    gpucoll_board_seat(board, board->rank)->site =
        op->context != NULL ? gpucoll_topology_site(track->settings->topology, op->context)
                            : (gpucoll_site_t){0};
    gpucoll_board_post(board, GPUCOLL_OK, NULL, NULL, 0);
    return GPUCOLL_STATE_SURVEYING;
}

static const gpucoll_site_t *site_of(const void *board, int rank)
{
    return &gpucoll_board_seat(board, rank)->site;
}

gpucoll_state_t gpucoll_survey_conclude(gpucoll_op_t *op)
{
    const gpucoll_board_t *board = &op->track->team.board;

    gpucoll_fabric_weave(&op->track->fabric, board->size, site_of, board);
    return gpucoll_prepare_begin(op);
}
