/* On a node with no GPU driver, a window is a stock component's. */
#include <mpi.h>
#include <stdlib.h>

int main(void)
{
    MPI_Win win;
    int *own;
    int rank;
    int size;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &own, &win);
    *own = -1;
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, 0, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    const int received = *own;

    MPI_Win_free(&win);
    MPI_Finalize();
    return received == (rank + size - 1) % size ? EXIT_SUCCESS : EXIT_FAILURE;
}
