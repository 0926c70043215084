/* Starts posted transfers as records and slots come free, advances them, and ends them. */
#include "opal/mca/common/gpucoll/transfer/active.h"

#include <stdlib.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/cuda/pinned.h"
#include "opal/mca/common/gpucoll/memory/reserve.h"
#include "opal/mca/common/gpucoll/transfer/flow.h"

enum { RECEIVES, SENDS, DIRECTIONS };
enum {
    MOST_ACTIVE = 16, /* in each direction */
    ALL_ACTIVE = DIRECTIONS * MOST_ACTIVE,
    PINNED_MESSAGE_BYTES = sizeof(gpucoll_transfer_header_t) + GPUCOLL_LONGEST_EAGER_MESSAGE
};

_Static_assert((int)ALL_ACTIVE <= (int)GPUCOLL_NET_BUFFER_FLOWS, "each has a flow");
_Static_assert((ALL_ACTIVE * PINNED_MESSAGE_BYTES) <= GPUCOLL_STAGING_BYTES,
               "the messages fit a pinned buffer");

typedef struct direction {
    gpucoll_transfer_t *first; /* of those that have yet to start */
    gpucoll_transfer_t *last;
    uint32_t taken_slots;
    gpucoll_copy_queue_t copies;
} direction_t;

struct gpucoll_transfer_queue {
    gpucoll_transfer_shared_t shared;
    direction_t directions[DIRECTIONS];
    gpucoll_active_t active[ALL_ACTIVE]; /* the receives', then the sends' */
    size_t unfinished;
    uint64_t longest;      /* of all blocks so far */
    uint64_t longest_flow; /* of those that wait for a network buffer; 0 if none does */
    bool has_asked_for_pinned;
    gpucoll_pinned_t *pinned; /* for the messages, if there was any */
    bool pinned_is_lost;      /* to MPI */
    int64_t abandoned_ns;
    uint64_t flow_steps; /* as of the latest check */
};

void gpucoll_transfer_queue_adopt(gpucoll_transfer_queue_t *queue, gpucoll_context_t *context)
{
    queue->shared.params.context = context;
    queue->directions[SENDS].copies.context = context;
    queue->directions[RECEIVES].copies.context = context;
}

gpucoll_transfer_queue_t *gpucoll_transfer_queue_create(const gpucoll_transfer_params_t *params)
{
    gpucoll_transfer_queue_t *queue = gpucoll_vital_calloc(1, sizeof *queue);

    queue->shared.params = *params;
    gpucoll_transfer_queue_adopt(queue, params->context);
    return queue;
}

void gpucoll_transfer_queue_destroy(gpucoll_transfer_queue_t *queue)
{
    gpucoll_copy_queue_close(&queue->directions[SENDS].copies);
    gpucoll_copy_queue_close(&queue->directions[RECEIVES].copies);
    if (queue->pinned != NULL && !queue->pinned_is_lost) {
        gpucoll_pinned_give_back(queue->pinned);
    }
    if (queue->shared.net_buffer != NULL) {
        gpucoll_net_buffer_release(queue->shared.net_buffer);
    }
    free(queue);
}

static bool could_flow(const gpucoll_transfer_queue_t *queue, const gpucoll_transfer_t *transfer)
{
    const gpucoll_transfer_params_t *params = &queue->shared.params;

    return !gpucoll_is_on_host(transfer->memory_type) &&
           transfer->rank != params->team->params.rank &&
           transfer->block.bytes > params->eager_bytes;
}

static void post(gpucoll_transfer_queue_t *queue, direction_t *direction,
                 gpucoll_transfer_t *transfer)
{
    transfer->next = NULL;
    transfer->bytes = transfer->bytes_read = 0;
    transfer->is_over = transfer->used_flow = false;
    *(direction->first == NULL ? &direction->first : &direction->last->next) = transfer;
    direction->last = transfer;
    queue->unfinished++;
    queue->longest = MAX(queue->longest, transfer->block.bytes);
    if (could_flow(queue, transfer) && !gpucoll_failure_is_set(transfer->failure) &&
        (queue->shared.net_buffer == NULL || queue->longest_flow > 0)) {
        queue->longest_flow = MAX(queue->longest_flow, transfer->block.bytes);
    }
}

