/* What gpucoll costs a program that has made its calls across nodes, and now does other things. */
#include "opal/mca/gpuproxy/base/network.h"

#include <dlfcn.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "opal/runtime/opal_progress.h"

#include "contrib/bench/network/network.h"

enum { MOST_CALLBACKS = 16, CALLS = 1000000, SETTLING_US = 100000, WATCHING_US = 1000000 };

static opal_progress_callback_t callbacks[MOST_CALLBACKS];
static int callback_count;

/*
 * Takes the place of OPAL's, to learn gpucoll's callbacks. Beside the system calls of a TCP job's
 * opal_progress, their time would be lost in the noise.
 */
GPUCOLL_EXPORT int opal_progress_register(opal_progress_callback_t callback)
{
    int (*opals)(opal_progress_callback_t) = dlsym(RTLD_NEXT, "opal_progress_register");
    Dl_info place;

    if (dladdr((void *)callback, &place) != 0 && strstr(basename(place.dli_fname), "gpucoll") &&
        callback_count < MOST_CALLBACKS) {
        callbacks[callback_count++] = callback;
    }
    return opals(callback);
}

static bool use_everything(void)
{
    const bench_call_t call = {BENCH_ALLREDUCE, 0, bench.simulated ? 4096 : bench.max_bytes};
    MPI_Request request;

    if (gpuproxy_network_start_near(NULL, NULL) != GPUCOLL_OK) {
        bench_fail("%s", gpucoll_explanation());
    }
    bench_fill(bench.buffers.inputs[0], call.block, 0);
    MPI_Iallreduce((void *)bench.buffers.inputs[0], (void *)bench.buffers.outputs[0],
                   (int)(call.block / sizeof(float)), MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    return bench_result_is_right(&call, bench.buffers.outputs[0], 0);
}

static double time_callbacks(void)
{
    double seconds[TRIALS];

    if (callback_count == 0) {
        bench_fail("gpucoll registered no progress callback");
    }
    for (int trial = 0; trial < TRIALS; trial++) {
        const double start = MPI_Wtime();

        for (int call = 0; call < CALLS; call++) {
            for (int i = 0; i < callback_count; i++) {
                callbacks[i]();
            }
        }
        seconds[trial] = (MPI_Wtime() - start) / CALLS;
    }
    return bench_slowest(bench_median(seconds, TRIALS));
}

static double read_clock(clockid_t clock)
{
    struct timespec time = {0};

    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* Linux's clock for a thread that is known only by its id. */
static clockid_t clock_of(const char *thread_id)
{
    return (clockid_t)(~strtoul(thread_id, NULL, 10) << 3 | 6);
}

/* UCX's one thread, "async", is there for us. */
static double seconds_of_our_threads(void)
{
    static const char tasks[] = "/proc/self/task/*/comm";
    double seconds = 0;
    glob_t found;

    if (glob(tasks, 0, NULL, &found) != 0) {
        bench_fail("cannot list %s", tasks);
    }
    for (char **path = found.gl_pathv; *path != NULL; path++) {
        FILE *file = fopen(*path, "r");
        char name[32] = "";

        if (file == NULL) {
            continue;
        }
        if (fgets(name, sizeof name, file) != NULL &&
            (strstr(name, "gpucoll") == name || strcmp(name, "async\n") == 0)) {
            seconds += read_clock(clock_of(*path + strcspn(tasks, "*")));
        }
        fclose(file);
    }
    globfree(&found);
    if (seconds == 0) {
        bench_fail("cannot read the CPU time of gpucoll's threads");
    }
    return seconds;
}

static double seconds_of_other_threads(void)
{
    return read_clock(CLOCK_PROCESS_CPUTIME_ID) - read_clock(CLOCK_THREAD_CPUTIME_ID);
}

bool measure_idle(void)
{
    const useconds_t watching = bench.simulated ? SETTLING_US : WATCHING_US;
    const bool right = use_everything();

    usleep(SETTLING_US);
    const double ours_before = seconds_of_our_threads();
    const double all_before = seconds_of_other_threads();

    usleep(watching);
    const double all = seconds_of_other_threads() - all_before;
    const double ours = seconds_of_our_threads() - ours_before;

    report("idle", "threads", 0, 1e8 * bench_slowest(ours) / watching, "%", right);
    report("idle", "threads,with-cuda-and-mpi", 0, 1e8 * bench_slowest(all) / watching, "%", right);
    report("idle", "callbacks", 0, 1e9 * time_callbacks(), "ns", right);
    return right;
}
