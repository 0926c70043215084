/*
 * A transfer moves one block between any two ranks of a team that spans nodes. Its two ends decide
 * the way between themselves:
 *
 *   eager       a short block travels in the first out-of-band message
 *   pipelined   a long one between GPUs is a flow through slots of a network buffer
 *   zero-copy   the same from or to the block itself, if the NIC can reach it
 *   by MPI      a long one with host memory at an end is an out-of-band message of its own
 *
 * Sends and receives between two ranks match in the order in which they were posted. A queue takes
 * any number, and starts them in that order too, a few at a time. So with several peers on one
 * queue, the earliest that is unfinished must be among the earliest at its other end.
 *
 * A queue has no lock: one thread uses it and its transfers at a time. Two queues that have a peer
 * in common must not use the same tags of a team at once.
 */
#ifndef GPUCOLL_TRANSFER_TRANSFER_H
#define GPUCOLL_TRANSFER_TRANSFER_H

#include <stdio.h>

#include "opal/mca/common/gpucoll/memory/attributes.h"
#include "opal/mca/common/gpucoll/team/team.h"
#include "opal/mca/gpuproxy/base/network.h"

/* A longer limit works, but its messages are not in pinned memory. */
enum { GPUCOLL_LONGEST_EAGER_MESSAGE = 64 << 10 };

/* What its pointers name must outlive the queue. */
typedef struct gpucoll_transfer_params {
    const gpucoll_team_t *team;
    gpucoll_context_t *context; /* in which it copies; NULL: all blocks are in host memory */
    uint64_t eager_bytes;       /* the same at both ends */
    gpucoll_oob_tag_t tag;      /* of what senders say; answers to long blocks take the other */
    bool zero_copy;             /* it may register the program's memory */

    /* These may be NULL. */
    const gpucoll_topology_t *topology;
    gpuproxy_peer_t **peers;    /* by rank: it adds those that it meets, to check on them later */
    _Atomic uint64_t *progress; /* it counts its steps there, for the watchdog */
} gpucoll_transfer_params_t;

/* The caller owns it, and leaves it and its block alone from posting until it is over. */
typedef struct gpucoll_transfer {
    gpucoll_block_t block; /* a receive's may be longer than what comes */
    gpucoll_memory_type_t memory_type;
    int rank;
    /* Transfers that share a record fail together. One that has failed still tells its peer why. */
    gpucoll_failure_t *failure;
    /* If a receive overwrites the block of a send, each names the other. Post the send first. */
    const struct gpucoll_transfer *in_place;

    uint64_t bytes; /* that were moved, once it is over */
    bool used_flow;

    /* Private. */
    struct gpucoll_transfer *next;
    uint64_t bytes_read; /* of a send: so much of its block may be overwritten */
    bool is_over;
} gpucoll_transfer_t;

/* Of all that a queue has moved. */
typedef struct gpucoll_transfer_summary {
    bool used_flow;
    bool used_zero_copy;
    gpucoll_failure_t fallback; /* why it had no network buffer, so that long blocks went by MPI */
} gpucoll_transfer_summary_t;

typedef struct gpucoll_transfer_queue gpucoll_transfer_queue_t;

/* Local, and it cannot fail. What it leases at first need, it keeps until it is destroyed. */
GPUCOLL_EXPORT gpucoll_transfer_queue_t *
gpucoll_transfer_queue_create(const gpucoll_transfer_params_t *params);
/* Gives a context to one that has none. */
void gpucoll_transfer_queue_adopt(gpucoll_transfer_queue_t *queue, gpucoll_context_t *context);
/* It must be idle. */
GPUCOLL_EXPORT void gpucoll_transfer_queue_destroy(gpucoll_transfer_queue_t *queue);

/* These only post. The block must be ready: a transfer is ordered after no stream. */
GPUCOLL_EXPORT void gpucoll_transfer_send(gpucoll_transfer_queue_t *queue,
                                          gpucoll_transfer_t *transfer);
GPUCOLL_EXPORT void gpucoll_transfer_receive(gpucoll_transfer_queue_t *queue,
                                             gpucoll_transfer_t *transfer);
/* GPUCOLL_BUSY until it is over. A failure is explained, and no peer can then write the block. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_transfer_test(const gpucoll_transfer_t *transfer);

/*
 * Never waits, and returns whether anything happened. Outside an MPI call only flows go on. Once
 * the team's error state is broken, all transfers fail without waiting for their peers.
 */
GPUCOLL_EXPORT bool gpucoll_transfer_queue_progress(gpucoll_transfer_queue_t *queue,
                                                    bool inside_mpi);
GPUCOLL_EXPORT bool gpucoll_transfer_queue_is_idle(const gpucoll_transfer_queue_t *queue);
GPUCOLL_EXPORT const gpucoll_transfer_summary_t *
gpucoll_transfer_queue_summary(const gpucoll_transfer_queue_t *queue);

/* For the watchdog. The first counts slow flows' steps, and fails if an awaited peer is lost. */
gpucoll_status_t gpucoll_transfer_queue_check(gpucoll_transfer_queue_t *queue);
void gpucoll_transfer_queue_describe(const gpucoll_transfer_queue_t *queue, FILE *out);

#endif
