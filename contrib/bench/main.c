/* Options, and the tables. */
#include "contrib/bench/bench.h"

#include <errno.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

static const char usage[] =
    "usage: mpirun -n RANKS --mca coll gpucoll bench [OPTION]...\n"
    "Times collectives of floats, and checks every result.\n"
    "  --collectives LIST all, or of allreduce (the default), bcast, reduce, reduce_scatter,\n"
    "                     allgather, gather, scatter, alltoall, alltoallv, scan, exscan,\n"
    "                     neighbor_alltoall\n"
    "  --contenders LIST  all (the default), or of gpucoll, floor, nonblocking, persistent,\n"
    "                     stock, staged, enqueued, nccl, enqueued-window, nccl-window\n"
    "  --loops LIST       all (the default), or of tight, solver, rotate, stream, graph,\n"
    "                     enqueue, costs, patterns, host\n"
    "  --max-bytes N      the largest size, with K or M if wanted (default: 256M)\n"
    "  --vmm              allocate by cuMemCreate, so that NVLS can bind the buffers\n"
    "  --csv FILE         also write the figures to FILE, which must not exist\n";

static const bench_contender_t *const contenders[] = {&bench_gpucoll,     &bench_floor,
                                                      &bench_nonblocking, &bench_persistent,
                                                      &bench_stock,       &bench_staged,
#ifndef BENCH_WITHOUT_GPUCOLL
                                                      &bench_enqueued,    &bench_enqueued_window,
#endif
                                                      &bench_nccl,        &bench_nccl_window};
static const char *const loop_names[] = {"tight",   "solver", "rotate",   "stream", "graph",
                                         "enqueue", "costs",  "patterns", "host"};
#define NAME(name, text) text,
static const char *const collective_names[] = {BENCH_COLLECTIVES(NAME)};
static const size_t sizes[] = {8,       128,     2 << 10,  16 << 10, 64 << 10, 256 << 10,
                               1 << 20, 4 << 20, 16 << 20, 64 << 20, 256 << 20};

enum { COSTS = BENCH_LOOPS, PATTERNS, HOST };

static unsigned chosen_collectives = 1U << BENCH_ALLREDUCE;
static unsigned chosen_contenders = ~0U;
static unsigned chosen_loops = ~0U;
static FILE *csv;

static _Noreturn void leave(int status, const char *problem, const char *text)
{
    if (bench.rank == 0 && problem != NULL) {
        fprintf(stderr, "bench: %s: %s\n", problem, text);
    }
    if (bench.rank == 0) {
        fputs(usage, problem != NULL ? stderr : stdout);
    }
    MPI_Finalize();
    exit(status);
}

static unsigned parse_names(char *list, const char *const *names, int count)
{
    unsigned chosen = 0;

    for (const char *name = strtok(list, ", "); name != NULL; name = strtok(NULL, ", ")) {
        int i = 0;
        while (i < count && strcmp(name, names[i]) != 0) {
            i++;
        }
        if (i == count && strcmp(name, "all") != 0) {
            leave(2, "unknown name", name);
        }
        chosen |= i == count ? ~0U : 1U << i;
    }
    return chosen;
}

static size_t parse_bytes(const char *text)
{
    const size_t largest = sizes[COUNT(sizes) - 1];
    char *unit;
    size_t bytes = strtoul(text, &unit, 10);

    if (bytes <= largest && *unit != '\0' && strchr("KkMm", *unit) != NULL) {
        bytes <<= strchr("Kk", *unit++) != NULL ? 10 : 20;
    }
    if (*unit != '\0' || bytes < sizes[0] || bytes > largest) {
        leave(2, "--max-bytes takes 8 to 256M, not", text);
    }
    return bytes - bytes % sizeof(float);
}

static void open_csv(const char *path)
{
    if (bench.rank != 0) {
        return;
    }
    csv = fopen(path, "wx");
    if (csv == NULL) {
        bench_fail("cannot create %s: %s", path, strerror(errno));
    }
    fputs("device,ranks,collective,loop,bytes,contender,value,unit,result\n", csv);
}

