/* Runs an exchange: the node's own call, then a few transfers at a time, in the order of steps. */
#include "opal/mca/common/gpucoll/engine/nodes/exchange.h"

#include <stdlib.h>
#include <sys/param.h>

_Static_assert(GPUCOLL_SIDES *GPUCOLL_MOST_TRANSFERS <= GPUCOLL_BERTH_FLOWS, "each has a flow");
_Static_assert(GPUCOLL_SIDES *GPUCOLL_MOST_TRANSFERS *(sizeof(gpucoll_heading_t) +
                                                       GPUCOLL_LONGEST_LETTER) <=
                   GPUCOLL_STAGING_BYTES,
               "the messages fit a pinned buffer");

static bool needs_transfer(const gpucoll_op_t *op, const gpucoll_edge_t *edge)
{
    return edge->block.bytes > 0 &&
           !(op->track->nodes->exchange->node_is_served && gpucoll_edge_is_within(op, edge));
}

static bool could_flow(const gpucoll_op_t *op, gpucoll_space_t side, const gpucoll_edge_t *edge)
{
    return op->contexts[side] != NULL && edge->rank != op->track->team.roster.rank &&
           edge->block.bytes > op->track->nodes->exchange->short_bytes;
}

/* The pool's slots lie side by side in a flow. 0 if too many are out. */
static uint32_t find_slots(const gpucoll_op_t *op, uint32_t taken, uint64_t bytes)
{
    const uint64_t slot_bytes = op->berth->size.fifo_bytes / GPUCOLL_POOL_SLOTS;
    const uint64_t count = MIN(GPUCOLL_FIFO_SLOTS, howmany(bytes, slot_bytes));

    for (uint64_t slots = (1U << count) - 1; slots <= UINT32_MAX; slots <<= 1) {
        if ((slots & taken) == 0) {
            return (uint32_t)slots;
        }
    }
    return 0;
}

/* Letters between two ranks must keep their order, so their transfers go one after another. */
static gpucoll_transfer_t *find_idle(gpucoll_direction_t *direction, int rank)
{
    gpucoll_transfer_t *idle = NULL;

    for (int i = GPUCOLL_MOST_TRANSFERS; i-- > 0;) {
        gpucoll_transfer_t *transfer = &direction->transfers[i];

        if (transfer->edge != NULL && transfer->edge->rank == rank) {
            return NULL;
        }
        idle = transfer->edge == NULL ? transfer : idle;
    }
    return idle;
}

static bool admit(gpucoll_op_t *op, gpucoll_space_t side, gpucoll_edge_t *edge)
{
    gpucoll_exchange_t *exchange = op->track->nodes->exchange;
    gpucoll_direction_t *direction = &exchange->directions[side];
    gpucoll_transfer_t *transfer = find_idle(direction, edge->rank);
    const bool takes_slots = op->berth != NULL && could_flow(op, side, edge);
    const uint32_t slots =
        takes_slots ? find_slots(op, direction->taken_slots, edge->block.bytes) : 0;

    if (transfer == NULL || (takes_slots && slots == 0)) {
        return false;
    }
    const size_t index = GPUCOLL_SIDES * (size_t)(transfer - direction->transfers) + side;

    direction->taken_slots |= slots;
    *transfer = (gpucoll_transfer_t){
        .edge = edge,
        .side = side,
        .twin = side == GPUCOLL_OUTPUT ? gpucoll_edges_find_twin(op, edge) : NULL,
        .message = (gpucoll_heading_t *)(exchange->messages + index * exchange->message_bytes),
        .step = side == GPUCOLL_INPUT ? gpucoll_transfer_offer : gpucoll_transfer_listen,
        .slots = slots,
        .flow = takes_slots ? &op->berth->flows[index] : NULL};
    return true;
}

