/* The host copies of a staged call, and how they change the stock call. */
#ifndef GPUCOLL_ENGINE_STAGING_STAGED_H
#define GPUCOLL_ENGINE_STAGING_STAGED_H

#include "opal/mca/common/gpucoll/plan/plan.h"

typedef struct gpucoll_op gpucoll_op_t;

/* How the stock call differs from the caller's. */
typedef struct gpucoll_staged {
    enum {
        GPUCOLL_STAGED_SHIFTED, /* each buffer lies so many bytes further on, which may be none */
        GPUCOLL_STAGED_WINDOW, /* a part of each block: elements if it reduces, else packed bytes */
    } kind;
    uint64_t addresses[GPUCOLL_SIDES]; /* the shifts, or the window's buffers */
    const int *counts[GPUCOLL_SIDES];  /* a window's, for each block; one 0 if there is none */
    const int *displacements[GPUCOLL_SIDES];
    /* A persistent call prepares each slot once, in order, and then only starts them. */
    bool preparing;
    uint64_t slot;
} gpucoll_staged_t;

typedef enum gpucoll_staging {
    GPUCOLL_STAGING_NONE,    /* the stock call as it was made */
    GPUCOLL_STAGING_WHOLE,   /* the same call on host copies */
    GPUCOLL_STAGING_WINDOWS, /* bounded pieces, as all ranks agreed */
} gpucoll_staging_t;

typedef struct gpucoll_stager {
    void *room;          /* host memory for the copies */
    uint64_t room_bytes; /* 0 if it is borrowed */
    bool room_is_on_heap;
    int *numbers; /* the staged call's counts and displacements */
    gpucoll_staged_t staged;
    /* What all ranks agreed on. A unit is an element, or a byte. */
    uint64_t longest_bytes;
    uint64_t unit_bytes;
    uint64_t unit_extent;
    uint64_t window_units;
    uint64_t windows;
    uint64_t window;
    bool in_stock;
    bool copies_in_legacy_stream; /* until one has, and so has waited for it */
} gpucoll_stager_t;

void gpucoll_room_open(gpucoll_op_t *op);
/* Describes the current window in stager.staged. */
void gpucoll_room_arrange(gpucoll_op_t *op);
gpucoll_status_t gpucoll_room_copy(gpucoll_op_t *op, gpucoll_space_t side, bool to_host);
void gpucoll_room_close(gpucoll_op_t *op);

#endif
