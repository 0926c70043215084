#include "opal/mca/common/gpucoll/p2p/remote.h"

#include <stdlib.h>
#include <sys/param.h>

#include "opal/mca/common/gpucoll/memory/reserve.h"
#include "opal/mca/common/gpucoll/memory/wire.h"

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
    gpucoll_context_t *context; /* the queue's */
    gpucoll_p2p_list_t offered; /* sends that have not been asked for */
    gpucoll_p2p_list_t posted[2];
    gpucoll_oob_request_t request; /* for what the rank wants next */
    gpucoll_p2p_descriptor_t wanted;
    bool is_asked;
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
    TAILQ_INIT(&link->offered);
    TAILQ_INIT(&link->posted[false]);
    TAILQ_INIT(&link->posted[true]);
    LIST_INSERT_HEAD(&links, link, in_all);
    return link;
}

static void destroy_link(link_t *link)
{
    void *oob_context = link->team.params.oob_context;

    LIST_REMOVE(link, in_all);
    gpucoll_transfer_queue_destroy(link->queue);
    /* Only after a failure is a request still awaited. */
    if (gpucoll_team_withdraw(&link->team, &link->request)) {
        gpucoll_team_destroy(&link->team);
        free(oob_context);
        free(link);
    }
}

static void post_transfer(link_t *link, gpucoll_p2p_op_t *op, uint64_t bytes)
{
    gpucoll_memory_attributes_t memory = op->memory;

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
    if (op->sends) {
        TAILQ_INSERT_TAIL(&link->offered, op, link);
        return;
    }
    op->wanted = op->descriptor;
    op->wanted.bytes = MIN(op->descriptor.bytes, op->block.bytes);
    gpucoll_error_state_note(link->team.error_state,
                             gpucoll_team_send(&link->team, GPUCOLL_OOB_TAG_REQUEST, op->rank,
                                               &op->wanted, sizeof op->wanted, &op->request));
    post_transfer(link, op, op->wanted.bytes);
}

/* GPUCOLL_OK once the rank has asked for a send. */
static gpucoll_status_t listen_for_request(link_t *link)
{
    if (link->is_asked) {
        return GPUCOLL_OK;
    }
    if (link->request.request == NULL) {
        GPUCOLL_TRY(gpucoll_team_receive(&link->team, GPUCOLL_OOB_TAG_REQUEST, link->rank,
                                         &link->wanted, sizeof link->wanted, &link->request));
    }
    GPUCOLL_TRY(gpucoll_team_test(&link->team, &link->request));
    link->is_asked = true;
    return GPUCOLL_OK;
}

/* Returns whether it has posted one. What is wanted may still be behind the legacy stream. */
static bool answer_request(link_t *link)
{
    const gpucoll_status_t status = listen_for_request(link);
    gpucoll_p2p_op_t *op = status == GPUCOLL_OK ? TAILQ_FIRST(&link->offered) : NULL;

    gpucoll_error_state_note(link->team.error_state, status);
    while (op != NULL && op->descriptor.name != link->wanted.name) {
        op = TAILQ_NEXT(op, link);
    }
    if (op != NULL) {
        link->is_asked = false;
        TAILQ_REMOVE(&link->offered, op, link);
        post_transfer(link, op, MIN(link->wanted.bytes, op->block.bytes));
    }
    return op != NULL;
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
    const gpucoll_error_state_t *error_state = link->team.error_state;
    bool is_active = false;

    if (gpucoll_error_state_is_broken(error_state)) {
        gpucoll_p2p_op_t *op;

        TAILQ_FOREACH (op, &link->offered, link) {
            gpucoll_failure_record(&op->failure, gpucoll_error_state_status(error_state));
        }
        TAILQ_CONCAT(over, &link->offered, link);
    }
    while (!TAILQ_EMPTY(&link->offered) && answer_request(link)) {
        is_active = true;
    }
    is_active |= gpucoll_transfer_queue_progress(link->queue, true);
    collect(link, &link->posted[false], over);
    collect(link, &link->posted[true], over);
    if (TAILQ_EMPTY(&link->offered) && gpucoll_transfer_queue_is_idle(link->queue) &&
        (!link->is_asked || gpucoll_error_state_is_broken(error_state))) {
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
