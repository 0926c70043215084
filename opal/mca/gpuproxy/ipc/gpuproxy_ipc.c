/*
 * Peers on this node. Their memory is mapped into ours, so kernels reach it directly; puts, gets
 * and signals are stream operations on the mapping, and active messages go to the service thread.
 */
#include "opal/mca/gpuproxy/base/base.h"

#include <stdlib.h>
#include <string.h>

#include "opal/constants.h"

#include "opal/mca/common/gpucoll/cuda/queue.h"
#include "opal/mca/common/gpucoll/memory/import.h"
#include "opal/mca/common/gpucoll/memory/service.h"

_Static_assert((int)GPUPROXY_MESSAGE_BYTES <= (int)GPUCOLL_NOTE_BYTES, "a message fits a note");

typedef struct ipc_endpoint {
    gpuproxy_endpoint_t super;
    gpucoll_process_t peer;
    gpucoll_queue_t *queue; /* while operations are posted */
} ipc_endpoint_t;

static const gpuproxy_module_t ipc_module;

static gpucoll_status_t ipc_connect(const gpuproxy_address_t *peer, gpuproxy_endpoint_t **connected)
{
    if (!peer->on_this_node) {
        return GPUCOLL_ERR_UNREACHABLE;
    }
    ipc_endpoint_t *endpoint = malloc(sizeof *endpoint);
    if (endpoint == NULL) {
        return gpucoll_fail_no_memory();
    }
    *endpoint = (ipc_endpoint_t){.super = {&ipc_module}, .peer = peer->process};
    *connected = &endpoint->super;
    return GPUCOLL_OK;
}

static gpucoll_status_t ipc_flush(gpuproxy_endpoint_t *super)
{
    ipc_endpoint_t *endpoint = (ipc_endpoint_t *)super;

    if (endpoint->queue == NULL) {
        return GPUCOLL_OK;
    }
    const gpucoll_visit_t visit = gpucoll_context_enter(endpoint->queue->context);
    const gpucoll_status_t status = GPUCOLL_CUDA(cuStreamQuery, endpoint->queue->stream);
    gpucoll_context_leave(visit);
    if (status != GPUCOLL_BUSY) {
        gpucoll_queue_give_back(endpoint->queue);
        endpoint->queue = NULL;
    }
    return status;
}

static gpucoll_status_t drain(gpuproxy_endpoint_t *endpoint)
{
    gpucoll_status_t status;

    do {
        status = ipc_flush(endpoint);
    } while (status == GPUCOLL_BUSY);
    return status;
}

static void ipc_disconnect(gpuproxy_endpoint_t *endpoint)
{
    drain(endpoint);
    free(endpoint);
}

/* The service thread exports an allocation when a peer first asks, so a key only has to name it. */
static gpucoll_status_t ipc_register_memory(uint64_t address, uint64_t bytes, gpuproxy_key_t *key)
{
    gpucoll_allocation_t allocation;

    gpucoll_pointer_classify(address, &allocation);
    if (allocation.kind != GPUCOLL_MEMORY_IPC && allocation.kind != GPUCOLL_MEMORY_VMM) {
        return gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "peers cannot map this kind of memory");
    }
    if (bytes > allocation.base + allocation.bytes - address) {
        return gpucoll_fail(GPUCOLL_ERR_BUFFER, "the memory runs past its allocation");
    }
    *key = (gpuproxy_key_t){allocation.id, address};
    return GPUCOLL_OK;
}

static void ipc_deregister_memory(gpuproxy_key_t key)
{
    (void)key;
}

static gpucoll_status_t ipc_attach(gpuproxy_endpoint_t *super, gpucoll_context_t *context,
                                   gpuproxy_key_t key, gpuproxy_remote_t *remote)
{
    gpucoll_import_t *import;
    uint64_t mapped;

    GPUCOLL_TRY(
        gpucoll_import_acquire(context, ((ipc_endpoint_t *)super)->peer, key, &import, &mapped));
    *remote = (gpuproxy_remote_t){context, mapped, import};
    return GPUCOLL_OK;
}

static void ipc_detach(gpuproxy_remote_t *remote)
{
    gpucoll_import_release(remote->handle);
}

