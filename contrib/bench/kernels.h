/* Arguments of the benchmark's own kernels. */
#ifndef BENCH_KERNELS_H
#define BENCH_KERNELS_H

#include <stdint.h>

enum { BENCH_MAX_RANKS = 16, BENCH_THREADS = 256, BENCH_BLOCKS_ON_AN_SM = 16 };

/* A buffer holds, or should hold, the sum of these ranks' patterns. */
typedef struct bench_pattern {
    uint64_t buffer;
    uint64_t count; /* floats */
    uint64_t wrong; /* a word that checking sets on a mismatch */
    uint32_t first_rank;
    uint32_t ranks;
    uint32_t salt; /* counts as that many floats further on */
} bench_pattern_t;

/*
 * Flows of one length and fan, each on its own blocks. A flow sums its sources into all its
 * destinations, or if `prefixes` each partial sum into the next one.
 */
#define BENCH_FLOOR(name, room)                                                                    \
    typedef struct name {                                                                          \
        uint64_t vectors; /* of four floats */                                                     \
        uint32_t blocks_for_a_flow;                                                                \
        uint8_t sources;                                                                           \
        uint8_t destinations;                                                                      \
        uint8_t prefixes;                                                                          \
        uint64_t addresses[room];                                                                  \
    } name##_t

/* Long arguments slow a launch, so a few ranks get short ones. */
BENCH_FLOOR(bench_floor, 32);
BENCH_FLOOR(bench_wide_floor, 256);

typedef struct bench_compute {
    uint64_t result;
    uint32_t rounds;
} bench_compute_t;

#endif
