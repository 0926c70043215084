#include "contrib/bench/options.h"

#include <getopt.h>
#include <string.h>
#include <sys/param.h>

#include "contrib/bench/cell.h"

enum { DEFAULT_MILLISECONDS = 20 };

const char bench_usage[] =
    "usage: mpirun -n RANKS --mca coll gpucoll bench [OPTION]...\n"
    "Times collectives of floats, and checks every result.\n"
    "  --collectives LIST all, or of allreduce (the default), bcast, reduce, reduce_scatter,\n"
    "                     allgather, gather, scatter, alltoall, alltoallv, scan, exscan,\n"
    "                     neighbor_alltoall\n"
    "  --contenders LIST  all (the default), or of gpucoll, floor, nonblocking, persistent,\n"
    "                     stock, staged, enqueued, nccl, enqueued-window, nccl-window\n"
    "  --loops LIST       all (the default), or of tight, solver, rotate, stream, graph,\n"
    "                     enqueue, costs, patterns, host\n"
    "  --sizes LIST       bytes, with K or M if wanted (default: eleven from 8 to 256M)\n"
    "  --max-bytes N      leave out larger sizes\n"
    "  --vmm              allocate by cuMemCreate, so that NVLS can bind the buffers\n"
    "  --csv FILE         also write the figures to FILE, which must not exist\n"
    "  --matrix           in place of the loops, time single calls of gpucoll, floor and nccl\n"
    "                     and, if it is named, stock\n"
    "                     (default: allreduce, allgather and alltoall of 8, 64K, 1M, 16M, 256M)\n"
    "With --matrix:\n"
    "  --memory LIST      all (the default), or of malloc, pool, private-vmm, split-vmm,\n"
    "                     managed, arena\n"
    "  --patterns LIST    all (the default), or of tight, behind, new, many\n"
    "  --milliseconds N   how long to time each contender in each cell (default: 20)\n";

bench_options_t bench_options;
const bench_contender_t *const bench_contenders[] = {&bench_gpucoll,     &bench_floor,
                                                     &bench_nonblocking, &bench_persistent,
                                                     &bench_stock,       &bench_staged,
#ifndef BENCH_WITHOUT_GPUCOLL
                                                     &bench_enqueued,    &bench_enqueued_window,
#endif
                                                     &bench_nccl,        &bench_nccl_window};
const int bench_contender_count = BENCH_COUNT(bench_contenders);
const char *const bench_collective_names[] = {BENCH_COLLECTIVES(BENCH_NAME)};
const char *const bench_loop_names[BENCH_LOOP_NAMES] = {
    "tight", "solver", "rotate", "stream", "graph", "enqueue", "costs", "patterns", "host"};
const char *const bench_memory_names[] = {BENCH_MEMORIES(BENCH_NAME)};
const char *const bench_call_pattern_names[] = {BENCH_CALL_PATTERNS(BENCH_NAME)};

static unsigned parse_contenders(char *list)
{
    const char *names[BENCH_COUNT(bench_contenders)];

    for (int i = 0; i < bench_contender_count; i++) {
        names[i] = bench_contenders[i]->name;
    }
    return bench_parse_names("--contenders", list, names, bench_contender_count);
}

/* Without --max-bytes, the common buffers are as long as the largest size. */
static void choose_sizes(char *list)
{
    const size_t limit = bench.max_bytes != 0 ? bench.max_bytes : BENCH_MOST_BYTES;

    for (const char *text = strtok(list, ", "); text != NULL; text = strtok(NULL, ", ")) {
        const size_t bytes = bench_parse_bytes("--sizes takes 8 to 256M, not", text);

        if (bytes > limit) {
            continue;
        }
        if (bench_options.size_count == BENCH_MOST_SIZES) {
            bench_leave(2, "too many sizes", "at most 32");
        }
        bench_options.sizes[bench_options.size_count++] = bytes;
        bench.max_bytes = MAX(bench.max_bytes, bytes);
    }
    if (bench_options.size_count == 0) {
        bench_leave(2, "no size is left", "--sizes needs one within --max-bytes");
    }
}

