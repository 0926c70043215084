/* The application owns CUDA: its contexts, streams and captures. */
#include "test/support/support.h"

#include <pthread.h>

TEST(cuda_starts_late, WITHOUT_CUDA)
{
    int count;

    check_sum(MPI_COMM_WORLD, HOST, 5000);
    CHECK(cuDeviceGetCount(&count) == CUDA_ERROR_NOT_INITIALIZED);
    open_gpu();
    check_sum(MPI_COMM_WORLD, DEVICE, 5000);
}

static void sum_under(CUcontext current, const buffer_t *input, const buffer_t *output)
{
    CUcontext after;

    CUDA(cuCtxSetCurrent(context));
    ints_fill(input, rank, 4);
    CUDA(cuCtxSynchronize());
    CUDA(cuCtxSetCurrent(current));
    MPI_Allreduce(input->data, output->data, (int)(input->bytes / sizeof(int)), MPI_INT, MPI_SUM,
                  MPI_COMM_WORLD);
    CUDA(cuCtxGetCurrent(&after));
    CHECK(after == current);
    CUDA(cuCtxSetCurrent(context));
    ints_expect_sum(output, size, 4);
}

TEST(other_contexts, WITH_GPU)
{
    const buffer_t input = ints_create(DEVICE, 5000);
    const buffer_t pooled = ints_create(POOL, 5000);

    sum_under(NULL, &input, &pooled);
    for (int i = 0; i < 2; i++) {
        CUcontext other = create_context();
        const buffer_t elsewhere = ints_create(DEVICE, 5000);

        check_sum(MPI_COMM_WORLD, DEVICE, 5000);
        sum_under(other, &input, &pooled);
        sum_under(other, &input, &elsewhere);
        CUDA(cuCtxDestroy(other));
    }
    check_sum(MPI_COMM_WORLD, DEVICE, 5000);
}

TEST(device_reset, WITH_GPU)
{
    for (int i = 0; i < 3; i++) {
        const buffer_t doomed = ints_create(DEVICE, 5000);

        check_sum_in(MPI_COMM_WORLD, &doomed, &doomed, i);
        check_sum(MPI_COMM_WORLD, PRIVATE_VMM, 5000);
        if (rank == i % 2 || i == 2) {
            CUDA(cuDevicePrimaryCtxReset(device));
        }
        if (i < 2) {
            open_gpu();
        }
    }
}

