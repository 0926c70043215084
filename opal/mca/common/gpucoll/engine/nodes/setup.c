/*
 * What a team needs before a call can cross nodes, each part made on first use: a census, teams for
 * this node, a berth, and the network addresses of the rail's neighbours.
 */
#include "opal/mca/common/gpucoll/engine/nodes/nodes.h"

#include <stdlib.h>

gpucoll_nodes_t *gpucoll_nodes_create(const gpucoll_track_t *track)
{
    gpucoll_nodes_t *nodes = gpucoll_vital_calloc(1, sizeof *nodes);

    nodes->loners = gpucoll_census_of_loners(track->team.roster.size);
    nodes->settings_within = *track->settings;
    nodes->settings_within.preferences = gpucoll_preferences_within(&track->settings->preferences);
    nodes->settings_within.strict = false;
    return nodes;
}

void gpucoll_nodes_destroy(gpucoll_nodes_t *nodes)
{
    for (int leg = 0; leg < GPUCOLL_LEGS; leg++) {
        if (nodes->within[leg].track != NULL) {
            gpucoll_track_destroy(nodes->within[leg].track);
        }
    }
    gpucoll_census_destroy(&nodes->census);
    free(nodes->exchange);
    free(nodes->cards);
    free(nodes->partners);
    free(nodes->peers);
    free(nodes);
}

static gpucoll_circle_t own_node(const gpucoll_track_t *track)
{
    const gpucoll_census_t *census = &track->nodes->census;
    const int node = gpucoll_node_of(census, track->team.roster.rank);

    return (gpucoll_circle_t){&census->ranks[census->starts[node]], gpucoll_seats_on(census, node),
                              gpucoll_seat_of(census, track->team.roster.rank)};
}

static gpucoll_status_t agree_within(void *messenger, uint64_t *values)
{
    const gpucoll_track_t *track = messenger;
    const gpucoll_roster_t *roster = &track->team.roster;

    return roster->courier->agree_among(roster->messenger, own_node(track), values);
}

static gpucoll_status_t form_team_within(gpucoll_track_t *track, gpucoll_within_t *within)
{
    const gpucoll_circle_t node = own_node(track);
    const bool can_map = gpuproxy_base_has_module(false);

    if (within->track == NULL) {
        within->track =
            gpucoll_track_create(&(gpucoll_roster_t){.rank = node.own,
                                                     .size = node.size,
                                                     .names = node.ranks,
                                                     .ballot = GPUCOLL_BALLOT_BOARD,
                                                     .host_only = !can_map,
                                                     .agree = agree_within,
                                                     .asks_first = track->team.roster.asks_first,
                                                     .messenger = track,
                                                     .position = track->team.roster.position,
                                                     .fate = track->fate},
                                 &track->nodes->settings_within);
    }
    gpucoll_team_t *team = &within->track->team;

    GPUCOLL_TRY(team->state != GPUCOLL_TEAM_FORMED ? gpucoll_team_form(team) : GPUCOLL_OK);
    track->nodes->together &= team->roster.ballot == GPUCOLL_BALLOT_BOARD;
    return GPUCOLL_OK;
}

static gpucoll_status_t take_seat(gpucoll_track_t *track)
{
    const gpucoll_roster_t *roster = &track->team.roster;
    gpucoll_nodes_t *nodes = track->nodes;

    if (nodes->peers == NULL) {
        nodes->peers = gpucoll_vital_calloc((size_t)roster->size, sizeof(gpuproxy_peer_t *));
        nodes->partners = gpucoll_vital_calloc((size_t)roster->size, sizeof(gpuproxy_peer_t *));
        nodes->together = roster->courier->node_key(roster->messenger, roster->rank) != 0;
    }
    while (nodes->census.ranks == NULL &&
           gpucoll_census_take(&nodes->census, roster->size, roster->courier->node_key,
                               roster->messenger) != GPUCOLL_OK) {
        gpucoll_reserve_spend();
    }
    for (int leg = 0; nodes->together && leg < GPUCOLL_LEGS; leg++) {
        GPUCOLL_TRY(form_team_within(track, &nodes->within[leg]));
    }
    nodes->seated = true;
    return GPUCOLL_OK;
}

