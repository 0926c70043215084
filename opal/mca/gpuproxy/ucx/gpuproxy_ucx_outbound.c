/*
 * The outbound worker. Whoever has it hands fragments to UCX, and notes how they end.
 *
 * Sending over TCP copies the data inside a system call. So a long fragment lends the worker to a
 * thread, and all fragments queue for that until it falls asleep. It only calls UCX and marks
 * fragments as done: operations and endpoints change their status in the port's own calls.
 */
#include "opal/mca/gpuproxy/ucx/gpuproxy_ucx.h"

#include <sched.h>
#include <stdio.h>

enum { QUEUE_LENGTH = 2 * UCX_FRAGMENTS };

typedef struct ucx_sender {
    ucx_helper_t helper;
    bool has_worker; /* changes only while it sleeps */
    atomic_uint queued;
    atomic_uint sent;
    ucx_fragment_t *queue[QUEUE_LENGTH];
    SLIST_HEAD(, ucx_endpoint) broken_endpoints; /* while it had the worker */
} ucx_sender_t;

static bool is_lent(const ucx_port_t *port)
{
    return port->sender != NULL && port->sender->has_worker;
}

static void show_failure(ucx_endpoint_t *endpoint)
{
    endpoint->super.status = GPUCOLL_ERR_NETWORK;
    gpuproxy_endpoint_set_busy(&endpoint->super, true);
}

void ucx_endpoint_fail(ucx_endpoint_t *endpoint)
{
    ucx_port_t *port = ucx_port_of(endpoint);

    if (endpoint->broken) {
        return;
    }
    snprintf(endpoint->super.explanation, sizeof endpoint->super.explanation, "%s",
             gpucoll_explanation());
    endpoint->broken = true;
    if (is_lent(port)) {
        SLIST_INSERT_HEAD(&port->sender->broken_endpoints, endpoint, next_broken);
        port->sender->helper.dismissed = true;
    } else {
        show_failure(endpoint);
    }
}

/* Another thread may retire the fragment as soon as it has left. */
static void note_outcome(ucx_fragment_t *fragment, ucs_status_t status)
{
    const ucx_port_t *port = ucx_port_of(fragment->endpoint);

    if (ucx_check(status, fragment->operation != NULL ? "reach the peer" : "connect") !=
        GPUCOLL_OK) {
        ucx_endpoint_fail(fragment->endpoint);
    }
    if (is_lent(port) && ucx_fragment_data_bytes(fragment) >= UCX_LONG_FRAGMENT_BYTES) {
        port->sender->helper.needed = true;
    }
    atomic_store_explicit(&fragment->leaving, false, memory_order_release);
}

static void on_completion(void *request, ucs_status_t status, void *completed)
{
    ucx_fragment_t *fragment = completed;

    fragment->endpoint->fragments_in_ucx--;
    note_outcome(fragment, status);
    ucp_request_free(request);
}

static void *call_rma(ucx_fragment_t *fragment, const ucp_request_param_t *parameters)
{
    ucp_ep_h handle = fragment->endpoint->handle;

    if (fragment->header.kind == UCX_FLUSH) {
        return ucp_ep_flush_nbx(handle, parameters);
    }
    ucp_rkey_h key = ((const ucx_remote_t *)fragment->operation->remote->handle)->key;
    const uint64_t far = fragment->header.address;

    switch (fragment->header.kind) {
    case UCX_READ:
        return ucp_get_nbx(handle, (void *)fragment->local, fragment->bytes, far, key, parameters);
    case UCX_READ_BACK:
        return ucp_get_nbx(handle, &fragment->header.value, 1, far, key, parameters);
    case UCX_SIGNAL:
        return ucp_put_nbx(handle, &fragment->header.value, sizeof(uint64_t), far, key, parameters);
    default:
        return ucp_put_nbx(handle, (void *)fragment->local, fragment->bytes, far, key, parameters);
    }
}

