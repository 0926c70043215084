/* Which buffers peers map, and when they let go. The cases read the paths from the report. */
#include "test/support/calls.h"

enum { MIB = 1 << 20, INTS = 100, MANY_CALLS = 400 };

/* What a process may lend. */
static size_t limit(void)
{
    size_t bytes;

    CUDA(cuDeviceTotalMem(&bytes, device));
    return bytes / 64;
}

/* A few ints at the start of an allocation of so many bytes. */
static buffer_t allocate(size_t bytes)
{
    CUdeviceptr base;

    CUDA(cuMemAlloc(&base, bytes));
    CUDA(cuMemsetD8(base, GUARD, INTS * sizeof(int) + 2 * (size_t)GUARD_BYTES));
    return (buffer_t){(char *)base + GUARD_BYTES, INTS * sizeof(int), DEVICE, base, bytes};
}

static void sum(const buffer_t *buffer, int calls)
{
    for (int i = 0; i < calls; i++) {
        check_sum_in(MPI_COMM_WORLD, buffer, buffer, i);
    }
}

/* These get rows of their own. */
static void sum_in_form(const buffer_t *buffer, form_t form)
{
    const call_t call = {.collective = ALLREDUCE,
                         .send = {MPI_IN_PLACE},
                         .op = MPI_SUM,
                         .receive = {buffer->data, {INTS}, .types = {MPI_INT}}};

    ints_fill(buffer, rank, 1);
    CHECK(call_make(&call, form, MPI_COMM_WORLD) == MPI_SUCCESS);
    ints_expect_sum(buffer, size, 1);
}

TEST(new_buffers_are_not_mapped, WITH_GPU)
{
    for (int i = 0; i < MANY_CALLS; i++) {
        const buffer_t buffer = ints_create(i % 2 == 0 ? DEVICE : VMM, INTS);

        sum(&buffer, 1);
        buffer_destroy(&buffer);
    }
}

TEST(a_reused_buffer_is_mapped, WITH_GPU)
{
    const buffer_t buffer = ints_create(DEVICE, INTS);

    sum(&buffer, MANY_CALLS);
}

TEST(long_calls_repay_a_mapping_sooner, WITH_GPU)
{
    const buffer_t buffer = ints_create(DEVICE, MIB);

    sum(&buffer, 15);
}

TEST(persistent_requests_map_at_once, WITH_GPU)
{
    const buffer_t buffers[] = {allocate(limit()), allocate(limit()), allocate(limit() + 1)};

    for (int i = 0; i < COUNT(buffers); i++) {
        sum_in_form(&buffers[i], PERSISTENT);
    }
}

/* As in a program that makes 64 arrays for each patch, and sends one of them. */
TEST(every_nth_allocation_is_mapped, WITH_GPU)
{
    buffer_t buffers[40];

    for (int i = 0; i < 64 * COUNT(buffers); i++) {
        buffers[i / 64] = allocate(1024);
    }
    for (int i = 0; i < 3 * COUNT(buffers); i++) {
        sum(&buffers[i % COUNT(buffers)], 1);
    }
}

/* Four of the six fit. They stay mapped, and the other two never displace them. */
TEST(mappings_are_capped, WITH_GPU)
{
    buffer_t buffers[6];

    for (int i = 0; i < COUNT(buffers); i++) {
        buffers[i] = allocate(limit() / 4);
    }
    for (int i = 0; i < 10 * COUNT(buffers); i++) {
        sum(&buffers[i % COUNT(buffers)], 1);
    }
}

