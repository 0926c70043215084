/*
 * The ballot between nodes. A short call takes none: every rank makes the stock call. A long one
 * takes a round of messages, and a second if some rank had first to get ready. Where no size is
 * common, pairs of ranks decide for themselves.
 */
#include "opal/mca/common/gpucoll/engine/nodes/nodes.h"

#include <inttypes.h>
#include <string.h>
#include <sys/param.h>

/* What any rank says holds for all. A minimum travels as the maximum of complements. */
enum {
    WHY_STAGED = GPUCOLL_COMMON_VALUES,
    UNEVEN,
    UNREADY,
    HINDRANCE,
    HOST_RANK,
    NO_HIERARCHY,
    INDIRECT,
    SMALL_BERTH,
    FEWEST_GPUS,
    HIGHEST_COMPONENT,
    LOWEST_COMPONENT,
    NARROWEST_LINK, /* its kind, above its count of ports */
    NO_EARLY_LINES,
    VALUES,
};

_Static_assert((int)VALUES == (int)GPUCOLL_AGREEMENT_VALUES, "an agreement holds a vote");

enum { IN_KERNELS, USER_OP, OTHER_TYPE, IN_RANK_ORDER };

static const char *const reasons[] = {[USER_OP] = "user-defined op",
                                      [OTHER_TYPE] = "no kernel for the type",
                                      [IN_RANK_ORDER] = "reproducible across nodes"};

static uint64_t total_bytes(const gpucoll_side_t *side)
{
    uint64_t bytes = side->listed == NULL ? side->count * side->first.bytes : 0;

    for (uint32_t i = 0; side->listed != NULL && i < side->count; i++) {
        bytes += side->listed[i].bytes;
    }
    return bytes;
}

/* The same on every rank, unless pairs decide. */
static uint64_t bytes_of_call(const gpucoll_op_t *op)
{
    const gpucoll_pattern_t pattern = op->call->pattern;

    return gpucoll_pattern_is_striped(pattern)
               ? total_bytes(&op->call->sides[pattern == GPUCOLL_ALLGATHER])
               : op->vote.bytes;
}

static uint64_t bytes_if_even(const gpucoll_op_t *op)
{
    return op->vote.bytes * (uint64_t)op->track->team.roster.size;
}

gpucoll_pattern_t gpucoll_crossing_pattern(const gpucoll_op_t *op)
{
    return op->call->pattern == GPUCOLL_REDUCE_SCATTER && bytes_of_call(op) < bytes_if_even(op)
               ? GPUCOLL_ALLREDUCE
               : op->call->pattern;
}

/* Stripes are as long as the longest block, which wastes too much where most are far shorter. */
static bool goes_in_pairs(const gpucoll_op_t *op)
{
    const gpucoll_pattern_t pattern = op->call->pattern;

    return pattern == GPUCOLL_ALLGATHER ? 2 * bytes_of_call(op) < bytes_if_even(op)
                                        : gpucoll_pattern_goes_in_pairs(pattern);
}

static bool forces_collnet(const gpucoll_op_t *op)
{
    const int forced = op->track->settings->preferences.algorithm;

    return op->call->pattern == GPUCOLL_ALLREDUCE && (forced == GPUCOLL_ALGORITHM_COLLNET_CHAIN ||
                                                      forced == GPUCOLL_ALGORITHM_COLLNET_DIRECT);
}

bool gpucoll_uses_collnet(const gpucoll_op_t *op)
{
    return forces_collnet(op) && op->call->reduce_on_rail != NULL;
}

uint64_t gpucoll_nodes_threshold(const gpucoll_settings_t *settings, int size)
{
    const bool forced = settings->preferences.algorithm != GPUCOLL_ALGORITHM_AUTO ||
                        settings->preferences.protocol != GPUCOLL_PROTOCOL_AUTO;

    return forced ? 0 : gpucoll_hierarchy_threshold(&settings->model, size);
}