gpucoll_state_t gpucoll_nodes_seat(gpucoll_op_t *op)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    const gpucoll_status_t status = nodes->seated ? GPUCOLL_OK : take_seat(op->track);

    if (status != GPUCOLL_OK) {
        return status == GPUCOLL_BUSY ? GPUCOLL_STATE_SEATING : gpucoll_op_end(op, status);
    }
    if (op->way == GPUCOLL_WAY_EXCHANGE) {
        return gpucoll_exchange_begin(op);
    }
    if (nodes->together) {
        gpucoll_board_post(&nodes->within[GPUCOLL_COLLECTING].track->team.board, GPUCOLL_OK, NULL,
                           &op->vote.gpu, sizeof op->vote.gpu);
    }
    return GPUCOLL_STATE_COUNTING;
}

static uint64_t gpu_in(const gpucoll_board_t *board, int seat)
{
    return *(const uint64_t *)gpucoll_board_record(board, seat)->body;
}

gpucoll_state_t gpucoll_nodes_count_gpus(gpucoll_op_t *op)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    gpucoll_board_t *board =
        nodes->together ? &nodes->within[GPUCOLL_COLLECTING].track->team.board : NULL;

    if (board != NULL && !gpucoll_board_is_complete(board)) {
        return GPUCOLL_STATE_COUNTING;
    }
    nodes->counted_gpu = op->vote.gpu;
    nodes->gpus = 1;
    for (int seat = 1; board != NULL && seat < board->size; seat++) {
        int first = 0;

        while (gpu_in(board, first) != gpu_in(board, seat)) {
            first++;
        }
        nodes->gpus += first == seat || !op->track->settings->preferences.share_gpu;
    }
    return GPUCOLL_STATE_BERTHING;
}

static gpucoll_status_t start_network(const gpucoll_op_t *op)
{
    if (gpuproxy_network_start_near(op->context, op->track->settings->topology) != GPUCOLL_OK) {
        return GPUCOLL_ERR_UNREACHABLE;
    }
    const gpuproxy_port_t *port = gpuproxy_network_port(0);

    gpuproxy_flows_listen();
    if (gpuproxy_parameters.early_completion == GPUPROXY_EARLY_ON && !port->lands_whole_words) {
        return gpucoll_fail(GPUCOLL_ERR_NETWORK,
                            "gpuproxy_early_completion is on, but %s device %s cannot promise that "
                            "data lands whole while the receiver makes no call; use auto",
                            port->module->name, port->device);
    }
    return GPUCOLL_OK;
}

/*
 * An exchange can do without kernels, and copies instead. A call that has skipped the ballot can no
 * longer step down with the others.
 */
