/* Registration and keys. Nothing asks for relaxed ordering, since signals and flags need order. */
#include "opal/mca/gpuproxy/verbs/gpuproxy_verbs.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

enum { FULL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

typedef struct opaque_key {
    uint64_t port; /* its name */
    uint32_t key;
    uint32_t on_gpu;
} opaque_key_t;

static gpucoll_status_t pin(verbs_port_t *port, uint64_t address, uint64_t bytes, unsigned access,
                            struct ibv_mr **region)
{
    *region = ibv_reg_mr_iova2(port->domain, (void *)address, bytes, address, access);
    if (*region == NULL) {
        return gpucoll_fail(GPUCOLL_ERR_NETWORK,
                            "%s cannot register %" PRIu64 " bytes of host memory: %m%s",
                            port->super.device, bytes, errno == ENOMEM ? " (see ulimit -l)" : "");
    }
    return GPUCOLL_OK;
}

static gpucoll_status_t pin_dma_buf(verbs_port_t *port, uint64_t address, uint64_t bytes,
                                    struct ibv_mr **region)
{
    const uint64_t page = (uint64_t)getpagesize();
    const uint64_t offset = address % page;
    int descriptor;

    GPUCOLL_TRY(GPUCOLL_CUDA(cuMemGetHandleForAddressRange, &descriptor, address - offset,
                             roundup(offset + bytes, page), CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD,
                             0));
    *region = ibv_reg_dmabuf_mr(port->domain, offset, bytes, address, descriptor, FULL_ACCESS);
    const gpucoll_status_t status =
        *region != NULL ? GPUCOLL_OK : gpucoll_fail_system("ibv_reg_dmabuf_mr");

    close(descriptor);
    return status;
}

/* With the nvidia-peermem module, an ordinary registration takes GPU memory. */
static gpucoll_status_t pin_gpu(verbs_port_t *port, uint64_t address, uint64_t bytes,
                                struct ibv_mr **region)
{
    char why_not[GPUCOLL_MESSAGE_BYTES];

    if (pin_dma_buf(port, address, bytes, region) == GPUCOLL_OK) {
        return GPUCOLL_OK;
    }
    snprintf(why_not, sizeof why_not, "%s", gpucoll_explanation());
    *region = ibv_reg_mr(port->domain, (void *)address, bytes, FULL_ACCESS);
    if (*region == NULL) {
        return gpucoll_fail(GPUCOLL_ERR_NETWORK,
                            "%s cannot register GPU memory as peer memory (%m) or as dma-buf (%s)",
                            port->super.device, why_not);
    }
    return GPUCOLL_OK;
}

gpucoll_status_t verbs_register_memory(gpuproxy_port_t *super, uint64_t address, uint64_t bytes,
                                       const gpucoll_context_t *context,
                                       gpuproxy_memory_t **registered)
{
    verbs_port_t *port = (verbs_port_t *)super;
    struct ibv_mr *region;

    GPUCOLL_TRY(context != NULL ? pin_gpu(port, address, bytes, &region)
                                : pin(port, address, bytes, FULL_ACCESS, &region));
    const opaque_key_t opaque = {port->address.name, region->rkey, context != NULL};
    verbs_memory_t *memory = malloc(sizeof *memory);

    if (memory == NULL) {
        ibv_dereg_mr(region);
        return gpucoll_fail_no_memory();
    }
    *memory = (verbs_memory_t){
        .super.key = {.address = address, .bytes = bytes, .opaque_bytes = sizeof opaque},
        .region = region};
    memcpy(memory->super.key.opaque, &opaque, sizeof opaque);
    *registered = &memory->super;
    return GPUCOLL_OK;
}

void verbs_deregister_memory(gpuproxy_port_t *super, gpuproxy_memory_t *memory)
{
    (void)super;
    ibv_dereg_mr(((verbs_memory_t *)memory)->region);
    free(memory);
}

gpucoll_status_t verbs_attach(gpuproxy_endpoint_t *super, gpucoll_context_t *context,
                              const gpuproxy_key_t *key, gpuproxy_remote_t *remote)
{
    opaque_key_t opaque;

    memcpy(&opaque, key->opaque, sizeof opaque);
    if (key->opaque_bytes != sizeof opaque || key->bytes > UINT64_MAX - key->address ||
        opaque.port != ((verbs_endpoint_t *)super)->peer.name) {
        return gpucoll_fail(GPUCOLL_ERR_UNREACHABLE, "the key is not one of this peer's port");
    }
    const uint64_t handle =
        opaque.key | VERBS_REMOTE_VALID | (opaque.on_gpu ? VERBS_REMOTE_ON_GPU : 0);

    *remote = (gpuproxy_remote_t){
        .context = context, .address = key->address, .bytes = key->bytes, .handle = (void *)handle};
    return GPUCOLL_OK;
}

void verbs_detach(gpuproxy_remote_t *remote)
{
    (void)remote;
}

/* On pages of its own, since registering pins whole pages. */
gpucoll_status_t verbs_buffer_create(verbs_port_t *port, size_t bytes, unsigned access,
                                     struct ibv_mr **buffer)
{
    const size_t page = (size_t)getpagesize();
    void *memory = aligned_alloc(page, roundup(bytes, page));

    if (memory == NULL) {
        return gpucoll_fail_no_memory();
    }
    const gpucoll_status_t status =
        pin(port, (uintptr_t)memset(memory, 0, bytes), bytes, access, buffer);

    if (status != GPUCOLL_OK) {
        free(memory);
    }
    return status;
}

void verbs_buffer_destroy(struct ibv_mr *buffer)
{
    if (buffer != NULL) {
        void *memory = buffer->addr;

        ibv_dereg_mr(buffer);
        free(memory);
    }
}
