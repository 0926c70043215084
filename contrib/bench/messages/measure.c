/*
 * Checks and times ways, and prints their rows. Each rank times every step of a tight loop. The
 * ways take turns, so that a drift of the machine meets all alike.
 */
#include "contrib/bench/messages/messages.h"

#include <stdlib.h>
#include <sys/param.h>

#include "contrib/bench/csv.h"

enum { TURNS = 4, FEWEST_STEPS_IN_A_TURN = 2, MOST_STEPS_IN_A_TURN = 2500 };
enum { WARM_UP_BATCH = 5, LONGER_FOR_A_COLLECTIVE = 5 };

static const double seconds_for_a_warm_up_step = 0.5e-3;
static bool all_right = true;

typedef struct trial {
    const way_t *way;
    bool right;
    int steps_in_a_turn;
    double seconds[TURNS * MOST_STEPS_IN_A_TURN];
} trial_t;

void open_rows(void)
{
    static const char header[] =
        "device,ranks,part,form,memory,size,contender,median,p99,unit,samples,result\n";

    bench_csv_open(options.csv_path, header);
    if (bench.rank == 0) {
        fputs(header, stdout);
    }
}

void print_row(const setting_t *setting, const way_t *way, double *samples, int count, bool right)
{
    const double median = bench_slowest(bench_median(samples, count));
    const double tail = bench_slowest(bench_percentile(samples, count, 99));
    char row[sizeof bench.gpu + 256];

    snprintf(row, sizeof row, "\"%s\",%d,%s,%s,%s,%d,%s,%.2f,%.2f,%s,%d,%s\n", bench.gpu,
             bench.size, setting->part, way->form, setting->memory, setting->size,
             contender_names[way->contender], median * setting->scale, tail * setting->scale,
             setting->unit, count, right ? "right" : "wrong");
    bench_csv_print("%s", row);
    if (bench.rank == 0) {
        fputs(row, stdout);
        fflush(stdout);
    }
    all_right &= right;
}

bool close_rows(void)
{
    bench_csv_close();
    return all_right;
}

/* The slowest rank's mean. */
static double seconds_for_a_step(const way_t *way, int steps)
{
    MPI_Barrier(bench.stock);
    const double start = MPI_Wtime();

    for (int i = 0; i < steps; i++) {
        way->step();
    }
    return bench_slowest(MPI_Wtime() - start) / steps;
}

bool step_is_right(const way_t *way, double *seconds)
{
    static unsigned salt;

    way->fill(++salt);
    const double taken = seconds_for_a_step(way, 1);

    if (seconds != NULL) {
        *seconds = taken;
    }
    return bench_all(way->is_right(salt));
}

/* Returns the time of a step at the end. */
static double warm_up(const way_t *way)
{
    /* A collective has its buffers mapped only after some 800 short calls. */
    int steps_left = options.warm_up * (way->contender == ALLTOALLV ? LONGER_FOR_A_COLLECTIVE : 1);
    double seconds_left = steps_left * seconds_for_a_warm_up_step;
    double seconds;

    do {
        const int steps = MIN(steps_left, WARM_UP_BATCH);

        seconds = seconds_for_a_step(way, steps);
        seconds_left -= steps * seconds;
        steps_left -= steps;
    } while (steps_left > 0 && seconds_left > 0);
    return seconds;
}

static void begin(trial_t *trial, const way_t *way)
{
    trial->way = way;
    trial->right = step_is_right(way, NULL);
    const double fitting = 1e-3 * options.milliseconds / TURNS / warm_up(way);

    trial->steps_in_a_turn = (int)MIN(MAX(fitting, FEWEST_STEPS_IN_A_TURN), MOST_STEPS_IN_A_TURN);
}

static void take_turn(trial_t *trial, int turn)
{
    double *seconds = &trial->seconds[turn * trial->steps_in_a_turn];

    MPI_Barrier(bench.stock);
    trial->way->step(); /* untimed: it brings the ranks into step, and the caches back */
    double latest = MPI_Wtime();

    for (int i = 0; i < trial->steps_in_a_turn; i++) {
        trial->way->step();
        const double now = MPI_Wtime();

        seconds[i] = now - latest;
        latest = now;
    }
}

void compare(const setting_t *setting, const way_t *ways, int count)
{
    trial_t *trials = allocate_on_host((size_t)count * sizeof *trials);
    int chosen = 0;

    for (int i = 0; i < count; i++) {
        if (bench_chosen(options.contenders, (int)ways[i].contender)) {
            begin(&trials[chosen++], &ways[i]);
        }
    }
    for (int i = 0; i < TURNS * chosen; i++) {
        take_turn(&trials[i % chosen], i / chosen);
    }
    for (trial_t *trial = trials; trial < trials + chosen; trial++) {
        /* Again, since a buffer that is in steady use may travel another way. */
        const bool right = step_is_right(trial->way, NULL) && trial->right;

        print_row(setting, trial->way, trial->seconds, TURNS * trial->steps_in_a_turn, right);
    }
    free(trials);
}
