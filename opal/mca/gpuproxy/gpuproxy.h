/*
 * The gpuproxy framework: how bytes get from one rank's GPU to another's.
 *
 * A component's functions may be called from any thread, one at a time for each endpoint, and must
 * not call into Open MPI. Operations on an endpoint take effect in the order they were posted.
 */
#ifndef GPUCOLL_GPUPROXY_H
#define GPUCOLL_GPUPROXY_H

#include "opal_config.h"

#include "opal/mca/mca.h"

#include "opal/mca/common/gpucoll/cuda/context.h"
#include "opal/mca/common/gpucoll/memory/region.h"

enum { GPUPROXY_MESSAGE_BYTES = 128, GPUPROXY_TOPICS = 16 };

typedef struct gpuproxy_module gpuproxy_module_t;

/* What a process publishes so that others can connect to it. */
typedef struct gpuproxy_address {
    gpucoll_process_t process;
    bool on_this_node;
} gpuproxy_address_t;

/* What a process publishes so that others can reach its memory. */
typedef gpucoll_region_t gpuproxy_key_t;

/* A component's endpoint starts with this. */
typedef struct gpuproxy_endpoint {
    const gpuproxy_module_t *module;
} gpuproxy_endpoint_t;

/* A peer's registered memory, as one of our contexts reaches it. */
typedef struct gpuproxy_remote {
    gpucoll_context_t *context;
    uint64_t mapped; /* where kernels can load and store it; 0 if only the operations below can */
    void *handle;    /* the component's */
} gpuproxy_remote_t;

struct gpuproxy_module {
    const char *name;

    /* GPUCOLL_ERR_UNREACHABLE lets the next component try. Disconnecting flushes. */
    gpucoll_status_t (*connect)(const gpuproxy_address_t *peer, gpuproxy_endpoint_t **endpoint);
    void (*disconnect)(gpuproxy_endpoint_t *endpoint);

    gpucoll_status_t (*register_memory)(uint64_t address, uint64_t bytes, gpuproxy_key_t *key);
    void (*deregister_memory)(gpuproxy_key_t key);
    gpucoll_status_t (*attach)(gpuproxy_endpoint_t *endpoint, gpucoll_context_t *context,
                               gpuproxy_key_t key, gpuproxy_remote_t *remote);
    void (*detach)(gpuproxy_remote_t *remote);

    /* The local buffer is in use until a flush. */
    gpucoll_status_t (*put)(gpuproxy_endpoint_t *endpoint, const gpuproxy_remote_t *remote,
                            uint64_t offset, uint64_t local, uint64_t bytes);
    gpucoll_status_t (*get)(gpuproxy_endpoint_t *endpoint, const gpuproxy_remote_t *remote,
                            uint64_t offset, uint64_t local, uint64_t bytes);

    /* Stores a 64-bit value once earlier puts are visible at the peer. */
    gpucoll_status_t (*signal)(gpuproxy_endpoint_t *endpoint, const gpuproxy_remote_t *remote,
                               uint64_t offset, uint64_t value);

    /* Never waits: GPUCOLL_BUSY until all that was posted is complete at both ends. */
    gpucoll_status_t (*flush)(gpuproxy_endpoint_t *endpoint);

    /* An active message, ordered only with others; GPUCOLL_BUSY if it has to be sent again. */
    gpucoll_status_t (*send)(gpuproxy_endpoint_t *endpoint, unsigned topic, const void *payload,
                             size_t bytes);
};

typedef struct gpuproxy_component {
    mca_base_component_t version;
    mca_base_component_data_t data;
    int priority;
    const gpuproxy_module_t *module;
} gpuproxy_component_t;

#define GPUPROXY_BASE_VERSION_1_0_0 OPAL_MCA_BASE_VERSION_2_1_0("gpuproxy", 1, 0, 0)

#endif
