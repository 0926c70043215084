#include "opal/mca/common/gpucoll/plan/census.h"

#include <stdlib.h>
#include <sys/param.h>

#include "kernels/lane.h"

typedef struct keyed {
    uint64_t key;
    int rank;
} keyed_t;

static int by_key_and_rank(const void *left, const void *right)
{
    const keyed_t *a = left;
    const keyed_t *b = right;

    return a->key != b->key ? (a->key > b->key) - (a->key < b->key) : a->rank - b->rank;
}

/* Leaves the lowest rank of each rank's node in node_of. */
static void find_seats(gpucoll_census_t *census, const keyed_t *sorted)
{
    for (int i = 0, first = 0; i < census->size; i++) {
        if (sorted[i].key == 0 || sorted[i].key != sorted[first].key ||
            i - first == GPUCOLL_MAX_FAN) {
            first = i;
        }
        census->node_of[sorted[i].rank] = sorted[first].rank;
        census->seat_of[sorted[i].rank] = i - first;
        census->most_seats = MAX(census->most_seats, i - first + 1);
    }
}

static void number_nodes(gpucoll_census_t *census)
{
    for (int rank = 0; rank < census->size; rank++) {
        const int lowest = census->node_of[rank];

        census->node_of[rank] = lowest == rank ? census->nodes++ : census->node_of[lowest];
        census->starts[census->node_of[rank] + 1]++;
    }
    for (int node = 0; node < census->nodes; node++) {
        census->starts[node + 1] += census->starts[node];
    }
    for (int rank = 0; rank < census->size; rank++) {
        census->ranks[census->starts[census->node_of[rank]] + census->seat_of[rank]] = rank;
    }
}

gpucoll_status_t gpucoll_census_take(gpucoll_census_t *census, int size, gpucoll_node_key_t *key_of,
                                     void *state)
{
    const size_t count = (size_t)size;
    keyed_t *keyed = malloc(count * sizeof *keyed);
    int *numbers = calloc(count + 1, GPUCOLL_CENSUS_BYTES_FOR_A_RANK);

    if (keyed == NULL || numbers == NULL) {
        free(keyed);
        free(numbers);
        return GPUCOLL_ERR_NO_MEMORY;
    }
    *census = (gpucoll_census_t){.size = size,
                                 .node_of = numbers,
                                 .seat_of = numbers + count,
                                 .ranks = numbers + 2 * count,
                                 .starts = numbers + 3 * count};
    for (int rank = 0; rank < size; rank++) {
        keyed[rank] = (keyed_t){key_of(state, rank), rank};
    }
    qsort(keyed, count, sizeof *keyed, by_key_and_rank);
    find_seats(census, keyed);
    number_nodes(census);
    free(keyed);
    return GPUCOLL_OK;
}

void gpucoll_census_destroy(gpucoll_census_t *census)
{
    free(census->node_of);
}
