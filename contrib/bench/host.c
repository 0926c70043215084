/*
 * What a program with host buffers pays for gpucoll. Each call takes turns with the same call on a
 * communicator without it, and must leave the same result.
 */
#include "contrib/bench/bench.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "contrib/bench/calls.h"

enum { WITH, WITHOUT, SIDES };
enum { PAGE_BYTES = 4096 };
enum { BATCHES = 41, MOST_ITERATIONS = 2000, SHORTEST = 16, LONGEST = 1 << 20, STEP = 16 };

static const double batch_seconds = 1e-3;

static const char *const names[COLLECTIVES] = {"bcast",
                                               "gather",
                                               "gatherv",
                                               "scatter",
                                               "scatterv",
                                               "reduce",
                                               "allreduce",
                                               "reduce_scatter_block",
                                               "reduce_scatter",
                                               "scan",
                                               "exscan",
                                               "allgather",
                                               "allgatherv",
                                               "alltoall",
                                               "alltoallv",
                                               "alltoallw",
                                               "neighbor_allgather",
                                               "neighbor_allgatherv",
                                               "neighbor_alltoall",
                                               "neighbor_alltoallv",
                                               "neighbor_alltoallw"};

typedef struct trial {
    call_t call;
    form_t form;
    MPI_Comm comms[SIDES];
    MPI_Request requests[SIDES];
    void (*run)(struct trial *trial, int side);
} trial_t;

static void run_call(trial_t *trial, int side)
{
    if (trial->form == PERSISTENT) {
        MPI_Start(&trial->requests[side]);
        MPI_Wait(&trial->requests[side], MPI_STATUS_IGNORE);
    } else {
        call_make(&trial->call, trial->form, trial->comms[side]);
    }
}

static void run_once_only(trial_t *trial, int side)
{
    call_make(&trial->call, trial->form, trial->comms[side]);
}

static void run_on_a_new_communicator(trial_t *trial, int side)
{
    MPI_Comm comm;

    MPI_Comm_dup(trial->comms[side], &comm);
    call_make(&trial->call, trial->form, comm);
    MPI_Comm_free(&comm);
}

static double time_batch(trial_t *trial, int side, int iterations)
{
    bench_enable_gpucoll(side == WITH);
    MPI_Barrier(bench.stock);
    const double start = MPI_Wtime();

    for (int i = 0; i < iterations; i++) {
        trial->run(trial, side);
    }
    return bench_slowest(MPI_Wtime() - start) / iterations;
}

static bool results_agree(trial_t *trial, size_t bytes)
{
    int *input = trial->call.send.buffer;
    int *output = trial->call.receive.buffer;
    uint64_t hashes[SIDES] = {0};

    for (int side = 0; side < SIDES; side++) {
        for (size_t i = 0; i < bytes / sizeof(int); i++) {
            input[i] = (int)i + 3 * bench.rank;
            output[i] = -input[i];
        }
        time_batch(trial, side, 1);
        for (size_t i = 0; i < bytes / sizeof(int); i++) {
            hashes[side] = 31 * hashes[side] + (unsigned)output[i];
        }
    }
    return bench_all(hashes[WITH] == hashes[WITHOUT]);
}

/* A buffer has a block for each rank, or for each of two neighbours. */
static size_t buffer_bytes(size_t block)
{
    return block * (size_t)MAX(bench.size, 2);
}

/* From one buffer to the other, which must not share its page. */
static size_t spacing(size_t block)
{
    return MAX(buffer_bytes(block), PAGE_BYTES);
}

