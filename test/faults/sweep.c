/* Runs a scenario once for each point, and judges how each run ends. */
#include "test/faults/faults.h"

#include <dirent.h>
#include <execinfo.h>
#include <signal.h>
#include <unistd.h>

#include "ompi_config.h"

#include "ompi/mca/coll/coll.h"

enum { SECONDS_FOR_A_RUN = 60 };

MPI_Comm plain;

static const mca_base_component_t *components[2];
static struct {
    arming_t arming;
    int victim; /* -1: none */
    bool may_fail;
    bool has_failed;
} run;
static int descriptors_at_rest;
static int runs_with_errors;

static int total_of(int value)
{
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, plain) == MPI_SUCCESS);
    return value;
}

static int count_failures(int error)
{
    const int failures = total_of(error != MPI_SUCCESS);

    if (failures > 0 && (total_of(point_has_struck(false)) == 0 || !run.may_fail)) {
        fail("a call failed while nothing was wrong");
    }
    run.has_failed |= failures > 0;
    return failures;
}

bool any_failed(int error)
{
    return count_failures(error) > 0;
}

bool all_failed(int error)
{
    const int failures = count_failures(error);

    if (failures > 0 && failures < size) {
        fail("only %d ranks have an error", failures);
    }
    return failures > 0;
}

void begin_faults(void)
{
    run.may_fail = true;
    if (rank == run.victim) {
        points_arm(run.arming);
    }
}

bool end_faults_if_struck(void)
{
    if (!run.may_fail || total_of(point_has_struck(false)) == 0) {
        return false;
    }
    points_disarm();
    run.may_fail = false;
    MPI_Barrier(plain);
    return true;
}

static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    CHECK(folder != NULL);
    while (readdir(folder) != NULL) {
        count++;
    }
    closedir(folder);
    return count;
}

static void open_components(void)
{
    for (int i = 0; i < COUNT(components); i++) {
        CHECK(components[i]->mca_open_component() == 0);
    }
}

void start_messages(void)
{
    CHECK(((const mca_coll_base_component_t *)components[1])->collm_init_query(false, false) == 0);
    MPI_Barrier(plain);
}

static void close_components(void)
{
    CUDA(cuCtxSynchronize()); /* a busy context keeps its resources */
    MPI_Barrier(plain);
    for (int i = 0; i < COUNT(components); i++) {
        CHECK(components[i]->mca_close_component() == 0);
    }
}

/*
 * The first run makes what a process keeps for good. The simulator holds a descriptor for each
 * allocation, so these count its memory too.
 */
static void check_for_leaks(bool is_first)
{
    const int descriptors = count_descriptors();

    if (ledger_clear(!is_first) > 0 && !is_first) {
        fail("something leaked");
    }
    if (descriptors > descriptors_at_rest && !is_first) {
        fail("a descriptor leaked");
    }
    descriptors_at_rest = descriptors;
}

static void report_hang(int signal)
{
    static const char text[] = "FAILED: a rank hangs after the last point above\n";
    void *frames[32];

    (void)signal;
    /* NOLINTNEXTLINE(bugprone-signal-handler,cert-sig30-c): the process ends in any case */
    backtrace_symbols_fd(frames, backtrace(frames, COUNT(frames)), STDERR_FILENO);
    _Exit(write(STDERR_FILENO, text, sizeof text - 1) < 0 ? 2 : 1);
}

/* Returns whether a point struck. */
static bool run_once(scenario_t *scenario, const void *variant, int victim)
{
    const char *patience = getenv("TEST_PATIENCE");

    alarm(patience != NULL ? (unsigned)strtoul(patience, NULL, 10) : SECONDS_FOR_A_RUN);
    run.victim = victim;
    run.has_failed = false;
    open_components();
    scenario(variant);
    close_components();
    points_disarm();
    check_for_leaks(victim < 0);
    runs_with_errors += run.has_failed;
    return total_of(point_has_struck(true)) > 0;
}

static void prepare(void)
{
    MPI_Group everyone;

    components[0] = library_symbol("mca_osc_gpucoll", "mca_osc_gpucoll_component");
    components[1] = library_symbol("mca_coll_gpucoll", "mca_coll_gpucoll_component");
    CHECK(components[0] != NULL && components[1] != NULL);
    /* It is made by messages alone, so nothing of gpucoll's is alive while the engine is closed. */
    enable_gpucoll(false);
    MPI_Comm_group(MPI_COMM_WORLD, &everyone);
    MPI_Comm_create_group(MPI_COMM_WORLD, everyone, 0, &plain);
    MPI_Group_free(&everyone);
    enable_gpucoll(true);
    MPI_Comm_set_errhandler(plain, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN); /* 4.1 uses it for requests */
    /* Open MPI connects on first use, and must not find the descriptors gone. */
    for (int distance = 1; distance < size; distance++) {
        MPI_Sendrecv_replace(&(int){0}, 1, MPI_INT, (rank + distance) % size, 0,
                             (rank + size - distance) % size, 0, plain, MPI_STATUS_IGNORE);
    }
    hooks_install();
    signal(SIGALRM, report_hang);
}

void sweep(const char *name, scenario_t *scenario, const void *variant, int victims)
{
    if (components[0] == NULL) {
        prepare();
    }
    if (rank == 0) {
        fprintf(stderr, "%s unharmed\n", name);
    }
    close_components();
    ledger_clear(false);
    run.arming.scenario = name;
    run_once(scenario, variant, -1);
    for (int victim = 0; victim < (is_exhaustive() ? size : victims); victim++) {
        for (int lasts = 0; lasts < 2; lasts++) {
            run.arming.lasts = lasts != 0;
            while (run_once(scenario, variant, victim)) {
            }
        }
    }
    open_components();
    alarm(0);
}

TEST(sum_up, WITH_GPU)
{
    int counts[LAYERS];
    int all = 0;

    for (int layer = 0; layer < LAYERS; layer++) {
        counts[layer] = total_of(points_by_layer()[layer]);
        all += counts[layer];
    }
    if (rank == 0) {
        printf("%d points were tried: %d driver calls, %d allocations, %d system calls, %d "
               "transport calls; %d ended in a clean error\n",
               all, counts[DRIVER_CALL], counts[ALLOCATION], counts[SYSTEM_CALL],
               counts[TRANSPORT_CALL], runs_with_errors);
    }
}
