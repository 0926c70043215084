/* Which ranks of a team share a node. Nodes are in the order of their lowest ranks. */
#ifndef GPUCOLL_PLAN_CENSUS_H
#define GPUCOLL_PLAN_CENSUS_H

#include <stddef.h>
#include <stdint.h>

#include "opal/mca/common/gpucoll/observe/status.h"

/* Without its arrays, every rank is a node of its own. */
typedef struct gpucoll_census {
    int size;
    int nodes;
    int most_seats;
    int *node_of;
    int *seat_of; /* a rank's number on its node */
    int *ranks;   /* node by node */
    int *starts;  /* of each node among them, and the end */
} gpucoll_census_t;

enum { GPUCOLL_CENSUS_BYTES_FOR_A_RANK = 4 * sizeof(int) };

/* Equal for the ranks of a node; 0 keeps a rank to itself. */
typedef uint64_t gpucoll_node_key_t(void *state, int rank);

/* A node with more ranks than one move can name counts as several. */
GPUCOLL_EXPORT gpucoll_status_t gpucoll_census_take(gpucoll_census_t *census, int size,
                                                    gpucoll_node_key_t *key_of, void *state);
GPUCOLL_EXPORT void gpucoll_census_destroy(gpucoll_census_t *census);

static inline gpucoll_census_t gpucoll_census_of_loners(int size)
{
    return (gpucoll_census_t){.size = size, .nodes = size, .most_seats = 1};
}

static inline int gpucoll_node_of(const gpucoll_census_t *census, int rank)
{
    return census->ranks != NULL ? census->node_of[rank] : rank;
}

static inline int gpucoll_seat_of(const gpucoll_census_t *census, int rank)
{
    return census->ranks != NULL ? census->seat_of[rank] : 0;
}

static inline int gpucoll_seats_on(const gpucoll_census_t *census, int node)
{
    return census->ranks != NULL ? census->starts[node + 1] - census->starts[node] : 1;
}

static inline int gpucoll_rank_in(const gpucoll_census_t *census, int node, int seat)
{
    return census->ranks != NULL ? census->ranks[census->starts[node] + seat] : node;
}

#endif
