/* What MPI promises of each kind of call, beyond its data. */
#include "test/messages/messages.h"

#include <glob.h>

static const size_t lengths[] = {8, NOTICE_BYTES, EAGER_BYTES, LONG_BYTES};

/* Programs count on that, though MPI does not promise it. */
TEST(short_sends_complete_without_their_receiver, WITH_GPU)
{
    enum { MESSAGES = 700, BYTES = 200 };
    const buffer_t buffer = buffer_create(DEVICE, BYTES, 0);

    for (int i = 0; i < MESSAGES; i++) {
        void *data = bytes_draw((uint64_t)i, BYTES);

        buffer_write(&buffer, data);
        MPI_Send(buffer.data, BYTES, MPI_BYTE, rank ^ 1, 0, WORLD);
        free(data);
    }
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Recv(buffer.data, BYTES, MPI_BYTE, rank ^ 1, 0, WORLD, MPI_STATUS_IGNORE);
        expect_filled(&buffer, (uint64_t)i);
    }
    buffer_destroy(&buffer);
}

TEST(a_synchronous_send_outlasts_a_probe, WITH_GPU)
{
    for (int i = 0; i < 2 * COUNT(lengths); i++) {
        const size_t bytes = lengths[i / 2];
        const buffer_t buffer = filled(i % 2 ? HOST : DEVICE, bytes, (uint64_t)rank);
        MPI_Request request = MPI_REQUEST_NULL;
        MPI_Status status;
        int is_complete = 0;

        if (rank == 0) {
            MPI_Issend(buffer.data, (int)bytes, MPI_BYTE, 1, 0, WORLD, &request);
        } else {
            MPI_Probe(0, 0, WORLD, &status);
            CHECK(bytes_in(&status) == (int)bytes);
        }
        MPI_Barrier(WORLD);
        for (int polls = 0; rank == 0 && polls < 200; polls++) {
            MPI_Test(&request, &is_complete, MPI_STATUS_IGNORE);
            CHECK(!is_complete);
        }
        MPI_Barrier(WORLD);
        if (rank == 1) {
            MPI_Recv(buffer.data, (int)bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_filled(&buffer, 0);
        buffer_destroy(&buffer);
    }
}

TEST(blocking_modes_and_sendrecv, WITH_GPU)
{
    typedef int send_t(const void *, int, MPI_Datatype, int, int, MPI_Comm);
    send_t *const sends[] = {MPI_Send, MPI_Ssend, MPI_Rsend, MPI_Bsend};
    const int other = rank ^ 1;
    void *attached = malloc((size_t)8 * LONG_BYTES);

    MPI_Buffer_attach(attached, 8 * LONG_BYTES);
    for (int i = 0; i < (COUNT(sends) + 1) * COUNT(lengths); i++) {
        const int bytes = (int)lengths[i % COUNT(lengths)];
        const int way = i / COUNT(lengths);
        const buffer_t from = filled(i % 3 ? DEVICE : POOL, (size_t)bytes, (uint64_t)i + rank);
        const buffer_t to = buffer_create(DEVICE, (size_t)bytes, 0);
        MPI_Request request;

        if (way == COUNT(sends)) {
            MPI_Sendrecv(from.data, bytes, MPI_BYTE, other, 0, to.data, bytes, MPI_BYTE, other, 0,
                         WORLD, MPI_STATUS_IGNORE);
        } else {
            MPI_Irecv(to.data, bytes, MPI_BYTE, other, 0, WORLD, &request);
            MPI_Barrier(WORLD);
            sends[way](from.data, bytes, MPI_BYTE, other, 0, WORLD);
            buffer_write(&from, attached);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        }
        expect_filled(&to, (uint64_t)i + other);
        buffer_destroy(&from);
        buffer_destroy(&to);
    }
    MPI_Buffer_detach(&attached, &(int){0});
    free(attached);
}

static bool was_cancelled(MPI_Request *request)
{
    MPI_Status status;
    int is_cancelled;

    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &is_cancelled);
    return is_cancelled;
}

TEST(only_an_unmatched_receive_is_cancelled, WITH_GPU)
{
    for (int i = 0; i < 2 * COUNT(lengths); i++) {
        const int bytes = (int)lengths[i / 2];
        const buffer_t to = filled(i % 2 ? HOST : DEVICE, (size_t)bytes, 1);
        const buffer_t from = filled(DEVICE, (size_t)bytes, 2);
        MPI_Request receive, send;

        MPI_Recv_init(to.data, bytes, MPI_BYTE, rank ^ 1, 0, WORLD, &receive);
        MPI_Start(&receive);
        CHECK(was_cancelled(&receive));
        expect_filled(&to, 1);
        MPI_Barrier(WORLD);
        MPI_Isend(from.data, bytes, MPI_BYTE, rank ^ 1, 0, WORLD, &send);
        MPI_Probe(rank ^ 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Start(&receive);
        CHECK(!was_cancelled(&receive) && !was_cancelled(&send));
        expect_filled(&to, 2);
        MPI_Request_free(&receive);
        buffer_destroy(&from);
        buffer_destroy(&to);
    }
}

/* Only the second message tells the sender that the first is over. */
TEST(a_message_outlives_its_handles, WITH_GPU)
{
    enum { INTS = LONG_BYTES / sizeof(int) };
    const buffer_t buffer = filled(DEVICE, LONG_BYTES, (uint64_t)rank);
    MPI_Datatype type;
    MPI_Request request;
    MPI_Comm comm;

    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_indexed(2, (int[]){3, INTS - 3}, (int[]){INTS - 3, 0}, MPI_INT, &type);
    MPI_Type_commit(&type);
    if (rank == 0) {
        MPI_Isend(buffer.data, 1, type, 1, 0, comm, &request);
        MPI_Request_free(&request);
    } else {
        MPI_Irecv(buffer.data, 1, type, 0, 0, comm, &request);
    }
    MPI_Type_free(&type);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    expect_filled(&buffer, 0);
    buffer_destroy(&buffer);
}

TEST(one_message_over_several_kinds_of_memory, WITH_GPU)
{
    const kind_t kinds[] = {HOST, DEVICE, POOL, PINNED};

    for (int i = 0; i < COUNT(lengths); i++) {
        buffer_t buffers[COUNT(kinds)];
        MPI_Aint addresses[COUNT(kinds)];
        MPI_Datatype type;

        for (int j = 0; j < COUNT(kinds); j++) {
            buffers[j] = filled(kinds[(j + rank) % COUNT(kinds)], lengths[i], (uint64_t)j + rank);
            MPI_Get_address(buffers[j].data, &addresses[j]);
        }
        /* Every other time only two, from the first one's address. */
        char *base = i % 2 ? buffers[0].data : MPI_BOTTOM;

        for (int j = 0; j < COUNT(kinds); j++) {
            addresses[j] -= (MPI_Aint)base;
        }
        MPI_Type_create_hindexed_block(i % 2 ? 2 : COUNT(kinds), (int)lengths[i], addresses,
                                       MPI_BYTE, &type);
        MPI_Type_commit(&type);
        if (rank == 0) {
            MPI_Send(base, 1, type, 1, 0, WORLD);
        } else {
            MPI_Recv(base, 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Type_free(&type);
        for (int j = 0; j < COUNT(kinds); j++) {
            expect_filled(&buffers[j], (uint64_t)j + (i % 2 && j >= 2 ? rank : 0));
            buffer_destroy(&buffers[j]);
        }
    }
}

/* Longer than scratch, and of an odd length. */
TEST(long_messages_go_in_pieces, WITH_GPU)
{
    pass_message(POOL, DEVICE, (40 << 20) + 3, WORLD);
    pass_message(DEVICE, HOST, (9 << 20) + 3, WORLD);
    pass_message(HOST, POOL, (9 << 20) + 3, WORLD);
}

TEST(all_lengths_and_kinds_pass, WITH_GPU)
{
    for (int i = 0; i < 4 * COUNT(lengths); i++) {
        pass_message(i % 2 ? DEVICE : POOL, i / 2 % 2 ? DEVICE : HOST, lengths[i / 4], WORLD);
    }
}

TEST(a_rank_without_cuda_receives, WITHOUT_CUDA)
{
    if (rank == 0) {
        open_gpu();
    }
    for (int i = 0; i < COUNT(lengths); i++) {
        pass_message(DEVICE, HOST, lengths[i], WORLD);
    }
    CHECK(rank == 0 || cuCtxGetCurrent(&(CUcontext){NULL}) == CUDA_ERROR_NOT_INITIALIZED);
}

/* Rank 1 has no layer, so it has to get and send ordinary messages. */
TEST(a_peer_without_the_layer, WITH_GPU)
{
    MPI_Comm reversed;

    MPI_Comm_split(WORLD, 0, -rank, &reversed);
    for (int i = 0; i < COUNT(lengths); i++) {
        const buffer_t buffer = filled(rank == 0 ? DEVICE : HOST, lengths[i], (uint64_t)rank);

        pass_message(DEVICE, HOST, lengths[i], WORLD);
        if (rank == 1) {
            MPI_Send(buffer.data, (int)lengths[i], MPI_BYTE, 1, 0, reversed);
        } else {
            MPI_Recv(buffer.data, (int)lengths[i], MPI_BYTE, 0, 0, reversed, MPI_STATUS_IGNORE);
        }
        expect_filled(&buffer, 1);
        buffer_destroy(&buffer);
    }
    MPI_Comm_free(&reversed);
}

/* Of all GPU memory, an Open MPI without CUDA can take only the managed kind. */
TEST(managed_memory_passes, WITH_GPU)
{
    for (int i = 0; i < COUNT(lengths); i++) {
        pass_message(MANAGED, MANAGED, lengths[i], WORLD);
    }
}

TEST(messages_survive_a_reset, WITH_GPU)
{
    for (int i = 0; i < 2; i++) {
        pass_message(DEVICE, DEVICE, EAGER_BYTES, WORLD);
        pass_message(POOL, DEVICE, LONG_BYTES, WORLD);
        MPI_Barrier(WORLD);
        CUDA(cuDevicePrimaryCtxReset(device));
        open_gpu();
    }
}

static size_t count_threads(void)
{
    glob_t found;

    CHECK(glob("/proc/self/task/*", 0, NULL, &found) == 0);
    const size_t count = found.gl_pathc;

    globfree(&found);
    return count;
}

/* It goes behind a notice, as GPU data does. */
TEST(a_host_message_of_a_notices_length_takes_nothing, WITHOUT_CUDA)
{
    const buffer_t buffer = filled(HOST, NOTICE_BYTES, (uint64_t)rank);

    MPI_Barrier(WORLD);
    const size_t threads = count_threads();

    if (rank == 0) {
        MPI_Ssend(buffer.data, NOTICE_BYTES, MPI_BYTE, 1, 0, WORLD);
    } else {
        MPI_Recv(buffer.data, NOTICE_BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    expect_filled(&buffer, 0);
    CHECK(count_threads() == threads);
    buffer_destroy(&buffer);
}

#if OMPI_MAJOR_VERSION >= 5
/* A session that asks for threads turns Open MPI's locks on under a pending receive. */
TEST(threads_come_later, WITH_GPU)
{
    MPI_Session session;
    MPI_Request request;
    MPI_Info info;
    int received = 0;

    MPI_Irecv(&received, 1, MPI_INT, rank, 0, WORLD, &request);
    MPI_Info_create(&info);
    MPI_Info_set(info, "thread_level", "MPI_THREAD_MULTIPLE");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Send(&(int){7}, 1, MPI_INT, rank, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(received == 7);
    MPI_Info_free(&info);
    MPI_Session_finalize(&session);
}

TEST(partitions_and_isendrecv, WITH_GPU)
{
    enum { PARTITIONS = 4 };

    for (int i = 0; i < COUNT(lengths); i++) {
        const int bytes = (int)lengths[i];
        const buffer_t from = filled(DEVICE, PARTITIONS * lengths[i], (uint64_t)rank);
        const buffer_t to = buffer_create(POOL, PARTITIONS * lengths[i], 0);
        MPI_Request requests[2];

        MPI_Psend_init(from.data, PARTITIONS, bytes, MPI_BYTE, rank ^ 1, 0, WORLD, MPI_INFO_NULL,
                       &requests[0]);
        MPI_Precv_init(to.data, PARTITIONS, bytes, MPI_BYTE, rank ^ 1, 0, WORLD, MPI_INFO_NULL,
                       &requests[1]);
        for (int start = 0; start < 2; start++) {
            CUDA(cuMemsetD8((CUdeviceptr)to.data, 0, to.bytes));
            MPI_Startall(2, requests);
            for (int partition = PARTITIONS; partition-- > 0;) {
                MPI_Pready(partition, requests[0]);
            }
            MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
            expect_filled(&to, (uint64_t)rank ^ 1);
        }
        MPI_Request_free(&requests[0]);
        MPI_Request_free(&requests[1]);
        CUDA(cuMemsetD8((CUdeviceptr)to.data, 0, to.bytes));
        MPI_Isendrecv(from.data, (int)from.bytes, MPI_BYTE, rank ^ 1, 1, to.data, (int)to.bytes,
                      MPI_BYTE, rank ^ 1, 1, WORLD, requests);
        MPI_Wait(requests, MPI_STATUS_IGNORE);
        expect_filled(&to, (uint64_t)rank ^ 1);
        buffer_destroy(&from);
        buffer_destroy(&to);
    }
}
#endif
