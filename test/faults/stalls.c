/*
 * The last rank is late, stopped or killed, at the point that TEST_AT names, in each of the calls
 * that TEST_CALLS names. Stand-in nodes share a machine, so any rank can wake it.
 */
#include "test/support/support.h"

#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "opal/mca/common/gpucoll/observe/include/gpucoll-profiler.h"

enum { SHORT = 16, LONG = 3 << 18, UNTOUCHED = 77, PATIENT = 1000 };

#if defined(OMPI_HAVE_MPI_EXT_FTMPI) && OMPI_HAVE_MPI_EXT_FTMPI
#define CLASS_OF_A_DEATH MPI_ERR_PROC_FAILED
#else
#define CLASS_OF_A_DEATH MPI_ERR_OTHER
#endif

typedef struct trial {
    const char *call;
    MPI_Comm comm;
    buffer_t input;
    buffer_t output;
    MPI_Op user_sum;
    MPI_Request request;
} trial_t;

static atomic_int armed_signal;

static const char *setting(const char *name, const char *by_default)
{
    const char *value = getenv(name);

    return value != NULL ? value : by_default;
}

static bool is_victim(void)
{
    return rank == size - 1;
}

static bool strikes_at(const char *point)
{
    return strcmp(setting("TEST_AT", "agreement"), point) == 0;
}

static void strike(void)
{
    const int signal_number = atomic_exchange(&armed_signal, 0);

    if (signal_number != 0) {
        kill(getpid(), signal_number);
    }
}

static void on_event(const gpucoll_event_t *event, void *unused)
{
    (void)unused;
    if ((event->kind == GPUCOLL_EVENT_KERNEL_LAUNCH && strikes_at("kernel")) ||
        (event->kind == GPUCOLL_EVENT_PROXY_STEP && strikes_at("transfer") &&
         event->step.done > 0)) {
        strike();
    }
}

static void arm(int signal_number)
{
    static bool attached;

    if (!is_victim()) {
        return;
    }
    attached = attached || gpucoll_profiler_attach(on_event, NULL);
    armed_signal = signal_number;
    if (strikes_at("agreement")) {
        strike();
    }
}

/* Short only around the call that is to fail, so that a busy machine fails no other. */
static void set_timeout(int seconds)
{
    set_control_variable("coll_gpucoll_timeout", seconds);
}

static void add_ints(void *from, void *into, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++) {
        ((int *)into)[i] += ((const int *)from)[i];
    }
}

static bool is_call(const trial_t *trial, const char *name)
{
    return strcmp(trial->call, name) == 0;
}