/* Where a vote costs nothing, or only once, no call is too short. */
static bool is_short(const gpucoll_op_t *op)
{
    return bytes_of_call(op) < MAX(1, op->persistent ? 0 : gpucoll_track_threshold(op->track));
}

static bool fits_small_berth(const gpucoll_op_t *op)
{
    const bool striped = gpucoll_pattern_is_striped(op->call->pattern);

    return gpucoll_wire_bytes(op, striped ? bytes_if_even(op) : op->vote.bytes) <=
           GPUCOLL_SMALL_BERTH.window_bytes;
}

gpucoll_berth_wish_t gpucoll_berth_wish_of(const gpucoll_op_t *op)
{
    const bool is_agreed = op->skips_ballot || op->started;

    return (gpucoll_berth_wish_t){.context = op->context,
                                  .large = !fits_small_berth(op),
                                  .kept = op->persistent,
                                  .needed = is_agreed};
}

static uint64_t why_staged(const gpucoll_op_t *op)
{
    const gpucoll_reduction_t reduction = op->call->reduction;

    if (!gpucoll_pattern_reduces(op->call->pattern)) {
        return IN_KERNELS;
    }
    if (op->call->own_stock) {
        return IN_RANK_ORDER;
    }
    if (reduction.op == GPUCOLL_OPERATOR_NONE) {
        return USER_OP;
    }
    /* A CPU reduces whole elements, which chunks must not cut. */
    const bool is_cut = (op->context == NULL || forces_collnet(op)) &&
                        GPUCOLL_VECTOR_BYTES % MAX(1, op->vote.element_extent) != 0;

    return reduction.type == GPUCOLL_TYPE_NONE || is_cut ? OTHER_TYPE : IN_KERNELS;
}

/* All that a vote would tell is asserted, or known from an earlier one. Halves have many names. */
static bool needs_no_ballot(const gpucoll_op_t *op)
{
    const gpucoll_type_t type = op->call->reduction.type;
    const gpucoll_terms_t *known = &op->track->nodes->terms;

    return op->track->team.roster.device_only && known->census != NULL && !known->host_rank &&
           !op->persistent && !forces_collnet(op) && op->call->common_size &&
           fits_small_berth(op) && why_staged(op) == IN_KERNELS && type != GPUCOLL_TYPE_FLOAT16 &&
           type != GPUCOLL_TYPE_BFLOAT16;
}

static gpucoll_state_t exchange(gpucoll_op_t *op)
{
    gpucoll_op_release_berth(op);
    op->way = GPUCOLL_WAY_EXCHANGE;
    return GPUCOLL_STATE_SEATING;
}

gpucoll_state_t gpucoll_nodes_stage_short(gpucoll_op_t *op)
{
    return gpucoll_ballot_go_alone(op, "short, and ranks on several nodes", true);
}

gpucoll_state_t gpucoll_nodes_cast(gpucoll_op_t *op)
{
    const bool size_is_known = op->call->common_size || op->call->pattern == GPUCOLL_ALLGATHER;

    if (!size_is_known || (op->track->team.roster.device_only && goes_in_pairs(op))) {
        return exchange(op);
    }
    if (is_short(op)) {
        return gpucoll_nodes_stage_short(op);
    }
    op->way = GPUCOLL_WAY_CROSSING;
    op->track->nodes->hindrance = GPUCOLL_OK;
    op->skips_ballot = needs_no_ballot(op);
    /* Open MPI's own calls on the communicator use host memory, and on every rank. */
    if (op->skips_ballot && op->context == NULL && !gpucoll_op_is_failing(op)) {
        return gpucoll_staging_leave_to_stock(op);
    }
    return op->skips_ballot ? GPUCOLL_STATE_BERTHING : gpucoll_polling_begin(op);
}

static gpucoll_status_t equip(gpucoll_op_t *op)
{
    return op->context != NULL ? gpucoll_op_equip_queue(op) : GPUCOLL_OK;
}

