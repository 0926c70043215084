/* The matrix: a table for each kind of memory and pattern, with a row for each chosen cell. */
#include "contrib/bench/cell.h"
#include "contrib/bench/options.h"

enum { NAME_BYTES = 64, COLUMN_WIDTH = 29 };

static void add_column(bench_cell_t *cell, const char *name, const bench_contender_t *contender,
                       bool synchronizes)
{
    cell->columns[cell->column_count++] = (bench_column_t){name, contender, synchronizes};
}

static void choose_columns(bench_cell_t *cell, const bench_entry_t *entries, int count)
{
    const bool behind = cell->pattern == BENCH_BEHIND_KERNELS;

    for (int i = 0; i < count; i++) {
        const bench_contender_t *contender = entries[i].contender;

        /* These two are not ordered after any stream. */
        add_column(cell, contender->name, contender,
                   behind && (contender == &bench_floor || contender == &bench_stock));
        if (behind && contender == &bench_gpucoll) {
            add_column(cell, "sync-first", contender, true);
        }
    }
    if (behind) {
        add_column(cell, "kernels", NULL, true);
    }
}

static void print_heading(const bench_cell_t *cell, const char *table)
{
    printf("\n%s, microseconds: median, 99th percentile (calls)\n%-17s %9s", table, "collective",
           "bytes");
    for (int i = 0; i < cell->column_count; i++) {
        printf(" %*s", COLUMN_WIDTH, cell->columns[i].name);
    }
    putchar('\n');
}

static void report_column(const bench_cell_t *cell, const char *table, size_t bytes,
                          const char *name, const bench_figures_t *figures)
{
    const char *collective = bench_collective_names[cell->call.collective];
    char tail[NAME_BYTES];
    char text[NAME_BYTES] = "-";

    if (figures->calls > 0) {
        snprintf(tail, sizeof tail, "%s-p99", name);
        bench_record(collective, table, bytes, name, figures->median, "us", figures->right);
        bench_record(collective, table, bytes, tail, figures->p99, "us", figures->right);
        snprintf(text, sizeof text, "%.1f %9.1f (%5d)", figures->median, figures->p99,
                 figures->calls);
    }
    printf(" %*s", COLUMN_WIDTH, figures->right ? text : "WRONG");
}

static bool run_row(const bench_cell_t *cell, const char *table, size_t bytes)
{
    bench_figures_t figures[BENCH_MOST_COLUMNS];
    const bool measured = bench_measure_cell(cell, figures);
    bool right = true;

    for (int i = 0; measured && i < cell->column_count; i++) {
        right &= figures[i].right;
    }
    if (bench.rank == 0) {
        printf("%-17s %9zu", bench_collective_names[cell->call.collective], bytes);
        for (int i = 0; measured && i < cell->column_count; i++) {
            report_column(cell, table, bytes, cell->columns[i].name, &figures[i]);
        }
        puts(measured ? "" : "  left out: too little of the GPU's memory is free");
        fflush(stdout);
    }
    return right;
}

static bool run_table(bench_memory_t memory, bench_call_pattern_t pattern,
                      const bench_entry_t *entries, int count)
{
    bench_cell_t cell = {
        .memory = memory, .pattern = pattern, .seconds = 1e-3 * bench_options.milliseconds};
    char table[NAME_BYTES];
    bool right = true;

    snprintf(table, sizeof table, "%s/%s", bench_memory_names[memory],
             bench_call_pattern_names[pattern]);
    choose_columns(&cell, entries, count);
    if (bench.rank == 0) {
        print_heading(&cell, table);
    }
    for (int collective = 0; collective < BENCH_COLLECTIVE_COUNT; collective++) {
        for (int i = 0;
             bench_chosen(bench_options.collectives, collective) && i < bench_options.size_count;
             i++) {
            cell.call = bench_call(collective, bench_options.sizes[i]);
            right &= run_row(&cell, table, bench_options.sizes[i]);
        }
    }
    return right;
}

bool bench_matrix(const bench_entry_t *entries, int count)
{
    bool right = true;

    for (int memory = 0; memory < BENCH_MEMORY_COUNT; memory++) {
        if (!bench_chosen(bench_options.memories, memory)) {
            continue;
        }
        if (memory == BENCH_ARENA) {
            bench_arena_open();
        }
        for (int pattern = 0; pattern < BENCH_CALL_PATTERN_COUNT; pattern++) {
            if (bench_chosen(bench_options.patterns, pattern)) {
                right &= run_table(memory, pattern, entries, count);
            }
        }
        if (memory == BENCH_ARENA) {
            bench_arena_close();
        }
    }
    return right;
}
