/* Calls on buffers that no peer maps, at the limits of the fused kernels and beyond. */
#include <dlfcn.h>

#include "test/support/calls.h"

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

/* The driver copies managed memory by a kernel. The simulator counts each row of a copy. */
TEST(short_calls_take_no_time_slice, WITH_GPU)
{
    enum { MOST_INTS = (128 << 10) / sizeof(int) };

    for (kind_t kind = DEVICE; kind < MANAGED; kind++) {
        CHECK(sum_in_place(kind, 1) == 0 && sum_in_place(kind, MOST_INTS) == 0);
    }
    CHECK(sum_in_place(MANAGED, 2) == 3);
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

/* Rank 0's blocks all lie in one place, which its peers' calls do not show. */
TEST(a_send_type_may_have_no_extent, WITH_GPU)
{
    enum { INTS = 100000 };
    const buffer_t input = ints_create(POOL, size * INTS);
    const buffer_t output = ints_create(POOL, size * INTS);
    MPI_Datatype block;
    MPI_Datatype stacked;

    MPI_Type_contiguous(INTS, MPI_INT, &block);
    MPI_Type_create_resized(block, 0, rank == 0 ? 0 : INTS * sizeof(int), &stacked);
    MPI_Type_commit(&stacked);
    for (int round = 1; round <= 2; round++) {
        const int blocks = round == 1 ? 1 : size;
        int wrong = 0;

        CUDA(cuMemsetD32((CUdeviceptr)input.data, 10 * rank + round, (size_t)size * INTS));
        if (round == 1) {
            MPI_Scatter(input.data, 1, stacked, output.data, INTS, MPI_INT, 0, MPI_COMM_WORLD);
        } else {
            MPI_Alltoall(input.data, 1, stacked, output.data, INTS, MPI_INT, MPI_COMM_WORLD);
        }
        int *received = buffer_read(&output);

        for (int i = 0; i < blocks * INTS; i++) {
            wrong += received[i] != 10 * (i / INTS) + round;
        }
        CHECK(wrong == 0);
        free(received);
    }
    MPI_Type_free(&stacked);
    MPI_Type_free(&block);
}

/* Rank 0's result is short, so each other rank's lands just before its own part of the input. */
TEST(uneven_results_land_on_the_input, WITH_GPU)
{
    enum { LONG = 400003 };
    int counts[MOST_PEERS];
    int total = 0;
    int start = 0;

    for (int i = 0; i < size; i++) {
        counts[i] = i == 0 ? 1500 : LONG + i;
        start = i == rank ? total : start;
        total += counts[i];
    }
    const buffer_t buffer = ints_create(POOL, total);
    int *values = malloc(buffer.bytes);

    for (int round = 0; round < 4; round++) {
        int wrong = 0;

        for (int i = 0; i < total; i++) {
            values[i] = i + round + rank;
        }
        buffer_write(&buffer, values);
        MPI_Reduce_scatter(MPI_IN_PLACE, buffer.data, counts, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        int *received = buffer_read(&buffer);

        for (int i = 0; i < counts[rank]; i++) {
            wrong += received[i] != size * (start + i + round) + size * (size - 1) / 2;
        }
        CHECK(wrong == 0);
        free(received);
    }
    free(values);
}

/* Each block that goes to the next rank has its own stride. */
static void send_in_layouts(int layouts, form_t form)
{
    enum { INTS = 100, MOST = 12 };
    const buffer_t input = ints_create(POOL, (MOST + 1) * INTS);
    const buffer_t output = ints_create(POOL, MOST * INTS);
    int values[(MOST + 1) * INTS];
    int sources[MOST], destinations[MOST], ones[MOST], counts[MOST];
    MPI_Aint zeros[MOST] = {0}, starts[MOST];
    MPI_Datatype strided[MOST], plain[MOST];
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Comm graph;

    for (int i = 0; i < COUNT(values); i++) {
        values[i] = size * i + rank;
    }
    buffer_write(&input, values);
    for (int i = 0; i < MOST; i++) {
        sources[i] = (rank + size - 1) % size;
        destinations[i] = (rank + 1) % size;
        ones[i] = 1;
        counts[i] = INTS;
        starts[i] = (MPI_Aint)sizeof(int) * INTS * i;
        plain[i] = MPI_INT;
        MPI_Type_vector(INTS, 1, i + 2, MPI_INT, &strided[i]);
        MPI_Type_commit(&strided[i]);
    }
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, layouts, sources, ones, layouts, destinations,
                                   ones, MPI_INFO_NULL, 0, &graph);
    if (form == NONBLOCKING) {
        MPI_Ineighbor_alltoallw(input.data, ones, zeros, strided, output.data, counts, starts,
                                plain, graph, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    } else {
        MPI_Neighbor_alltoallw(input.data, ones, zeros, strided, output.data, counts, starts, plain,
                               graph);
    }
    int *received = buffer_read(&output);

    for (int i = 0; i < layouts * INTS; i++) {
        CHECK(received[i] == size * (i % INTS) * (i / INTS + 2) + sources[0]);
    }
    free(received);
    for (int i = 0; i < MOST; i++) {
        MPI_Type_free(&strided[i]);
    }
    MPI_Comm_free(&graph);
}

TEST(a_fused_kernel_takes_eleven_layouts, WITH_GPU)
{
    send_in_layouts(11, BLOCKING);
    send_in_layouts(12, NONBLOCKING);
}

TEST(early_launches_follow_the_default_stream, WITH_GPU)
{
    const buffer_t source = ints_create(DEVICE, 100);
    const buffer_t buffer = ints_create(POOL, 100);
    const call_t call = {.collective = ALLREDUCE,
                         .send = {MPI_IN_PLACE},
                         .op = MPI_SUM,
                         .receive = {buffer.data, {100}, .types = {MPI_INT}}};

    for (int round = 0; round < 2 * FORMS; round++) {
        ints_fill(&source, rank, round);
        if (rank == round % size) {
            delay_stream(CU_STREAM_LEGACY, 100);
        }
        CUDA(cuMemcpyAsync((CUdeviceptr)buffer.data, (CUdeviceptr)source.data, source.bytes,
                           CU_STREAM_LEGACY));
        CHECK(call_make(&call, round % FORMS, MPI_COMM_WORLD) == MPI_SUCCESS);
        ints_expect_sum(&buffer, size, round);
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
