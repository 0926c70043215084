/*
 * How operations reach memory that their origin cannot map.
 *
 * The origin packs commands and operands into a slot of its depot, and sends the target a letter.
 * A short parcel is in the letter; the target fetches a longer one when it has a slot free, so a
 * process's memory does not grow with its peers or its windows. The target acts on parcels in the
 * order of their letters, returns what they fetched, and sends a receipt.
 *
 *     slot:  | command, operand | command, operand | ...       ... | fetched | fetched |
 *
 * Unless a comment says otherwise, these functions need the progress lock.
 */
#ifndef GPUCOLL_RMA_PARCEL_H
#define GPUCOLL_RMA_PARCEL_H

#include "opal/mca/common/gpucoll/rma/window.h"

enum {
    GPUCOLL_SLOT_BYTES = 256 << 10,
    GPUCOLL_OUTGOING_SLOTS = 32,
    GPUCOLL_INCOMING_SLOTS = 8,
    GPUCOLL_SLOT_ALIGNMENT = 16,
};

typedef struct gpucoll_command {
    _Alignas(GPUCOLL_SLOT_ALIGNMENT) gpucoll_rma_action_t action;
    gpucoll_span_t span; /* of the whole operation, so that none of it is done if that is wrong */
    uint64_t bytes;
    uint64_t rows;
    gpucoll_rows_t target;
    gpucoll_side_of_copy_t fetched; /* for the origin's own use */
} gpucoll_command_t;

typedef enum gpucoll_letter_kind {
    GPUCOLL_LETTER_PARCEL,
    GPUCOLL_LETTER_RECEIPT,
    GPUCOLL_LETTER_LOCK,
    GPUCOLL_LETTER_GRANT,
    GPUCOLL_LETTER_UNLOCK,
    GPUCOLL_LETTER_PROBE,
    GPUCOLL_LETTER_ABORT,
} gpucoll_letter_kind_t;

typedef struct gpucoll_rma_heading {
    uint64_t window; /* the receiver's id for it */
    int32_t sender;
    uint16_t kind;
    uint8_t writer;          /* of its signal */
    uint8_t follows_failure; /* of an earlier parcel, which the target may never have seen */
    uint16_t slot;
    uint16_t merged_signals; /* that come with it, before the one of `value` */
    uint32_t request_bytes;
    uint32_t answer_bytes;
    int32_t signal;
    uint64_t value; /* a signal's, a status, or whether a lock is exclusive or awaited */
} gpucoll_rma_heading_t;

enum { GPUCOLL_BODY_BYTES = GPUPROXY_MESSAGE_BYTES - sizeof(gpucoll_rma_heading_t) };

/*
 * A parcel's body is the key of the depot, if the target will need that, and then the request, if
 * that fits. A receipt's is the answer if that fits, or else the explanation of a failure.
 */
typedef struct gpucoll_rma_letter {
    gpucoll_rma_heading_t heading;
    char body[GPUCOLL_BODY_BYTES];
} gpucoll_rma_letter_t;

static inline bool gpucoll_answer_is_enclosed(const gpucoll_rma_heading_t *heading)
{
    return heading->answer_bytes <= GPUCOLL_BODY_BYTES;
}

static inline size_t gpucoll_key_bytes(const gpucoll_rma_heading_t *heading)
{
    return heading->request_bytes <= GPUCOLL_BODY_BYTES && gpucoll_answer_is_enclosed(heading)
               ? 0
               : sizeof(gpuproxy_key_t);
}

static inline size_t gpucoll_enclosed_request_bytes(const gpucoll_rma_heading_t *heading)
{
    return gpucoll_key_bytes(heading) + heading->request_bytes <= GPUCOLL_BODY_BYTES
               ? heading->request_bytes
               : 0;
}

/* The room that a command's operand, or what it fetches, takes in a slot. */
static inline uint64_t gpucoll_command_room(const gpucoll_command_t *command, bool has_any)
{
    const uint64_t bytes = has_any ? command->bytes * command->rows : 0;

    return (bytes + GPUCOLL_SLOT_ALIGNMENT - 1) / GPUCOLL_SLOT_ALIGNMENT * GPUCOLL_SLOT_ALIGNMENT;
}

/* depot.c: outgoing slots, then incoming ones. It is made on first use. Safe on any thread. */

typedef struct gpucoll_slot {
    char *memory;
    gpucoll_residence_t residence;
} gpucoll_slot_t;

/* It is pinned if there is a context. */
gpucoll_status_t gpucoll_depot_slot(unsigned index, gpucoll_context_t *context,
                                    gpucoll_slot_t *slot);
/* These two are GPUCOLL_BUSY while the depot is being registered. */
gpucoll_status_t gpucoll_depot_memory(const gpuproxy_memory_t **memory);
gpucoll_status_t gpucoll_depot_key(bool near, gpuproxy_key_t *key);
void gpucoll_depot_close(void);

/* links.c: a window's connections to its ranks. */

gpucoll_status_t gpucoll_link_send(gpucoll_window_t *window, int rank,
                                   gpucoll_rma_heading_t heading, const void *body, size_t bytes);
/* To a rank that is not near. The key is attached on first use. */
gpucoll_status_t gpucoll_link_post(gpucoll_window_t *window, int rank, const gpuproxy_key_t *key,
                                   gpuproxy_remote_t *remote, gpuproxy_operation_t *batch);