/* The late copy is in the stream of the context that is current, which need not be the buffer's. */
static void sum_after_a_late_copy(const buffer_t *source, const buffer_t *buffer,
                                  const buffer_t *sum)
{
    for (int late = 0; late < size; late++) {
        ints_fill(source, rank, late);
        if (rank == late) {
            delay_stream(CU_STREAM_LEGACY, 50);
        }
        CUDA(cuMemcpyAsync((CUdeviceptr)buffer->data, (CUdeviceptr)source->data, source->bytes,
                           CU_STREAM_LEGACY));
        MPI_Allreduce(buffer == sum ? MPI_IN_PLACE : buffer->data, sum->data,
                      (int)(buffer->bytes / sizeof(int)), MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        ints_expect_sum(sum, size, late);
    }
}

TEST(after_the_default_stream, WITH_GPU)
{
    const buffer_t source = ints_create(DEVICE, 5000);
    const buffer_t buffer = ints_create(DEVICE, 5000);
    const buffer_t pooled = ints_create(POOL, 5000);

    sum_after_a_late_copy(&source, &buffer, &buffer);
    sum_after_a_late_copy(&source, &pooled, &pooled);
    /* Their kernels pause at the gate: one with many blocks, and one whose blocks draw tickets. */
    for (int count = 40000; count < 1000000; count = 17 * count + 1) {
        const buffer_t longer[] = {ints_create(DEVICE, count), ints_create(DEVICE, count)};

        sum_after_a_late_copy(&longer[0], &longer[1], &longer[1]);
        buffer_destroy(&longer[0]);
        buffer_destroy(&longer[1]);
    }
    CUcontext other = create_context();
    sum_after_a_late_copy(&source, &buffer, &buffer);
    CUDA(cuCtxDestroy(other));
}

/* The call has a GPU buffer, so all that it reads comes after that stream. */
TEST(pinned_input_after_the_default_stream, WITH_GPU)
{
    const buffer_t buffers[] = {ints_create(DEVICE, 5000), ints_create(PINNED, 5000),
                                ints_create(DEVICE, 5000)};

    sum_after_a_late_copy(&buffers[0], &buffers[1], &buffers[2]);
}

/* At once, and on a stream that waits for nothing of ours. */
TEST(buffers_are_free_on_return, WITH_GPU)
{
    const buffer_t input = ints_create(DEVICE, 200000);
    const buffer_t output = ints_create(DEVICE, 200000);
    const buffer_t snapshot = ints_create(PINNED, 200000);
    CUstream stream;

    CUDA(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    for (int i = 0; i < 8; i++) {
        ints_fill(&input, rank, i);
        MPI_Allreduce(input.data, output.data, 200000, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        CUDA(cuMemsetD8Async((CUdeviceptr)input.data, 0xff, input.bytes, stream));
        CUDA(cuMemcpyDtoHAsync(snapshot.data, (CUdeviceptr)output.data, output.bytes, stream));
        CUDA(cuStreamSynchronize(stream));
        ints_expect_sum(&snapshot, size, i);
    }
}

static void *sum_without_context(void *buffer)
{
    CUcontext after;

    MPI_Allreduce(MPI_IN_PLACE, ((buffer_t *)buffer)->data, 5000, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CUDA(cuCtxGetCurrent(&after));
    CHECK(after == NULL);
    return NULL;
}

/* It is the first call, so all of gpucoll's set-up happens during the capture. */
TEST(new_thread_during_capture, WITH_THREADS)
{
    buffer_t buffer = ints_create(DEVICE, 5000);
    const buffer_t other = ints_create(DEVICE, 10);
    pthread_t thread;
    CUstream stream;
    CUgraph graph;

    ints_fill(&buffer, rank, 1);
    CUDA(cuCtxSynchronize());
    CUDA(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUDA(cuMemsetD8Async((CUdeviceptr)other.data, 0, other.bytes, stream));
    pthread_create(&thread, NULL, sum_without_context, &buffer);
    pthread_join(thread, NULL);
    CUDA(cuStreamEndCapture(stream, &graph));
    ints_expect_sum(&buffer, size, 1);
}

static void *sum_repeatedly(void *comm)
{
    CUDA(cuCtxSetCurrent(context));
    for (int i = 0; i < 6; i++) {
        check_sum(*(MPI_Comm *)comm, i % 2 == 0 ? DEVICE : MANAGED, 3000 + i);
    }
    return NULL;
}

/* More calls at once than there are scratch buffers, while other threads allocate and free. */
TEST(many_threads, WITH_THREADS)
{
    MPI_Comm comms[5];
    pthread_t threads[COUNT(comms)];

    for (int i = 0; i < COUNT(comms); i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    }
    for (int i = 0; i < COUNT(comms); i++) {
        pthread_create(&threads[i], NULL, sum_repeatedly, &comms[(i + rank) % COUNT(comms)]);
    }
    for (int i = 0; i < COUNT(comms); i++) {
        pthread_join(threads[i], NULL);
    }
}

static int sum_at_the_end(MPI_Comm comm, int key, void *value, void *state)
{
    (void)comm;
    (void)key;
    (void)value;
    (void)state;
    check_sum(MPI_COMM_WORLD, DEVICE, 5000);
    return MPI_SUCCESS;
}

TEST(inside_finalize, WITH_GPU)
{
    int key;

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, sum_at_the_end, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
}

TEST(tool_interface_first, WITHOUT_MPI)
{
    int provided;

    MPI_T_init_thread(MPI_THREAD_SINGLE, &provided);
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    open_gpu();
    check_sum(MPI_COMM_WORLD, DEVICE, 5000);
    MPI_T_finalize();
}

#if OMPI_MAJOR_VERSION >= 5
static void check_message_to_oneself(MPI_Comm comm)
{
    const buffer_t from = ints_create(POOL, 5000);
    const buffer_t to = ints_create(DEVICE, 5000);
    int own;

    MPI_Comm_rank(comm, &own);
    ints_fill(&from, 0, 1);
    MPI_Sendrecv(from.data, 5000, MPI_INT, own, 0, to.data, 5000, MPI_INT, own, 0, comm,
                 MPI_STATUS_IGNORE);
    ints_expect_sum(&to, 1, 1);
    buffer_destroy(&from);
    buffer_destroy(&to);
}

TEST(sessions_one_after_another, WITHOUT_MPI)
{
    open_gpu();
    for (int i = 0; i < 2; i++) {
        MPI_Session session;
        MPI_Group group;
        MPI_Comm comm;

        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "gpucoll", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        check_sum(comm, DEVICE, 5000);
        check_sum(comm, POOL, 5000);
        check_message_to_oneself(comm);
        MPI_Comm_free(&comm);
        MPI_Group_free(&group);
        MPI_Session_finalize(&session);
    }
}
#endif
