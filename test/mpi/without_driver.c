/* A program that does not link the driver, for nodes that have none. It joins the case one_sum. */
#include <mpi.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    enum { COUNT = 5000 };
    static int values[COUNT];
    int rank;
    int size;
    int wrong = 0;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < COUNT; i++) {
        values[i] = i * (rank + 1) + rank * rank;
    }
    MPI_Allreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (int i = 0; i < COUNT; i++) {
        wrong += values[i] != i * size * (size + 1) / 2 + (size - 1) * size * (2 * size - 1) / 6;
    }
    MPI_Finalize();
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
