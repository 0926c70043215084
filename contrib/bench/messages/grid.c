#include "contrib/bench/messages/grid.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

enum { ALIGNMENT = 256 / sizeof(double) };

/* Faces come first, and corners last, so that short regions put no long one out of alignment. */
static void list_directions(int directions[DIRECTIONS][AXES])
{
    int count = 0;

    for (int moves = 1; moves <= AXES; moves++) {
        for (int i = 0; i < 3 * 3 * 3; i++) {
            const int direction[AXES] = {i / 9 - 1, i / 3 % 3 - 1, i % 3 - 1};

            if (abs(direction[0]) + abs(direction[1]) + abs(direction[2]) == moves) {
                memcpy(directions[count++], direction, sizeof direction);
            }
        }
    }
}

static region_t region_of(int rank, int edge, side_t side, const int direction[AXES])
{
    const int depth = side == SENT ? 1 : 0; /* from the array's surface */
    region_t region = {.doubles = 1};
    int ranks[AXES] = {0};
    int stride = bench.size;

    MPI_Dims_create(bench.size, AXES, ranks);
    for (int axis = 0; axis < AXES; axis++) {
        const int toward = side == SENT ? direction[axis] : -direction[axis];

        stride /= ranks[axis];
        region.peer += (rank / stride + toward + ranks[axis]) % ranks[axis] * stride;
        region.starts[axis] = toward == 0 ? 1 : toward < 0 ? depth : edge + 1 - depth;
        region.lengths[axis] = toward == 0 ? edge : 1;
        region.doubles *= region.lengths[axis];
    }
    return region;
}

static void pack_side(grid_t *grid, side_t side)
{
    int place = 0;

    for (int peer = 0; peer < bench.size; peer++) {
        place = roundup(place, ALIGNMENT);
        grid->places[side][peer] = place;
        for (int d = 0; d < DIRECTIONS; d++) {
            region_t *region = &grid->regions[side][d];

            if (region->peer == peer) {
                region->place = place;
                place += region->doubles;
            }
        }
        grid->counts[side][peer] = place - grid->places[side][peer];
    }
    grid->packed_bytes = MAX(grid->packed_bytes, (size_t)place * sizeof(double));
}

grid_t grid_of(int rank, int edge)
{
    int directions[DIRECTIONS][AXES];
    grid_t grid = {0};

    list_directions(directions);
    for (side_t side = 0; side < SIDES; side++) {
        for (int d = 0; d < DIRECTIONS; d++) {
            grid.regions[side][d] = region_of(rank, edge, side, directions[d]);
        }
        pack_side(&grid, side);
    }
    return grid;
}
