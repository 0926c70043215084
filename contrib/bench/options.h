/* What the command line chooses. */
#ifndef BENCH_OPTIONS_H
#define BENCH_OPTIONS_H

#include "contrib/bench/arguments.h"

/* --loops takes these too. */
enum { BENCH_COSTS = BENCH_LOOPS, BENCH_PATTERNS, BENCH_HOST, BENCH_LOOP_NAMES };

/* A set has a bit for each index into its table below. */
typedef struct bench_options {
    unsigned collectives;
    unsigned contenders;
    unsigned loops; /* none for the matrix */
    size_t sizes[BENCH_MOST_SIZES];
    int size_count;
    const char *csv_path;

    bool matrix;
    unsigned memories;
    unsigned patterns;
    int milliseconds;
} bench_options_t;

extern bench_options_t bench_options;
extern const bench_contender_t *const bench_contenders[];
extern const int bench_contender_count;
extern const char *const bench_collective_names[];
extern const char *const bench_loop_names[];
extern const char *const bench_memory_names[];
extern const char *const bench_call_pattern_names[];

/* Also sets `max_bytes` and `vmm` in `bench`. On a bad option, all ranks exit with status 2. */
void bench_parse_options(int argc, char **argv);

#endif