static int make_call(trial_t *trial)
{
    const int count = (int)(trial->input.bytes / sizeof(int));
    void *input = trial->input.data;
    void *output = trial->output.data;
    MPI_Request request;
    int error;

    if (is_call(trial, "persistent")) {
        /* Open MPI may free a request that has failed. */
        error = trial->request != MPI_REQUEST_NULL ? MPI_Start(&trial->request) : MPI_ERR_OTHER;
        return error != MPI_SUCCESS ? error : MPI_Wait(&trial->request, MPI_STATUS_IGNORE);
    }
    if (is_call(trial, "nonblocking") || is_call(trial, "staged")) {
        error = MPI_Iallreduce(input, output, count, MPI_INT,
                               is_call(trial, "staged") ? trial->user_sum : MPI_SUM, trial->comm,
                               &request);
        return error != MPI_SUCCESS ? error : MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    if (is_call(trial, "alltoall")) {
        return MPI_Alltoall(input, count / size, MPI_INT, output, count / size, MPI_INT,
                            trial->comm);
    }
    return MPI_Allreduce(input, output, count, MPI_INT, MPI_SUM, trial->comm);
}

/* After one call that goes well, so that all is set up. */
static trial_t begin_trial(const char *call)
{
    const bool is_short = strcmp(call, "short") == 0 || strcmp(call, "staged") == 0;
    const kind_t kind = strcmp(call, "host") == 0 ? HOST : DEVICE;
    /* A block that fits a FIFO may be all sent by the time that its rank is struck. */
    const int count = is_short ? SHORT : strcmp(call, "alltoall") == 0 ? 4 * LONG : LONG;
    trial_t trial = {
        .call = call, .input = ints_create(kind, count), .output = ints_create(kind, count)};

    MPI_Comm_dup(MPI_COMM_WORLD, &trial.comm);
    MPI_Comm_set_name(trial.comm, call);
    MPI_Comm_set_errhandler(trial.comm, MPI_ERRORS_RETURN);
    /* Open MPI 4.1 uses this one for requests. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Op_create(add_ints, 1, &trial.user_sum);
    ints_fill(&trial.input, rank, 1);
    if (is_call(&trial, "persistent")) {
        PERSISTENT(Allreduce)
        (trial.input.data, trial.output.data, LONG, MPI_INT, MPI_SUM, trial.comm, MPI_INFO_NULL,
         &trial.request);
    }
    CHECK(make_call(&trial) == MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);
    return trial;
}

static void end_trial(trial_t *trial)
{
    if (is_call(trial, "persistent") && trial->request != MPI_REQUEST_NULL) {
        MPI_Request_free(&trial->request);
    }
    MPI_Op_free(&trial->user_sum);
    MPI_Comm_free(&trial->comm);
    buffer_destroy(&trial->input);
    buffer_destroy(&trial->output);
}

static void for_each_call(void (*body)(trial_t *trial))
{
    char *calls = strdup(setting("TEST_CALLS", "blocking"));
    char *rest = NULL;

    for (char *call = strtok_r(calls, " ", &rest); call != NULL;
         call = strtok_r(NULL, " ", &rest)) {
        trial_t trial = begin_trial(call);

        body(&trial);
        end_trial(&trial);
    }
    free(calls);
}

static long wakings_of_the_watchdog(void)
{
    char line[256];
    long wakings = -1;
    glob_t threads;

    CHECK(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        static const char label[] = "voluntary_ctxt_switches:";
        FILE *file = fopen(threads.gl_pathv[i], "r");
        bool is_it = false;

        CHECK(file != NULL);
        while (fgets(line, sizeof line, file) != NULL) {
            is_it |= strcmp(line, "Name:\tgpucoll-network\n") == 0;
            if (is_it && strncmp(line, label, strlen(label)) == 0) {
                wakings = strtol(line + strlen(label), NULL, 10);
            }
        }
        fclose(file);
    }
    globfree(&threads);
    CHECK(wakings >= 0);
    return wakings;
}

/* Awake, it would look three times in each of these waits. */
static void await_the_watchdogs_sleep(void)
{
    long before = -1;

    for (int waits = 0; wakings_of_the_watchdog() != before; waits++) {
        CHECK(waits < 30);
        before = wakings_of_the_watchdog();
        sleep_ms(800);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

static void be_slow(trial_t *trial)
{
    await_the_watchdogs_sleep();
    ints_fill(&trial->input, rank, 2);
    sleep_ms(is_victim() ? 3000 : 0);
    CHECK(make_call(trial) == MPI_SUCCESS);
    ints_expect_sum(&trial->output, size, 2);
}

TEST(a_slow_rank_is_only_reported, WITH_GPU)
{
    for_each_call(be_slow);
}

/* Its request needs MPI calls to get on, and gets none for longer than the time-out. */
TEST(a_request_left_alone_is_not_stuck, WITH_GPU)
{
    arrivals_t *arrivals = arrivals_create();
    trial_t trial = begin_trial("staged");
    MPI_Request request;

    come_last(arrivals, size - 1);
    MPI_Iallreduce(trial.input.data, trial.output.data, SHORT, MPI_INT, trial.user_sum, trial.comm,
                   &request);
    arrive(arrivals);
    set_timeout(1);
    sleep_ms(2500);
    set_timeout(PATIENT);
    CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
    ints_expect_sum(&trial.output, size, 1);
    end_trial(&trial);
}

/* The first call cannot fail, so no later one may either: the late rank would wait in it. */
TEST(a_late_rank_ends_a_stock_call, WITH_GPU)
{
    trial_t trial = begin_trial("short");

    set_timeout(is_victim() ? PATIENT : 1);
    sleep_ms(is_victim() ? 3000 : 0);
    CHECK(make_call(&trial) == MPI_SUCCESS);
    set_timeout(PATIENT);
    CHECK(make_call(&trial) == MPI_SUCCESS);
    ints_expect_sum(&trial.output, size, 1);
    end_trial(&trial);
}

TEST(a_busy_default_stream_is_named, WITH_GPU)
{
    trial_t trial = begin_trial(setting("TEST_CALLS", "blocking"));

    if (is_victim()) {
        delay_stream(CU_STREAM_LEGACY, 3000);
    }
    CHECK(make_call(&trial) == MPI_SUCCESS);
    ints_expect_sum(&trial.output, size, 1);
    end_trial(&trial);
}

/* Rank 0 would launch for all if the buffers are mapped. Its stream goes on after the error. */
TEST(a_busy_default_stream_times_out, WITH_GPU)
{
    resident_t holder = resident_create();
    trial_t trial = begin_trial("short");

    holder.stream = CU_STREAM_LEGACY;
    if (rank == 0) {
        resident_start(&holder);
    }
    set_timeout(1);
    CHECK(error_class(make_call(&trial)) == MPI_ERR_OTHER);
    resident_end(&holder);
    end_trial(&trial);
}

static MPI_Comm without_victim(void)
{
    MPI_Comm others;

    MPI_Comm_split(MPI_COMM_WORLD, is_victim(), rank, &others);
    return others;
}

static void expect_all_calls_to_fail(trial_t *trial)
{
    MPI_Request request;
    int value = 0;

    CHECK(make_call(trial) != MPI_SUCCESS);
    CHECK(MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, trial->comm) != MPI_SUCCESS);
    CHECK(MPI_Ibarrier(trial->comm, &request) != MPI_SUCCESS ||
          MPI_Wait(&request, MPI_STATUS_IGNORE) != MPI_SUCCESS);
}

static void *lose_patience(void *victim)
{
    while (state_of(*(const int *)victim) != 'T') {
        sleep_ms(10);
    }
    set_timeout(1);
    return NULL;
}

static void be_stopped(trial_t *trial)
{
    MPI_Comm others = without_victim();
    int victim = getpid();
    pthread_t thread = {0};

    MPI_Bcast(&victim, 1, MPI_INT, size - 1, MPI_COMM_WORLD);
    CHECK(is_victim() || pthread_create(&thread, NULL, lose_patience, &victim) == 0);
    arm(SIGSTOP);
    const int error = make_call(trial);

    CHECK(is_victim() || pthread_join(thread, NULL) == 0);
    set_timeout(PATIENT);
    CUDA(cuCtxSynchronize());
    /* Across nodes, a rank may get all that it needs. */
    int failures = error != MPI_SUCCESS;

    MPI_Allreduce(MPI_IN_PLACE, &failures, 1, MPI_INT, MPI_SUM, others);
    CHECK(error_class(error) == MPI_ERR_OTHER ||
          (error == MPI_SUCCESS && (is_victim() || is_call(trial, "alltoall"))));
    CHECK(failures > 0 || is_victim());
    ints_fill(&trial->output, rank, UNTOUCHED);
    void *before = buffer_read(&trial->output);

    if (!is_victim()) {
        check_sum(others, DEVICE, LONG);
    }
    CHECK(rank != 0 || kill(victim, SIGCONT) == 0);
    if (error != MPI_SUCCESS) {
        expect_all_calls_to_fail(trial);
    }
    check_sum(MPI_COMM_WORLD, DEVICE, LONG);
    buffer_expect(&trial->output, before);
    free(before);
    MPI_Comm_free(&others);
}

TEST(a_stopped_rank_times_out, WITH_GPU)
{
    set_timeout(PATIENT);
    for_each_call(be_stopped);
}

/* With the default handler, the job ends even where the call cannot return. */
TEST(a_timeout_ends_the_job, WITH_GPU)
{
    trial_t trial = begin_trial(setting("TEST_CALLS", "blocking"));

    MPI_Comm_set_errhandler(trial.comm, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    set_timeout(1);
    while (is_victim()) {
        pause();
    }
    make_call(&trial);
    fail("the call returned");
}

static void expect_death(trial_t *trial)
{
    const double start = MPI_Wtime();

    arm(SIGKILL);
    int error = make_call(trial);

    /* A rank that needed nothing more of the victim learns of it in the next call. */
    error = error == MPI_SUCCESS ? make_call(trial) : error;
    CHECK(error_class(error) == CLASS_OF_A_DEATH || error_class(error) == MPI_ERR_OTHER);
    CUDA(cuCtxSynchronize());
    printf("rank %d failed after %.1f s with %s\n", rank, MPI_Wtime() - start,
           error_class(error) == CLASS_OF_A_DEATH ? "the class of a death" : "another class");
    fflush(stdout);
}

TEST(a_rank_is_killed, WITH_GPU)
{
    trial_t trial = begin_trial("blocking");

    expect_death(&trial);
}

TEST(one_long_sum, WITH_GPU)
{
    check_sum(MPI_COMM_WORLD, DEVICE, LONG);
}

/* Without fault tolerance, MPI_Finalize would wait for the victim. */
TEST(a_killed_rank_fails_its_peers, WITHOUT_MPI)
{
    start_out_of_sight(MPI_THREAD_SINGLE);
    skip_if_a_death_ends_the_job();
    MPI_Comm others = without_victim();
    trial_t trial = begin_trial(setting("TEST_CALLS", "blocking"));

    expect_death(&trial);
    check_sum(others, DEVICE, LONG);
    printf("rank %d went on\n", rank);
    end_among(others);
}

#if defined(OMPI_HAVE_MPI_EXT_FTMPI) && OMPI_HAVE_MPI_EXT_FTMPI

static void go_on_shrunk(trial_t *trial, int expected_size)
{
    MPI_Comm shrunk;
    int shrunk_size;

    CHECK(MPIX_Comm_shrink(trial->comm, &shrunk) == MPI_SUCCESS);
    MPI_Comm_size(shrunk, &shrunk_size);
    CHECK(shrunk_size == expected_size);
    check_sum(shrunk, DEVICE, SHORT);
    check_sum(shrunk, DEVICE, LONG);
    MPI_Comm_free(&shrunk);
}

static void be_revoked(trial_t *trial)
{
    arrivals_t *arrivals = arrivals_create();

    if (is_victim()) {
        come_last(arrivals, rank);
        MPIX_Comm_revoke(trial->comm);
    } else {
        arrive_once_waiting(arrivals);
        CHECK(error_class(make_call(trial)) == MPI_ERR_REVOKED);
    }
    go_on_shrunk(trial, size);
}

TEST(a_revocation_interrupts, WITH_GPU)
{
    for_each_call(be_revoked);
}

TEST(a_shrunk_communicator_works, WITH_GPU)
{
    trial_t trial = begin_trial("blocking");

    expect_death(&trial);
    go_on_shrunk(&trial, size - 1);
    printf("rank %d went on\n", rank);
    end_trial(&trial);
}

#else

TEST(a_revocation_interrupts, WITH_GPU)
{
    skip("this Open MPI has no fault tolerance");
}

TEST(a_shrunk_communicator_works, WITH_GPU)
{
    skip("this Open MPI has no fault tolerance");
}

#endif

/* On a GPU a real fault would reach other jobs through MPS. */
static void call_with_failing(const char *const *calls, int count)
{
    trial_t trial = begin_trial("blocking");

    MPI_Comm_set_name(trial.comm, "odd\n\033[0m");
    for (int i = 0; is_victim() && i < count; i++) {
        make_driver_fail(calls[i], CUDA_ERROR_LAUNCH_FAILED);
    }
    CHECK(error_class(make_call(&trial)) == MPI_ERR_OTHER);
    for (int i = 0; i < count; i++) {
        make_driver_fail(calls[i], CUDA_SUCCESS);
    }
    end_trial(&trial);
}

static const char *const spoilt_calls[] = {"cuEventRecord", "cuEventQuery", "cuStreamQuery",
                                           "cuStreamSynchronize", "cuStreamIsCapturing"};

TEST(a_sticky_error_is_the_programs, WITH_GPU)
{
    call_with_failing(spoilt_calls, COUNT(spoilt_calls));
}

/* The last of those calls comes before the agreement. */
TEST(a_sticky_error_after_the_agreement_is_the_programs, WITH_GPU)
{
    call_with_failing(spoilt_calls, COUNT(spoilt_calls) - 1);
}
