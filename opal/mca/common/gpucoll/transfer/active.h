/* A transfer under way: queue.c starts and ends it, and messages.c and pipeline.c advance it. */
#ifndef GPUCOLL_TRANSFER_ACTIVE_H
#define GPUCOLL_TRANSFER_ACTIVE_H

#include "opal/mca/common/gpucoll/memory/copy_queue.h"
#include "opal/mca/common/gpucoll/transfer/net_buffer.h"
#include "opal/mca/common/gpucoll/transfer/transfer.h"

/* Each half of a network buffer is cut into so many. */
enum { GPUCOLL_TRANSFER_SLOTS = 32 };

/* What the transfers of one queue share. */
typedef struct gpucoll_transfer_shared {
    gpucoll_transfer_params_t params;
    gpucoll_net_buffer_t *net_buffer;
    gpucoll_transfer_summary_t summary;
    bool inside_mpi; /* at present */
    uint64_t steps;  /* in this progress */
} gpucoll_transfer_shared_t;

/* Starts each end's first message. Data, an address or an abort message follows it. */
typedef struct gpucoll_transfer_header {
    uint64_t bytes;
    uint64_t name;
    uint32_t slot_bytes; /* 0: this end takes no flow */
    uint32_t failed;
    uint64_t unused;
} gpucoll_transfer_header_t;

typedef struct gpucoll_active gpucoll_active_t;

/* Returns false if it has to wait, and otherwise names the next step. */
typedef bool gpucoll_transfer_step_t(gpucoll_active_t *active);

struct gpucoll_active {
    gpucoll_transfer_t *transfer; /* NULL: this record is free */
    gpucoll_transfer_shared_t *shared;
    gpucoll_copy_queue_t *copies;
    bool sends;
    gpucoll_transfer_header_t *message;
    size_t message_bytes; /* that it has room for */
    bool has_pinned_message;
    gpucoll_transfer_header_t agreed;

    /* The step runs once the request is over and the mark is reached. NULL ends the transfer. */
    gpucoll_transfer_step_t *step;
    gpucoll_oob_request_t request;
    uint64_t mark;
    void *host_copy;

    uint32_t slots; /* a bit for each that it has of the network buffer */
    gpuproxy_peer_t *peer;
    gpuproxy_registration_t *registration; /* of the block, for zero copy */
    gpuproxy_flow_t *flow;
    _Atomic uint64_t filled, drained;
    uint64_t chunks_moved;
    uint64_t marks[GPUCOLL_FIFO_SLOTS];
    unsigned polls;
};

static inline bool gpucoll_active_has_failed(const gpucoll_active_t *active)
{
    return gpucoll_failure_is_set(active->transfer->failure);
}

static inline void gpucoll_active_record(const gpucoll_active_t *active, gpucoll_status_t status)
{
    gpucoll_failure_record(active->transfer->failure, status);
    gpucoll_error_state_note(active->shared->params.team->error_state, status);
}

/* Whether the first `bytes` may be moved, which in place waits for the send. */
static inline bool gpucoll_active_may_move(const gpucoll_active_t *active, uint64_t bytes)
{
    const gpucoll_transfer_t *send = active->sends ? NULL : active->transfer->in_place;

    return send == NULL || send->bytes_read >= bytes;
}

static inline uint32_t gpucoll_transfer_slot_bytes(const gpucoll_transfer_shared_t *shared)
{
    return shared->net_buffer->size.fifo_bytes / GPUCOLL_TRANSFER_SLOTS;
}

/* messages.c: the first steps of each end. */
gpucoll_transfer_step_t gpucoll_active_offer, gpucoll_active_listen;

/* pipeline.c: the first step of a flow, and the only step that may run outside an MPI call. */
gpucoll_transfer_step_t gpucoll_active_begin_flow, gpucoll_active_drive_flow;
/* Of the transfer's failure. */
void gpucoll_active_write_abort(const gpucoll_active_t *active, gpucoll_abort_message_t *message);

#endif