/* The simulator shows when rank 0 closes the first mapping, and opens the second. */
TEST(an_unused_mapping_makes_room, WITH_GPU)
{
    const buffer_t first = allocate(limit());
    const buffer_t second = allocate(limit() / 2);

    sum(&first, MANY_CALLS);
    const size_t before = free_gpu_bytes();

    for (int has_swapped = 0, tries = 0; !has_swapped; tries++) {
        CHECK(tries < 1000);
        sum(&second, 10);
        has_swapped = free_gpu_bytes() == before + limit() / 2;
        MPI_Bcast(&has_swapped, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    sum_in_form(&second, NONBLOCKING);
}

/* The tree maps no buffer, so no peer has to let go of the first. It has no scan. */
TEST(a_freed_buffer_makes_room_at_once, WITH_GPU)
{
    const buffer_t first = allocate(limit());

    sum(&first, 1);
    CUDA(cuMemFree(first.base));
    const buffer_t second = allocate(limit());

    MPI_Scan(MPI_IN_PLACE, second.data, INTS, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
}

/* Rank 0 needs no mapping of its own buffers, so no peer ever asks for them. */
TEST(buffers_are_mapped_after_thousands_of_others, WITH_GPU)
{
    buffer_t buffer;

    for (int i = 0; i < 1500; i++) {
        buffer = rank == 0 || i == 0 ? allocate(1024) : buffer;
        MPI_Bcast(buffer.data, INTS, MPI_INT, 0, MPI_COMM_WORLD);
    }
    const buffer_t last = allocate(1024);

    sum(&last, 1);
}

/* The simulator gives each rank a GPU's memory, and counts mappings against the importer's. */
static void fill_gpu_but_for(size_t bytes)
{
    for (int turn = 0; turn < size; turn++) {
        const size_t left = free_gpu_bytes();
        CUdeviceptr filling;

        CUDA(rank == turn && left > 2 * bytes ? cuMemAlloc(&filling, left - bytes) : CUDA_SUCCESS);
    }
    MPI_Barrier(MPI_COMM_WORLD);
}

/* Rank 0 gets both ranks' memory with no further MPI call, and no wait. */
TEST(a_full_gpu_gets_its_buffers_back, WITH_GPU)
{
    enum { BYTES = 30 * MIB };
    const buffer_t buffer = allocate(BYTES);
    arrivals_t *has_freed = arrivals_create();

    sum(&buffer, MANY_CALLS);
    fill_gpu_but_for(BYTES / 2);
    sleep_ms(2); /* a real GPU takes longer to fill */
    ints_fill(&buffer, rank, 1);
    delay_stream(CU_STREAM_LEGACY, 5); /* the context is busy when the mapping is taken back */
    MPI_Allreduce(MPI_IN_PLACE, buffer.data, INTS, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    ints_expect_sum(&buffer, size, 1);
    CUDA(cuMemFree(buffer.base));
    if (rank == 1) {
        arrive(has_freed);
    }
    while (rank == 0 && !is_ahead(has_freed, 1)) {
    }
    const buffer_t again = allocate(rank == 0 ? 2 * BYTES : (is_simulated() ? 8 : 2) * MIB);

    /* MPS may have given back an earlier job's memory meanwhile. */
    fill_gpu_but_for(BYTES / 2);
    sum(&again, MANY_CALLS);
}

/* The last sum also bounces its input. */
TEST(a_long_call_maps_a_large_allocation_for_itself, WITH_GPU)
{
    const buffer_t small = ints_create(POOL, INTS);
    const buffer_t large = allocate(2 * limit());

    sum(&small, 1);
    const size_t before = free_gpu_bytes();

    sum(&large, 3);
    check_sum_in(MPI_COMM_WORLD, &small, &large, 1);
    CUDA(cuMemFree(large.base));
    CHECK(free_gpu_bytes() >= before + 2 * limit() * (is_simulated() ? 1 : size) - (size_t)8 * MIB);
}

/* After the first call, opening a mapping of either kind would fail a strict one. */
TEST(steps_across_nodes_keep_their_mappings, WITH_GPU)
{
    enum { BLOCK = 1 << 16 };
    const buffer_t block = ints_create(DEVICE, BLOCK);
    const buffer_t all = ints_create(DEVICE, size * BLOCK);

    fill_gpu_but_for((size_t)400 * MIB);
    for (int i = 0; i < 3; i++) {
        MPI_Allgather(block.data, BLOCK, MPI_INT, all.data, BLOCK, MPI_INT, MPI_COMM_WORLD);
        make_driver_fail("cuIpcOpenMemHandle", CUDA_ERROR_UNKNOWN);
        make_driver_fail("cuMemHostRegister", CUDA_ERROR_UNKNOWN);
    }
}

enum { PIECE = 2 * MIB, PIECES = 4 };

/* From a little before the end of one piece to a little into a later one. */
static buffer_t across_pieces(CUdeviceptr base, int first, int last)
{
    const buffer_t buffer = {(char *)base + (size_t)(first + 1) * PIECE - 200,
                             (size_t)(last - first - 1) * PIECE + 400, VMM, 0, 0};

    CUDA(cuMemsetD8((CUdeviceptr)buffer.data - GUARD_BYTES, GUARD,
                    buffer.bytes + 2 * (size_t)GUARD_BYTES));
    return buffer;
}

/* As an allocator with expandable segments does: buffers share pieces, and pieces are replaced. */
TEST(buffers_over_several_handles_are_mapped, WITH_GPU)
{
    CUdeviceptr base;

    /* It makes the scratch and the queues. */
    check_sum(MPI_COMM_WORLD, POOL, INTS);
    const size_t before = free_gpu_bytes();

    CUDA(cuMemAddressReserve(&base, (size_t)PIECES * PIECE, 0, 0, 0));
    for (size_t piece = 0; piece < PIECES; piece++) {
        map_piece(base + piece * PIECE, PIECE, true);
    }
    for (int round = 0; round < 3; round++) {
        const buffer_t two = across_pieces(base, 0, 1);
        const buffer_t three = across_pieces(base, 1, 3);

        sum(&two, 2);
        sum(&three, 1);
        CUDA(cuMemUnmap(base + PIECE, PIECE));
        map_piece(base + PIECE, PIECE, round < 2 || rank == 0);
    }
    const buffer_t partly_private = across_pieces(base, 0, 1);

    sum(&partly_private, 1);
    CUDA(cuMemUnmap(base, (size_t)PIECES * PIECE));
    CUDA(cuMemAddressFree(base, (size_t)PIECES * PIECE));
    expect_free_memory(before - MIB);
}

TEST(the_report_says_why_buffers_bounce, WITH_GPU)
{
    const buffer_t pool = ints_create(POOL, INTS);
    const buffer_t host = ints_create(rank == 0 ? DEVICE : HOST, INTS);
    const buffer_t blocks = ints_create(DEVICE, 2 * INTS);
    MPI_Datatype irregular;

    sum(&pool, 1);
    sum_in_form(&host, NONBLOCKING);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, blocks.data, INTS, MPI_INT, MPI_COMM_WORLD);
    MPI_Type_indexed(3, (int[]){1, 3, 2}, (int[]){0, 2, 11}, MPI_INT, &irregular);
    MPI_Type_commit(&irregular);
    MPI_Bcast(blocks.data, 2, irregular, 0, MPI_COMM_WORLD);
    MPI_Type_free(&irregular);
}