/* One stream keeps an endpoint's operations in order. */
static gpucoll_status_t ready_queue(ipc_endpoint_t *endpoint, gpucoll_context_t *context)
{
    if (endpoint->queue != NULL && endpoint->queue->context != context) {
        GPUCOLL_TRY(drain(&endpoint->super));
    }
    return endpoint->queue != NULL ? GPUCOLL_OK : gpucoll_queue_take(context, &endpoint->queue);
}

static gpucoll_status_t copy(gpuproxy_endpoint_t *super, gpucoll_context_t *context, uint64_t to,
                             uint64_t from, uint64_t bytes)
{
    ipc_endpoint_t *endpoint = (ipc_endpoint_t *)super;

    GPUCOLL_TRY(ready_queue(endpoint, context));
    const gpucoll_visit_t visit = gpucoll_context_enter(context);
    const gpucoll_status_t status =
        GPUCOLL_CUDA(cuMemcpyAsync, to, from, bytes, endpoint->queue->stream);
    gpucoll_context_leave(visit);
    return status;
}

static gpucoll_status_t ipc_put(gpuproxy_endpoint_t *endpoint, const gpuproxy_remote_t *remote,
                                uint64_t offset, uint64_t local, uint64_t bytes)
{
    return copy(endpoint, remote->context, remote->mapped + offset, local, bytes);
}

static gpucoll_status_t ipc_get(gpuproxy_endpoint_t *endpoint, const gpuproxy_remote_t *remote,
                                uint64_t offset, uint64_t local, uint64_t bytes)
{
    return copy(endpoint, remote->context, local, remote->mapped + offset, bytes);
}

static gpucoll_status_t ipc_signal(gpuproxy_endpoint_t *super, const gpuproxy_remote_t *remote,
                                   uint64_t offset, uint64_t value)
{
    ipc_endpoint_t *endpoint = (ipc_endpoint_t *)super;

    GPUCOLL_TRY(ready_queue(endpoint, remote->context));
    const gpucoll_visit_t visit = gpucoll_context_enter(remote->context);
    const gpucoll_status_t status =
        GPUCOLL_CUDA(cuStreamWriteValue64, endpoint->queue->stream, remote->mapped + offset, value,
                     CU_STREAM_WRITE_VALUE_DEFAULT);
    gpucoll_context_leave(visit);
    return status;
}

static gpucoll_status_t ipc_send(gpuproxy_endpoint_t *super, unsigned topic, const void *payload,
                                 size_t bytes)
{
    gpucoll_message_t message = {.kind = GPUCOLL_MESSAGE_NOTE,
                                 .note = {.topic = topic, .bytes = (uint32_t)bytes}};

    if (bytes > GPUPROXY_MESSAGE_BYTES) {
        return gpucoll_fail(GPUCOLL_ERR_BUFFER, "an active message holds at most %d bytes",
                            GPUPROXY_MESSAGE_BYTES);
    }
    memcpy(message.note.payload, payload, bytes);
    return gpucoll_wire_tell(((ipc_endpoint_t *)super)->peer, &message);
}

static void deliver(gpucoll_process_t sender, const gpucoll_note_t *note)
{
    gpuproxy_base_deliver(sender, note->topic, note->payload, note->bytes);
}

static int ipc_open(void)
{
    gpucoll_service_on_note(deliver);
    return OPAL_SUCCESS;
}

static int ipc_close(void)
{
    gpucoll_service_on_note(NULL);
    return OPAL_SUCCESS;
}

static const gpuproxy_module_t ipc_module = {
    .name = "ipc",
    .connect = ipc_connect,
    .disconnect = ipc_disconnect,
    .register_memory = ipc_register_memory,
    .deregister_memory = ipc_deregister_memory,
    .attach = ipc_attach,
    .detach = ipc_detach,
    .put = ipc_put,
    .get = ipc_get,
    .signal = ipc_signal,
    .flush = ipc_flush,
    .send = ipc_send,
};

GPUCOLL_EXPORT gpuproxy_component_t mca_gpuproxy_ipc_component = {
    .version = {GPUPROXY_BASE_VERSION_1_0_0, .mca_component_name = "ipc",
                MCA_BASE_MAKE_VERSION(component, GPUCOLL_VERSION_MAJOR, GPUCOLL_VERSION_MINOR,
                                      GPUCOLL_VERSION_PATCH),
                .mca_open_component = ipc_open, .mca_close_component = ipc_close},
    .priority = 100,
    .module = &ipc_module,
};
