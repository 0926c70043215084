/* On a node with no GPU driver, a window is a stock component's. */
#include <mpi.h>
#include <stdbool.h>
#include <stdlib.h>

static int rank;
static int size;

/* Frees the window. */
static bool passes_ranks_on(MPI_Win win, int *own, MPI_Aint at_next)
{
    *own = -1;
    MPI_Win_fence(0, win);
    MPI_Put(&rank, 1, MPI_INT, (rank + 1) % size, at_next, 1, MPI_INT, win);
    MPI_Win_fence(0, win);
    const int received = *own;

    MPI_Win_free(&win);
    return received == (rank + size - 1) % size;
}

int main(void)
{
    static int attached;
    MPI_Aint address;
    MPI_Win win;
    int *allocated;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Win_allocate(sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &allocated, &win);
    bool passed = passes_ranks_on(win, allocated, 0);

    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_attach(win, &attached, sizeof attached);
    MPI_Get_address(&attached, &address);
    MPI_Sendrecv_replace(&address, 1, MPI_AINT, (rank + size - 1) % size, 0, (rank + 1) % size, 0,
                         MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    passed &= passes_ranks_on(win, &attached, address);
    MPI_Finalize();
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