static unsigned or_else(unsigned set, unsigned otherwise)
{
    return set != 0 ? set : otherwise;
}

static void settle_loops(bench_options_t *options)
{
    if (options->memories != 0 || options->patterns != 0 || options->milliseconds != 0) {
        bench_leave(2, "--memory, --patterns and --milliseconds need", "--matrix");
    }
    options->collectives = or_else(options->collectives, 1U << BENCH_ALLREDUCE);
    options->loops = or_else(options->loops, ~0U);
}

static void settle_matrix(bench_options_t *options)
{
    const bool all = options->contenders == ~0U;

    if (options->loops != 0 || bench.vmm) {
        bench_leave(2, "--matrix takes --patterns and --memory, not",
                    bench.vmm ? "--vmm" : "--loops");
    }
    for (int i = 0; i < bench_contender_count; i++) {
        const bench_contender_t *contender = bench_contenders[i];

        if (contender != &bench_gpucoll && contender != &bench_floor && contender != &bench_nccl &&
            (all || contender != &bench_stock)) {
            if (!all && bench_chosen(options->contenders, i)) {
                bench_leave(2, "--matrix runs gpucoll, floor, nccl and stock, not",
                            contender->name);
            }
            options->contenders &= ~(1U << i);
        }
    }
    options->collectives = or_else(
        options->collectives, 1U << BENCH_ALLREDUCE | 1U << BENCH_ALLGATHER | 1U << BENCH_ALLTOALL);
    options->memories = or_else(options->memories, ~0U);
    options->patterns = or_else(options->patterns, ~0U);
    if (options->milliseconds == 0) {
        options->milliseconds = DEFAULT_MILLISECONDS;
    }
}

void bench_parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"contenders", required_argument, NULL, 'c'},
                                          {"collectives", required_argument, NULL, 'k'},
                                          {"loops", required_argument, NULL, 'l'},
                                          {"sizes", required_argument, NULL, 's'},
                                          {"max-bytes", required_argument, NULL, 'm'},
                                          {"csv", required_argument, NULL, 'o'},
                                          {"vmm", no_argument, NULL, 'v'},
                                          {"matrix", no_argument, NULL, 'x'},
                                          {"memory", required_argument, NULL, 'y'},
                                          {"patterns", required_argument, NULL, 'p'},
                                          {"milliseconds", required_argument, NULL, 't'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    char loop_sizes[] = "8,128,2K,16K,64K,256K,1M,4M,16M,64M,256M";
    char matrix_sizes[] = "8,64K,1M,16M,256M";
    char *sizes = NULL;
    bench_options_t *options = &bench_options;

    options->contenders = ~0U;
    for (int option; (option = bench_next_option(argc, argv, known)) != -1;) {
        if (option == 'c') {
            options->contenders = parse_contenders(optarg);
        } else if (option == 'k') {
            options->collectives =
                BENCH_PARSE_NAMES("--collectives", optarg, bench_collective_names);
        } else if (option == 'l') {
            options->loops = BENCH_PARSE_NAMES("--loops", optarg, bench_loop_names);
        } else if (option == 's') {
            sizes = optarg;
        } else if (option == 'm') {
            bench.max_bytes = bench_parse_bytes("--max-bytes takes 8 to 256M, not", optarg);
        } else if (option == 'o') {
            options->csv_path = optarg;
        } else if (option == 'v') {
            bench.vmm = true;
        } else if (option == 'x') {
            options->matrix = true;
        } else if (option == 'y') {
            options->memories = BENCH_PARSE_NAMES("--memory", optarg, bench_memory_names);
        } else if (option == 'p') {
            options->patterns = BENCH_PARSE_NAMES("--patterns", optarg, bench_call_pattern_names);
        } else if (option == 't') {
            options->milliseconds =
                bench_parse_number("--milliseconds", optarg, BENCH_MOST_MILLISECONDS);
        }
    }
    bench_check_ranks();
    if (options->matrix) {
        settle_matrix(options);
    } else {
        settle_loops(options);
    }
    choose_sizes(sizes != NULL ? sizes : options->matrix ? matrix_sizes : loop_sizes);
}
