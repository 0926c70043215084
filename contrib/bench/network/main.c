#include "contrib/bench/network/network.h"

#include <stdlib.h>
#include <string.h>

enum { GPU_BYTES = 4 << 20 };

static const char usage[] =
    "usage: mpirun -n EVEN --mca coll gpucoll bench [floor] [puts] [idle] [early]\n"
    "Measures the network between the first half of the ranks and the second; by default, all.\n";

/* The floor comes last, since it changes UCX's settings. */
static const struct {
    const char *name;
    bool (*measure)(void);
} parts[] = {{"idle", measure_idle},
             {"early", measure_early},
             {"puts", measure_puts},
             {"floor", measure_floor}};

enum { PARTS = sizeof parts / sizeof parts[0] };

int partner(void)
{
    return (bench.rank + bench.size / 2) % bench.size;
}

size_t trade(const void *mine, size_t bytes, void *theirs, size_t room)
{
    MPI_Status status;
    int count;

    MPI_Sendrecv(mine, (int)bytes, MPI_BYTE, partner(), 0, theirs, (int)room, MPI_BYTE, partner(),
                 0, MPI_COMM_WORLD, &status);
    MPI_Get_count(&status, MPI_BYTE, &count);
    return (size_t)count;
}

void report(const char *what, const char *how, size_t bytes, double value, const char *unit,
            bool right)
{
    if (bench.rank == 0) {
        printf("%-6s %-24s %8zu B %10.3f %s%s\n", what, how, bytes, value, unit,
               right ? "" : "  WRONG");
        fflush(stdout);
    }
}

/* 0 if a name is unknown. */
static unsigned parse_parts(int argc, char **argv)
{
    unsigned chosen = argc > 1 ? 0 : ~0U;

    for (int i = 1; i < argc; i++) {
        int part = 0;

        while (part < PARTS && strcmp(argv[i], parts[part].name) != 0) {
            part++;
        }
        if (part == PARTS) {
            return 0;
        }
        chosen |= 1U << part;
    }
    return chosen;
}

int main(int argc, char **argv)
{
    const unsigned chosen = parse_parts(argc, argv);
    bool right = true;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &bench.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &bench.size);
    if (chosen == 0 || bench.size % 2 != 0) {
        fputs(bench.rank == 0 ? usage : "", stderr);
        MPI_Finalize();
        return 2;
    }
    bench.stock = MPI_COMM_WORLD;
    bench.max_bytes = GPU_BYTES;
    bench.buffer_count = 1;
    bench_gpu_open();
    for (int part = 0; part < PARTS; part++) {
        right &= (chosen >> part & 1) == 0 || parts[part].measure();
    }
    MPI_Finalize();
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
