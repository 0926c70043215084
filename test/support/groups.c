#include "test/support/groups.h"

static MPI_Comm add_grid(group_t *group, MPI_Comm base, uint64_t seed)
{
    const int dimensions = 1 + draw_below(&seed, 2);
    int lengths[2] = {0};
    int wraps[2];
    MPI_Comm comm;

    MPI_Dims_create(group->size, dimensions, lengths);
    /* Stock's nonblocking calls swap the two ways between ranks that meet twice. */
    for (int i = 0; i < dimensions; i++) {
        wraps[i] = draw_below(&seed, 2) && lengths[i] > 2;
    }
    MPI_Cart_create(base, dimensions, lengths, wraps, 0, &comm);
    for (int i = 0; i < dimensions; i++) {
        MPI_Cart_shift(comm, i, 1, &group->sources[2 * i], &group->sources[2 * i + 1]);
    }
    memcpy(group->destinations, group->sources, sizeof group->sources);
    group->source_count = 2 * dimensions;
    group->destination_count = 2 * dimensions;
    return comm;
}

/* Edges may repeat, or lead from a rank to itself. */
static MPI_Comm add_graph(group_t *group, MPI_Comm base, uint64_t seed)
{
    const int weights[MOST_PEERS] = {0};
    MPI_Comm comm;

    group->source_count = 0;
    group->destination_count = 0;
    for (int edges = 1 + draw_below(&seed, 3 * group->size); edges > 0; edges--) {
        const int from = draw_below(&seed, group->size);
        const int to = draw_below(&seed, group->size);

        if (from == group->rank) {
            group->destinations[group->destination_count++] = to;
        }
        if (to == group->rank) {
            group->sources[group->source_count++] = from;
        }
    }
    MPI_Dist_graph_create_adjacent(base, group->source_count, group->sources, weights,
                                   group->destination_count, group->destinations, weights,
                                   MPI_INFO_NULL, 0, &comm);
    return comm;
}

static MPI_Comm create(group_t *group, group_kind_t kind, uint64_t seed)
{
    const bool inter = kind == BETWEEN_GROUPS;
    const int cut = 1 + draw_below(&seed, size - inter);
    const bool second = (inter || draw_below(&seed, 3) == 0) && rank >= cut;
    const int turn = inter ? 0 : draw_below(&seed, size);
    int peers;
    MPI_Comm base;
    MPI_Comm comm;

    MPI_Comm_split(MPI_COMM_WORLD, second, (rank + turn) % size, &base);
    MPI_Comm_rank(base, &group->rank);
    MPI_Comm_size(base, &group->size);
    peers = inter ? size - group->size : group->size;
    group->id = group->rank + (inter && second ? SECOND_GROUP : 0);
    group->source_count = peers;
    group->destination_count = peers;
    for (int i = 0; i < peers; i++) {
        group->sources[i] = i + (inter && !second ? SECOND_GROUP : 0);
        group->destinations[i] = group->sources[i];
    }
    if (kind == PLAIN) {
        return base;
    }
    if (inter) {
        MPI_Intercomm_create(base, 0, MPI_COMM_WORLD, second ? 0 : cut, 0, &comm);
    } else {
        comm = (seed % 2 == 0 ? add_grid : add_graph)(group, base, seed);
    }
    MPI_Comm_free(&base);
    return comm;
}

group_t group_draw(group_kind_t kind, uint64_t seed)
{
    group_t group;

    enable_gpucoll(false);
    group.stock = create(&group, kind, seed);
    enable_gpucoll(true);
    group.comm = create(&group, kind, seed);
    return group;
}

void group_destroy(group_t *group)
{
    MPI_Comm_free(&group->comm);
    MPI_Comm_free(&group->stock);
}
