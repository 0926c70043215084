/* Reading the values of options. On a bad one, all ranks exit with status 2. */
#ifndef BENCH_ARGUMENTS_H
#define BENCH_ARGUMENTS_H

#include "contrib/bench/bench.h"

#include <getopt.h>

#define BENCH_COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define BENCH_NAME(name, text) text,

/* Each program defines its own. */
extern const char bench_usage[];

/* Prints the problem, if there is one, and the usage. */
_Noreturn void bench_leave(int status, const char *problem, const char *text);

/* As getopt_long, but it answers 'h' with the usage, and refuses what is unknown or left over. */
int bench_next_option(int argc, char **argv, const struct option *known);
void bench_check_ranks(void);

/* A set with a bit for each index into `names`. "all" sets every bit. */
unsigned bench_parse_names(const char *option, char *list, const char *const *names, int count);
/* From 8 to 256M, rounded down to whole floats. */
size_t bench_parse_bytes(const char *problem, const char *text);
int bench_parse_number(const char *option, const char *text, int most); /* from 1 */

#define BENCH_PARSE_NAMES(option, list, names)                                                     \
    bench_parse_names(option, list, names, BENCH_COUNT(names))

enum { BENCH_MOST_BYTES = 256 << 20, BENCH_MOST_SIZES = 32, BENCH_MOST_MILLISECONDS = 10000 };

static inline bool bench_chosen(unsigned set, int index)
{
    return (set >> index & 1) != 0;
}

#endif
