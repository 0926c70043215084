#include "opal/mca/common/gpucoll/p2p/remote.h"

#include <stdlib.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/memory/reserve.h"
#include "opal/mca/common/gpucoll/memory/wire.h"

/* For a send that is still behind the legacy stream. */
typedef struct early_wish {
    STAILQ_ENTRY(early_wish) in_link;
    gpucoll_p2p_signal_t signal;
} early_wish_t;

/*
 * The ops with one rank of one communicator, for as long as there are any. A transfer queue serves
 * only so many peers at once, and ranks ask in no common order, so each link has its own.
 */
typedef struct link {
    LIST_ENTRY(link) in_all;
    void *comm;
    int rank;
    gpucoll_team_t team;
    gpucoll_transfer_queue_t *queue;
    gpucoll_context_t *context;    /* the queue's */
    gpucoll_p2p_list_t waiting[2]; /* for a signal: receives, then sends */
    gpucoll_p2p_list_t posted[2];
    STAILQ_HEAD(, early_wish) early_wishes;
    gpucoll_oob_request_t request; /* for the rank's next signal */
    gpucoll_p2p_signal_t signal;
} link_t;

static LIST_HEAD(, link) links;

static link_t *create_link(const gpucoll_p2p_op_t *op, const gpucoll_p2p_settings_t *settings)
{
    link_t *link = gpucoll_vital_calloc(1, sizeof *link);
    gpucoll_team_params_t params;

    link->comm = op->comm;
    link->rank = op->rank;
    settings->connect(op->comm, &params);
    gpucoll_team_init(&link->team, &params, 0);
    link->team.name = gpucoll_wire_self;
    link->queue = gpucoll_transfer_queue_create(&(gpucoll_transfer_params_t){
        .team = &link->team, .zero_copy = settings->map_buffers, .topology = settings->topology});
    for (int sends = 0; sends < 2; sends++) {
        TAILQ_INIT(&link->waiting[sends]);
        TAILQ_INIT(&link->posted[sends]);
    }
    STAILQ_INIT(&link->early_wishes);
    LIST_INSERT_HEAD(&links, link, in_all);
    return link;
}

static void destroy_link(link_t *link)
{
    void *oob_context = link->team.params.oob_context;

    LIST_REMOVE(link, in_all);
    gpucoll_transfer_queue_destroy(link->queue);
    /* Only after a failure is anything left. */
    for (early_wish_t *wish; (wish = STAILQ_FIRST(&link->early_wishes)) != NULL; free(wish)) {
        STAILQ_REMOVE_HEAD(&link->early_wishes, in_link);
    }
    if (gpucoll_team_withdraw(&link->team, &link->request)) {
        gpucoll_team_destroy(&link->team);
        free(oob_context);
        free(link);
    }
}

static void send_signal(const link_t *link, gpucoll_p2p_op_t *op, uint64_t bytes)
{
    op->signal = (gpucoll_p2p_signal_t){bytes, op->descriptor.name, op->sends};
    gpucoll_error_state_note(link->team.error_state,
                             gpucoll_team_send(&link->team, GPUCOLL_OOB_TAG_SIGNAL, op->rank,
                                               &op->signal, sizeof op->signal, &op->request));
}

static void post_transfer(link_t *link, gpucoll_p2p_op_t *op, uint64_t wanted)
{
    const uint64_t bytes = MIN(wanted, op->block.bytes);
    gpucoll_memory_attributes_t memory = op->memory;

    if (op->sends) {
        send_signal(link, op, bytes);
    }
    if (link->context == NULL && memory.context != NULL) {
        link->context = memory.context;
        gpucoll_transfer_queue_adopt(link->queue, link->context);
    }
    gpucoll_memory_attributes_relate(&memory, link->context);
    op->transfer = (gpucoll_transfer_t){.block = {op->block.address, bytes, op->block.layout},
                                        .memory_type = memory.memory_type,
                                        .rank = op->rank,
                                        .failure = &op->failure};
    (op->sends ? gpucoll_transfer_send : gpucoll_transfer_receive)(link->queue, &op->transfer);
    TAILQ_INSERT_TAIL(&link->posted[op->sends], op, link);
}

void gpucoll_p2p_remote_post(gpucoll_p2p_op_t *op, const gpucoll_p2p_settings_t *settings)
{
    link_t *link = LIST_FIRST(&links);

    while (link != NULL && (link->comm != op->comm || link->rank != op->rank)) {
        link = LIST_NEXT(link, in_all);
    }
    link = link != NULL ? link : create_link(op, settings);
    op->request = (gpucoll_oob_request_t){0};
    /* It timed out behind the legacy stream, before there was a link to abort. */
    if (gpucoll_failure_status(&op->failure) == GPUCOLL_ERR_TIMEOUT) {
        gpucoll_error_state_break(link->team.error_state, GPUCOLL_ERR_TIMEOUT);
    }
    early_wish_t *wish = op->sends ? STAILQ_FIRST(&link->early_wishes) : NULL;

    while (wish != NULL && wish->signal.name != op->descriptor.name) {
        wish = STAILQ_NEXT(wish, in_link);
    }
    if (wish != NULL) {
        post_transfer(link, op, wish->signal.bytes);
        STAILQ_REMOVE(&link->early_wishes, wish, early_wish, in_link);
        free(wish);
        return;
    }
    if (!op->sends) {
        send_signal(link, op, MIN(op->descriptor.bytes, op->block.bytes));
    }
    TAILQ_INSERT_TAIL(&link->waiting[op->sends], op, link);
}