static gpucoll_status_t load_kernels(gpucoll_op_t *op)
{
    if (op->context == NULL || !gpucoll_context_awaits_kernels(op->context)) {
        return GPUCOLL_OK;
    }
    if (!gpucoll_order_is_reached(op)) {
        return GPUCOLL_BUSY;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(op->context);
    const gpucoll_status_t status = op->skips_ballot
                                        ? gpucoll_context_load_kernels(op->context)
                                        : gpucoll_context_try_load_kernels(op->context);

    gpucoll_context_leave(visit);
    return op->way == GPUCOLL_WAY_EXCHANGE ? GPUCOLL_OK : status;
}

gpucoll_status_t gpucoll_op_take_berth(gpucoll_op_t *op, gpucoll_berth_wish_t wish)
{
    GPUCOLL_TRY(load_kernels(op));
    op->berth = op->berth != NULL ? op->berth : gpucoll_berth_find(wish);
    if (op->berth == NULL) {
        GPUCOLL_TRY(start_network(op));
        GPUCOLL_TRY(gpucoll_berth_lease(wish, &op->berth));
    }
    const gpucoll_status_t status = gpucoll_berth_prepare(op->berth);

    if (status > GPUCOLL_BUSY) {
        gpucoll_op_release_berth(op);
    }
    return status;
}

void gpucoll_op_release_berth(gpucoll_op_t *op)
{
    if (op->berth != NULL) {
        gpucoll_berth_release(op->berth);
        op->berth = NULL;
    }
}

int gpucoll_rail_neighbors(const gpucoll_op_t *op, int ranks[GPUCOLL_MAX_RAIL_PEERS])
{
    const gpucoll_nodes_t *nodes = op->track->nodes;
    const int seat = gpucoll_seat_of(nodes->hierarchy.terms.census, op->track->team.roster.rank);

    if (seat >= nodes->hierarchy.terms.rails || gpucoll_uses_collnet(op)) {
        return 0;
    }
    const int count = gpucoll_hierarchy_peers(&nodes->hierarchy, ranks);

    for (int i = 0; i < count; i++) {
        ranks[i] = gpucoll_rank_in(nodes->hierarchy.terms.census, ranks[i], seat);
    }
    return count;
}

gpucoll_status_t gpucoll_await_letters(gpucoll_op_t *op)
{
    gpucoll_letter_t *letters = op->track->nodes->letters;

    for (int i = 0; i < 2 * GPUCOLL_MAX_RAIL_PEERS; i++) {
        const gpucoll_status_t status =
            letters[i].request != NULL ? gpucoll_courier_of(op)->test(&letters[i]) : GPUCOLL_OK;

        if (status == GPUCOLL_BUSY) {
            return status;
        }
        gpucoll_op_record(op, status);
    }
    return GPUCOLL_OK;
}

/* Two ranks meet in the first call that joins them, so both know that they have not. */
gpucoll_state_t gpucoll_nodes_introduce(gpucoll_op_t *op)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    const gpucoll_courier_t *courier = gpucoll_courier_of(op);
    int ranks[GPUCOLL_MAX_RAIL_PEERS];
    const int count = gpucoll_rail_neighbors(op, ranks);
    size_t bytes;
    const void *card = gpuproxy_network_card(&bytes);

    for (int i = 0; i < count; i++) {
        if (nodes->peers[ranks[i]] != NULL) {
            continue;
        }
        if (nodes->cards == NULL) {
            nodes->cards = gpucoll_vital_malloc((size_t)count * GPUPROXY_CARD_BYTES);
        }
        gpucoll_op_record(op,
                          courier->receive(gpucoll_messenger_of(op), GPUCOLL_MAIL_FORWARD, ranks[i],
                                           nodes->cards + (size_t)i * GPUPROXY_CARD_BYTES,
                                           GPUPROXY_CARD_BYTES, &nodes->letters[i]));
        gpucoll_op_record(op, courier->send(gpucoll_messenger_of(op), GPUCOLL_MAIL_FORWARD,
                                            ranks[i], card, bytes, &nodes->letters[count + i]));
    }
    return nodes->cards != NULL ? GPUCOLL_STATE_INTRODUCING : gpucoll_crossing_begin(op);
}

gpucoll_state_t gpucoll_nodes_after_introducing(gpucoll_op_t *op)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    int ranks[GPUCOLL_MAX_RAIL_PEERS];

    if (gpucoll_await_letters(op) == GPUCOLL_BUSY) {
        return GPUCOLL_STATE_INTRODUCING;
    }
    gpuproxy_network_lock();
    for (int i = gpucoll_rail_neighbors(op, ranks); i-- > 0;) {
        if (nodes->peers[ranks[i]] == NULL) {
            gpucoll_op_record(op,
                              gpuproxy_peer_find(nodes->cards + (size_t)i * GPUPROXY_CARD_BYTES,
                                                 nodes->letters[i].bytes, &nodes->peers[ranks[i]]));
            nodes->partners[ranks[i]] = nodes->peers[ranks[i]];
        }
    }
    gpuproxy_network_unlock();
    free(nodes->cards);
    nodes->cards = NULL;
    return gpucoll_crossing_begin(op);
}