static void vote_on_network(const gpucoll_op_t *op, uint64_t *values)
{
    const gpuproxy_port_t *port = gpuproxy_network_port(0);
    uint64_t component = 0;

    memcpy(&component, port->module->name, strnlen(port->module->name, sizeof component));
    values[HIGHEST_COMPONENT] = component;
    values[LOWEST_COMPONENT] = ~component;
    values[NARROWEST_LINK] = (uint64_t)(port->rdma ? GPUCOLL_LINK_RDMA : GPUCOLL_LINK_SOCKET)
                                 << 32 |
                             ~(uint32_t)gpuproxy_network_port_count();
    values[SMALL_BERTH] = !op->berth->wish.large;
    values[NO_EARLY_LINES] = op->berth->on_gpu.registration == NULL ||
                             gpuproxy_parameters.early_completion != GPUPROXY_EARLY_ON;
}

void gpucoll_nodes_vote(gpucoll_op_t *op, uint64_t *values)
{
    const gpucoll_nodes_t *nodes = op->track->nodes;
    const int rank = op->track->team.roster.rank;

    values[WHY_STAGED] = why_staged(op);
    values[UNEVEN] = goes_in_pairs(op);
    if (values[WHY_STAGED] != IN_KERNELS || values[UNEVEN] || gpucoll_op_is_failing(op)) {
        return;
    }
    if (nodes->hindrance != GPUCOLL_OK) {
        values[HINDRANCE] = gpucoll_polling_trouble(op, nodes->hindrance);
        return;
    }
    op->berth = op->berth != NULL ? op->berth : gpucoll_berth_find(gpucoll_berth_wish_of(op));
    values[UNREADY] = op->berth == NULL || nodes->gpus == 0 || nodes->counted_gpu != op->vote.gpu ||
                      equip(op) != GPUCOLL_OK;
    if (values[UNREADY]) {
        return;
    }
    const bool has_company = gpucoll_seats_on(&nodes->census, nodes->census.node_of[rank]) > 1;

    values[HOST_RANK] = op->context == NULL;
    values[NO_HIERARCHY] = has_company && (op->context == NULL || !nodes->together);
    values[INDIRECT] = !gpucoll_side_is_direct(op, GPUCOLL_INPUT) ||
                       !gpucoll_side_is_direct(op, GPUCOLL_OUTPUT) ||
                       gpucoll_crossing_pattern(op) != op->call->pattern;
    values[FEWEST_GPUS] = ~(uint64_t)nodes->gpus;
    vote_on_network(op, values);
}

static gpucoll_state_t stage(gpucoll_op_t *op, const char *why)
{
    return gpucoll_staging_choose(op, op->staging, why, false);
}

static const char *why_unmet(const gpucoll_op_t *op)
{
    if (forces_collnet(op) && !gpucoll_uses_collnet(op)) {
        return "CollNet needs a blocking call";
    }
    return op->track->nodes->hierarchy.choice.unmet;
}

/* Completes the terms with what the call itself says, and plans. */
static gpucoll_state_t plan(gpucoll_op_t *op, gpucoll_terms_t terms, uint64_t longest_bytes)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    const gpucoll_settings_t *settings = op->track->settings;
    const gpucoll_pattern_t pattern = gpucoll_crossing_pattern(op);

    /* A scan goes in the order of the ranks, wherever they are. */
    if (gpucoll_pattern_scans(pattern)) {
        terms.census = &nodes->loners;
        terms.rails = 1;
    }
    terms.pattern = pattern;
    terms.root = op->call->root;
    terms.bytes =
        gpucoll_wire_bytes(op, pattern != op->call->pattern ? bytes_of_call(op) : longest_bytes);
    while (memcmp(&terms, &nodes->hierarchy.terms, sizeof terms) != 0) {
        const gpucoll_status_t status = gpucoll_hierarchy_plan(
            &nodes->hierarchy, &terms, gpucoll_node_of(terms.census, op->track->team.roster.rank),
            &settings->model, &settings->preferences);

        if (status == GPUCOLL_OK) {
            break;
        }
        if (status != GPUCOLL_ERR_NO_MEMORY) {
            return stage(op, "too many ranks for one window");
        }
        gpucoll_reserve_spend();
    }
    if (nodes->hierarchy.loses_to_stock && !settings->strict) {
        return stage(op, "a ring of so many nodes is slower");
    }
    op->unmet = why_unmet(op);
    if (op->unmet != NULL && settings->strict) {
        return gpucoll_op_end(op, gpucoll_fail_unmet(&settings->preferences, op->unmet));
    }
    return gpucoll_nodes_introduce(op);
}

