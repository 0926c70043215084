/* Bad buffers, and peers that never come. */
#include "test/messages/messages.h"

TEST(a_truncated_receive_strands_no_sender, WITH_GPU)
{
    const int cases[][2] = {{8, 0},          {40, 8},           {NOTICE_BYTES, 60},
                            {200, 8},        {200, 100},        {LONG_BYTES, 8},
                            {LONG_BYTES, 0}, {LONG_BYTES, 100}, {5 << 20, 1 << 20}};

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < 4 * COUNT(cases); i++) {
        const int bytes = cases[i / 4][rank];
        const kind_t kinds[] = {i % 2 ? DEVICE : POOL, i / 2 % 2 ? DEVICE : HOST};
        const buffer_t buffer = filled(kinds[rank], (size_t)bytes, (uint64_t)rank);

        if (rank == 0) {
            CHECK(MPI_Ssend(buffer.data, bytes, MPI_BYTE, 1, 0, WORLD) == MPI_SUCCESS);
        } else {
            CHECK(error_class(MPI_Recv(buffer.data, bytes, MPI_BYTE, 0, 0, WORLD,
                                       MPI_STATUS_IGNORE)) == MPI_ERR_TRUNCATE);
        }
        free(buffer_read(&buffer));
        buffer_destroy(&buffer);
    }
    pass_message(DEVICE, DEVICE, LONG_BYTES, WORLD);
}

/* Nothing is sent or matched, so the next message is the first. */
TEST(a_buffer_past_its_allocation_is_refused, WITH_GPU)
{
    enum { TOO_MANY = 64 << 20 };
    const buffer_t buffer = buffer_create(DEVICE, 8, 0);
    const int other = rank ^ 1;
    MPI_Request request;

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    const int errors[] = {
        MPI_Send(buffer.data, TOO_MANY, MPI_INT, other, 0, WORLD),
        MPI_Isend(buffer.data, TOO_MANY, MPI_INT, other, 0, WORLD, &request),
        MPI_Send_init(buffer.data, TOO_MANY, MPI_INT, other, 0, WORLD, &request),
        MPI_Recv(buffer.data, TOO_MANY, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE),
        MPI_Irecv(buffer.data, TOO_MANY, MPI_INT, other, 0, WORLD, &request),
        MPI_Recv_init(buffer.data, TOO_MANY, MPI_INT, other, 0, WORLD, &request)};

    for (int i = 0; i < COUNT(errors); i++) {
        CHECK(error_class(errors[i]) == MPI_ERR_BUFFER);
    }
    buffer_destroy(&buffer);
    pass_message(DEVICE, DEVICE, 100, WORLD);
}

TEST(unmatched_messages_time_out, WITH_GPU)
{
    const buffer_t buffer = filled(DEVICE, LONG_BYTES, 1);

    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Request request;
    int error;

    if (rank == 0) {
        error = MPI_Send(buffer.data, LONG_BYTES, MPI_BYTE, 1, 5, WORLD);
    } else {
        MPI_Irecv(buffer.data, LONG_BYTES, MPI_BYTE, MPI_ANY_SOURCE, 6, WORLD, &request);
        error = MPI_Waitany(1, &request, &(int){0}, MPI_STATUS_IGNORE);
    }
    CHECK(error_class(error) == MPI_ERR_OTHER);
    expect_filled(&buffer, 1);
    buffer_destroy(&buffer);
    MPI_Barrier(WORLD);
    pass_message(DEVICE, DEVICE, LONG_BYTES, WORLD);
}

/* The time-out is a second, and counts only while a call waits for that message. */
TEST(a_receive_posted_early_is_not_stuck, WITH_GPU)
{
    const buffer_t from = filled(DEVICE, 8, 1);
    const buffer_t to = filled(DEVICE, 8, 2);
    MPI_Request request;

    MPI_Irecv(to.data, 8, MPI_BYTE, rank, 0, WORLD, &request);
    sleep_ms(rank == 0 ? 2200 : 0);
    MPI_Barrier(WORLD);
    MPI_Send(from.data, 8, MPI_BYTE, rank, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect_filled(&to, 1);
    buffer_destroy(&from);
    buffer_destroy(&to);
}

TEST(a_full_gpu_sends_through_the_host, WITH_GPU)
{
    const buffer_t buffer = filled(POOL, LONG_BYTES, (uint64_t)rank);

    make_driver_fail("cuMemAlloc", CUDA_ERROR_OUT_OF_MEMORY);
    if (rank == 0) {
        MPI_Send(buffer.data, LONG_BYTES, MPI_BYTE, 1, 0, WORLD);
    } else {
        MPI_Recv(buffer.data, LONG_BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    make_driver_fail("cuMemAlloc", CUDA_SUCCESS);
    expect_filled(&buffer, 0);
    buffer_destroy(&buffer);
}
