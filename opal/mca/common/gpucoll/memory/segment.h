/* Host memory that peers can map. It has no name in any file system, so nothing is left behind. */
#ifndef GPUCOLL_MEMORY_SEGMENT_H
#define GPUCOLL_MEMORY_SEGMENT_H

#include <stddef.h>
#include <sys/queue.h>

#include "opal/mca/common/gpucoll/memory/wire.h"

typedef struct gpucoll_segment {
    LIST_ENTRY(gpucoll_segment) link;
    void *memory;
    size_t bytes;
    uint64_t id; /* 0 unless we offer it */
    int descriptor;
} gpucoll_segment_t;

/* Zeroed, and on offer until withdrawn. The struct must not move meanwhile. */
gpucoll_status_t gpucoll_segment_create(gpucoll_segment_t *segment, size_t bytes);
/* The same under an id that peers need not be told. A process has one, made before it listens. */
#define GPUCOLL_KNOWN_SEGMENT GPUCOLL_SEGMENT_ID_BIT
gpucoll_status_t gpucoll_segment_create_known(gpucoll_segment_t *segment, size_t bytes);
/* Offers any descriptor in the same way, and takes it over. */
void gpucoll_segment_offer(gpucoll_segment_t *segment, int descriptor, size_t bytes);
void gpucoll_segment_withdraw(gpucoll_segment_t *segment);

/* Maps a peer's, or maps our own again. */
gpucoll_status_t gpucoll_segment_attach(gpucoll_segment_t *segment, gpucoll_process_t owner,
                                        uint64_t id);

/* Takes over the descriptor. */
gpucoll_status_t gpucoll_segment_map(int descriptor, size_t bytes, void **memory);

/* Also takes a zeroed struct. */
void gpucoll_segment_destroy(gpucoll_segment_t *segment);

/* For the service thread, which closes the descriptor. */
gpucoll_status_t gpucoll_segment_grant(uint64_t id, gpucoll_grant_t *grant, int *descriptor);

#endif
