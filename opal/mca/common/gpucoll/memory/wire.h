/*
 * Messages between the processes of a node, one to a connection. Sockets have abstract names, which
 * vanish with the process, and both ends refuse a peer that runs as another user.
 */
#ifndef GPUCOLL_MEMORY_WIRE_H
#define GPUCOLL_MEMORY_WIRE_H

#include "opal/mca/common/gpucoll/cuda/pointer.h"
#include "opal/mca/common/gpucoll/memory/region.h"

enum { GPUCOLL_WIRE_AM_BYTES = 1024 };

typedef enum gpucoll_message_kind {
    GPUCOLL_MESSAGE_REQUEST, /* for a region; answered by a grant or a refusal */
    GPUCOLL_MESSAGE_GRANT,
    GPUCOLL_MESSAGE_REFUSAL,
    GPUCOLL_MESSAGE_DROP,    /* the region was freed, or its loan recalled */
    GPUCOLL_MESSAGE_DECLINE, /* the sender cannot map that place of a segment, and will not read it
                              */
    GPUCOLL_MESSAGE_AM,      /* an active message, for a layer above */
} gpucoll_message_kind_t;

typedef struct gpucoll_grant {
    gpucoll_memory_kind_t kind; /* all but GPUCOLL_MEMORY_IPC come with a file descriptor */
    uint64_t base;
    uint64_t bytes;
    uint64_t piece_bytes; /* that the descriptor stands for, of a range (vmm_range.h) */
    bool is_lent;         /* its owner counts it, and will say when to close it */
    CUipcMemHandle handle;
} gpucoll_grant_t;

typedef struct gpucoll_wire_am {
    uint32_t topic;
    uint32_t bytes;
    unsigned char payload[GPUCOLL_WIRE_AM_BYTES];
} gpucoll_wire_am_t;

typedef struct gpucoll_message {
    gpucoll_message_kind_t kind;
    uint32_t piece; /* that a request is for */
    gpucoll_process_t sender;
    union {
        gpucoll_region_t region;
        gpucoll_grant_t grant;
        gpucoll_wire_am_t am;
        char why[GPUCOLL_MESSAGE_BYTES]; /* of a refusal */
    };
} gpucoll_message_t;

/* Names this process and listens. It keeps spare descriptors, so it can always accept and send. */
gpucoll_status_t gpucoll_wire_listen(int *listener);
void gpucoll_wire_stop_listening(void);
GPUCOLL_EXPORT extern gpucoll_process_t gpucoll_wire_self;

gpucoll_status_t gpucoll_wire_accept(int listener, int *connection);
void gpucoll_wire_disconnect(int connection);

/*
 * GPUCOLL_ERR_PEER_LOST, explained with `rank`, once the process has ended or finalized. One that
 * is slow or suspended lives. It does not wait, and is safe on any thread.
 */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_wire_check(gpucoll_process_t peer, int rank);

/* A descriptor of -1 is none. The receiver owns the one it gets. */
gpucoll_status_t gpucoll_wire_send(int connection, gpucoll_message_t *message, int descriptor);
gpucoll_status_t gpucoll_wire_receive(int connection, gpucoll_message_t *message, int *descriptor);

/*
 * Sends a message that needs no answer. GPUCOLL_BUSY while the peer's backlog is full: two service
 * threads that waited for each other there would never accept again. Likewise while the kernel
 * is short of what it takes.
 */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_wire_try_send(gpucoll_process_t peer,
                                                      gpucoll_message_t *message);

/* Waits for the owner's service thread, so hold no lock that a service thread takes. The
 * watchdog's time-out ends the wait. */
gpucoll_status_t gpucoll_wire_request(gpucoll_process_t owner, gpucoll_region_t region,
                                      unsigned piece, gpucoll_grant_t *grant, int *descriptor);

#endif
