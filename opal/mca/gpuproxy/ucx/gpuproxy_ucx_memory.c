/* Registered memory, ours and peers'. A key holds a checksum, its id and type, and UCX's key. */
#include "opal/mca/gpuproxy/ucx/gpuproxy_ucx.h"

#include <stdlib.h>
#include <string.h>

enum { ID_AT = UCX_CHECKSUM_BYTES, TYPE_AT = ID_AT + sizeof(uint64_t), PACKED_AT };

static gpucoll_status_t make_key(const ucx_port_t *port, ucx_memory_t *memory)
{
    gpuproxy_key_t *key = &memory->super.key;
    void *packed;
    size_t bytes;

    GPUCOLL_TRY(
        ucx_check(ucp_rkey_pack(port->context, memory->handle, &packed, &bytes), "pack a key"));
    const bool fits = bytes <= sizeof key->opaque - PACKED_AT;

    if (fits) {
        memcpy(key->opaque + ID_AT, &memory->id, sizeof memory->id);
        key->opaque[TYPE_AT] = memory->type;
        memcpy(key->opaque + PACKED_AT, packed, bytes);
        key->opaque_bytes = PACKED_AT + bytes;
        ucx_checksum_write(key->opaque, key->opaque_bytes);
    }
    ucp_rkey_buffer_release(packed);
    return fits ? GPUCOLL_OK
                : gpucoll_fail(GPUCOLL_ERR_NETWORK, "UCX's key of %zu bytes is too long", bytes);
}

static gpucoll_status_t map(ucx_port_t *port, ucx_memory_t *memory)
{
    const ucp_mem_map_params_t parameters = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                           UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                           UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE,
                                             .address = (void *)memory->super.key.address,
                                             .length = memory->super.key.bytes,
                                             .memory_type = memory->type};
    ucp_mem_h handle;

    GPUCOLL_TRY(ucx_check(ucp_mem_map(port->context, &parameters, &handle), "register memory"));
    memory->handle = handle;
    pthread_mutex_lock(&port->memory_lock);
    ucx_table_add(&port->memories, &memory->id);
    pthread_mutex_unlock(&port->memory_lock);
    return make_key(port, memory);
}

gpucoll_status_t ucx_register_memory(gpuproxy_port_t *super, uint64_t address, uint64_t bytes,
                                     const gpucoll_context_t *context,
                                     gpuproxy_memory_t **registered)
{
    if (context != NULL && !super->takes_gpu_memory) {
        return gpucoll_fail(GPUCOLL_ERR_NETWORK, "UCX cannot reach GPU memory through %s",
                            super->device);
    }
    if (address == 0 || bytes == 0 || address + bytes < address) {
        return gpucoll_fail(GPUCOLL_ERR_NETWORK, "there is no memory to register at that address");
    }
    ucx_memory_t *memory = calloc(1, sizeof *memory);

    if (memory == NULL) {
        return gpucoll_fail_no_memory();
    }
    memory->super.key.address = address;
    memory->super.key.bytes = bytes;
    memory->type = context != NULL ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST;
    const gpucoll_status_t status = map((ucx_port_t *)super, memory);

    if (status != GPUCOLL_OK) {
        ucx_deregister_memory(super, &memory->super);
        return status;
    }
    *registered = &memory->super;
    return GPUCOLL_OK;
}

void ucx_deregister_memory(gpuproxy_port_t *super, gpuproxy_memory_t *registered)
{
    ucx_port_t *port = (ucx_port_t *)super;
    ucx_memory_t *memory = (ucx_memory_t *)registered;

    if (memory->handle != NULL) {
        pthread_mutex_lock(&port->memory_lock);
        ucx_table_remove(&port->memories, memory->id);
        pthread_mutex_unlock(&port->memory_lock);
        ucp_mem_unmap(port->context, memory->handle);
    }
    free(memory);
}

gpucoll_status_t ucx_attach(gpuproxy_endpoint_t *super, gpucoll_context_t *context,
                            const gpuproxy_key_t *key, gpuproxy_remote_t *attached)
{
    ucx_endpoint_t *endpoint = (ucx_endpoint_t *)super;

    (void)context;
    if (key->opaque_bytes <= PACKED_AT || key->opaque_bytes > sizeof key->opaque ||
        !ucx_checksum_is_valid(key->opaque, key->opaque_bytes) ||
        key->address + key->bytes < key->address) {
        return gpucoll_fail(GPUCOLL_ERR_NETWORK, "the key is not one of ucx's");
    }
    ucx_remote_t *remote = calloc(1, sizeof *remote);

    if (remote == NULL) {
        return gpucoll_fail_no_memory();
    }
    memcpy(&remote->id, key->opaque + ID_AT, sizeof remote->id);
    remote->is_on_gpu = key->opaque[TYPE_AT] != UCS_MEMORY_TYPE_HOST;
    /* A failed endpoint needs no key: its operations fail. */
    if (((ucx_port_t *)super->port)->uses_rma && super->status <= GPUCOLL_BUSY) {
        const ucs_status_t status =
            ucp_ep_rkey_unpack(endpoint->handle, key->opaque + PACKED_AT, &remote->key);

        if (status != UCS_OK) {
            free(remote);
            return ucx_check(status, "unpack a key");
        }
        LIST_INSERT_HEAD(&endpoint->remotes, remote, link);
    }
    *attached = (gpuproxy_remote_t){.address = key->address, .bytes = key->bytes, .handle = remote};
    return GPUCOLL_OK;
}

static void forget_key(ucx_remote_t *remote)
{
    LIST_REMOVE(remote, link);
    ucp_rkey_destroy(remote->key);
    remote->key = NULL;
}

void ucx_detach(gpuproxy_remote_t *attached)
{
    ucx_remote_t *remote = attached->handle;

    if (remote->key != NULL) {
        forget_key(remote);
    }
    free(remote);
}

void ucx_remotes_forget_keys(ucx_endpoint_t *endpoint)
{
    while (!LIST_EMPTY(&endpoint->remotes)) {
        forget_key(LIST_FIRST(&endpoint->remotes));
    }
}
