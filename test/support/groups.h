/* Random communicators, each made twice: with gpucoll, and without. */
#ifndef TEST_SUPPORT_GROUPS_H
#define TEST_SUPPORT_GROUPS_H

#include "test/support/calls.h"

typedef enum { PLAIN, BETWEEN_GROUPS, WITH_NEIGHBORS } group_kind_t;

/* Peers are named by an id that all agree on, and are negative where there is none. */
typedef struct group {
    MPI_Comm comm;
    MPI_Comm stock;
    int id;
    int rank;
    int size;
    int source_count;
    int destination_count;
    int sources[MOST_PEERS];
    int destinations[MOST_PEERS];
} group_t;

enum { SECOND_GROUP = 100 }; /* its first id */

/* Collective over the world, with one seed. */
group_t group_draw(group_kind_t kind, uint64_t seed);
void group_destroy(group_t *group);

#endif