void gpucoll_transfer_send(gpucoll_transfer_queue_t *queue, gpucoll_transfer_t *transfer)
{
    post(queue, &queue->directions[SENDS], transfer);
}

void gpucoll_transfer_receive(gpucoll_transfer_queue_t *queue, gpucoll_transfer_t *transfer)
{
    post(queue, &queue->directions[RECEIVES], transfer);
}

gpucoll_status_t gpucoll_transfer_test(const gpucoll_transfer_t *transfer)
{
    return transfer->is_over ? gpucoll_failure_status(transfer->failure) : GPUCOLL_BUSY;
}

bool gpucoll_transfer_queue_is_idle(const gpucoll_transfer_queue_t *queue)
{
    return queue->unfinished == 0;
}

const gpucoll_transfer_summary_t *
gpucoll_transfer_queue_summary(const gpucoll_transfer_queue_t *queue)
{
    return &queue->shared.summary;
}

/* Packing can do without kernels, and copies instead. */
static void try_loading_kernels(gpucoll_context_t *context)
{
    if (gpucoll_context_awaits_kernels(context)) {
        const gpucoll_visit_t visit = gpucoll_context_enter(context);

        gpucoll_context_try_load_kernels(context);
        gpucoll_context_leave(visit);
    }
}

/* A network that refuses is an error. Without one, or without room, long blocks go by MPI. */
static void acquire_net_buffer(gpucoll_transfer_queue_t *queue)
{
    gpucoll_transfer_shared_t *shared = &queue->shared;
    const gpucoll_net_buffer_spec_t spec = {.context = shared->params.context,
                                            .large = queue->longest_flow >
                                                     GPUCOLL_LONGEST_EAGER_MESSAGE};

    try_loading_kernels(spec.context);
    const gpucoll_status_t status =
        gpucoll_net_buffer_acquire(spec, shared->params.topology, &shared->net_buffer);

    if (status == GPUCOLL_BUSY) {
        return;
    }
    queue->longest_flow = 0;
    if (status != GPUCOLL_ERR_NETWORK) {
        gpucoll_failure_record(&shared->summary.fallback, status);
        return;
    }
    for (int i = 0; i < DIRECTIONS; i++) {
        for (const gpucoll_transfer_t *transfer = queue->directions[i].first; transfer != NULL;
             transfer = transfer->next) {
            gpucoll_failure_record(transfer->failure,
                                   could_flow(queue, transfer) ? status : GPUCOLL_OK);
        }
    }
}

/* A flow's slots lie side by side. 0 if too many are out. */
static uint32_t find_slots(const gpucoll_transfer_queue_t *queue, uint32_t taken, uint64_t bytes)
{
    const uint64_t count =
        MIN(GPUCOLL_FIFO_SLOTS, howmany(bytes, gpucoll_transfer_slot_bytes(&queue->shared)));

    for (uint64_t slots = (1U << count) - 1; slots <= UINT32_MAX; slots <<= 1) {
        if ((slots & taken) == 0) {
            return (uint32_t)slots;
        }
    }
    return 0;
}

/* Messages between two ranks must keep their order, so their transfers go one after another. */
static gpucoll_active_t *find_record(gpucoll_active_t *records, int rank)
{
    gpucoll_active_t *found = NULL;

    for (int i = MOST_ACTIVE; i-- > 0;) {
        if (records[i].transfer != NULL && records[i].transfer->rank == rank) {
            return NULL;
        }
        found = records[i].transfer == NULL ? &records[i] : found;
    }
    return found;
}

static void allocate_message(gpucoll_transfer_queue_t *queue, gpucoll_active_t *active)
{
    const gpucoll_transfer_params_t *params = &queue->shared.params;

    if (!queue->has_asked_for_pinned && params->context != NULL) {
        queue->has_asked_for_pinned = true;
        queue->pinned = gpucoll_pinned_take(params->context);
    }
    active->message_bytes = sizeof *active->message +
                            MAX(GPUPROXY_ADDRESS_BYTES, MIN(queue->longest, params->eager_bytes));
    if (active->message_bytes > PINNED_MESSAGE_BYTES) {
        active->message = malloc(active->message_bytes);
        if (active->message != NULL) {
            return;
        }
        gpucoll_active_record(active, gpucoll_fail_no_memory());
        active->message_bytes = PINNED_MESSAGE_BYTES;
    }
    active->has_pinned_message = queue->pinned != NULL;
    active->message =
        active->has_pinned_message
            ? (char *)queue->pinned->memory + (active - queue->active) * PINNED_MESSAGE_BYTES
            : gpucoll_vital_malloc(active->message_bytes);
}

