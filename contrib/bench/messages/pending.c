/*
 * Many short messages from rank 0 to rank 1, all posted at one end before the other starts.
 * Libraries keep what they once allocated, so memory's growth counts from the start of this part.
 */
#include "contrib/bench/messages/messages.h"

#include <stdlib.h>
#include <sys/param.h>
#include <unistd.h>

enum { SENDER, RECEIVER };
enum { MESSAGE_BYTES = 8, MOST_STEPS = 100 };

static int count;
static buffers_t buffers;
static MPI_Request *requests;
static double most_resident;

static double resident_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    char line[256];
    char *second;

    if (file == NULL || fgets(line, sizeof line, file) == NULL) {
        bench_fail("cannot read /proc/self/statm");
    }
    fclose(file);
    strtoul(line, &second, 10);
    return strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE);
}

static void note_resident(void)
{
    const double now = resident_bytes();

    most_resident = MAX(most_resident, now);
}

static void post_receives(void)
{
    for (int i = 0; i < count; i++) {
        MPI_Irecv((void *)(buffers.receive.address + (size_t)i * MESSAGE_BYTES), MESSAGE_BYTES,
                  MPI_BYTE, SENDER, 0, MPI_COMM_WORLD, &requests[i]);
    }
}

/* The sender leaves once the receiver has come, and has taken in what was sent before. */
static void meet(void)
{
    if (bench.rank == SENDER) {
        MPI_Ssend(NULL, 0, MPI_BYTE, RECEIVER, 0, bench.stock);
    } else {
        MPI_Recv(NULL, 0, MPI_BYTE, SENDER, 0, bench.stock, MPI_STATUS_IGNORE);
    }
}

/*
 * The receiver takes in each burst before the next. Sends that back up in ob1's shared memory take
 * quadratic time even with host buffers, and beyond 65,536 they match out of order.
 */
static void post_sends(void)
{
    for (int first = 0; first < count; first += options.burst) {
        for (int i = first; bench.rank == SENDER && i < MIN(first + options.burst, count); i++) {
            MPI_Isend((void *)(buffers.send.address + (size_t)i * MESSAGE_BYTES), MESSAGE_BYTES,
                      MPI_BYTE, RECEIVER, 0, MPI_COMM_WORLD, &requests[i]);
        }
        meet();
    }
}

static void exchange(bool receives_first)
{
    if (bench.rank > RECEIVER) {
        return;
    }
    if (bench.rank == RECEIVER && receives_first) {
        post_receives();
    }
    meet();
    post_sends();
    if (bench.rank == RECEIVER && !receives_first) {
        post_receives();
    }
    note_resident();
    MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
}

static void step_receives_first(void)
{
    exchange(true);
}

static void step_sends_first(void)
{
    exchange(false);
}

static size_t all_bytes(void)
{
    return (size_t)count * MESSAGE_BYTES;
}

static void fill(unsigned salt)
{
    fill_buffers(&buffers, all_bytes(), salt);
}

static bool is_right(unsigned salt)
{
    return bench.rank != RECEIVER ||
           holds_data_of(SENDER, buffers.receive.address, all_bytes(), salt);
}

static const way_t ways[] = {{"receives-first", BY_MPI, step_receives_first, fill, is_right},
                             {"sends-first", BY_MPI, step_sends_first, fill, is_right}};

static void open_buffers(int messages, bench_memory_t kind)
{
    count = messages;
    buffers = allocate_buffers(kind, all_bytes());
    requests = allocate_on_host((size_t)count * sizeof(MPI_Request));
}

static void close_buffers(void)
{
    free(requests);
    free_buffers(&buffers);
}

typedef struct usage {
    double resident;
    double free_on_gpu;
} usage_t;

static void measure(const way_t *way, const char *memory, const usage_t *start)
{
    const double mebibytes = 1.0 / (1 << 20);
    double seconds[MOST_STEPS];
    double seconds_left = 1e-3 * options.milliseconds;
    bool right = true;
    int steps = 0;

    most_resident = 0;
    while (steps < MOST_STEPS && seconds_left > 0) {
        right &= step_is_right(way, &seconds[steps]);
        seconds_left -= seconds[steps++];
    }
    note_resident();
    double resident = most_resident - start->resident;
    double on_gpu = start->free_on_gpu - (double)bench_free_bytes();

    print_row(&(setting_t){"pending", memory, count, "us", 1e6}, way, seconds, steps, right);
    print_row(&(setting_t){"pending-resident", memory, count, "MiB", mebibytes}, way, &resident, 1,
              right);
    print_row(&(setting_t){"pending-gpu", memory, count, "MiB", mebibytes}, way, &on_gpu, 1, right);
}

void run_pending(void)
{
    /* What the first message sets up is no growth. */
    open_buffers(1, options.memories[0].kind);
    step_is_right(&ways[0], NULL);
    const usage_t start = {resident_bytes(), (double)bench_free_bytes()};

    close_buffers();
    for (int i = 0; i < options.counts.count; i++) {
        for (int w = 0; w < BENCH_COUNT(ways); w++) {
            for (int m = 0; m < options.memory_count; m++) {
                open_buffers(options.counts.values[i], options.memories[m].kind);
                measure(&ways[w], options.memories[m].name, &start);
                close_buffers();
            }
        }
    }
}
