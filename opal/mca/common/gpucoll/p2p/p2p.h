/*
 * Moves the data of point-to-point messages that MPI has matched. In place of its data a sender
 * sends a descriptor, which the MPI layer gives to the receive that it matches.
 *
 *   on a node       the descriptor names a slot of the sender's outbox (outbox.h)
 *   between nodes   it names the send, and the receiver asks for a transfer (remote.h)
 *
 * An op is one end of a message. Its owner begins it, and then either starts or ends it. It is
 * ordered after the legacy stream as that was at its beginning, goes on inside MPI calls and on a
 * thread, and is handed back under opal_progress. These calls are safe on any thread, and on
 * one that is inside the PML.
 */
#ifndef GPUCOLL_P2P_P2P_H
#define GPUCOLL_P2P_P2P_H

#include <sys/queue.h>

#include "opal/mca/common/gpucoll/memory/import.h"
#include "opal/mca/common/gpucoll/memory/loan.h"
#include "opal/mca/common/gpucoll/observe/observe.h"
#include "opal/mca/common/gpucoll/plan/model.h"
#include "opal/mca/common/gpucoll/transfer/transfer.h"

enum {
    /* A standard send of up to so much completes without its receiver, as Open MPI's own does. */
    GPUCOLL_P2P_EAGER_BYTES = 8 << 10,
    GPUCOLL_P2P_PIECES = 4, /* of a message, on their way at once */
};

typedef struct __attribute__((packed)) gpucoll_p2p_descriptor {
    uint64_t bytes;
    uint64_t outbox; /* its segment's id; 0: the receiver has to ask */
    uint32_t name;   /* the slot's index, or else what to ask for */
} gpucoll_p2p_descriptor_t;

/* Between the ends of a message without a slot: the receiver's wish, and the sender's answer. */
typedef struct gpucoll_p2p_signal {
    uint64_t bytes;
    uint32_t name;
    uint32_t is_answer;
} gpucoll_p2p_signal_t;

/* Another process, or this one. It starts zeroed but for the first field, and outlives its ops. */
typedef struct gpucoll_p2p_peer {
    gpucoll_process_t process; /* 0 unless it shares memory with this one */

    /* Private. */
    _Atomic uint8_t takes; /* gpucoll_takes_t, as it answered last */
    const struct gpucoll_outbox_view *outbox;
    unsigned unreceived; /* of the sends to it that are over */
    unsigned refusals;   /* so many more of its messages are asked for in host memory */
    unsigned backoff;
    uint64_t checked; /* by the watchdog */
    bool is_lost;
} gpucoll_p2p_peer_t;

typedef struct gpucoll_p2p_op gpucoll_p2p_op_t;
typedef TAILQ_HEAD(gpucoll_p2p_list, gpucoll_p2p_op) gpucoll_p2p_list_t;

typedef enum gpucoll_p2p_state {
    GPUCOLL_P2P_BEGUN,
    GPUCOLL_P2P_QUEUED, /* behind the legacy stream, or behind other receives */
    GPUCOLL_P2P_ACTIVE,
    GPUCOLL_P2P_PARKED, /* a send that is not polled until its receiver comes */
    GPUCOLL_P2P_REMOTE,
    GPUCOLL_P2P_OVER,
} gpucoll_p2p_state_t;

/* What an op keeps while its pieces pass through an outbox. */
typedef struct gpucoll_p2p_pieces {
    struct gpucoll_outbox_slot *slot;
    uint64_t cursor;  /* bytes that are dealt with */
    uint32_t started; /* pieces whose copy has begun */
    uint32_t copied;
    uint64_t marks[GPUCOLL_P2P_PIECES];
    gpucoll_peer_memory_t mapping; /* of the latest piece's memory */
    bool is_time_sliced;

    /* A send's. */
    gpucoll_loan_t loan;
    uint32_t given_back; /* pieces */
    uint64_t reserved;   /* host scratch for all of it, if it is eager */
    int64_t offered_ns;
    bool is_eager;
    bool has_offered_gpu;

    /* A receive's. */
    const struct gpucoll_outbox_view *outbox;
    bool has_claimed;
    bool takes_gpu;
    bool has_dropped_mapping;
} gpucoll_p2p_pieces_t;

struct gpucoll_p2p_op {
    /* Its owner sets these before it begins. A receive's peer and rank may wait until it starts. */
    gpucoll_block_t block;
    gpucoll_memory_attributes_t memory;
    bool sends;
    bool is_synchronous;
    bool is_persistent;
    gpucoll_p2p_peer_t *peer;
    void *comm; /* for the settings' `connect` */
    int rank;
    int tag;                     /* only for reports */
    gpucoll_activity_t activity; /* likewise; its owner begins and ends that */
    /* Under opal_progress, once nothing uses the op or its block. */
    void (*finished)(gpucoll_p2p_op_t *op);

