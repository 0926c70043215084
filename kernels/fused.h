/*
 * A fused kernel runs a collective among the ranks of a node, in one launch and with no host in the
 * loop. Ranks are local ranks. It is one-shot, with the first phase alone, or two-shot:
 *
 *   1. Each source sends each reducer its part. The reducer reduces those, or lays them out.
 *   2. Every destination gets each reducer's result.
 *
 * Each block is a channel, and talks only to the same channel of its peers. Enqueued channels count
 * their own rounds in GPU memory, so a launch can be replayed, and calls need no barrier between
 * them. Those of a standard call use scratch that it has leased, and can pause.
 */
#ifndef GPUCOLL_KERNELS_FUSED_H
#define GPUCOLL_KERNELS_FUSED_H

#include "kernels/program.h"
#include "kernels/scratch.h"

enum {
    GPUCOLL_FUSED_CHANNELS = 128,
    /* From one source on one channel: one a thread, but for a warp that awaits handshakes. */
    GPUCOLL_FUSED_PACKETS = 224,
    GPUCOLL_FUSED_PHASES = 2,
    GPUCOLL_FUSED_NOBODY = 0xff,
    GPUCOLL_FUSED_WINDOWS = 32,
    GPUCOLL_FUSED_OFFSET_BITS = 40, /* within a window */
};

typedef struct gpucoll_rank_range {
    uint8_t first;
    uint8_t count;
} gpucoll_rank_range_t;

/*
 * Alike on all ranks, but for the strides, and for a root that skips itself because it is in place.
 * Parts are numbered by reducer, but by source where they are laid out.
 */
typedef struct gpucoll_fused {
    gpucoll_rank_range_t sources;
    gpucoll_rank_range_t reducers;
    gpucoll_rank_range_t destinations; /* none: there is no second phase */
    uint8_t skipped_rank; /* it has the data, so the destinations' count leaves it out */
    bool lays_out;
    bool pulls; /* ranks that all get the same part read it from one slot of its sender's */
    uint64_t part_bytes;    /* in each row */
    uint64_t total_bytes;   /* cuts the last parts short */
    uint64_t input_stride;  /* from one reducer's part to the next */
    uint64_t output_stride; /* from one part that a rank gets to the next */
    uint64_t rows;
    uint64_t input_pitch;
    uint64_t output_pitch;
} gpucoll_fused_t;

/* In a call of one phase, what ranks pull is the sources' input. */
GPUCOLL_SHARED_FUNCTION bool gpucoll_fused_pulls_input(const gpucoll_fused_t *fused)
{
    return fused->pulls && fused->lays_out;
}

/*
 * Each rank has a scratch buffer that its peers reach. All but the counters exist twice and
 * are used in turn: nobody writes round n + 2 before all have read round n and ended the next.
 *
 *   counters | handshakes | packets | slots
 *
 * The counters lie where those of every scratch buffer do (scratch.h), and nothing else lies there.
 */
typedef struct gpucoll_fused_scratch {
    uint32_t local_ranks;
    uint32_t channels;
    uint32_t packet_channels; /* the first so many have room for packets */
    uint32_t slot_bytes;
    uint32_t sharers; /* the most local ranks that one GPU has */
} gpucoll_fused_scratch_t;

enum {
    GPUCOLL_FUSED_COUNTER_BYTES = GPUCOLL_MAX_FAN * sizeof(uint64_t),
    GPUCOLL_FUSED_HANDSHAKE_BYTES = GPUCOLL_MAX_FAN * GPUCOLL_PACKET_BYTES,
    GPUCOLL_FUSED_PACKET_BYTES = GPUCOLL_FUSED_PACKETS * GPUCOLL_PACKET_BYTES,
};

GPUCOLL_SHARED_FUNCTION uint32_t gpucoll_fused_handshakes_at(uint32_t channel, uint32_t turn)
{
    return GPUCOLL_SCRATCH_DATA_OFFSET + (2 * channel + turn) * GPUCOLL_FUSED_HANDSHAKE_BYTES;
}

/* Packets and slots have a place for each phase and local rank. */
GPUCOLL_SHARED_FUNCTION uint32_t gpucoll_fused_packets_at(gpucoll_fused_scratch_t scratch,
                                                          uint32_t channel, uint32_t turn)
{
    return gpucoll_fused_handshakes_at(scratch.channels, 0) +
           (2 * channel + turn) * GPUCOLL_FUSED_PHASES * scratch.local_ranks *
               GPUCOLL_FUSED_PACKET_BYTES;
}

GPUCOLL_SHARED_FUNCTION uint32_t gpucoll_fused_turn_bytes(gpucoll_fused_scratch_t scratch)
{
    return GPUCOLL_FUSED_PHASES * scratch.local_ranks * scratch.slot_bytes;
}

GPUCOLL_SHARED_FUNCTION uint32_t gpucoll_fused_slots_at(gpucoll_fused_scratch_t scratch,
                                                        uint32_t channel, uint32_t turn)
{
    return gpucoll_fused_packets_at(scratch, scratch.packet_channels, 0) +
           (2 * channel + turn) * gpucoll_fused_turn_bytes(scratch);
}

/* How a launch cuts the parts, which is alike on all ranks too, but for `whole_chunks`. */
typedef struct gpucoll_fused_cut {
    uint32_t blocks;
    uint32_t chunk_bytes; /* 0: it goes in flagged packets, one a thread */
    uint32_t chunks_in_a_row;
    uint32_t chunks;
    uint32_t whole_chunks; /* so many of one row hold only whole and aligned vectors */
} gpucoll_fused_cut_t;

typedef struct gpucoll_fused_counts {
    uint64_t calls;
    uint64_t rounds;
} gpucoll_fused_counts_t;

/* What a kernel knows of its call, for the host to report. */
typedef struct gpucoll_call_label {
    uint64_t number; /* a graph replays the one that it captured */
    uint64_t bytes;
    uint32_t kind;
    uint32_t signature; /* of all that ranks must pass alike */
} gpucoll_call_label_t;

/* A channel writes this when a wait grows long, or a peer turns out to be in another call. */
typedef struct gpucoll_fused_stall {
    gpucoll_fused_counts_t counts;
    gpucoll_call_label_t label;
    uint8_t missing[GPUCOLL_MAX_FAN];
} gpucoll_fused_stall_t;

/* Asks the proxy to serve the executor that is next on the stream. */
typedef struct gpucoll_proxy_op {
    gpucoll_call_label_t label;
    uint64_t protocol;
    gpucoll_program_t program; /* its routes name ranks */
} gpucoll_proxy_op_t;

#endif
