/*
 * Takes a call's windows through five stages, each of which works on one window at a time while the
 * others work on theirs.
 *
 * A rank that fails tells its neighbours on the rail by an alarm, and the ranks of its node by
 * joining their next step with the failure. They do likewise, so nobody is left waiting.
 */
#include "opal/mca/common/gpucoll/engine/nodes/nodes.h"

#include <string.h>

enum { PACK, COLLECT, RAIL, SPREAD, UNPACK, WINDOWS_UNDER_WAY = GPUCOLL_BERTH_REGIONS / 2 };

static gpucoll_within_leg_t leg_of(int stage)
{
    return stage == COLLECT ? GPUCOLL_COLLECTING : GPUCOLL_SPREADING;
}

static gpucoll_space_t side_of(int stage)
{
    return stage == PACK ? GPUCOLL_INPUT : GPUCOLL_OUTPUT;
}

static bool has_work(const gpucoll_op_t *op, int stage, uint64_t window)
{
    const gpucoll_nodes_t *nodes = op->track->nodes;
    const bool failing = gpucoll_op_is_failing(op);

    switch (stage) {
    case COLLECT:
    case SPREAD:
        return gpucoll_within_applies(op, leg_of(stage));
    case RAIL:
        return (!failing || (gpucoll_uses_collnet(op) && op->abandoned_ns == 0)) &&
               gpucoll_hierarchy_slice(&nodes->hierarchy, window, nodes->crossing.seat) > 0;
    default:
        return !failing && !nodes->crossing.direct[side_of(stage)] &&
               op->call->sides[side_of(stage)].count > 0;
    }
}

static void start(gpucoll_op_t *op, int stage, uint64_t window)
{
    if (stage == RAIL) {
        (gpucoll_uses_collnet(op) ? gpucoll_collnet_reduce : gpucoll_rail_start)(op, window);
    } else if (stage == PACK || stage == UNPACK) {
        gpucoll_window_pack(op, window, side_of(stage));
    } else {
        if (!gpucoll_op_is_failing(op)) {
            gpucoll_within_describe(op, leg_of(stage), window);
        }
        gpucoll_within_start(op, &op->track->nodes->within[leg_of(stage)]);
    }
}

/* GPUCOLL_BUSY once a detour has taken over a step that was declined. */
static gpucoll_status_t step_down(gpucoll_op_t *op, gpucoll_within_leg_t leg)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    const gpucoll_result_t *result = &nodes->within[leg].result;
    const bool hindered = result->obstacle != GPUCOLL_OK;
    const gpucoll_status_t obstacle =
        gpucoll_fail(hindered ? result->obstacle : GPUCOLL_ERR_UNREACHABLE, "%s",
                     hindered ? result->explanation : result->path.note);

    if (op->track->settings->strict) {
        return obstacle;
    }
    if (!gpucoll_op_is_failing(op)) {
        op->result->obstacle = obstacle;
        op->result->teller =
            gpucoll_rank_in(nodes->hierarchy.terms.census, nodes->crossing.node, 0);
        snprintf(op->result->explanation, GPUCOLL_MESSAGE_BYTES, "%s", gpucoll_explanation());
    }
    nodes->crossing.detoured = true;
    gpucoll_detour_start(op, leg);
    return GPUCOLL_BUSY;
}

/* All ranks of the node see a step fail, so none takes another. A detour may fail on some only. */
static bool poll_within(gpucoll_op_t *op, int stage)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    gpucoll_within_t *within = &nodes->within[leg_of(stage)];

    if (within->detour.running) {
        return gpucoll_detour_poll(op, leg_of(stage));
    }
    gpucoll_status_t status = gpucoll_within_poll(op, within);

    if (status == GPUCOLL_OK && within->op.declined) {
        status = step_down(op, leg_of(stage));
    }
    if (status == GPUCOLL_OK) {
        nodes->crossing.multicast |= gpucoll_choice_multicasts(&within->track->choice);
    } else if (status != GPUCOLL_BUSY) {
        gpucoll_op_record(op, status);
        nodes->crossing.stages[stage].windows = nodes->hierarchy.windows - 1;
    }
    return status != GPUCOLL_BUSY;
}

static bool is_over(gpucoll_op_t *op, int stage)
{
    if (stage == PACK || stage == UNPACK) {
        return gpucoll_packer_poll(&op->track->nodes->crossing.packers[side_of(stage)]);
    }
    return stage == RAIL ? gpucoll_uses_collnet(op) || gpucoll_rail_poll(op)
                         : poll_within(op, stage);
}

