/* Calls on buffers that no peer maps, where a fused kernel in GPU scratch is not to be had. */
#include <dlfcn.h>

#include "test/support/support.h"

static int time_slices(void)
{
    int (*count)(void);

    *(void **)&count = dlsym(RTLD_DEFAULT, "gpucoll_sim_time_slices");
    return count();
}

/* Returns how many time slices it took. */
static int sum_in_place(kind_t kind, int count)
{
    const buffer_t buffer = ints_create(kind, count);

    ints_fill(&buffer, rank, count);
    CUDA(cuCtxSynchronize());
    const int before = time_slices();

    MPI_Allreduce(MPI_IN_PLACE, buffer.data, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    const int taken = time_slices() - before;

    ints_expect_sum(&buffer, size, count);
    buffer_destroy(&buffer);
    return taken;
}

/* The driver copies managed memory by a kernel. */
TEST(short_calls_take_no_time_slice, WITH_GPU)
{
    enum { MOST_INTS = (128 << 10) / sizeof(int) };

    for (kind_t kind = DEVICE; kind < MANAGED; kind++) {
        CHECK(sum_in_place(kind, 1) == 0 && sum_in_place(kind, MOST_INTS) == 0);
    }
    CHECK(sum_in_place(MANAGED, 2) >= 1);
    CHECK(sum_in_place(POOL, MOST_INTS + 1) >= 1);
}

TEST(odd_lengths_take_no_time_slice, WITH_GPU)
{
    const char sent[] = {1, 2, 3, 4, 5, 6, 7};
    const buffer_t buffer = buffer_create(POOL, sizeof sent, 0);

    buffer_write(&buffer, rank == 0 ? sent : (char[sizeof sent]){0});
    CUDA(cuCtxSynchronize());
    const int before = time_slices();

    MPI_Bcast(buffer.data, sizeof sent, MPI_CHAR, 0, MPI_COMM_WORLD);
    CHECK(time_slices() == before);
    buffer_expect(&buffer, sent);
}

/* In rank order the first 1 is lost. The first two calls are staged, and the others mapped. */
TEST(short_sums_keep_their_bits, WITH_GPU)
{
    const float operands[] = {1e8F, 1, -1e8F, 1};
    const buffer_t input = buffer_create(DEVICE, sizeof(float), 0);
    const buffer_t output = buffer_create(DEVICE, sizeof(float), 0);

    buffer_write(&input, &operands[rank]);
    for (int i = 0; i < 5; i++) {
        MPI_Allreduce(input.data, output.data, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        buffer_expect(&output, &(float){1});
    }
}

/* More calls than there are scratch buffers wait for rank 0's stream, and that for another call. */
TEST(held_up_calls_leave_scratch_to_others, WITH_GPU)
{
    enum { CALLS = 5, INTS = 10 };
    resident_t holder = resident_create();
    MPI_Comm comms[CALLS];
    MPI_Request requests[CALLS];
    buffer_t buffers[CALLS];
    int is_over = 0;

    for (int i = 0; i < CALLS; i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
        buffers[i] = ints_create(POOL, INTS);
        MPI_Iallreduce(MPI_IN_PLACE, buffers[i].data, INTS, MPI_INT, MPI_SUM, comms[i], requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        ints_fill(&buffers[i], rank, i);
    }
    holder.stream = CU_STREAM_LEGACY;
    for (int turn = 0; turn < CALLS; turn++) {
        /* Rank 0 starts the free call first, and the others last. */
        const int i = rank == 0 ? turn : (turn + 1) % CALLS;

        for (int poll = 0; rank > 0 && i == 0 && poll < 100; poll++) {
            MPI_Testall(CALLS - 1, requests + 1, &is_over, MPI_STATUSES_IGNORE);
            sleep_ms(1);
        }
        MPI_Iallreduce(MPI_IN_PLACE, buffers[i].data, INTS, MPI_INT, MPI_SUM, comms[i],
                       &requests[i]);
        if (rank == 0 && i == 0) {
            resident_start(&holder);
        }
    }
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    CHECK(!is_over);
    resident_end(&holder);
    MPI_Waitall(CALLS, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < CALLS; i++) {
        ints_expect_sum(&buffers[i], size, i);
    }
}

/* The simulator gives each rank a GPU's memory. */
TEST(a_full_gpu_has_no_room_for_scratch, WITH_GPU)
{
    const buffer_t buffer = ints_create(POOL, 1000);
    const size_t left = free_gpu_bytes();
    CUdeviceptr filling;

    CUDA(cuMemAlloc(&filling, rank == 1 ? left - (8 << 20) : 1));
    for (int i = 0; i < 3; i++) {
        check_sum_in(MPI_COMM_WORLD, &buffer, &buffer, i);
    }
    CUDA(cuMemFree(filling));
    check_sum_in(MPI_COMM_WORLD, &buffer, &buffer, 3);
}
