/* Many messages, and buffers that come and go. */
#include "test/messages/messages.h"

enum { BURST = 256 };

/* ob1 loses the order of 65,536 messages that its receiver has not looked at, so ranks meet. */
static void post_all(const buffer_t *buffer, int count, int bytes, bool posts,
                     MPI_Request *requests)
{
    for (int i = 0; i < count; i++) {
        char *data = buffer->data + (ptrdiff_t)i * bytes;

        if (posts && rank == 0) {
            MPI_Issend(data, bytes, MPI_BYTE, 1, 0, WORLD, &requests[i]);
        } else if (posts) {
            MPI_Irecv(data, bytes, MPI_BYTE, 0, 0, WORLD, &requests[i]);
        }
        if (i % BURST == 0) {
            MPI_Barrier(WORLD);
        }
    }
}

/* Synchronous ones all stay pending, far past what scratch holds. */
TEST(thousands_are_pending, WITH_GPU)
{
    const int count = is_simulated() ? 3000 : 140000;
    MPI_Request *requests = malloc((size_t)count * sizeof(MPI_Request));

    for (int i = 0; i < 4; i++) {
        const int bytes = i / 2 ? EAGER_BYTES + 16 : 16;
        const buffer_t buffer = filled(POOL, (size_t)count * (size_t)bytes, (uint64_t)rank);

        post_all(&buffer, count, bytes, rank == i % 2, requests);
        post_all(&buffer, count, bytes, rank != i % 2, requests);
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
        expect_filled(&buffer, 0);
        buffer_destroy(&buffer);
    }
    free(requests);
}

/* Those that nobody has asked for must leave room for the one that somebody has. */
TEST(unreceived_messages_hold_up_no_other, WITH_GPU)
{
    enum { MESSAGES = 80, BYTES = 512 << 10 };
    const buffer_t buffer = filled(POOL, (size_t)MESSAGES * BYTES, (uint64_t)rank);
    MPI_Request requests[MESSAGES];

    for (int i = 0; rank == 0 && i < MESSAGES; i++) {
        MPI_Isend(buffer.data + (ptrdiff_t)i * BYTES, BYTES, MPI_BYTE, 1, i, WORLD, &requests[i]);
    }
    for (int i = MESSAGES; i-- > 0;) {
        if (rank == 0) {
            MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        } else {
            MPI_Recv(buffer.data + (ptrdiff_t)i * BYTES, BYTES, MPI_BYTE, 0, i, WORLD,
                     MPI_STATUS_IGNORE);
        }
    }
    expect_filled(&buffer, 0);
    buffer_destroy(&buffer);
}

/* Each takes the address of the one before, which the receiver had mapped. */
TEST(freed_buffers_come_back, WITH_GPU)
{
    enum { BYTES = 4 << 20 };

    pass_message(POOL, DEVICE, LONG_BYTES, WORLD);
    pass_message(DEVICE, DEVICE, LONG_BYTES, WORLD);
    const size_t before = free_gpu_bytes();

    for (size_t i = 0; i < 12; i++) {
        pass_message(i % 2 ? DEVICE : VMM, DEVICE, BYTES + i, WORLD);
    }
    expect_free_memory(before - BYTES);
}

/* The message that finds the GPU full takes its buffer's mapping back before it completes. */
TEST(a_full_gpu_gets_a_sent_buffer_back, WITH_GPU)
{
    const size_t bytes = is_simulated() ? 32 << 20 : 400 << 20;
    CUdeviceptr buffer;
    CUdeviceptr rest = 0;

    pass_message(POOL, DEVICE, LONG_BYTES, WORLD);
    CUDA(cuMemAlloc(&buffer, rank == 0 ? bytes : LONG_BYTES));
    for (int i = 0; i < 4; i++) {
        if (rank == 0) {
            MPI_Send((void *)buffer, LONG_BYTES, MPI_BYTE, 1, 0, WORLD);
        } else {
            MPI_Recv((void *)buffer, LONG_BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        if (i == 0) {
            const size_t left = free_gpu_bytes();

            CUDA(rank == 0 ? cuMemAlloc(&rest, left - bytes / 2) : CUDA_SUCCESS);
            sleep_ms(2);
        } else if (rank == 0) {
            CUDA(cuMemFree(buffer));
            CUDA(cuMemAlloc(&buffer, bytes));
        }
    }
    CUDA(cuMemFree(buffer));
    CUDA(rank == 0 ? cuMemFree(rest) : CUDA_SUCCESS);
}