static bool awaits_signal(const link_t *link)
{
    return !TAILQ_EMPTY(&link->waiting[false]) || !TAILQ_EMPTY(&link->waiting[true]);
}

/* GPUCOLL_OK once one has come. */
static gpucoll_status_t receive_signal(link_t *link)
{
    if (link->request.request == NULL) {
        GPUCOLL_TRY(gpucoll_team_receive(&link->team, GPUCOLL_OOB_TAG_SIGNAL, link->rank,
                                         &link->signal, sizeof link->signal, &link->request));
    }
    return gpucoll_team_test(&link->team, &link->request);
}

static void follow_signal(link_t *link)
{
    gpucoll_p2p_list_t *waiting = &link->waiting[!link->signal.is_answer];
    gpucoll_p2p_op_t *op = TAILQ_FIRST(waiting);

    while (op != NULL && op->descriptor.name != link->signal.name) {
        op = TAILQ_NEXT(op, link);
    }
    if (op != NULL) {
        TAILQ_REMOVE(waiting, op, link);
        post_transfer(link, op, link->signal.bytes);
    } else if (!link->signal.is_answer) {
        early_wish_t *wish = gpucoll_vital_malloc(sizeof *wish);

        wish->signal = link->signal;
        STAILQ_INSERT_TAIL(&link->early_wishes, wish, in_link);
    }
}

/* Returns whether any has come. */
static bool follow_signals(link_t *link)
{
    bool has_any = false;

    while (awaits_signal(link)) {
        const gpucoll_status_t status = receive_signal(link);

        if (status != GPUCOLL_OK) {
            gpucoll_error_state_note(link->team.error_state, status);
            break;
        }
        follow_signal(link);
        has_any = true;
    }
    return has_any;
}

static void fail_waiting(link_t *link, gpucoll_p2p_list_t *waiting, gpucoll_p2p_list_t *over)
{
    gpucoll_p2p_op_t *op;

    TAILQ_FOREACH (op, waiting, link) {
        gpucoll_failure_record(&op->failure, gpucoll_error_state_status(link->team.error_state));
        gpucoll_team_withdraw(&link->team, &op->request);
    }
    TAILQ_CONCAT(over, waiting, link);
}

static gpucoll_path_t path_of(const link_t *link, const gpucoll_p2p_op_t *op)
{
    const gpucoll_transfer_summary_t *summary = gpucoll_transfer_queue_summary(link->queue);

    if (op->transfer.used_flow) {
        return (gpucoll_path_t){.algorithm = "proxy",
                                .protocol = "simple",
                                .transport = gpuproxy_network_port(0)->module->name,
                                .note = summary->used_zero_copy ? "GPUDirect" : ""};
    }
    return (gpucoll_path_t){.algorithm = "host",
                            .protocol = "-",
                            .transport = "mpi",
                            .note = gpucoll_failure_is_set(&summary->fallback)
                                        ? "no network buffer"
                                        : "host memory at an end"};
}

/* Between two ranks, transfers end in order. */
static void collect(link_t *link, gpucoll_p2p_list_t *posted, gpucoll_p2p_list_t *over)
{
    for (gpucoll_p2p_op_t *op; (op = TAILQ_FIRST(posted)) != NULL &&
                               gpucoll_transfer_test(&op->transfer) != GPUCOLL_BUSY;) {
        gpucoll_team_withdraw(&link->team, &op->request);
        op->path = path_of(link, op);
        TAILQ_REMOVE(posted, op, link);
        TAILQ_INSERT_TAIL(over, op, link);
    }
}

static bool progress_inside_mpi(link_t *link, gpucoll_p2p_list_t *over)
{
    const bool is_broken = gpucoll_error_state_is_broken(link->team.error_state);

    if (is_broken) {
        fail_waiting(link, &link->waiting[false], over);
        fail_waiting(link, &link->waiting[true], over);
    }
    bool is_active = follow_signals(link);

    is_active |= gpucoll_transfer_queue_progress(link->queue, true);
    collect(link, &link->posted[false], over);
    collect(link, &link->posted[true], over);
    if (!awaits_signal(link) && gpucoll_transfer_queue_is_idle(link->queue) &&
        (STAILQ_EMPTY(&link->early_wishes) || is_broken)) {
        destroy_link(link);
    }
    return is_active;
}

bool gpucoll_p2p_remote_progress(bool inside_mpi, gpucoll_p2p_list_t *over)
{
    bool is_active = false;

    for (link_t *link = LIST_FIRST(&links), *next; link != NULL; link = next) {
        next = LIST_NEXT(link, in_all);
        is_active |= inside_mpi ? progress_inside_mpi(link, over)
                                : gpucoll_transfer_queue_progress(link->queue, false);
    }
    return is_active;
}

void gpucoll_p2p_remote_abort(gpucoll_status_t status)
{
    link_t *link;

    LIST_FOREACH (link, &links, in_all) {
        gpucoll_error_state_break(link->team.error_state, status);
    }
}

void gpucoll_p2p_remote_close(void)
{
    LIST_INIT(&links);
}
