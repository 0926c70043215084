/*
 * How operations become calls into UCX.
 *
 * Carried in messages, all arrives in order: a put's last fragment bears its notice, and the reply
 * to a flush proves that what went before has landed.
 *
 * UCX's own puts are ordered with nothing, not even by a fence if they take another lane than
 * messages do. So a flush follows the put, and the notice or signal is held until that is done.
 * Later puts and gets go ahead meanwhile.
 *
 * That flush shows only that the peer's NIC has the data, which may reach a GPU later than a signal
 * reaches the host. So a plain put to GPU memory ends with a read, which pushes it ahead on the
 * peer's bus. Whoever gets a notice makes that read itself.
 */
#include "opal/mca/gpuproxy/ucx/gpuproxy_ucx.h"

#include <string.h>
#include <sys/param.h>

enum {
    MOST_FRAGMENTS_AT_ONCE = 3,
    MOST_BYTES_ASKED_FOR = 4 * UCX_FRAGMENT_BYTES, /* the target holds a copy of them */
};

static void add(ucx_endpoint_t *endpoint, ucx_kind_t kind, ucx_fragment_t draft)
{
    ucx_fragment_t *fragment = &endpoint->fragments[endpoint->newest % UCX_FRAGMENTS];

    *fragment = draft;
    fragment->endpoint = endpoint;
    fragment->header.kind = kind;
    fragment->header.sequence = endpoint->newest++;
    fragment->header.endpoint = endpoint->id;
    if (fragment->held) {
        endpoint->fragments_held++;
    } else {
        ucx_fragment_launch(fragment);
    }
}

void ucx_fragments_send_handshake(ucx_endpoint_t *endpoint)
{
    add(endpoint, UCX_FLUSH, (ucx_fragment_t){0});
}

/* One fragment for the whole operation. */
static ucx_fragment_t draft_of(gpuproxy_operation_t *operation)
{
    ucx_fragment_t draft = {.operation = operation, .header.value = operation->value, .last = true};

    if (operation->verb != GPUPROXY_FLUSH && operation->verb != GPUPROXY_SEND) {
        draft.header.memory = ((const ucx_remote_t *)operation->remote->handle)->id;
        draft.header.address = operation->remote->address + operation->offset;
    }
    if (operation->verb != GPUPROXY_FLUSH && operation->verb != GPUPROXY_SIGNAL) {
        draft.local = operation->local;
        draft.bytes = operation->bytes;
    }
    return draft;
}

static const ucx_kind_t kinds[] = {
    [GPUPROXY_PUT] = UCX_WRITE,   [GPUPROXY_PUT_NOTICE] = UCX_WRITE_NOTICE,
    [GPUPROXY_GET] = UCX_READ,    [GPUPROXY_SIGNAL] = UCX_SIGNAL,
    [GPUPROXY_FLUSH] = UCX_FLUSH, [GPUPROXY_SEND] = UCX_MESSAGE,
};

/* These two return whether the operation is all issued. */

static bool issue_by_messages(ucx_endpoint_t *endpoint, gpuproxy_operation_t *operation)
{
    ucx_fragment_t draft = draft_of(operation);
    const uint64_t done = endpoint->super.issued_bytes;
    const uint64_t left = draft.bytes - done;
    ucx_kind_t kind = kinds[operation->verb];

    draft.local += done;
    draft.header.address += done;
    draft.bytes = MIN(left, UCX_FRAGMENT_BYTES);
    draft.last = draft.bytes == left;
    endpoint->super.issued_bytes = draft.last ? 0 : done + draft.bytes;
    if (kind == UCX_READ) {
        draft.header.value = draft.bytes;
        endpoint->bytes_asked_for += draft.bytes;
    } else if (kind == UCX_WRITE_NOTICE && !draft.last) {
        kind = UCX_WRITE;
    }
    add(endpoint, kind, draft);
    return draft.last;
}