gpucoll_state_t gpucoll_nodes_count(gpucoll_op_t *op, const uint64_t *values)
{
    gpucoll_nodes_t *nodes = op->track->nodes;

    if (values[WHY_STAGED] != IN_KERNELS) {
        return stage(op, reasons[values[WHY_STAGED]]);
    }
    if (values[UNEVEN]) {
        return exchange(op);
    }
    /* A network that is there and refuses is an error. Without one, or without room, we stage. */
    if (values[HINDRANCE]) {
        return gpucoll_polling_ask_why(op, values[HINDRANCE],
                                       gpucoll_trouble_status(values[HINDRANCE]) ==
                                           GPUCOLL_ERR_NETWORK);
    }
    if (values[UNREADY]) {
        return GPUCOLL_STATE_SEATING;
    }
    if (values[HIGHEST_COMPONENT] != ~values[LOWEST_COMPONENT]) {
        return stage(op, "nodes differ in their gpuproxy component");
    }
    const bool flat = values[NO_HIERARCHY] || nodes->census.nodes == 1;

    nodes->terms =
        (gpucoll_terms_t){.census = flat ? &nodes->loners : &nodes->census,
                          .berth = values[SMALL_BERTH] ? GPUCOLL_SMALL_BERTH : GPUCOLL_LARGE_BERTH,
                          .rails = flat ? 1 : (int)MIN(~values[FEWEST_GPUS], GPUCOLL_MAX_RAILS),
                          .link = (gpucoll_link_t)(values[NARROWEST_LINK] >> 32),
                          .ports = (int)~(uint32_t)values[NARROWEST_LINK],
                          .all_direct = !values[INDIRECT] && !forces_collnet(op),
                          .host_rank = values[HOST_RANK] != 0,
                          .early_lines = !values[NO_EARLY_LINES]};
    return plan(op, nodes->terms, op->stager.longest_bytes);
}

gpucoll_state_t gpucoll_nodes_after_berthing(gpucoll_op_t *op)
{
    gpucoll_nodes_t *nodes = op->track->nodes;
    gpucoll_status_t status = gpucoll_op_take_berth(op, gpucoll_berth_wish_of(op));

    status = status == GPUCOLL_OK ? equip(op) : status;
    if (status == GPUCOLL_BUSY) {
        return GPUCOLL_STATE_BERTHING;
    }
    if (op->started) {
        gpucoll_op_record(op, status);
        return gpucoll_crossing_begin(op);
    }
    if (op->skips_ballot) {
        gpucoll_terms_t terms = nodes->terms;

        terms.berth = GPUCOLL_SMALL_BERTH;
        terms.all_direct = false;
        gpucoll_op_record(op, status);
        gpucoll_staging_agree(op, op->vote.bytes, gpucoll_element_key(&op->vote));
        return plan(op, terms, op->vote.bytes);
    }
    nodes->hindrance = status;
    if (status != GPUCOLL_OK) {
        snprintf(op->result->explanation, GPUCOLL_MESSAGE_BYTES, "%s", gpucoll_explanation());
    }
    return gpucoll_polling_begin(op);
}
