/* What the command line chooses. */
#include "contrib/bench/messages/messages.h"

#include <getopt.h>
#include <string.h>

enum { LONGEST_EDGE = 1024, MOST_MESSAGES = 10000000, MOST_WARM_UP = 100000 };

const char bench_usage[] =
    "usage: mpirun -n RANKS bench [OPTION]...\n"
    "Times sends and receives, checks their data, and prints CSV rows.\n"
    "  --parts LIST       all (the default), or of halo, pingpong, host, pending\n"
    "  --contenders LIST  all (the default), or of mpi, nccl, staged, alltoallv, floor;\n"
    "                     host and pending have only mpi\n"
    "  --memory LIST      all, or of malloc, pool (those two by default), private-vmm,\n"
    "                     split-vmm, managed, pinned\n"
    "  --forms LIST       of mpi's halo: all (the default), or of packed, subarray, persistent\n"
    "  --blocks LIST      for halo, doubles along a block's edge (default: 32,128,512)\n"
    "  --sizes LIST       for pingpong, bytes, with K or M if wanted (default: nine, 8 to 64M)\n"
    "  --counts LIST      for pending, messages, ascending (default: 1000,10000,100000)\n"
    "  --burst N          for pending, sends before the receiver may catch up (default: 256)\n"
    "  --warm-up N        steps before timing (default: 200); fewer if they take over 0.5 ms,\n"
    "                     and five times as many for alltoallv\n"
    "  --milliseconds N   how long to time each row (default: 30)\n"
    "  --csv FILE         also write the rows to FILE, which must not exist\n";

options_t options = {
    .parts = ~0U,
    .forms = ~0U,
    .contenders = ~0U,
    .blocks = {{32, 128, 512}, 3},
    .sizes = {{8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20, 16 << 20, 64 << 20}, 9},
    .counts = {{1000, 10000, 100000}, 3},
    .burst = 256,
    .warm_up = 200,
    .milliseconds = 30};
const char *const part_names[] = {PARTS(BENCH_NAME)};
const char *const form_names[] = {FORMS(BENCH_NAME)};
const char *const contender_names[] = {CONTENDERS(BENCH_NAME)};

static void choose_memories(char *list)
{
    const char *names[] = {BENCH_MEMORIES(BENCH_NAME)};

    /* Pinned memory takes the place of the arena, which would leave no room for a large block. */
    names[BENCH_ARENA] = "pinned";
    const unsigned chosen = BENCH_PARSE_NAMES("--memory", list, names);

    options.memory_count = 0;
    for (int i = 0; i < BENCH_MEMORY_COUNT; i++) {
        if (bench_chosen(chosen, i)) {
            options.memories[options.memory_count++] =
                (memory_t){names[i], i == BENCH_ARENA ? BENCH_PINNED : (bench_memory_t)i};
        }
    }
}

static int parse_block(const char *text)
{
    return bench_parse_number("--blocks", text, LONGEST_EDGE);
}

static int parse_size(const char *text)
{
    return (int)bench_parse_bytes("--sizes takes 8 to 256M, not", text);
}

static int parse_count(const char *text)
{
    return bench_parse_number("--counts", text, MOST_MESSAGES);
}

static list_t parse_list(const char *option, char *texts, int (*parse)(const char *text))
{
    list_t list = {0};

    for (const char *text = strtok(texts, ", "); text != NULL; text = strtok(NULL, ", ")) {
        if (list.count == BENCH_MOST_SIZES) {
            bench_leave(2, "the list has more than 32 values", option);
        }
        list.values[list.count++] = parse(text);
    }
    if (list.count == 0) {
        bench_leave(2, "the list is empty", option);
    }
    return list;
}

void parse_options(int argc, char **argv)
{
    static const struct option known[] = {{"parts", required_argument, NULL, 'p'},
                                          {"contenders", required_argument, NULL, 'c'},
                                          {"memory", required_argument, NULL, 'y'},
                                          {"forms", required_argument, NULL, 'f'},
                                          {"blocks", required_argument, NULL, 'b'},
                                          {"sizes", required_argument, NULL, 's'},
                                          {"counts", required_argument, NULL, 'n'},
                                          {"burst", required_argument, NULL, 'u'},
                                          {"warm-up", required_argument, NULL, 'w'},
                                          {"milliseconds", required_argument, NULL, 't'},
                                          {"csv", required_argument, NULL, 'o'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};

    choose_memories((char[]){"malloc,pool"});
    for (int option; (option = bench_next_option(argc, argv, known)) != -1;) {
        if (option == 'p') {
            options.parts = BENCH_PARSE_NAMES("--parts", optarg, part_names);
        } else if (option == 'c') {
            options.contenders = BENCH_PARSE_NAMES("--contenders", optarg, contender_names);
        } else if (option == 'y') {
            choose_memories(optarg);
        } else if (option == 'f') {
            options.forms = BENCH_PARSE_NAMES("--forms", optarg, form_names);
        } else if (option == 'b') {
            options.blocks = parse_list("--blocks", optarg, parse_block);
        } else if (option == 's') {
            options.sizes = parse_list("--sizes", optarg, parse_size);
        } else if (option == 'n') {
            options.counts = parse_list("--counts", optarg, parse_count);
        } else if (option == 'u') {
            options.burst = bench_parse_number("--burst", optarg, MOST_MESSAGES);
        } else if (option == 'w') {
            options.warm_up = bench_parse_number("--warm-up", optarg, MOST_WARM_UP);
        } else if (option == 't') {
            options.milliseconds =
                bench_parse_number("--milliseconds", optarg, BENCH_MOST_MILLISECONDS);
        } else if (option == 'o') {
            options.csv_path = optarg;
        }
    }
    bench_check_ranks();
}
