/*
 * An operation leases a scratch buffer on each rank, which that rank's peers have mapped:
 *
 *   counters | data
 *
 * It serves one protocol, and is wiped if it changes to one with flags, so that leftover data
 * cannot pass for a flag. Every counter and flag of an operation is above those of the buffer's
 * earlier users, so nothing else is cleared between them.
 */
#ifndef GPUCOLL_KERNELS_SCRATCH_H
#define GPUCOLL_KERNELS_SCRATCH_H

#include <stdint.h>

#include "kernels/shared.h"

enum {
    GPUCOLL_VECTOR_BYTES = 16, /* what one thread moves at a time */
    GPUCOLL_PACKET_BYTES = 32, /* one vector, each of its words beside a flag */
    GPUCOLL_PACKET_GROUP = 32,
    GPUCOLL_PACKET_SECOND_HALF = GPUCOLL_PACKET_GROUP * GPUCOLL_PACKET_BYTES / 2,
    /* In LL128 a warp moves a sheaf of eight lines, each 120 bytes of data and a flag. */
    GPUCOLL_SHEAF_BYTES = 8 * 128,
    GPUCOLL_SHEAF_DATA_BYTES = 8 * 120,
    GPUCOLL_SHEAVES_FOR_A_WARP = 4,
    GPUCOLL_MAX_FAN = 64, /* sources, or destinations, of one move */
    GPUCOLL_MAX_CHANNELS = 64,
    GPUCOLL_MAX_LINKS = 4, /* a tree takes three, and PAT one for each doubling of the ranks */
    GPUCOLL_FIFO_SLOTS = 8,

    GPUCOLL_SCRATCH_BYTES = 20 << 20,
    GPUCOLL_SCRATCH_DATA_OFFSET = 128 << 10,
    GPUCOLL_SCRATCH_DATA_BYTES = GPUCOLL_SCRATCH_BYTES - GPUCOLL_SCRATCH_DATA_OFFSET,
};

/* Packets lie in groups, first halves before second halves, so that a warp's accesses coalesce. */
GPUCOLL_SHARED_FUNCTION uint32_t gpucoll_packet_offset(uint32_t index)
{
    return index / GPUCOLL_PACKET_GROUP * 2 * GPUCOLL_PACKET_SECOND_HALF +
           index % GPUCOLL_PACKET_GROUP * GPUCOLL_PACKET_BYTES / 2;
}

/* Alone in its cache line, since one rank spins on it while another writes its neighbour. */
typedef struct gpucoll_counter {
    uint64_t value;
    uint64_t unused[15];
} gpucoll_counter_t;

typedef struct gpucoll_scratch_counters {
    gpucoll_counter_t filled[GPUCOLL_MAX_CHANNELS][GPUCOLL_MAX_LINKS]; /* of FIFOs that end here */
    gpucoll_counter_t drained[GPUCOLL_MAX_CHANNELS]
                             [GPUCOLL_MAX_LINKS]; /* of those that start here */
} gpucoll_scratch_counters_t;

#endif
