/* Runs what the options choose, and prints the loops' tables. */
#include "contrib/bench/bench.h"

#include <stdlib.h>

#include "contrib/bench/csv.h"
#include "contrib/bench/options.h"

void bench_record(const char *collective, const char *loop, size_t bytes, const char *contender,
                  double value, const char *unit, bool right)
{
    bench_csv_print("\"%s\",%d,%s,%s,%zu,%s,%.2f,%s,%s\n", bench.gpu, bench.size, collective, loop,
                    bytes, contender, value, unit, right ? "right" : "wrong");
}

void bench_report(const char *collective, const char *what, size_t bytes, const char *contender,
                  double value, const char *unit, bool right)
{
    bench_record(collective, what, bytes, contender, value, unit, right);
    if (bench.rank == 0) {
        printf("%-10s %-13s %9zu B  %-8s %10.2f %s%s\n", collective, what, bytes, contender, value,
               unit, right ? "" : "  WRONG");
    }
}

/* The peers alone can run in an Open MPI that lacks it. */
static bool needs_gpucoll(void)
{
    bool needs = bench_options.loops >> BENCH_COSTS != 0;

    for (int i = 0; i < bench_contender_count; i++) {
        needs |= bench_chosen(bench_options.contenders, i) &&
                 bench_contenders[i]->open == bench_gpucoll.open;
    }
    return needs;
}

static int open_contenders(bench_entry_t *entries)
{
    int count = 0;

    for (int i = 0; i < bench_contender_count; i++) {
        const char *why_not = NULL;
        if (!bench_chosen(bench_options.contenders, i)) {
            continue;
        }
        entries[count] = (bench_entry_t){.contender = bench_contenders[i],
                                         .buffers = bench_contenders[i]->open(&why_not)};
        if (entries[count].buffers != NULL) {
            count++;
        } else if (bench.rank == 0) {
            printf("%s is left out: %s\n", bench_contenders[i]->name, why_not);
        }
    }
    return count;
}

static void print_row(size_t bytes, const bench_entry_t *entries, int count)
{
    printf("%10zu", bytes);
    for (int i = 0; i < count; i++) {
        if (entries[i].right && entries[i].offered) {
            printf(" %15.2f", entries[i].microseconds);
        } else {
            printf(" %15s", entries[i].offered ? "WRONG" : "-");
        }
    }
    if (count > 1 && entries[0].contender == &bench_gpucoll && entries[0].right &&
        entries[0].offered && entries[1].right && entries[1].offered) {
        printf("   %.2f x %s", entries[0].microseconds / entries[1].microseconds,
               entries[1].contender->name);
    }
    putchar('\n');
    fflush(stdout);
}

static bool run_loop(bench_collective_t collective, bench_loop_t loop, bench_entry_t *entries,
                     int count)
{
    const size_t limit =
        loop == BENCH_ROTATE || loop == BENCH_ENQUEUE ? BENCH_ROTATION_BYTES : SIZE_MAX;
    bool right = true;

    if (bench.rank == 0) {
        printf("\n%s, %s loop, microseconds\n%10s", bench_collective_names[collective],
               bench_loop_names[loop], "bytes");
        for (int i = 0; i < count; i++) {
            printf(" %15s", entries[i].contender->name);
        }
        putchar('\n');
    }
    for (int s = 0; s < bench_options.size_count; s++) {
        const size_t bytes = bench_options.sizes[s];

        if (bytes > limit) {
            continue;
        }
        bench_measure(loop, bench_call(collective, bytes), entries, count);
        for (int i = 0; i < count; i++) {
            if (entries[i].offered) {
                bench_record(bench_collective_names[collective], bench_loop_names[loop], bytes,
                             entries[i].contender->name, entries[i].microseconds, "us",
                             entries[i].right);
            }
            right &= entries[i].right;
        }
        if (bench.rank == 0) {
            print_row(bytes, entries, count);
        }
    }
    if (loop == BENCH_ENQUEUE) {
        bench_report("none", bench_loop_names[loop], 0, "launch", bench_bare_launch(), "us", true);
    }
    return right;
}

int main(int argc, char **argv)
{
    bench_entry_t entries[BENCH_MAX_CONTENDERS];
    bool right = true;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &bench.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &bench.size);
    bench_parse_options(argc, argv);
    bench_csv_open(bench_options.csv_path,
                   "device,ranks,collective,loop,bytes,contender,value,unit,result\n");
    bench.buffer_count = bench_chosen(bench_options.loops, BENCH_ROTATE) ? BENCH_BUFFERS : 1;
    bench_gpu_open();
    bench_create_communicators(needs_gpucoll());
    if (bench.rank == 0) {
        printf("%d ranks on %s\n%s", bench.size, bench.gpu,
               bench.simulated ? "These are a simulator's times. They say nothing of a GPU.\n"
                               : "");
    }
    if (bench_chosen(bench_options.loops, BENCH_COSTS)) {
        right &= bench_first_call();
    }
    if (bench_chosen(bench_options.loops, BENCH_HOST)) {
        right &= bench_host_overhead();
    }
    const int count = open_contenders(entries);
    if (bench_options.matrix) {
        right &= bench_matrix(entries, count);
    }
    for (int i = 0; i < BENCH_COLLECTIVE_COUNT * BENCH_LOOPS; i++) {
        if (bench_chosen(bench_options.collectives, i / BENCH_LOOPS) &&
            bench_chosen(bench_options.loops, i % BENCH_LOOPS)) {
            right &= run_loop(i / BENCH_LOOPS, i % BENCH_LOOPS, entries, count);
        }
    }
    if (bench_chosen(bench_options.loops, BENCH_PATTERNS)) {
        right &= bench_transposes();
        right &= bench_overlap();
    }
    for (int i = 0; i < count; i++) {
        if (entries[i].contender->close != NULL) {
            entries[i].contender->close();
        }
    }
    bench_csv_close();
    MPI_Finalize();
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