static void dismiss(const gpucoll_op_t *op, gpucoll_transfer_t *transfer)
{
    /* After a failure, the peer may still write to the program's buffer. */
    if (transfer->registration != NULL) {
        (gpucoll_op_is_failing(op) ? gpuproxy_registration_revoke
                                   : gpuproxy_registration_release)(transfer->registration);
    }
    free(transfer->whole);
    op->track->nodes->exchange->directions[transfer->side].taken_slots &= ~transfer->slots;
    transfer->edge->bytes_taken = UINT64_MAX;
    transfer->edge = NULL;
}

static bool letter_is_over(gpucoll_op_t *op, gpucoll_letter_t *letter)
{
    if (letter->request == NULL) {
        return true;
    }
    const gpucoll_status_t status =
        op->inside_mpi ? gpucoll_courier_of(op)->test(letter) : GPUCOLL_BUSY;

    gpucoll_op_record(op, status == GPUCOLL_BUSY ? GPUCOLL_OK : status);
    return status != GPUCOLL_BUSY;
}

static void advance_transfer(gpucoll_op_t *op, gpucoll_transfer_t *transfer)
{
    while (transfer->edge != NULL && letter_is_over(op, &transfer->letter) &&
           transfer->ticket <= gpucoll_packer_of(op, transfer)->reached) {
        if (transfer->step == NULL) {
            dismiss(op, transfer);
        } else if ((!op->inside_mpi && transfer->step != gpucoll_stream_pump) ||
                   !transfer->step(op, transfer)) {
            return;
        }
        gpucoll_op_got_on(op);
    }
}

/* Returns whether it is done. */
static bool advance_direction(gpucoll_op_t *op, gpucoll_space_t side)
{
    gpucoll_direction_t *direction = &op->track->nodes->exchange->directions[side];
    bool idle = true;

    while (direction->next < direction->count &&
           (!needs_transfer(op, &direction->edges[direction->next]) ||
            admit(op, side, &direction->edges[direction->next]))) {
        direction->next++;
    }
    for (int i = 0; i < GPUCOLL_MOST_TRANSFERS; i++) {
        advance_transfer(op, &direction->transfers[i]);
        idle &= direction->transfers[i].edge == NULL;
    }
    return gpucoll_packer_poll(&direction->packer) && idle && direction->next == direction->count;
}

/* Over all blocks that could flow: of the longest, or 0. */
static uint64_t longest_flow(const gpucoll_op_t *op)
{
    uint64_t longest = 0;

    for (gpucoll_space_t side = 0; side <= GPUCOLL_OUTPUT; side++) {
        const gpucoll_direction_t *direction = &op->track->nodes->exchange->directions[side];

        for (uint32_t i = 0; i < direction->count; i++) {
            const gpucoll_edge_t *edge = &direction->edges[i];

            if (needs_transfer(op, edge) && could_flow(op, side, edge)) {
                longest = MAX(longest, edge->block.bytes);
            }
        }
    }
    return longest;
}

/* Without a berth, long blocks go as messages. Returns whether that is settled. */
static bool settle_berth(gpucoll_op_t *op)
{
    const uint64_t longest = gpucoll_op_is_failing(op) ? 0 : longest_flow(op);
    const gpucoll_berth_wish_t wish = {.context = op->context,
                                       .large = longest > GPUCOLL_LONGEST_LETTER};
    const gpucoll_status_t status = longest > 0 ? gpucoll_op_take_berth(op, wish) : GPUCOLL_OK;

    if (status == GPUCOLL_ERR_NETWORK) {
        gpucoll_op_record(op, status);
    } else if (status > GPUCOLL_BUSY) {
        gpucoll_op_meet_obstacle(op, status);
    }
    return status != GPUCOLL_BUSY;
}