static void parse_options(int argc, char **argv)
{
    static const struct option options[] = {{"contenders", required_argument, NULL, 'c'},
                                            {"collectives", required_argument, NULL, 'k'},
                                            {"loops", required_argument, NULL, 'l'},
                                            {"max-bytes", required_argument, NULL, 'm'},
                                            {"csv", required_argument, NULL, 'o'},
                                            {"vmm", no_argument, NULL, 'v'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *contender_names[COUNT(contenders)];
    const char *csv_path = NULL;

    for (int i = 0; i < COUNT(contenders); i++) {
        contender_names[i] = contenders[i]->name;
    }
    bench.max_bytes = sizes[COUNT(sizes) - 1];
    opterr = 0;
    for (int option; (option = getopt_long(argc, argv, "", options, NULL)) != -1;) {
        if (option == 'c') {
            chosen_contenders = parse_names(optarg, contender_names, COUNT(contenders));
        } else if (option == 'k') {
            chosen_collectives = parse_names(optarg, collective_names, COUNT(collective_names));
        } else if (option == 'l') {
            chosen_loops = parse_names(optarg, loop_names, COUNT(loop_names));
        } else if (option == 'm') {
            bench.max_bytes = parse_bytes(optarg);
        } else if (option == 'o') {
            csv_path = optarg;
        } else if (option == 'v') {
            bench.vmm = true;
        } else if (option == 'h') {
            leave(0, NULL, NULL);
        } else {
            leave(2, "bad option", argv[optind - 1]);
        }
    }
    if (optind < argc) {
        leave(2, "bad option", argv[optind]);
    }
    if (bench.size > BENCH_MAX_RANKS) {
        leave(2, "too many ranks", "at most 16");
    }
    if (csv_path != NULL) {
        open_csv(csv_path);
    }
}

void bench_record(const char *collective, const char *loop, size_t bytes, const char *contender,
                  double value, const char *unit, bool right)
{
    if (csv != NULL) {
        fprintf(csv, "\"%s\",%d,%s,%s,%zu,%s,%.2f,%s,%s\n", bench.gpu, bench.size, collective, loop,
                bytes, contender, value, unit, right ? "right" : "wrong");
        fflush(csv); /* a peer may crash later */
    }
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
    bool needs = chosen_loops >> COSTS != 0;

    for (int i = 0; i < COUNT(contenders); i++) {
        needs |= (chosen_contenders >> i & 1) != 0 && contenders[i]->open == bench_gpucoll.open;
    }
    return needs;
}

static int open_contenders(bench_entry_t *entries)
{
    int count = 0;

    for (int i = 0; i < COUNT(contenders); i++) {
        const char *why_not = NULL;
        if ((chosen_contenders >> i & 1) == 0) {
            continue;
        }
        entries[count] =
            (bench_entry_t){.contender = contenders[i], .buffers = contenders[i]->open(&why_not)};
        if (entries[count].buffers != NULL) {
            count++;
        } else if (bench.rank == 0) {
            printf("%s is left out: %s\n", contenders[i]->name, why_not);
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
        printf("\n%s, %s loop, microseconds\n%10s", collective_names[collective], loop_names[loop],
               "bytes");
        for (int i = 0; i < count; i++) {
            printf(" %15s", entries[i].contender->name);
        }
        putchar('\n');
    }
    for (int s = 0; s < COUNT(sizes) && sizes[s] <= bench.max_bytes && sizes[s] <= limit; s++) {
        bench_measure(loop, bench_call(collective, sizes[s]), entries, count);
        for (int i = 0; i < count; i++) {
            if (entries[i].offered) {
                bench_record(collective_names[collective], loop_names[loop], sizes[s],
                             entries[i].contender->name, entries[i].microseconds, "us",
                             entries[i].right);
            }
            right &= entries[i].right;
        }
        if (bench.rank == 0) {
            print_row(sizes[s], entries, count);
        }
    }
    if (loop == BENCH_ENQUEUE) {
        bench_report("none", loop_names[loop], 0, "launch", bench_bare_launch(), "us", true);
    }
    return right;
}

int main(int argc, char **argv)
{
    bench_entry_t entries[COUNT(contenders)];
    bool right = true;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &bench.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &bench.size);
    parse_options(argc, argv);
    bench.buffer_count = (chosen_loops >> BENCH_ROTATE & 1) != 0 ? BENCH_BUFFERS : 1;
    bench_gpu_open();
    bench_create_communicators(needs_gpucoll());
    if (bench.rank == 0) {
        printf("%d ranks on %s\n%s", bench.size, bench.gpu,
               bench.simulated ? "These are a simulator's times. They say nothing of a GPU.\n"
                               : "");
    }
    if ((chosen_loops >> COSTS & 1) != 0) {
        right &= bench_first_call();
        right &= bench_first_use();
    }
    if ((chosen_loops >> HOST & 1) != 0) {
        right &= bench_host_overhead();
    }
    const int count = open_contenders(entries);
    for (int i = 0; i < BENCH_COLLECTIVE_COUNT * BENCH_LOOPS; i++) {
        if ((chosen_collectives >> i / BENCH_LOOPS & chosen_loops >> i % BENCH_LOOPS & 1) != 0) {
            right &= run_loop(i / BENCH_LOOPS, i % BENCH_LOOPS, entries, count);
        }
    }
    if ((chosen_loops >> PATTERNS & 1) != 0) {
        right &= bench_transposes();
        right &= bench_overlap();
    }
    for (int i = 0; i < count; i++) {
        if (entries[i].contender->close != NULL) {
            entries[i].contender->close();
        }
    }
    if (csv != NULL && fclose(csv) != 0) {
        bench_fail("cannot write the CSV file: %s", strerror(errno));
    }
    MPI_Finalize();
    return right ? EXIT_SUCCESS : EXIT_FAILURE;
}