static bool measure(trial_t *trial, const char *name, const char *loop, size_t block)
{
    const int batches = bench.simulated ? 1 : BATCHES;
    const bool right = results_agree(trial, buffer_bytes(block));
    const double once = bench.simulated ? 1 : time_batch(trial, WITHOUT, 10);
    const int iterations = (int)MIN(1 + batch_seconds / once, MOST_ITERATIONS);
    double times[SIDES][BATCHES];
    double microseconds[SIDES];

    for (int i = 0; i < SIDES * batches; i++) {
        const int side = (i + i / SIDES) % SIDES;

        times[side][i / SIDES] = time_batch(trial, side, iterations);
    }
    for (int side = 0; side < SIDES; side++) {
        microseconds[side] = 1e6 * bench_median(times[side], batches);
        bench_record(name, loop, block, side == WITH ? "gpucoll" : "stock", microseconds[side],
                     "us", right);
    }
    if (bench.rank == 0) {
        printf("%-26s %-12s %8zu %10.2f %10.2f%s\n", name, loop, block, microseconds[WITH],
               microseconds[WITHOUT], right ? "" : "  WRONG");
    }
    return right;
}

static trial_t describe(collective_t collective, form_t form, size_t block, char *memory)
{
    trial_t trial = {.call = {.collective = collective, .op = MPI_SUM},
                     .form = form,
                     .comms = {bench.ring, bench.stock},
                     .run = run_call};
    side_t *side = &trial.call.send;

    for (int i = 0; i < MAX(bench.size, 2); i++) {
        side->counts[i] = (int)(block / sizeof(int));
        side->displacements[i] = i * (collective == ALLTOALLW ? (int)block : side->counts[i]);
        side->wide_displacements[i] = i * (MPI_Aint)block;
        side->types[i] = MPI_INT;
    }
    trial.call.receive = *side;
    trial.call.send.buffer = memory;
    trial.call.receive.buffer = memory + spacing(block);
    return trial;
}

static bool measure_every_call(const char *loop, size_t block, char *memory)
{
    static const char *const prefixes[FORMS] = {"", "i", ""};
    static const char *const suffixes[FORMS] = {"", "", "_init"};
    bool right = true;

    for (int i = 0; i < COLLECTIVES * FORMS; i++) {
        trial_t trial = describe(i / FORMS, i % FORMS, block, memory);
        char name[32];

        snprintf(name, sizeof name, "%s%s%s", prefixes[trial.form], names[i / FORMS],
                 suffixes[trial.form]);
        for (int side = 0; trial.form == PERSISTENT && side < SIDES; side++) {
            call_begin(&trial.call, PERSISTENT, trial.comms[side], &trial.requests[side]);
        }
        right &= measure(&trial, name, loop, block);
        for (int side = 0; trial.form == PERSISTENT && side < SIDES; side++) {
            MPI_Request_free(&trial.requests[side]);
        }
    }
    return right;
}

static bool measure_set_up(char *memory)
{
    trial_t communicator = describe(ALLREDUCE, BLOCKING, SHORTEST, memory);
    trial_t request = describe(ALLREDUCE, PERSISTENT, SHORTEST, memory);

    communicator.run = run_on_a_new_communicator;
    request.run = run_once_only;
    const bool right = measure(&communicator, "communicator", "host-set-up", SHORTEST);

    return measure(&request, "persistent-request", "host-set-up", SHORTEST) && right;
}

/* Only the driver can tell that a mapping is host memory, and malloc maps large buffers. */
bool bench_host_overhead(void)
{
    const size_t longest = MIN(LONGEST, MAX(bench.max_bytes, SHORTEST));
    char *heap = malloc(2 * spacing(SHORTEST));
    char *mapped = mmap(NULL, 2 * spacing(longest), PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (heap == NULL || mapped == MAP_FAILED) {
        bench_fail("out of host memory");
    }
    if (bench.rank == 0) {
        printf("\nhost buffers, microseconds\n%48s %10s %10s\n", "block", "gpucoll", "stock");
    }
    MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){0});
    bool right = measure_set_up(heap);

    right &= measure_every_call("host", SHORTEST, heap);
    for (size_t block = SHORTEST; block <= longest; block *= STEP) {
        right &= measure_every_call("host-mapped", block, mapped);
    }
    bench_enable_gpucoll(false);
    MPI_T_finalize();
    munmap(mapped, 2 * spacing(longest));
    free(heap);
    return right;
}