static bool issue_by_rma(ucx_endpoint_t *endpoint, gpuproxy_operation_t *operation)
{
    const bool behind_held = endpoint->fragments_held > 0;
    ucx_fragment_t draft = draft_of(operation);
    ucx_fragment_t flush = {.operation = operation, .by_rma = true};
    ucx_kind_t kind = kinds[operation->verb];

    draft.by_rma = kind != UCX_MESSAGE;
    if (kind == UCX_WRITE_NOTICE) {
        draft.last = false;
        add(endpoint, UCX_WRITE, draft);
        add(endpoint, UCX_FLUSH, flush);
        /* With no data, it is only the notice. */
        draft = (ucx_fragment_t){
            .operation = operation, .header.value = operation->value, .held = true, .last = true};
    } else if (kind == UCX_WRITE && draft.bytes > 0 &&
               ((const ucx_remote_t *)operation->remote->handle)->is_on_gpu) {
        draft.last = false;
        add(endpoint, UCX_WRITE, draft);
        add(endpoint, UCX_FLUSH, flush);
        kind = UCX_READ_BACK;
        draft = (ucx_fragment_t){.operation = operation,
                                 .header.address = draft.header.address + draft.bytes - 1,
                                 .by_rma = true,
                                 .held = true,
                                 .last = true};
    } else if (kind == UCX_SIGNAL) {
        flush.held = behind_held;
        add(endpoint, UCX_FLUSH, flush);
        draft.held = true;
    } else if (kind == UCX_FLUSH || kind == UCX_MESSAGE) {
        draft.held = behind_held;
    }
    add(endpoint, kind, draft);
    return true;
}

static bool has_room(const ucx_endpoint_t *endpoint)
{
    return endpoint->newest - endpoint->oldest + MOST_FRAGMENTS_AT_ONCE <= UCX_FRAGMENTS &&
           endpoint->bytes_asked_for < MOST_BYTES_ASKED_FOR;
}

/* Nothing is issued before the handshake ends: UCX may reorder what waits for a connection. */
static void issue(ucx_endpoint_t *endpoint)
{
    gpuproxy_endpoint_t *super = &endpoint->super;
    const bool by_rma = ucx_port_of(endpoint)->uses_rma;

    while (super->unissued != NULL && super->status == GPUCOLL_OK && has_room(endpoint)) {
        if ((by_rma ? issue_by_rma : issue_by_messages)(endpoint, super->unissued)) {
            super->unissued = super->unissued->next;
        }
    }
}

/* Returns whether any was done. */
static bool retire(ucx_endpoint_t *endpoint)
{
    const uint32_t before = endpoint->oldest;

    for (; endpoint->oldest != endpoint->newest && !endpoint->broken; endpoint->oldest++) {
        ucx_fragment_t *fragment = &endpoint->fragments[endpoint->oldest % UCX_FRAGMENTS];

        if (fragment->held) {
            fragment->held = false;
            endpoint->fragments_held--;
            ucx_fragment_launch(fragment);
        }
        if (fragment->leaving || fragment->awaits_reply || endpoint->broken) {
            break;
        }
        endpoint->bytes_asked_for -= fragment->bytes - ucx_fragment_data_bytes(fragment);
        if (fragment->operation == NULL) {
            endpoint->connected = true;
            endpoint->super.status = GPUCOLL_OK;
        } else if (fragment->last) {
            gpuproxy_endpoint_complete_first(&endpoint->super);
            endpoint->super.port->completions++;
        }
    }
    return endpoint->oldest != before;
}

bool ucx_fragments_advance(ucx_endpoint_t *endpoint)
{
    bool any = retire(endpoint);

    for (bool again = true; again && endpoint->super.unissued != NULL; any |= again) {
        issue(endpoint);
        again = retire(endpoint);
    }
    return any;
}

void ucx_fragments_on_reply(ucx_port_t *port, const ucx_header_t *header, const void *data,
                            size_t bytes)
{
    ucx_endpoint_t *endpoint =
        ucx_table_find(&port->endpoints, header->endpoint, offsetof(ucx_endpoint_t, id));

    if (endpoint == NULL || endpoint->broken) {
        return;
    }
    ucx_fragment_t *fragment = &endpoint->fragments[header->sequence % UCX_FRAGMENTS];

    if (header->kind == UCX_REJECT) {
        gpucoll_explain("the peer refused a transfer outside its registered memory");
        ucx_endpoint_fail(endpoint);
    } else if (header->kind != UCX_REPLY || !fragment->awaits_reply ||
               header->sequence != fragment->header.sequence || bytes != fragment->bytes) {
        gpucoll_explain("the peer answered what was not asked");
        ucx_endpoint_fail(endpoint);
    } else {
        if (bytes > 0) {
            memcpy((void *)fragment->local, data, bytes);
        }
        fragment->awaits_reply = false;
    }
}
