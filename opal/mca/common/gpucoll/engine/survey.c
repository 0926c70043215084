/*
 * Finds out how the ranks' GPUs are joined, whenever a ballot shows them on other GPUs than before.
 * Each tells only of its own, so it works where a rank can see no other.
 */
#include "opal/mca/common/gpucoll/engine/op.h"

/* A rank that has only host buffers this time has not moved. */
static bool any_rank_moved(const gpucoll_track_t *track)
{
    bool moved = false;

    for (const gpucoll_peer_t *peer = track->peers; peer < track->peers + track->team.roster.size;
         peer++) {
        moved |= peer->vote.gpu != 0 && peer->vote.gpu != peer->surveyed_gpu;
    }
    return moved;
}

static gpucoll_site_t own_site(gpucoll_op_t *op)
{
    const gpucoll_topology_t *stated = op->track->settings->topology;
    const gpucoll_site_t site = gpucoll_topology_site(stated, op->context);
    char name[GPUCOLL_PCI_NAME_BYTES];

    if (stated != NULL && gpucoll_topology_find(stated, site.position.address) < 0) {
        gpucoll_explain("it does not list GPU %s", gpucoll_pci_name(site.position.address, name));
        gpucoll_op_warn(op, GPUCOLL_GPU_UNLISTED);
    }
    return site;
}

static gpucoll_state_t go_on(gpucoll_op_t *op)
{
    gpucoll_track_t *track = op->track;

    track->lines_proven = false;
    track->setback = NULL;
    if (track->lines_tore) {
        gpucoll_track_forbid_lines(track);
    }
    gpucoll_track_forget_plan(track);
    return gpucoll_prepare_begin(op);
}

void gpucoll_track_forbid_lines(gpucoll_track_t *track)
{
    track->lines_tore = true;
    track->fabric.no_lines = "LL128 failed its self-test";
    track->setback = track->fabric.no_lines;
}

gpucoll_state_t gpucoll_survey_begin(gpucoll_op_t *op)
{
    gpucoll_track_t *track = op->track;
    gpucoll_board_t *board = &track->team.board;
    uint64_t some_gpu = 0;
    bool several = false;

    if (!any_rank_moved(track)) {
        return gpucoll_prepare_begin(op);
    }
    for (gpucoll_peer_t *peer = track->peers; peer < track->peers + board->size; peer++) {
        peer->surveyed_gpu = peer->vote.gpu;
        several |= peer->vote.gpu != 0 && some_gpu != 0 && peer->vote.gpu != some_gpu;
        some_gpu = peer->vote.gpu != 0 ? peer->vote.gpu : some_gpu;
    }
    if (!several) {
        gpucoll_fabric_of_one_gpu(&track->fabric, board->size);
        return go_on(op);
    }
    gpucoll_board_seat(board, board->rank)->site =
        op->context != NULL ? own_site(op) : (gpucoll_site_t){0};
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
    return go_on(op);
}