static bool may_start(const gpucoll_op_t *op, int stage)
{
    const struct gpucoll_crossing_stage *stages = op->track->nodes->crossing.stages;
    const uint64_t all = op->track->nodes->hierarchy.windows;
    const uint64_t window = stages[stage].windows;

    /* The stock call blocks, so the node must hear of a failure first. */
    if (gpucoll_op_is_failing(op)) {
        return stage != RAIL || (stages[COLLECT].windows == all && stages[SPREAD].windows == all);
    }
    return window <
           (stage == PACK ? stages[UNPACK].windows + WINDOWS_UNDER_WAY : stages[stage - 1].windows);
}

/* Returns whether it has done all windows. */
static bool advance_stage(gpucoll_op_t *op, int index)
{
    struct gpucoll_crossing_stage *stage = &op->track->nodes->crossing.stages[index];

    for (; stage->windows < op->track->nodes->hierarchy.windows; stage->windows++) {
        if (!stage->busy && !may_start(op, index)) {
            return false;
        }
        if (!stage->busy && has_work(op, index, stage->windows)) {
            start(op, index, stage->windows);
            stage->busy = true;
        }
        if (stage->busy && !is_over(op, index)) {
            return false;
        }
        stage->busy = false;
        gpucoll_op_got_on(op);
    }
    return true;
}

/* Returns whether the neighbours have been told. */
static bool raise_alarm(gpucoll_op_t *op)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    gpucoll_crossing_t *crossing = &nodes->crossing;
    int ranks[GPUCOLL_MAX_RAIL_PEERS];

    if (op->inside_mpi && !crossing->alarmed) {
        crossing->alarmed = true;
        gpucoll_alarm_write(op, crossing->name, &crossing->alarm);
        for (int i = gpucoll_rail_neighbors(op, ranks); i-- > 0;) {
            gpucoll_courier_of(op)->send(gpucoll_messenger_of(op), GPUCOLL_MAIL_ALARM, ranks[i],
                                         &crossing->alarm, sizeof crossing->alarm,
                                         &nodes->letters[i]);
        }
    }
    return op->inside_mpi && gpucoll_await_letters(op) != GPUCOLL_BUSY;
}

static bool wants_multicast(const gpucoll_op_t *op)
{
    const gpucoll_nodes_t *nodes = op->track->nodes;

    return nodes->settings_within.preferences.algorithm == GPUCOLL_ALGORITHM_NVLS &&
           nodes->hierarchy.terms.pattern == GPUCOLL_ALLREDUCE && nodes->crossing.seats > 1;
}

static const char *algorithm_of(const gpucoll_op_t *op)
{
    const gpucoll_nodes_t *nodes = op->track->nodes;

    if (gpucoll_uses_collnet(op)) {
        return gpucoll_algorithm_name(op->track->settings->preferences.algorithm);
    }
    return nodes->crossing.multicast && nodes->hierarchy.choice.algorithm == GPUCOLL_ALGORITHM_TREE
               ? gpucoll_algorithm_name(GPUCOLL_ALGORITHM_NVLS_TREE)
               : gpucoll_choice_name(&nodes->hierarchy.choice);
}

static const char *note_on(const gpucoll_op_t *op)
{
    static const char *const notes[2][2] = {{"", "early completion"},
                                            {"GPUDirect", "GPUDirect, early completion"}};

    if (op->track->nodes->crossing.detoured) {
        return "staged inside the node";
    }
    if (op->unmet != NULL || gpucoll_uses_collnet(op)) {
        return op->unmet != NULL ? op->unmet : "";
    }
    return notes[gpucoll_rail_has_gpu_fifos(op)][gpucoll_rail_completes_early(op)];
}

static void describe_path(const gpucoll_op_t *op)
{
    const bool stock = gpucoll_uses_collnet(op);

    op->result->path = (gpucoll_path_t){
        .algorithm = algorithm_of(op),
        .protocol =
            stock ? "-" : gpucoll_protocol_name(op->track->nodes->hierarchy.choice.protocol),
        .transport = stock ? "mpi" : gpuproxy_network_port(0)->module->name,
        .note = note_on(op)};
}

