/* Arguments of the benchmark's own kernels. */
#ifndef BENCH_KERNELS_H
#define BENCH_KERNELS_H

#include <stdint.h>

enum { BENCH_MAX_RANKS = 16, BENCH_THREADS = 256 };

/* A buffer holds, or should hold, the sum of these ranks' patterns. */
typedef struct bench_pattern {
    uint64_t buffer;
    uint64_t count; /* floats */
    uint64_t wrong; /* a word that checking sets on a mismatch */
    uint32_t first_rank;
    uint32_t ranks;
    uint32_t salt;
} bench_pattern_t;

typedef struct bench_floor {
    uint64_t vectors; /* of four floats */
    uint32_t ranks;
    uint64_t inputs[BENCH_MAX_RANKS];
    uint64_t outputs[BENCH_MAX_RANKS];
} bench_floor_t;

#endif
