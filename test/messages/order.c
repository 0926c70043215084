/* What a message waits for, what it goes on without, and what it shares a launch with. */
#include "test/messages/messages.h"

#include <stdatomic.h>

#include "opal/mca/common/gpucoll/observe/include/gpucoll-profiler.h"

static const size_t lengths[] = {8, LONG_BYTES};

static void expect_all(const buffer_t *buffer, int value)
{
    void *expected = memset(malloc(buffer->bytes), value, buffer->bytes);

    buffer_expect(buffer, expected);
    free(expected);
}

static void post(const buffer_t *buffer, int tag, MPI_Request *request)
{
    if (rank == 0) {
        MPI_Isend(buffer->data, (int)buffer->bytes, MPI_BYTE, 1, tag, WORLD, request);
    } else {
        MPI_Irecv(buffer->data, (int)buffer->bytes, MPI_BYTE, 0, tag, WORLD, request);
    }
}

/* The sender's late fill is to be sent, and the receiver's to be overwritten. */
TEST(messages_follow_the_legacy_stream, WITH_GPU)
{
    for (int i = 0; i < 4 * COUNT(lengths); i++) {
        const buffer_t buffer = buffer_create(i / 2 % 2 ? DEVICE : POOL, lengths[i / 4], 0);
        MPI_Request request;

        if (rank == i % 2) {
            delay_stream(NULL, 20);
        }
        CUDA(cuMemsetD8Async((CUdeviceptr)buffer.data, (unsigned char)(1 + rank), buffer.bytes,
                             NULL));
        post(&buffer, 0, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        expect_all(&buffer, 1);
        buffer_destroy(&buffer);
    }
}

/* The first is posted before the work that never ends by itself, and the second behind it. */
TEST(nor_any_later_work, WITH_GPU)
{
    resident_t resident = resident_create();

    resident.stream = NULL;
    for (int i = 0; i < 2; i++) {
        const buffer_t first = filled(i ? DEVICE : POOL, LONG_BYTES, (uint64_t)rank);
        const buffer_t second = filled(DEVICE, LONG_BYTES, 2 + (uint64_t)rank);
        MPI_Request requests[2];
        int is_complete;

        post(&first, 0, &requests[0]);
        resident_start(&resident);
        post(&second, 1, &requests[1]);
        MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        MPI_Test(&requests[1], &is_complete, MPI_STATUS_IGNORE);
        CHECK(!is_complete);
        resident_end(&resident);
        MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
        expect_filled(&first, 0);
        expect_filled(&second, 2);
        buffer_destroy(&first);
        buffer_destroy(&second);
    }
}

/* Kernels cannot be loaded then, so the driver copies. */
TEST(first_messages_pass_beside_a_resident_kernel, WITH_GPU)
{
    const resident_t resident = resident_create();
    const buffer_t buffer = filled(DEVICE, LONG_BYTES, (uint64_t)rank);
    const int halves[] = {LONG_BYTES / 128, 64};
    MPI_Datatype type;

    MPI_Type_vector(halves[0], halves[1], 2 * halves[1], MPI_BYTE, &type);
    MPI_Type_commit(&type);
    resident_start(&resident);
    for (int half = 0; half < 2; half++) {
        char *start = buffer.data + (ptrdiff_t)half * halves[1];

        if (rank == 0) {
            MPI_Send(start, 1, type, 1, 0, WORLD);
        } else {
            MPI_Recv(start, 1, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
        }
    }
    resident_end(&resident);
    expect_filled(&buffer, 0);
    MPI_Type_free(&type);
    buffer_destroy(&buffer);
}

/* One rank makes no MPI call until the other's message is over. Only matching needs one. */
TEST(a_message_goes_on_while_its_rank_computes, WITH_GPU)
{
    arrivals_t *arrivals = arrivals_create();

    for (int computing = 0; computing < 2; computing++) {
        const buffer_t buffer = filled(POOL, 20 << 20, (uint64_t)rank);
        MPI_Request request;

        if (rank == 1) {
            MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
        }
        delay_stream(NULL, 5);
        post(&buffer, 0, &request);
        while (rank == computing && !is_ahead(arrivals, rank ^ 1)) {
            sleep_ms(1);
        }
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        arrive(arrivals);
        MPI_Barrier(WORLD);
        expect_filled(&buffer, 0);
        buffer_destroy(&buffer);
    }
}

static void count_launch(const gpucoll_event_t *event, void *launches)
{
    *(atomic_int *)launches += event->kind == GPUCOLL_EVENT_KERNEL_LAUNCH;
}

static MPI_Datatype part_of_cube(int edge, int direction)
{
    int parts[3];
    int starts[3];
    MPI_Datatype type;

    for (int axis = 0; axis < 3; axis++, direction /= 3) {
        parts[axis] = direction % 3 == 0 ? edge - 2 : 1;
        starts[axis] = (const int[]){1, 0, edge - 1}[direction % 3];
    }
    MPI_Type_create_subarray(3, (int[]){edge, edge, edge}, parts, starts, MPI_ORDER_C, MPI_DOUBLE,
                             &type);
    MPI_Type_commit(&type);
    return type;
}

/* All 26 are ready at one moment: when the legacy stream that they wait for goes on. */
TEST(a_halo_takes_one_launch, WITH_GPU)
{
    enum { EDGE = 12, MESSAGES = 26 };
    const buffer_t cube = filled(POOL, sizeof(double) * EDGE * EDGE * EDGE, (uint64_t)rank);
    resident_t resident = resident_create();
    MPI_Request requests[MESSAGES];
    atomic_int launches = 0;

    pass_message(DEVICE, DEVICE, 8, WORLD);
    resident.stream = NULL;
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Datatype type = part_of_cube(EDGE, i + 1);

        if (rank == 0) {
            MPI_Send_init(cube.data, 1, type, 1, i, WORLD, &requests[i]);
        } else {
            MPI_Recv_init(cube.data, 1, type, 0, i, WORLD, &requests[i]);
        }
        MPI_Type_free(&type);
    }
    gpucoll_profiler_attach(count_launch, &launches);
    resident_start(&resident);
    MPI_Startall(MESSAGES, requests);
    if (rank == 0) {
        resident_end(&resident);
        MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Barrier(WORLD);
    resident_end(&resident);
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    gpucoll_profiler_detach(count_launch, &launches);
    CHECK(launches == 1);

    uint64_t *expected = bytes_draw(0, cube.bytes);
    uint64_t *own = bytes_draw((uint64_t)rank, cube.bytes);

    for (int i = 0; i < EDGE * EDGE * EDGE; i++) {
        const int x = i % EDGE, y = i / EDGE % EDGE, z = i / EDGE / EDGE;

        if (x % (EDGE - 1) != 0 && y % (EDGE - 1) != 0 && z % (EDGE - 1) != 0) {
            expected[i] = own[i];
        }
    }
    buffer_expect(&cube, expected);
    for (int i = 0; i < MESSAGES; i++) {
        MPI_Request_free(&requests[i]);
    }
    free(expected);
    free(own);
    buffer_destroy(&cube);
}

/* More than scratch has room for, and than a receiver polls at once. */
TEST(sends_behind_a_busy_stream_hold_up_nothing, WITH_GPU)
{
    enum { MESSAGES = 600, BYTES = 8 };
    const buffer_t many = filled(DEVICE, (size_t)MESSAGES * BYTES, (uint64_t)rank);
    const buffer_t first = filled(DEVICE, LONG_BYTES, 2 + (uint64_t)rank);
    const buffer_t last = filled(DEVICE, LONG_BYTES, 4 + (uint64_t)rank);
    resident_t resident = resident_create();
    MPI_Request requests[MESSAGES + 2];

    resident.stream = NULL;
    if (rank == 0) {
        post(&first, MESSAGES, &requests[MESSAGES]);
        resident_start(&resident);
    }
    post(&last, MESSAGES + 1, &requests[MESSAGES + 1]);
    for (int i = 0; i < MESSAGES; i++) {
        post(&(buffer_t){.data = many.data + (ptrdiff_t)i * BYTES, .bytes = BYTES}, i,
             &requests[i]);
    }
    MPI_Barrier(WORLD);
    if (rank == 1) {
        post(&first, MESSAGES, &requests[MESSAGES]);
    }
    MPI_Wait(&requests[MESSAGES], MPI_STATUS_IGNORE);
    MPI_Barrier(WORLD);
    resident_end(&resident);
    MPI_Waitall(COUNT(requests), requests, MPI_STATUSES_IGNORE);
    expect_filled(&many, 0);
    expect_filled(&first, 2);
    expect_filled(&last, 4);
    buffer_destroy(&many);
    buffer_destroy(&first);
    buffer_destroy(&last);
}

/* Each call has a place of its own in the stream, however many are ahead of it. */
TEST(many_places_in_the_stream_stay_apart, WITH_GPU)
{
    enum { MESSAGES = 256 };
    const buffer_t buffer = filled(DEVICE, MESSAGES + 1, (uint64_t)rank);
    resident_t gates[] = {resident_create(), resident_create()};
    MPI_Request requests[MESSAGES + 1];

    gates[0].stream = gates[1].stream = NULL;
    for (int i = 0; i <= MESSAGES; i++) {
        if (i % MESSAGES == 0) {
            resident_start(&gates[i / MESSAGES]);
        }
        post(&(buffer_t){.data = buffer.data + i, .bytes = 1}, i, &requests[i]);
    }
    __atomic_store_n(gates[0].flag, 1, __ATOMIC_RELEASE);
    MPI_Waitall(MESSAGES, requests, MPI_STATUSES_IGNORE);
    resident_end(&gates[1]);
    MPI_Wait(&requests[MESSAGES], MPI_STATUS_IGNORE);
    expect_filled(&buffer, 0);
    buffer_destroy(&buffer);
}

TEST(messages_spare_a_capture, WITH_GPU)
{
    const buffer_t buffer = filled(POOL, LONG_BYTES, (uint64_t)rank);
    MPI_Request request;
    CUstream stream;
    CUgraph graph;

    CUDA(cuStreamCreate(&stream, CU_STREAM_DEFAULT));
    CUDA(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    post(&buffer, 0, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CUDA(cuStreamEndCapture(stream, &graph));
    expect_filled(&buffer, 0);
    buffer_destroy(&buffer);
}
