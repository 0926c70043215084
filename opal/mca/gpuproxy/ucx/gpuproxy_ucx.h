/*
 * Peers on other nodes, through UCP.
 *
 * On an RDMA device, puts and gets are UCX's own. Elsewhere UCX would emulate them with messages
 * whose addresses nobody checks, and acknowledge each one, so we carry them ourselves: as active
 * messages that name registered memory, which the target checks and copies.
 *
 * A port has two workers. With one, UCX would join our endpoint to a peer with the peer's to us,
 * and closing either would break the other.
 */
#ifndef GPUCOLL_GPUPROXY_UCX_H
#define GPUCOLL_GPUPROXY_UCX_H

#include "opal/mca/gpuproxy/base/base.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <ucp/api/ucp.h>

enum {
    UCX_FRAGMENT_BYTES = 256 << 10,     /* of data in one message */
    UCX_FRAGMENTS = 64,                 /* in flight on an endpoint */
    UCX_LONG_FRAGMENT_BYTES = 16 << 10, /* worth waking a thread for */
    UCX_REJECTS_KEPT = 16,
    UCX_MESSAGE_ID = 0,
};

/* What goes on the wire, before any data. */

typedef enum ucx_kind {
    UCX_MESSAGE,
    UCX_WRITE,
    UCX_WRITE_NOTICE,
    UCX_SIGNAL,
    UCX_READ,
    UCX_FLUSH,
    UCX_REPLY, /* to a read or a flush */
    UCX_REJECT,
    UCX_READ_BACK, /* only ever by UCX's own get */
} ucx_kind_t;

typedef struct ucx_header {
    uint32_t kind;
    uint32_t sequence; /* the number of the fragment that a reply is for */
    uint64_t endpoint; /* its id at the origin */
    uint64_t memory;   /* its id at the target */
    uint64_t address;
    uint64_t value; /* a topic, a notice, a signal, or the bytes to read */
} ucx_header_t;

/* table.c: ids for objects that peers name. A stale or wrong one finds nothing. */

typedef struct ucx_table {
    void *tree;
    uint64_t last_id;
} ucx_table_t;

void ucx_table_init(ucx_table_t *table);
/* Sets the id, which is a member of the object and stands for that until it is removed. */
void ucx_table_add(ucx_table_t *table, uint64_t *id);
/* The object in which that id lies at `offset`, or NULL. */
void *ucx_table_find(const ucx_table_t *table, uint64_t id, size_t offset);
void ucx_table_remove(ucx_table_t *table, uint64_t id);

/* checksum.c: UCX trusts the addresses and keys it unpacks, so ours carry a length and a hash. */

enum { UCX_CHECKSUM_BYTES = sizeof(uint64_t) };

/* The checksum is the first part of the `bytes`. */
void ucx_checksum_write(void *packed, size_t bytes);
bool ucx_checksum_is_valid(const void *packed, size_t bytes);

typedef struct ucx_port {
    gpuproxy_port_t super;
    ucp_context_h context;
    ucp_worker_h outbound;
    ucp_worker_h inbound;
    struct ucx_receiver *receiver; /* NULL if only the port's progress polls `inbound` */
    struct ucx_sender *sender;     /* NULL if `outbound` is never lent */
    bool uses_rma;                 /* UCX's own puts and gets */
    bool closing;                  /* requests are heard no more */
    bool left_a_handshake;         /* an endpoint was closed before it had connected */
    unsigned idle_polls;

    ucx_table_t endpoints;

    pthread_mutex_t memory_lock; /* memory comes and goes on another thread */
    ucx_table_t memories;

    SLIST_HEAD(, ucx_reply) replies;
    uint64_t rejected[UCX_REJECTS_KEPT]; /* peers' endpoints that are heard no more */
    unsigned rejects;
} ucx_port_t;

/* One call into UCX, for all or part of an operation. */
typedef struct ucx_fragment {
    struct ucx_endpoint *endpoint;
    gpuproxy_operation_t *operation; /* NULL for the flush that shows we are connected */
    ucx_header_t header;
    uint64_t local;
    uint64_t bytes;
    bool by_rma;
    bool held;                /* until all fragments before it are done */
    bool last;                /* of its operation */
    atomic_bool awaits_reply; /* from the target */
    atomic_bool leaving;      /* with the sender, or in UCX */
} ucx_fragment_t;

/* Operations are cut into fragments in order, and finish in order. It is busy while it has any. */
typedef struct ucx_endpoint {
    gpuproxy_endpoint_t super;
    ucp_ep_h handle; /* NULL once closed */
    uint64_t id;
    LIST_HEAD(, ucx_remote) remotes;
    atomic_bool connected;
    atomic_bool broken; /* its status may not show that yet */
    SLIST_ENTRY(ucx_endpoint) next_broken;

    uint32_t oldest;
    uint32_t newest; /* one past it */
    unsigned fragments_held;
    unsigned fragments_in_ucx;
    uint64_t bytes_asked_for;
    ucx_fragment_t fragments[UCX_FRAGMENTS];
} ucx_endpoint_t;

typedef struct ucx_memory {
    gpuproxy_memory_t super;
    uint64_t id;
    ucp_mem_h handle;
    ucs_memory_type_t type;
} ucx_memory_t;