    /* Its outcome. */
    gpucoll_failure_t failure;
    gpucoll_path_t path;              /* without an algorithm if nothing was moved */
    gpucoll_status_t fallback_reason; /* why it took host memory, where it should not have to */

    /* Private. */
    TAILQ_ENTRY(gpucoll_p2p_op) in_all;
    TAILQ_ENTRY(gpucoll_p2p_op) link;
    _Atomic(gpucoll_p2p_state_t) state;
    struct gpucoll_p2p_device *device;
    uint64_t legacy_mark;
    gpucoll_p2p_descriptor_t descriptor;
    atomic_bool is_staged;
    bool is_copy; /* between a GPU and host memory of this process */
    gpucoll_p2p_pieces_t pieces;
    gpucoll_transfer_t transfer;
    gpucoll_p2p_signal_t signal;
    gpucoll_oob_request_t request;
    gpucoll_p2p_op_t *next_to_cancel;
};

typedef struct gpucoll_p2p_settings {
    const gpucoll_model_t *model;
    const gpucoll_topology_t *topology; /* may be NULL */
    bool follows_legacy;                /* or else the program synchronizes before each call */
    bool map_buffers;
    bool map_at_once;
    /* Describes a team for transfers on that communicator. Its out-of-band context is malloc's. */
    void (*connect)(void *comm, gpucoll_team_params_t *params);
    /* Whether a call waits for it. On any thread, while the op is not over. */
    bool (*is_awaited)(gpucoll_p2p_op_t *op);
    /* After a time-out, for a receive that has not started: its owner is to start or end it soon.
     */
    void (*cancel)(gpucoll_p2p_op_t *op);
} gpucoll_p2p_settings_t;

/* Between the engine's opening and its closing. It takes nothing before the first op. */
GPUCOLL_EXPORT void gpucoll_p2p_open(const gpucoll_p2p_settings_t *settings);
GPUCOLL_EXPORT void gpucoll_p2p_close(void);
/* Whether this process's sends and receives take GPU memory. */
GPUCOLL_EXPORT bool gpucoll_p2p_is_open(void);

/* As gpucoll_is_host_memory, and as gpucoll_block_locate for the op's block, but often sooner. */
GPUCOLL_EXPORT bool gpucoll_p2p_is_on_host(uint64_t address);
GPUCOLL_EXPORT gpucoll_status_t gpucoll_p2p_locate(gpucoll_p2p_op_t *op);
/* For when the program may free a pending op's buffer, as after it has freed the request. */
GPUCOLL_EXPORT void gpucoll_p2p_forget_buffers(void);

/* `marked` is the context of an op that this MPI call has begun before, or NULL. */
GPUCOLL_EXPORT void gpucoll_p2p_begin(gpucoll_p2p_op_t *op, const gpucoll_context_t *marked);

/* Whether the legacy stream has got to its place. */
GPUCOLL_EXPORT bool gpucoll_p2p_is_ready(gpucoll_p2p_op_t *op);

/*
 * Gives a send a slot, and describes it. False if its peer is on another node, or there is no room.
 * Where no fence ends the job, the process `outlasts` a send that completed before its receive.
 */
GPUCOLL_EXPORT bool gpucoll_p2p_offer(gpucoll_p2p_op_t *op, bool outlasts,
                                      gpucoll_p2p_descriptor_t *descriptor);
/* Describes a send that has no slot. It then completes only once its receiver has asked for it. */
GPUCOLL_EXPORT void gpucoll_p2p_name(gpucoll_p2p_op_t *op, gpucoll_p2p_descriptor_t *descriptor);

/* A send, whose descriptor is on its way, or a receive, which takes what it has room for. */
GPUCOLL_EXPORT void gpucoll_p2p_start(gpucoll_p2p_op_t *op,
                                      const gpucoll_p2p_descriptor_t *descriptor);
/* Or else copies between its block and so much packed data in host memory. */
GPUCOLL_EXPORT void gpucoll_p2p_start_copy(gpucoll_p2p_op_t *op, void *data, uint64_t bytes);
/* The same for all of a send's, and it waits for that. It calls no `finished`. */
GPUCOLL_EXPORT void gpucoll_p2p_stage(gpucoll_p2p_op_t *op, void *data);
/* One that has nothing to move, or whose descriptor could not be sent. */
GPUCOLL_EXPORT void gpucoll_p2p_end(gpucoll_p2p_op_t *op);

#endif
