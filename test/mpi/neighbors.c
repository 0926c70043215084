/* Neighbourhoods that stock Open MPI cannot be asked about. */
#include "test/support/calls.h"

/* On a ring of one or two ranks both neighbours are the same, yet what goes left comes from the
 * right. */
TEST(neighbors_meet_twice, WITH_GPU)
{
    const buffer_t input = ints_create(DEVICE, 4);
    const buffer_t output = ints_create(DEVICE, 4);
    const call_t call = {.collective = NEIGHBOR_ALLTOALL,
                         .send = {input.data, {1}, .types = {MPI_INT}},
                         .receive = {output.data, {1}, .types = {MPI_INT}}};
    const int other = 10 * (1 - rank);
    const int own = 10 * rank;
    MPI_Comm grid;

    MPI_Cart_create(MPI_COMM_WORLD, 2, (int[]){2, 1}, (int[]){1, 1}, 0, &grid);
    buffer_write(&input, (int[]){own, own + 1, own + 2, own + 3});
    for (form_t form = 0; form < FORMS; form++) {
        ints_fill(&output, rank, 9);
        CHECK(call_make(&call, form, grid) == MPI_SUCCESS);
        buffer_expect(&output, (int[]){other + 1, other, own + 3, own + 2});
    }
}

/* Each rank has every rank as a neighbour, `repeats` times over. */
static void gather_in_graph(int repeats)
{
    const int degree = size * repeats;
    const buffer_t input = ints_create(DEVICE, 1);
    const buffer_t output = ints_create(DEVICE, degree);
    int ends[size];
    int edges[size * degree];
    MPI_Request request;
    MPI_Comm graph;

    for (int i = 0; i < size * degree; i++) {
        edges[i] = i % size;
        ends[i / degree] = i + 1;
    }
    MPI_Graph_create(MPI_COMM_WORLD, size, ends, edges, 0, &graph);
    buffer_write(&input, &rank);
    MPI_Ineighbor_allgather(input.data, 1, MPI_INT, output.data, 1, MPI_INT, graph, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    buffer_expect(&output, edges);
}

TEST(neighbors_in_a_graph, WITH_GPU)
{
    gather_in_graph(1);
    gather_in_graph(20);
}