static void send_fragment(ucx_fragment_t *fragment)
{
    const ucx_kind_t kind = fragment->header.kind;
    const size_t bytes = ucx_fragment_data_bytes(fragment);
    ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                      UCP_OP_ATTR_FIELD_USER_DATA |
                                                      UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                      .cb.send = on_completion,
                                      .user_data = fragment,
                                      .memory_type = UCS_MEMORY_TYPE_HOST};
    void *request;

    if (fragment->endpoint->broken) {
        return;
    }
    if (bytes > 0 && kind != UCX_MESSAGE) {
        const ucx_memory_t *memory = (const ucx_memory_t *)fragment->operation->memory;

        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
        parameters.memh = memory->handle;
        parameters.memory_type = memory->type;
    }
    if (fragment->by_rma) {
        request = call_rma(fragment, &parameters);
    } else {
        parameters.op_attr_mask |= UCP_OP_ATTR_FIELD_FLAGS;
        parameters.flags = UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_REPLY;
        fragment->awaits_reply = kind == UCX_READ || kind == UCX_FLUSH;
        request =
            ucp_am_send_nbx(fragment->endpoint->handle, UCX_MESSAGE_ID, &fragment->header,
                            sizeof fragment->header, (void *)fragment->local, bytes, &parameters);
    }
    if (UCS_PTR_IS_PTR(request)) {
        fragment->endpoint->fragments_in_ucx++;
    } else {
        note_outcome(fragment, UCS_PTR_STATUS(request));
    }
}

static bool send_next(ucx_sender_t *sender)
{
    if (sender->sent == sender->queued) {
        return false;
    }
    send_fragment(sender->queue[sender->sent % QUEUE_LENGTH]);
    sender->sent++;
    return true;
}

static bool poll_on_thread(ucx_port_t *port)
{
    return send_next(port->sender) || ucp_worker_progress(port->outbound) != 0;
}

gpucoll_status_t ucx_sender_start(ucx_port_t *port)
{
    ucx_helper_t *helper;

    GPUCOLL_TRY(
        ucx_helper_start(sizeof(ucx_sender_t), poll_on_thread, port, "gpucoll-send", &helper));
    port->sender = (ucx_sender_t *)helper;
    return GPUCOLL_OK;
}

static void take_back(ucx_sender_t *sender)
{
    sender->helper.dismissed = false;
    sender->has_worker = false;
    for (ucx_endpoint_t *endpoint; (endpoint = SLIST_FIRST(&sender->broken_endpoints)) != NULL;) {
        SLIST_REMOVE_HEAD(&sender->broken_endpoints, next_broken);
        show_failure(endpoint);
    }
    while (send_next(sender)) {
    }
}

bool ucx_sender_has_worker(ucx_port_t *port)
{
    if (is_lent(port) && !port->sender->helper.awake) {
        take_back(port->sender);
    }
    return is_lent(port);
}

void ucx_sender_recall(ucx_port_t *port)
{
    while (ucx_sender_has_worker(port)) {
        port->sender->helper.dismissed = true;
        sched_yield();
    }
}

void ucx_fragment_launch(ucx_fragment_t *fragment)
{
    ucx_port_t *port = ucx_port_of(fragment->endpoint);
    ucx_sender_t *sender = port->sender;
    const bool is_long = ucx_fragment_data_bytes(fragment) >= UCX_LONG_FRAGMENT_BYTES;

    atomic_store_explicit(&fragment->leaving, true, memory_order_relaxed);
    if (sender != NULL && sender->queued - sender->sent == QUEUE_LENGTH) {
        ucx_sender_recall(port);
    }
    const bool was_lent = ucx_sender_has_worker(port);

    if (sender == NULL || (!was_lent && !is_long)) {
        send_fragment(fragment);
        return;
    }
    sender->queue[sender->queued % QUEUE_LENGTH] = fragment;
    sender->queued++;
    if (!was_lent) {
        sender->has_worker = true;
        ucx_helper_wake(&sender->helper);
    }
}
