/* What the host and the kernels of the conjugate-gradient example share. */
#ifndef CONJUGATE_GRADIENT_H
#define CONJUGATE_GRADIENT_H

#include <stdint.h>

enum { CG_WIDTH = 32, CG_ROWS = 8, CG_POINTS = CG_WIDTH * CG_ROWS }; /* on each rank */

/* Addresses of doubles in GPU memory. */
typedef struct cg_state {
    uint64_t x;
    uint64_t r;
    uint64_t p; /* with a row of each neighbour's before and after it */
    uint64_t q;
    uint64_t terms; /* of a dot product */
    uint64_t rr;    /* r . r */
    uint64_t pq;    /* p . q */
    uint64_t next_rr;
} cg_state_t;

typedef struct cg_sum {
    uint64_t terms;
    uint64_t sum;
} cg_sum_t;

#endif