/* Returns whether the direction's first transfer has started. */
static bool start(gpucoll_transfer_queue_t *queue, size_t index)
{
    direction_t *direction = &queue->directions[index];
    gpucoll_transfer_t *transfer = direction->first;
    gpucoll_net_buffer_t *net_buffer = queue->shared.net_buffer;
    gpucoll_active_t *active = find_record(&queue->active[index * MOST_ACTIVE], transfer->rank);
    const bool takes_slots = net_buffer != NULL && could_flow(queue, transfer);
    const uint32_t slots =
        takes_slots ? find_slots(queue, direction->taken_slots, transfer->block.bytes) : 0;

    if (active == NULL || (takes_slots && slots == 0)) {
        return false;
    }
    direction->first = transfer->next;
    direction->taken_slots |= slots;
    *active =
        (gpucoll_active_t){.transfer = transfer,
                           .shared = &queue->shared,
                           .copies = &direction->copies,
                           .sends = index == SENDS,
                           .step = index == SENDS ? gpucoll_active_offer : gpucoll_active_listen,
                           .slots = slots,
                           .flow = takes_slots ? &net_buffer->flows[active - queue->active] : NULL};
    allocate_message(queue, active);
    return true;
}

static void complete(gpucoll_transfer_queue_t *queue, gpucoll_transfer_t *transfer)
{
    transfer->bytes_read = UINT64_MAX;
    transfer->is_over = true;
    queue->unfinished--;
    queue->shared.steps++;
}

static void end(gpucoll_transfer_queue_t *queue, gpucoll_active_t *active)
{
    const bool has_failed = gpucoll_active_has_failed(active);

    /* After a failure, the peer may still write to the program's buffer. */
    if (active->registration != NULL) {
        (has_failed ? gpuproxy_registration_revoke
                    : gpuproxy_registration_release)(active->registration);
    }
    if (!active->has_pinned_message) {
        free(active->message);
    }
    free(active->host_copy);
    queue->directions[active->sends].taken_slots &= ~active->slots;
    active->transfer->bytes = has_failed ? 0 : active->agreed.bytes;
    complete(queue, active->transfer);
    active->transfer = NULL;
}

static bool request_is_over(gpucoll_active_t *active)
{
    const gpucoll_transfer_shared_t *shared = active->shared;

    if (!shared->inside_mpi) {
        return active->request.request == NULL;
    }
    const gpucoll_status_t status = gpucoll_team_test(shared->params.team, &active->request);

    gpucoll_active_record(active, status == GPUCOLL_BUSY ? GPUCOLL_OK : status);
    return status != GPUCOLL_BUSY;
}

static void advance(gpucoll_transfer_queue_t *queue, gpucoll_active_t *active)
{
    while (active->transfer != NULL && request_is_over(active) &&
           gpucoll_copy_queue_has_reached(active->copies, active->mark)) {
        if (active->step == NULL) {
            end(queue, active);
        } else if ((queue->shared.inside_mpi || active->step == gpucoll_active_drive_flow) &&
                   active->step(active)) {
            queue->shared.steps++;
        } else {
            return;
        }
    }
}

/* Returns whether it is idle. A failure there may be any transfer's. */
static bool poll_copies(gpucoll_transfer_queue_t *queue, size_t index)
{
    const gpucoll_status_t status = gpucoll_copy_queue_poll(&queue->directions[index].copies);

    for (size_t i = 0; status > GPUCOLL_BUSY && i < MOST_ACTIVE; i++) {
        const gpucoll_active_t *active = &queue->active[index * MOST_ACTIVE + i];

        if (active->transfer != NULL) {
            gpucoll_active_record(active, status);
        }
    }
    return status != GPUCOLL_BUSY;
}

static void advance_direction(gpucoll_transfer_queue_t *queue, size_t index)
{
    while (queue->shared.inside_mpi && queue->longest_flow == 0 &&
           queue->directions[index].first != NULL && start(queue, index)) {
    }
    for (size_t i = 0; i < MOST_ACTIVE; i++) {
        advance(queue, &queue->active[index * MOST_ACTIVE + i]);
    }
    poll_copies(queue, index);
}

