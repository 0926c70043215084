/*
 * A process's outbox is memory that it shares with the receivers of its node: a slot for each send,
 * and scratch. In its slot the sender offers the data piece by piece, and the receiver copies each
 * out. A piece lies in the program's own buffer, in GPU scratch or in that host scratch. Nobody
 * writes to another process's GPU memory.
 *
 * The lock of pending.h guards this process's side.
 */
#ifndef GPUCOLL_P2P_OUTBOX_H
#define GPUCOLL_P2P_OUTBOX_H

#include "opal/mca/common/gpucoll/memory/segment.h"
#include "opal/mca/common/gpucoll/p2p/p2p.h"
#include "opal/mca/common/gpucoll/p2p/pages.h"

/* Which pieces count. It only moves down this list, and only to the last if the sender moves it. */
typedef enum gpucoll_claim {
    GPUCOLL_UNCLAIMED,
    GPUCOLL_CLAIMED_ANY,
    GPUCOLL_CLAIMED_HOST, /* those in GPU memory are skipped, and the sender starts again */
} gpucoll_claim_t;

/* Which messages a receiver takes from GPU memory. It spares the sender offers that it refuses. */
typedef enum gpucoll_takes {
    GPUCOLL_TAKES_ALL,
    GPUCOLL_TAKES_LONG, /* they share a GPU without MPS, where a kernel waits for a time slice */
    GPUCOLL_TAKES_NONE,
} gpucoll_takes_t;

static inline bool gpucoll_takes_from_gpu(gpucoll_takes_t takes, uint64_t bytes)
{
    enum { BYTES_WORTH_A_TIME_SLICE = 128 << 10 };

    return takes == GPUCOLL_TAKES_ALL ||
           (takes == GPUCOLL_TAKES_LONG && bytes > BYTES_WORTH_A_TIME_SLICE);
}

typedef struct gpucoll_piece {
    gpucoll_region_t region;
    uint64_t start; /* in the packed data */
    uint64_t bytes;
} gpucoll_piece_t;

/* For the report: the way of a message with that piece. */
static inline gpucoll_path_t gpucoll_piece_path(const gpucoll_piece_t *piece, gpucoll_loan_t loan,
                                                uint64_t bytes)
{
    if (gpucoll_region_is_segment(piece->region)) {
        return (gpucoll_path_t){NULL, "bounce", "-", "host",
                                bytes <= GPUCOLL_P2P_EAGER_BYTES
                                    ? "short"
                                    : "an end cannot use the other's GPU memory"};
    }
    return loan == GPUCOLL_LOAN_KEPT
               ? (gpucoll_path_t){NULL, "direct", "-", "ipc", ""}
               : (gpucoll_path_t){NULL, "bounce", "-", "ipc", gpucoll_loan_note(loan)};
}

/* A contiguous message of one piece needs only the first cache line. */
typedef struct gpucoll_outbox_slot {
    /* The receiver writes these. */
    _Alignas(64) _Atomic uint8_t claim; /* gpucoll_claim_t */
    uint8_t takes;                      /* gpucoll_takes_t, once it is done */
    atomic_bool is_done;                /* it will read no piece again */
    atomic_bool is_listed;              /* among the outbox's notified slots */
    _Atomic uint32_t next_listed;
    _Atomic uint32_t drained; /* pieces */

    /* The sender writes the rest. */
    _Atomic uint32_t filled;
    atomic_bool is_ready;  /* it waits for nothing but its receiver and scratch */
    atomic_bool is_parked; /* it wants to be notified of a claim, and of the end */
    atomic_bool has_failed;
    bool is_strided; /* the piece in the program's buffer is */
    uint8_t loan;    /* gpucoll_loan_t */
    uint64_t gpu;
    gpucoll_piece_t pieces[GPUCOLL_P2P_PIECES];
    gpucoll_strides_t strides;
    uint64_t recalled_id;
    const gpucoll_context_t *context; /* for a message to oneself */
    gpucoll_failure_t failure;
} gpucoll_outbox_slot_t;

/* The sender's side. */

/* What only the sender knows of a slot. */
typedef struct gpucoll_slot_lease {
    gpucoll_p2p_op_t *op;     /* NULL once the send is over, which may be before its receive is */
    gpucoll_p2p_peer_t *peer; /* NULL: the slot is free */
    gpucoll_piece_t kept;     /* in host scratch, for that receive */
    uint32_t next_free;
    bool outlasts;
} gpucoll_slot_lease_t;

/* Its host scratch. NULL if there can be no outbox. */
gpucoll_pages_t *gpucoll_outbox_scratch(void);
/* For a send whose peer is set, once there is an outbox. NULL if all are out. */
gpucoll_outbox_slot_t *gpucoll_outbox_lease(gpucoll_p2p_op_t *op, bool outlasts,
                                            gpucoll_p2p_descriptor_t *descriptor);
/* The send is over. Its slot, and a piece of host scratch if given, stay until its receive is. */
void gpucoll_outbox_release(gpucoll_outbox_slot_t *slot, const gpucoll_piece_t *kept);
/* Frees what is no longer needed, and calls `wake` for each send whose receiver has news. */
void gpucoll_outbox_collect(void (*wake)(gpucoll_p2p_op_t *op));

/* The receiver's side. */

typedef struct gpucoll_outbox_view {
    struct gpucoll_outbox_view *next;
    gpucoll_process_t process;
    uint64_t id;
    gpucoll_segment_t slots;
    gpucoll_segment_t scratch;
} gpucoll_outbox_view_t;

/* Maps the peer's outbox the first time. Both stay valid until closing. */
gpucoll_status_t gpucoll_outbox_find(gpucoll_p2p_peer_t *peer,
                                     const gpucoll_p2p_descriptor_t *descriptor,
                                     const gpucoll_outbox_view_t **view,
                                     gpucoll_outbox_slot_t **slot);
/* Where that fails: has the sender mark the slot as done. False if it is to be tried again. */
bool gpucoll_outbox_decline(const gpucoll_p2p_peer_t *peer,
                            const gpucoll_p2p_descriptor_t *descriptor);
/* Where a piece in host scratch lies for this process's CPU. */
uint64_t gpucoll_outbox_locate(const gpucoll_outbox_view_t *view, const gpucoll_piece_t *piece);
/* After a claim, and after the end. It does nothing unless the sender has asked for that. */
void gpucoll_outbox_notify(const gpucoll_outbox_view_t *view, gpucoll_outbox_slot_t *slot);

/* Waits for the receives that this process has to outlast. */
void gpucoll_outbox_close(void);

#endif
