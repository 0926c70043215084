/* A datatype's layout as kernels read it. */
#ifndef GPUCOLL_KERNELS_STRIDES_H
#define GPUCOLL_KERNELS_STRIDES_H

#include <stdint.h>

/* Equally long rows, equally far apart. */
typedef struct gpucoll_run {
    int64_t offset;
    uint64_t packed; /* bytes that come before it */
    uint64_t bytes;  /* of a row */
    uint64_t rows;
    int64_t pitch;
} gpucoll_run_t;

enum { GPUCOLL_MAX_LEVELS = 3 };

/*
 * Data comes in pieces, nested up to three levels deep; above the last level they repeat without
 * end. A piece is contiguous, or else a whole element whose runs are in a table.
 */
typedef struct gpucoll_strides {
    uint64_t piece_bytes; /* 0: all is contiguous */
    int64_t pitches[GPUCOLL_MAX_LEVELS + 1];
    uint32_t counts[GPUCOLL_MAX_LEVELS];
    uint32_t run_count; /* 0: no table */
    uint32_t levels;
    uint32_t unit; /* the largest power of two, up to 16, that divides every length and distance */
} gpucoll_strides_t;

#endif