static bool is_flowing(const gpucoll_active_t *active)
{
    return active->transfer != NULL && active->step == gpucoll_active_drive_flow;
}

/* What MPI may still use is never freed. */
static void abandon_active(gpucoll_transfer_queue_t *queue, gpucoll_active_t *active, bool may_end)
{
    const gpucoll_team_t *team = queue->shared.params.team;

    gpucoll_failure_record(active->transfer->failure,
                           gpucoll_error_state_status(team->error_state));
    if (is_flowing(active)) {
        gpucoll_flow_sever_if_overdue(active->flow, queue->abandoned_ns);
        gpucoll_active_drive_flow(active);
    } else if (may_end) {
        if (!gpucoll_team_withdraw(team, &active->request)) {
            queue->pinned_is_lost |= active->has_pinned_message;
            active->message = NULL;
            active->host_copy = NULL;
        }
        end(queue, active);
    }
}

static void abandon_direction(gpucoll_transfer_queue_t *queue, size_t index)
{
    direction_t *direction = &queue->directions[index];
    const bool may_end = poll_copies(queue, index) && queue->shared.inside_mpi;

    queue->abandoned_ns = queue->abandoned_ns != 0 ? queue->abandoned_ns : gpucoll_now_ns();
    for (; direction->first != NULL; direction->first = direction->first->next) {
        gpucoll_failure_record(direction->first->failure,
                               gpucoll_error_state_status(queue->shared.params.team->error_state));
        complete(queue, direction->first);
    }
    for (size_t i = index * MOST_ACTIVE; i < (index + 1) * MOST_ACTIVE; i++) {
        if (queue->active[i].transfer != NULL) {
            abandon_active(queue, &queue->active[i], may_end);
        }
    }
}

static void note_progress(const gpucoll_transfer_queue_t *queue)
{
    if (queue->shared.params.progress != NULL) {
        atomic_fetch_add_explicit(queue->shared.params.progress, 1, memory_order_relaxed);
    }
}

bool gpucoll_transfer_queue_progress(gpucoll_transfer_queue_t *queue, bool inside_mpi)
{
    gpucoll_transfer_shared_t *shared = &queue->shared;
    const bool is_broken = gpucoll_error_state_is_broken(shared->params.team->error_state);

    shared->inside_mpi = inside_mpi;
    shared->steps = 0;
    if (queue->longest_flow > 0 && inside_mpi && !is_broken) {
        acquire_net_buffer(queue);
    }
    const bool network_is_active = shared->net_buffer != NULL && gpuproxy_network_progress();

    for (size_t index = 0; index < DIRECTIONS; index++) {
        (is_broken ? abandon_direction : advance_direction)(queue, index);
    }
    if (shared->steps > 0) {
        note_progress(queue);
    }
    return network_is_active || shared->steps > 0;
}

gpucoll_status_t gpucoll_transfer_queue_check(gpucoll_transfer_queue_t *queue)
{
    gpuproxy_peer_t *const *peers = queue->shared.params.peers;
    uint64_t steps = 0;

    for (const gpucoll_active_t *active = queue->active; active < queue->active + ALL_ACTIVE;
         active++) {
        const int rank = active->transfer != NULL ? active->transfer->rank : -1;

        steps += is_flowing(active) ? gpucoll_flow_steps(active->flow) : 0;
        if (rank >= 0 && peers != NULL && peers[rank] != NULL) {
            GPUCOLL_TRY(gpucoll_check_across_nodes(peers[rank], rank));
        }
    }
    if (steps != queue->flow_steps) {
        queue->flow_steps = steps;
        note_progress(queue);
    }
    return GPUCOLL_OK;
}

void gpucoll_transfer_queue_describe(const gpucoll_transfer_queue_t *queue, FILE *out)
{
    for (const gpucoll_active_t *active = queue->active; active < queue->active + ALL_ACTIVE;
         active++) {
        if (is_flowing(active)) {
            gpucoll_flow_describe(active->flow, out);
        } else if (active->transfer != NULL && active->request.request != NULL) {
            fprintf(out, "  The block %s rank %d waits for that rank.\n",
                    active->sends ? "for" : "from", active->transfer->rank);
        }
    }
}