/* Returns whether it is over. A call that the node's team declines is left to transfers. */
static bool serve_node(gpucoll_op_t *op, gpucoll_exchange_t *exchange)
{
    gpucoll_within_t *within = &op->track->nodes->within[GPUCOLL_COLLECTING];

    if (!op->track->nodes->together) {
        return true;
    }
    if (exchange->phase == GPUCOLL_EXCHANGE_NEW) {
        gpucoll_edges_describe_within(op, &within->call);
        gpucoll_within_start(op, within);
        within->call.is_positioned = true;
        within->call.may_go_ahead = gpucoll_op_is_short_on_host(op);
        exchange->phase = GPUCOLL_EXCHANGE_WITHIN;
    }
    const gpucoll_status_t status = gpucoll_within_poll(op, within);

    if (status != GPUCOLL_BUSY) {
        gpucoll_op_record(op, status);
        exchange->node_is_served = !within->op.declined;
    }
    return status != GPUCOLL_BUSY;
}

static void describe_path(const gpucoll_op_t *op, const gpucoll_exchange_t *exchange)
{
    gpucoll_path_t *path = &op->result->path;

    *path =
        (gpucoll_path_t){.algorithm = "pairwise", .protocol = "-", .transport = "mpi", .note = ""};
    if (exchange->flowed) {
        path->protocol = gpucoll_protocol_name(GPUCOLL_PROTOCOL_SIMPLE);
        path->transport = gpuproxy_network_port(0)->module->name;
        path->note = exchange->lent ? "GPUDirect" : "";
    } else if (op->result->obstacle != GPUCOLL_OK) {
        path->note = "set-up failed";
    } else {
        path->note = op->context == NULL ? "host memory" : "short, or on the host elsewhere";
    }
}

static void close_exchange(gpucoll_op_t *op)
{
    gpucoll_exchange_t *exchange = op->track->nodes->exchange;

    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        gpucoll_packer_close(&exchange->directions[side].packer);
        free(exchange->directions[side].edges);
    }
    (exchange->messages_are_pinned ? gpucoll_pinned_return : free)(exchange->messages);
    gpucoll_op_release_berth(op);
}

gpucoll_state_t gpucoll_exchange_advance(gpucoll_op_t *op)
{
    gpucoll_exchange_t *exchange = op->track->nodes->exchange;

    if (exchange->phase < GPUCOLL_EXCHANGE_BERTHING) {
        if (!gpucoll_order_is_reached(op) || !serve_node(op, exchange)) {
            return GPUCOLL_STATE_EXCHANGING;
        }
        exchange->phase = GPUCOLL_EXCHANGE_BERTHING;
    }
    if (exchange->phase == GPUCOLL_EXCHANGE_BERTHING) {
        if (!op->inside_mpi || !settle_berth(op)) {
            return GPUCOLL_STATE_EXCHANGING;
        }
        exchange->phase = GPUCOLL_EXCHANGE_BETWEEN;
    }
    op->stirred |= op->berth != NULL && gpuproxy_network_progress();
    const bool received = advance_direction(op, GPUCOLL_OUTPUT);

    /* If it has broken the communicator, it ends by being abandoned, which tells its partners. */
    if (!advance_direction(op, GPUCOLL_INPUT) || !received ||
        gpucoll_fate_is_broken(op->track->fate)) {
        return GPUCOLL_STATE_EXCHANGING;
    }
    describe_path(op, exchange);
    if (op->result->obstacle != GPUCOLL_OK && op->track->settings->strict) {
        gpucoll_op_record(op, gpucoll_fail(GPUCOLL_ERR_STRICT,
                                           "the call was staged through the host: %s",
                                           op->result->explanation));
    }
    close_exchange(op);
    return gpucoll_op_linger(op);
}

/* Returns whether the network and the GPU are done with it. */
static bool stop_direction(gpucoll_op_t *op, gpucoll_direction_t *direction)
{
    bool stopped = gpucoll_packer_poll(&direction->packer);

    for (int i = 0; i < GPUCOLL_MOST_TRANSFERS; i++) {
        gpucoll_transfer_t *transfer = &direction->transfers[i];

        if (transfer->edge != NULL && transfer->step == gpucoll_stream_pump) {
            gpucoll_sever_if_overdue(op, transfer->flow);
            gpuproxy_network_progress();
            stopped &= gpucoll_stream_pump(op, transfer);
        }
    }
    return stopped;
}