/* The status of such an operation, or with none that of the connection. */
gpucoll_status_t gpucoll_link_status(const gpucoll_window_t *window, int rank,
                                     const gpuproxy_operation_t *operation);
/* A rank waits for what an explained failure has lost. This aborts the window, and tells it. */
void gpucoll_link_give_up(gpucoll_window_t *window, int rank, gpucoll_status_t status);
void gpucoll_links_close(gpucoll_window_t *window);

/* Each part of progress tells whether it did anything, and adds the work that it has left. */
bool gpucoll_letters_advance(unsigned *pending);

/* packing.c: at the origin, without the progress lock. */

typedef struct gpucoll_consignment {
    gpucoll_origin_t *origin;
    const gpucoll_rma_access_t *access;
    gpucoll_span_t span;
    const gpucoll_whereabouts_t *places; /* by role */
    bool is_direct;                      /* the network reaches the target's memory itself */
    gpuproxy_registration_t *buffer;     /* if it reaches the origin's too; held until the close */
} gpucoll_consignment_t;

gpucoll_status_t gpucoll_consignment_open(gpucoll_consignment_t *consignment, gpucoll_path_t *path);
gpucoll_status_t gpucoll_consignment_add(void *consignment, const gpucoll_patch_t *patch);
gpucoll_status_t gpucoll_consignment_close(const gpucoll_consignment_t *consignment,
                                           gpucoll_status_t status);
gpucoll_status_t gpucoll_parcel_add_signal(gpucoll_origin_t *origin, int rank, int index,
                                           uint64_t sent, uint64_t count);
/* Sends those to a rank, or to all, and gives a number that no later parcel has. */
gpucoll_status_t gpucoll_parcels_seal(gpucoll_origin_t *origin, int rank, uint64_t *latest);

/* outbox.c */

typedef struct gpucoll_rma_parcel {
    LIST_ENTRY(gpucoll_rma_parcel) while_open;
    TAILQ_ENTRY(gpucoll_rma_parcel) once_sealed;
    _Atomic(gpucoll_origin_t *) origin; /* NULL while it is free */
    atomic_int rank;
    _Atomic(uint64_t) number;
    atomic_bool uses_buffers; /* of the program's, after it has left */

    gpucoll_rma_heading_t heading;
    gpucoll_slot_t slot;
    uint64_t mark; /* of the mover that it waits for */
    enum { GPUCOLL_PARCEL_PACKING, GPUCOLL_PARCEL_AWAY, GPUCOLL_PARCEL_UNPACKING } state;

    /* A direct one is a single command that the network carries out, with no letter. */
    bool is_direct;
    gpuproxy_registration_t *buffer; /* NULL: the data is in the slot */
    gpuproxy_operation_t operations[2];
} gpucoll_rma_parcel_t;

/* These five need no lock. */
gpucoll_rma_parcel_t *gpucoll_parcel_take(gpucoll_origin_t *origin,
                                          int rank); /* NULL: all are out */
uint64_t gpucoll_parcels_latest(void);
bool gpucoll_parcels_are_pending(const gpucoll_origin_t *origin,
                                 const gpucoll_completion_t *completion);
bool gpucoll_parcels_go_to(const gpucoll_origin_t *origin, int rank);
void gpucoll_outbox_describe(const gpucoll_window_t *window, FILE *report);

/* Probes the ranks that the window's parcels go to. */
void gpucoll_outbox_probe(gpucoll_window_t *window);
bool gpucoll_outbox_awaits_peers(const gpucoll_window_t *window);
void gpucoll_outbox_add(gpucoll_rma_parcel_t *parcel);
void gpucoll_outbox_hear(gpucoll_window_t *window, const gpucoll_rma_letter_t *receipt,
                         size_t bytes);
bool gpucoll_outbox_advance(unsigned *pending);

/* inbox.c */

void gpucoll_inbox_hear(gpucoll_window_t *window, const gpucoll_rma_letter_t *letter, size_t bytes);
bool gpucoll_inbox_advance(unsigned *pending);

/* probes.c */

/* Fails if a rank of this node is lost. It needs no lock. */
gpucoll_status_t gpucoll_probe_node(const gpucoll_window_t *window);
/* Names a lost rank instead, if that is why a peer was out of reach. Likewise without a lock. */
gpucoll_status_t gpucoll_probe_cause(gpucoll_window_t *window, gpucoll_status_t status);
/* Aborts the window, sooner or later, if that rank is lost or has given it up. */
void gpucoll_probe(gpucoll_window_t *window, int rank, bool awaits_lock);
/* Both, twice a second at most. It takes the lock itself. */
void gpucoll_probe_now_and_then(gpucoll_window_t *window, int rank);
/* Probes the ranks that a barrier may be waiting for. */
void gpucoll_probe_barrier(gpucoll_window_t *window);
/* The window must be aborted. */
void gpucoll_probes_tell_of_abort(gpucoll_window_t *window, int rank);
void gpucoll_probe_has_left(gpucoll_window_t *window, int rank, gpucoll_status_t status);
/* Also takes what an aborted window is asked about its lock. */
void gpucoll_probes_hear(gpucoll_window_t *window, const gpucoll_rma_letter_t *letter,
                         size_t bytes);

/* locks.c */

void gpucoll_locks_hear(gpucoll_window_t *window, const gpucoll_rma_heading_t *heading);
bool gpucoll_locks_advance(unsigned *pending);
void gpucoll_locks_forget(const gpucoll_window_t *window);

#endif