static gpucoll_state_t conclude(gpucoll_op_t *op)
{
    gpucoll_crossing_t *crossing = &op->track->nodes->crossing;
    gpucoll_team_t *team = &op->track->team;

    gpucoll_packer_close(&crossing->packers[GPUCOLL_INPUT]);
    gpucoll_packer_close(&crossing->packers[GPUCOLL_OUTPUT]);
    if (!gpucoll_op_is_failing(op) && wants_multicast(op) && !crossing->multicast) {
        op->unmet = "multicast cannot run it inside the node";
        gpucoll_op_record(op, op->track->settings->strict
                                  ? gpucoll_fail_unmet(&op->track->settings->preferences, op->unmet)
                                  : GPUCOLL_OK);
    }
    if (!gpucoll_op_is_failing(op)) {
        describe_path(op);
    } else if (op->berth != NULL && op->berth->exposed) {
        gpucoll_op_release_berth(op);
    }
    if (!gpucoll_uses_collnet(op)) {
        return gpucoll_op_linger(op);
    }
    memset(team->values, 0, sizeof team->values);
    team->values[0] = gpucoll_polling_trouble(op, op->result->status);
    return GPUCOLL_STATE_CLOSING;
}

/* The stock call carries no word of a failure, only its meaningless data. */
gpucoll_state_t gpucoll_crossing_close(gpucoll_op_t *op)
{
    gpucoll_team_t *team = &op->track->team;
    const gpucoll_status_t status = team->roster.agree(team->roster.messenger, team->values);

    if (status == GPUCOLL_BUSY) {
        return GPUCOLL_STATE_CLOSING;
    }
    return status == GPUCOLL_OK && team->values[0] != 0
               ? gpucoll_polling_ask_why(op, team->values[0], true)
               : gpucoll_op_end(op, status);
}

gpucoll_state_t gpucoll_crossing_advance(gpucoll_op_t *op)
{
    gpucoll_crossing_t *crossing = &op->track->nodes->crossing;
    bool done = true;

    if (!gpucoll_order_is_reached(op)) {
        return GPUCOLL_STATE_CROSSING;
    }
    for (int stage = 0; stage < GPUCOLL_CROSSING_STAGES; stage++) {
        done &= advance_stage(op, stage);
    }
    if (!done && !gpucoll_op_is_failing(op)) {
        gpucoll_op_record(op, gpucoll_alarm_check(op, crossing->name, &crossing->polls));
    }
    done &= !gpucoll_op_is_failing(op) || op->abandoned_ns != 0 || raise_alarm(op);
    return done ? conclude(op) : GPUCOLL_STATE_CROSSING;
}

static gpucoll_status_t check_means(const gpucoll_op_t *op)
{
    const gpucoll_hierarchy_t *hierarchy = &op->track->nodes->hierarchy;

    if (op->berth->size.window_bytes < hierarchy->terms.berth.window_bytes) {
        return gpucoll_fail(GPUCOLL_ERR_NO_MEMORY, "the request lost its buffers in a failure");
    }
    if (hierarchy->choice.protocol == GPUCOLL_PROTOCOL_LL128 && !hierarchy->terms.early_lines &&
        gpuproxy_parameters.early_completion == GPUPROXY_EARLY_ON) {
        return gpucoll_fail(GPUCOLL_ERR_NETWORK,
                            "gpuproxy_early_completion is on, but without GPUDirect RDMA on every "
                            "rank LL128's lines may tear; use auto");
    }
    return GPUCOLL_OK;
}

gpucoll_state_t gpucoll_crossing_begin(gpucoll_op_t *op)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    const gpucoll_census_t *census = nodes->hierarchy.terms.census;
    const int rank = op->track->team.roster.rank;
    const int node = gpucoll_node_of(census, rank);

    op->started = op->persistent;
    nodes->crossing =
        (gpucoll_crossing_t){.name = gpucoll_mix(op->track->team.name, ++nodes->calls),
                             .node = node,
                             .seat = gpucoll_seat_of(census, rank),
                             .seats = gpucoll_seats_on(census, node),
                             .packers = {{op, GPUCOLL_INPUT}, {op, GPUCOLL_OUTPUT}}};
    gpucoll_window_choose_direct_sides(op);
    gpucoll_op_record(op, gpucoll_op_is_failing(op) ? GPUCOLL_OK : check_means(op));
    return GPUCOLL_STATE_CROSSING;
}
