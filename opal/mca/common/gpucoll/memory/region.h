/* How one process names its memory to another on the node. */
#ifndef GPUCOLL_MEMORY_REGION_H
#define GPUCOLL_MEMORY_REGION_H

#include <stdbool.h>
#include <stdint.h>

/* A process's service socket. Random, and the same in all its MPI sessions. */
typedef uint64_t gpucoll_process_t;

/* Shared host memory has ids of its own, apart from the driver's buffer ids. */
#define GPUCOLL_SEGMENT_ID_BIT (UINT64_C(1) << 63)

typedef struct gpucoll_region {
    uint64_t id;      /* of the allocation */
    uint64_t address; /* the owner's, anywhere inside it */
} gpucoll_region_t;

static inline bool gpucoll_region_is_segment(gpucoll_region_t region)
{
    return (region.id & GPUCOLL_SEGMENT_ID_BIT) != 0;
}

#endif