typedef struct ucx_remote {
    LIST_ENTRY(ucx_remote) link; /* while it has a key */
    ucp_rkey_h key;
    uint64_t id;
    bool is_on_gpu;
} ucx_remote_t;

static inline gpucoll_status_t ucx_check(ucs_status_t status, const char *what)
{
    return status == UCS_OK ? GPUCOLL_OK
                            : gpucoll_fail(GPUCOLL_ERR_NETWORK, "UCX could not %s: %s", what,
                                           ucs_status_string(status));
}

static inline ucx_port_t *ucx_port_of(const ucx_endpoint_t *endpoint)
{
    return (ucx_port_t *)endpoint->super.port;
}

/* That it carries to the peer, or that UCX fetches. */
static inline size_t ucx_fragment_data_bytes(const ucx_fragment_t *fragment)
{
    return fragment->header.kind == UCX_READ && !fragment->by_rma ? 0 : fragment->bytes;
}

/* port.c */
extern const gpuproxy_module_t ucx_module;
extern int ucx_stated_threads;

/* context.c */
extern bool ucx_always_uses_rma;
/* Sets the port's context, device and flags. */
gpucoll_status_t ucx_context_open(ucx_port_t *port, const char *device);
/* UCX aborts if it finds none while it connects. */
gpucoll_status_t ucx_check_descriptors(const ucx_port_t *port);

/* memory.c */
gpucoll_status_t ucx_register_memory(gpuproxy_port_t *super, uint64_t address, uint64_t bytes,
                                     const gpucoll_context_t *context,
                                     gpuproxy_memory_t **registered);
void ucx_deregister_memory(gpuproxy_port_t *super, gpuproxy_memory_t *registered);
gpucoll_status_t ucx_attach(gpuproxy_endpoint_t *super, gpucoll_context_t *context,
                            const gpuproxy_key_t *key, gpuproxy_remote_t *attached);
void ucx_detach(gpuproxy_remote_t *attached);
void ucx_remotes_forget_keys(ucx_endpoint_t *endpoint);

/* endpoint.c */
gpucoll_status_t ucx_connect(gpuproxy_port_t *super, const void *address, size_t bytes,
                             gpuproxy_endpoint_t **connected);
void ucx_sever(gpuproxy_endpoint_t *super, const char *why);
void ucx_disconnect(gpuproxy_endpoint_t *super);
void ucx_post(gpuproxy_endpoint_t *super, gpuproxy_operation_t *batch);
/* Not from a callback. Returns whether anything finished. */
bool ucx_endpoint_advance(gpuproxy_endpoint_t *super);

/* fragments.c */
void ucx_fragments_send_handshake(ucx_endpoint_t *endpoint);
/* Retires those that are done, and launches as many as there is room for. True if any was done. */
bool ucx_fragments_advance(ucx_endpoint_t *endpoint);
void ucx_fragments_on_reply(ucx_port_t *port, const ucx_header_t *header, const void *data,
                            size_t bytes);

/* outbound.c: that worker, and the sender, a thread that borrows it. */
void ucx_fragment_launch(ucx_fragment_t *fragment);
/* With the latest explanation. Its operations fail when it next advances. */
void ucx_endpoint_fail(ucx_endpoint_t *endpoint);
gpucoll_status_t ucx_sender_start(ucx_port_t *port);
/* Takes the worker back if the thread has fallen asleep. */
bool ucx_sender_has_worker(ucx_port_t *port);
/* Takes it back now, which waits for one call into UCX. */
void ucx_sender_recall(ucx_port_t *port);

/* helper.c */

typedef struct ucx_helper {
    pthread_t thread;
    bool (*poll)(ucx_port_t *port); /* returns whether anything happened */
    ucx_port_t *port;
    sem_t wake;
    atomic_bool awake;
    atomic_bool needed;    /* it stays awake a while longer */
    atomic_bool dismissed; /* it sleeps at once */
    atomic_bool stop;
} ucx_helper_t;

/* The helper is asleep, and is the first member of `bytes` that are otherwise zeroed. */
gpucoll_status_t ucx_helper_start(size_t bytes, bool (*poll)(ucx_port_t *port), ucx_port_t *port,
                                  const char *name, ucx_helper_t **started);
/* Frees it, and also takes NULL. */
void ucx_helper_stop(ucx_helper_t *helper);
void ucx_helper_wake(ucx_helper_t *helper);

/* receiver.c: a thread for the inbound worker. */
gpucoll_status_t ucx_receiver_start(ucx_port_t *port);
/* The port's own poll of that worker. Returns whether anything happened. */
bool ucx_receiver_progress(ucx_port_t *port);
/* If so, the thread leaves the worker alone until the next such poll, and has nothing queued. */
bool ucx_receiver_rests(const ucx_port_t *port);
/* These two are for the worker's callback, on either thread. */
void ucx_receiver_note_arrival(ucx_port_t *port, size_t bytes);
void ucx_receiver_deliver(ucx_port_t *port, unsigned topic, const void *payload, size_t bytes);

/* target.c */
void ucx_target_serve(ucx_port_t *port, const ucx_header_t *header, void *data, size_t bytes,
                      ucp_ep_h origin);
void ucx_target_close(ucx_port_t *port);

#endif
