/* Checks each way once, and then times them in turns, so that a drift of the machine meets all. */
#include "contrib/bench/windows/windows.h"

#include <stdlib.h>
#include <sys/param.h>

enum { TURNS = 9, MOST_REPEATS = 400, LONGEST_TRIP = 1 << 20 };

static const double seconds_for_a_turn = 0.004;
static bool all_right = true;

void start_bench(int argc, char **argv)
{
    char *end = "";

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &bench.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &bench.size);
    bench.stock = MPI_COMM_WORLD;
    bench.buffer_count = 1;
    bench.max_bytes = argc > 1 ? strtoull(argv[1], &end, 10) : 256 << 20;
    if (bench.size != 2 || argc > 2 || *end != '\0' || bench.max_bytes > 1 << 30 ||
        bench.max_bytes < SCATTERED_PUTS * SCATTERED_BYTES) {
        bench_fail("usage: mpirun -n 2 %s [most bytes, from 80000 to 1073741824]", argv[0]);
    }
    bench_gpu_open();
    if (bench.rank == 0) {
        printf("%s%s\n%-16s %10s  %-28s %10s %8s\n", bench.gpu,
               bench.simulated ? ": these times mean nothing" : "", "operation", "bytes", "way",
               "us", "ratio");
    }
}

static void settle(const way_t *way)
{
    if (way->settle != NULL) {
        way->settle();
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static bool is_right(const way_t *way, size_t bytes, outcome_t outcome)
{
    static unsigned salt;
    bench_pattern_t pattern = {.buffer = OUTPUT,
                               .count = bytes / sizeof(float),
                               .first_rank = (uint32_t)OTHER,
                               .ranks = outcome == SUM_OF_BOTH ? 2 : 1,
                               .salt = ++salt};
    const bool receives = bench.rank == 1 || outcome == EACH_OTHERS_INPUT;

    bench_fill(INPUT, bytes, salt);
    bench_fill(OUTPUT, bytes, salt);
    MPI_Barrier(MPI_COMM_WORLD);
    way->run(bytes);
    settle(way);
    return bench_all(!receives || bench_patterns_hold(&pattern, 1));
}

/* On rank 0's clock. */
static double seconds_for_one(const way_t *way, size_t bytes, int repeats)
{
    way->run(bytes);
    double seconds = -MPI_Wtime();

    for (int i = 0; i < repeats; i++) {
        way->run(bytes);
    }
    seconds += MPI_Wtime();
    settle(way);
    MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return seconds / repeats;
}

void compare(const char *what, size_t bytes, outcome_t outcome, const way_t *ways, int count)
{
    const int turns = bench.simulated ? 1 : TURNS;
    double times[MOST_WAYS][TURNS] = {0};
    int repeats[MOST_WAYS] = {0};
    bool right[MOST_WAYS] = {0};

    for (int i = 0; i < count; i++) {
        if (ways[i].run != NULL) {
            right[i] = is_right(&ways[i], bytes, outcome);
            all_right &= right[i];
            const double fit = seconds_for_a_turn / seconds_for_one(&ways[i], bytes, 1);

            repeats[i] = (int)MIN(MAX(fit, 2), MOST_REPEATS);
        }
    }
    for (int turn = 0; turn < turns; turn++) {
        for (int i = 0; i < count; i++) {
            times[i][turn] = repeats[i] > 0 ? seconds_for_one(&ways[i], bytes, repeats[i]) : 0;
        }
    }
    for (int i = 0; bench.rank == 0 && i < count; i++) {
        const double own = bench_median(times[i], turns);

        if (repeats[i] > 0) {
            printf("%-16s %10zu  %-28s %10.2f %8.2f%s\n", what, bytes, ways[i].name, own * 1e6,
                   bench_median(times[0], turns) / own, right[i] ? "" : "  WRONG");
            fflush(stdout);
        }
    }
}

void compare_round_trips(const way_t *ways, int count)
{
    for (size_t bytes = 8; bytes <= MIN(bench.max_bytes, LONGEST_TRIP);
         bytes = bytes == 8 ? 4096 : bytes * 16) {
        compare("round trip", bytes, EACH_OTHERS_INPUT, ways, count);
    }
}

int end_bench(void)
{
    MPI_Finalize();
    return all_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
