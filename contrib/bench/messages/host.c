/*
 * The time of a host message that a rank sends to itself. MPI lets a send block until its receive
 * is posted, so in each blocking form only one end blocks.
 */
#include "contrib/bench/messages/messages.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* One message is too short for the clock. */
enum { MESSAGES_IN_A_STEP = 100, SHORT = 8, LONG = 1024 };

static int bytes;
static unsigned char *input;
static unsigned char *output;

#define TO_SELF(buffer) buffer, bytes, MPI_BYTE, bench.rank, 0, MPI_COMM_WORLD

static void step_blocking_send(void)
{
    for (int i = 0; i < MESSAGES_IN_A_STEP; i++) {
        MPI_Request request;

        MPI_Irecv(TO_SELF(output), &request);
        MPI_Send(TO_SELF(input));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void step_blocking_receive(void)
{
    for (int i = 0; i < MESSAGES_IN_A_STEP; i++) {
        MPI_Request request;

        MPI_Isend(TO_SELF(input), &request);
        MPI_Recv(TO_SELF(output), MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void step_nonblocking(void)
{
    for (int i = 0; i < MESSAGES_IN_A_STEP; i++) {
        MPI_Request requests[2];

        MPI_Irecv(TO_SELF(output), &requests[0]);
        MPI_Isend(TO_SELF(input), &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
}

static void fill(unsigned salt)
{
    for (int i = 0; i < bytes; i++) {
        input[i] = (unsigned char)(salt + (unsigned)i);
        output[i] = (unsigned char)~input[i];
    }
}

static bool is_right(unsigned salt)
{
    return input[0] == (unsigned char)salt && memcmp(input, output, (size_t)bytes) == 0;
}

static void run_on(const char *part, const char *memory, unsigned char *buffers)
{
    static const way_t ways[] = {
        {"blocking-send", BY_MPI, step_blocking_send, fill, is_right},
        {"blocking-receive", BY_MPI, step_blocking_receive, fill, is_right},
        {"nonblocking", BY_MPI, step_nonblocking, fill, is_right}};
    static const int sizes[] = {SHORT, LONG};

    input = buffers;
    output = buffers + LONG;
    for (int i = 0; i < BENCH_COUNT(sizes); i++) {
        bytes = sizes[i];
        compare(&(setting_t){part, memory, bytes, "ns", 1e9 / MESSAGES_IN_A_STEP}, ways,
                BENCH_COUNT(ways));
    }
}

/* Only the driver can tell that a mapping is host memory, and malloc maps large buffers. */
void run_host(const char *part)
{
    unsigned char *heap = allocate_on_host(2 * LONG);
    unsigned char *mapped =
        mmap(NULL, 2 * LONG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (mapped == MAP_FAILED) {
        bench_fail("out of host memory");
    }
    run_on(part, "heap", heap);
    run_on(part, "mapped", mapped);
    munmap(mapped, 2 * LONG);
    free(heap);
}
