/* A rank's neighbours, tagged so that each send finds its receive even where two ranks meet twice.
 */
#include "ompi/mca/coll/gpucoll/coll_gpucoll.h"

#include "ompi/mca/topo/base/base.h"

int mca_coll_gpucoll_neighbor_count(ompi_communicator_t *comm, gpucoll_space_t side)
{
    int sources = 0;
    int destinations = 0;

    mca_topo_base_neighbor_count(comm, &sources, &destinations);
    return side == GPUCOLL_INPUT ? destinations : sources;
}

/* On a grid, what is sent one way arrives from the other. */
static void list_grid(ompi_communicator_t *comm, gpucoll_space_t side,
                      gpucoll_neighbor_t *neighbors, int count)
{
    for (int i = 0; i < count; i += 2) {
        int ranks[2];

        PMPI_Cart_shift(comm, i / 2, 1, &ranks[0], &ranks[1]);
        for (int way = 0; way < 2; way++) {
            neighbors[i + way] =
                (gpucoll_neighbor_t){ranks[way] == MPI_PROC_NULL ? -1 : ranks[way],
                                     (uint32_t)(i + (side == GPUCOLL_INPUT ? way : 1 - way))};
        }
    }
}

void mca_coll_gpucoll_neighbors(ompi_communicator_t *comm, gpucoll_space_t side,
                                gpucoll_neighbor_t *neighbors)
{
    const int count = mca_coll_gpucoll_neighbor_count(comm, side);
    const int *ranks;

    if (OMPI_COMM_IS_CART(comm)) {
        list_grid(comm, side, neighbors, count);
        return;
    }
    if (OMPI_COMM_IS_GRAPH(comm)) {
        const mca_topo_base_comm_graph_2_2_0_t *graph = comm->c_topo->mtc.graph;
        ranks = &graph->edges[graph->index[ompi_comm_rank(comm)] - count];
    } else {
        const mca_topo_base_comm_dist_graph_2_2_0_t *graph = comm->c_topo->mtc.dist_graph;
        ranks = side == GPUCOLL_INPUT ? graph->out : graph->in;
    }
    /* In a graph, repeated edges match in their order. */
    for (int i = 0; i < count; i++) {
        neighbors[i] = (gpucoll_neighbor_t){ranks[i] == MPI_PROC_NULL ? -1 : ranks[i], 0};
        for (int earlier = 0; earlier < i; earlier++) {
            neighbors[i].tag += ranks[earlier] == ranks[i];
        }
    }
}

bool mca_coll_gpucoll_has_destination(ompi_communicator_t *comm)
{
    const int count = mca_coll_gpucoll_neighbor_count(comm, GPUCOLL_INPUT);

    for (int i = 0; OMPI_COMM_IS_CART(comm) && i < count / 2; i++) {
        if (comm->c_topo->mtc.cart->dims[i] > 1 || comm->c_topo->mtc.cart->periods[i] != 0) {
            return true;
        }
    }
    return count > 0 && !OMPI_COMM_IS_CART(comm);
}
