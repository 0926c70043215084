#include "contrib/bench/arguments.h"

#include <stdlib.h>
#include <string.h>

enum { FEWEST_BYTES = 8 };

void bench_leave(int status, const char *problem, const char *text)
{
    if (bench.rank == 0 && problem != NULL) {
        fprintf(stderr, "bench: %s: %s\n", problem, text);
    }
    if (bench.rank == 0) {
        fputs(bench_usage, problem != NULL ? stderr : stdout);
    }
    MPI_Finalize();
    exit(status);
}

int bench_next_option(int argc, char **argv, const struct option *known)
{
    opterr = 0;
    const int option = getopt_long(argc, argv, "", known, NULL);

    if (option == 'h') {
        bench_leave(0, NULL, NULL);
    }
    if (option == '?') {
        bench_leave(2, "bad option", argv[optind - 1]);
    }
    if (option == -1 && optind < argc) {
        bench_leave(2, "bad option", argv[optind]);
    }
    return option;
}

void bench_check_ranks(void)
{
    if (bench.size > BENCH_MAX_RANKS) {
        bench_leave(2, "too many ranks", "at most 16");
    }
}

unsigned bench_parse_names(const char *option, char *list, const char *const *names, int count)
{
    unsigned chosen = 0;

    for (const char *name = strtok(list, ", "); name != NULL; name = strtok(NULL, ", ")) {
        int i = 0;
        while (i < count && strcmp(name, names[i]) != 0) {
            i++;
        }
        if (i == count && strcmp(name, "all") != 0) {
            bench_leave(2, "unknown name", name);
        }
        chosen |= i == count ? ~0U : 1U << i;
    }
    if (chosen == 0) {
        bench_leave(2, "the list is empty", option);
    }
    return chosen;
}

size_t bench_parse_bytes(const char *problem, const char *text)
{
    char *unit;
    size_t bytes = strtoul(text, &unit, 10);

    if (bytes <= BENCH_MOST_BYTES && *unit != '\0' && strchr("KkMm", *unit) != NULL) {
        bytes <<= strchr("Kk", *unit++) != NULL ? 10 : 20;
    }
    if (*unit != '\0' || bytes < FEWEST_BYTES || bytes > BENCH_MOST_BYTES) {
        bench_leave(2, problem, text);
    }
    return bytes - bytes % sizeof(float);
}

int bench_parse_number(const char *option, const char *text, int most)
{
    char problem[80];
    char *end;
    const long value = strtol(text, &end, 10);

    if (*end != '\0' || value < 1 || value > most) {
        snprintf(problem, sizeof problem, "%s takes 1 to %d, not", option, most);
        bench_leave(2, problem, text);
    }
    return (int)value;
}
