/* The messages of a halo exchange, for a cube of doubles on each rank of a periodic 3D grid. */
#ifndef BENCH_GRID_H
#define BENCH_GRID_H

#include "contrib/bench/bench.h"

enum { AXES = 3, DIRECTIONS = 26 };

typedef enum { SENT, RECEIVED, SIDES } side_t;

/* A face, an edge or a corner. */
typedef struct region {
    int peer;
    int doubles;
    int place;        /* in the packed buffer, in doubles */
    int starts[AXES]; /* in the array, which has a ghost cell at each end of each axis */
    int lengths[AXES];
} region_t;

/*
 * What a rank sends as regions[SENT][d], its peer receives as regions[RECEIVED][d]. A packed buffer
 * keeps each peer's regions together, so one MPI_Alltoallv can move the same bytes.
 */
typedef struct grid {
    region_t regions[SIDES][DIRECTIONS];
    int counts[SIDES][BENCH_MAX_RANKS]; /* by peer, in doubles */
    int places[SIDES][BENCH_MAX_RANKS];
    size_t packed_bytes; /* of the longer side */
} grid_t;

grid_t grid_of(int rank, int edge);

#endif
