/* The round trip by MPI_Send and MPI_Recv of GPU buffers, for a CUDA-aware Open MPI. */
#include "contrib/bench/windows/windows.h"

static void trip(size_t bytes)
{
    for (int step = 0; step < 2; step++) {
        if (step == bench.rank) {
            MPI_Send((void *)INPUT, (int)bytes, MPI_BYTE, OTHER, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv((void *)OUTPUT, (int)bytes, MPI_BYTE, OTHER, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        }
    }
}

int main(int argc, char **argv)
{
    start_bench(argc, argv);
    compare_round_trips(&(way_t){"Open MPI send and receive", trip, NULL}, 1);
    return end_bench();
}
