/* What the host passes to the accumulate kernel. */
#ifndef GPUCOLL_KERNELS_ACCUMULATE_H
#define GPUCOLL_KERNELS_ACCUMULATE_H

#include "kernels/reduction.h"

enum { GPUCOLL_MAX_UPDATES = 16, GPUCOLL_UNITS_IN_FLIGHT = 4 };

/* Rows of the target, and as many of the operand. Its blocks end where the next one's begin. */
typedef struct gpucoll_update {
    uint64_t target;
    uint64_t operand;
    int64_t target_pitch;
    int64_t operand_pitch;
    uint64_t bytes; /* of a row */
    uint64_t rows;
    uint32_t first_block;
    uint32_t blocks;
} gpucoll_update_t;

typedef struct gpucoll_accumulate_arguments {
    gpucoll_reduction_t reduction;
    uint16_t update_count;
    bool swaps; /* one element becomes the operand if it is `expected` */
    uint64_t expected[2];
    gpucoll_update_t updates[GPUCOLL_MAX_UPDATES];
} gpucoll_accumulate_arguments_t;

#endif