/* What MPI may still use is never freed. */
static void withdraw_letters(gpucoll_op_t *op, gpucoll_direction_t *direction)
{
    gpucoll_exchange_t *exchange = op->track->nodes->exchange;

    for (int i = 0; i < GPUCOLL_MOST_TRANSFERS; i++) {
        gpucoll_transfer_t *transfer = &direction->transfers[i];

        if (transfer->edge == NULL) {
            continue;
        }
        if (transfer->letter.request != NULL &&
            !gpucoll_courier_of(op)->withdraw(&transfer->letter)) {
            transfer->whole = NULL;
            exchange->messages = NULL;
            exchange->messages_are_pinned = false;
        }
        dismiss(op, transfer);
    }
}

/* Ranks that are through the call pass no word on, so the announcement may miss one that waits. */
static void tell_partners(const gpucoll_op_t *op, const gpucoll_direction_t *direction)
{
    for (const gpucoll_edge_t *edge = direction->edges; edge < direction->edges + direction->count;
         edge++) {
        if (needs_transfer(op, edge) && edge->rank != op->track->team.roster.rank) {
            gpucoll_alarm_tell_fate(op, edge->rank);
        }
    }
}

gpucoll_state_t gpucoll_exchange_abandon(gpucoll_op_t *op)
{
    gpucoll_exchange_t *exchange = op->track->nodes->exchange;
    bool stopped = exchange->phase != GPUCOLL_EXCHANGE_WITHIN || serve_node(op, exchange);

    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        stopped &= stop_direction(op, &exchange->directions[side]);
    }
    if (!stopped || !op->inside_mpi) {
        return GPUCOLL_STATE_EXCHANGING;
    }
    for (int side = 0; side < GPUCOLL_SIDES; side++) {
        withdraw_letters(op, &exchange->directions[side]);
        tell_partners(op, &exchange->directions[side]);
    }
    close_exchange(op);
    return GPUCOLL_STATE_DONE;
}

static void open_exchange(gpucoll_op_t *op, gpucoll_exchange_t *exchange)
{
    gpucoll_edges_list(op, GPUCOLL_INPUT, &exchange->directions[GPUCOLL_INPUT]);
    gpucoll_edges_list(op, GPUCOLL_OUTPUT, &exchange->directions[GPUCOLL_OUTPUT]);
    const size_t transfers =
        MIN(GPUCOLL_MOST_TRANSFERS, MAX(exchange->directions[GPUCOLL_INPUT].count,
                                        exchange->directions[GPUCOLL_OUTPUT].count));

    exchange->short_bytes =
        MIN(gpucoll_nodes_threshold(op->track->settings, 1), GPUCOLL_LONGEST_LETTER);
    exchange->message_bytes =
        sizeof(gpucoll_heading_t) +
        roundup(MAX(GPUPROXY_CARD_BYTES, MIN(op->vote.bytes, exchange->short_bytes)),
                sizeof(gpucoll_heading_t));
    exchange->messages = op->context != NULL ? gpucoll_pinned_borrow(op->context) : NULL;
    exchange->messages_are_pinned = exchange->messages != NULL;
    if (exchange->messages == NULL) {
        exchange->messages =
            gpucoll_vital_malloc(GPUCOLL_SIDES * transfers * exchange->message_bytes);
    }
}

gpucoll_state_t gpucoll_exchange_begin(gpucoll_op_t *op)
{
    gpucoll_nodes_t *nodes = op->track->nodes;

    if (nodes->exchange == NULL) {
        nodes->exchange = gpucoll_vital_malloc(sizeof *nodes->exchange);
    }
    *nodes->exchange = (gpucoll_exchange_t){
        .directions = {{.packer = {op, GPUCOLL_INPUT}}, {.packer = {op, GPUCOLL_OUTPUT}}}};
    op->started = op->persistent;
    op->result->obstacle = GPUCOLL_OK;
    open_exchange(op, nodes->exchange);
    return GPUCOLL_STATE_EXCHANGING;
}
