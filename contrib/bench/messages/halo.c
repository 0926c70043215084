/* A halo exchange of 26 messages. Only the subarray form pays for packing. */
#include "contrib/bench/messages/messages.h"

#include <stdlib.h>
#include <string.h>

#include "contrib/bench/messages/grid.h"
#include "contrib/bench/nccl_library.h"

/* The arguments of a send or a receive. Its tag is its direction. */
typedef struct message {
    void *buffer;
    int count;
    MPI_Datatype type;
    int peer;
} message_t;

typedef struct exchange {
    message_t messages[SIDES][DIRECTIONS];
    MPI_Request requests[SIDES * DIRECTIONS]; /* receives first */
} exchange_t;

static int edge;
static grid_t grid;
static buffers_t packed;
static buffers_t pinned;
static bench_allocation_t array;
static exchange_t on_packed, on_pinned, on_array, persistent;

#define ARGUMENTS(exchange, side, d)                                                               \
    (exchange)->messages[side][d].buffer, (exchange)->messages[side][d].count,                     \
        (exchange)->messages[side][d].type, (exchange)->messages[side][d].peer, d, MPI_COMM_WORLD, \
        &(exchange)->requests[(side) == SENT ? DIRECTIONS + (d) : (d)]

static void post_receives(exchange_t *exchange)
{
    for (int d = 0; d < DIRECTIONS; d++) {
        MPI_Irecv(ARGUMENTS(exchange, RECEIVED, d));
    }
}

static void send_and_wait(exchange_t *exchange)
{
    for (int d = 0; d < DIRECTIONS; d++) {
        MPI_Isend(ARGUMENTS(exchange, SENT, d));
    }
    MPI_Waitall(SIDES * DIRECTIONS, exchange->requests, MPI_STATUSES_IGNORE);
}

static void step_packed(void)
{
    post_receives(&on_packed);
    send_and_wait(&on_packed);
}

static void step_subarray(void)
{
    post_receives(&on_array);
    send_and_wait(&on_array);
}

static void step_persistent(void)
{
    MPI_Startall(SIDES * DIRECTIONS, persistent.requests);
    MPI_Waitall(SIDES * DIRECTIONS, persistent.requests, MPI_STATUSES_IGNORE);
}

/* The receives are posted while the copy runs. */
static void step_staged(void)
{
    CUDA(cuMemcpyAsync(pinned.send.address, packed.send.address, grid.packed_bytes, bench.stream));
    post_receives(&on_pinned);
    CUDA(cuStreamSynchronize(bench.stream));
    send_and_wait(&on_pinned);
    copy_and_sync(packed.receive.address, pinned.receive.address, grid.packed_bytes);
}

/* NCCL has no tags. It matches in order, and both ends go by direction. */
static void step_nccl(void)
{
    int failed = nccl.GroupStart();

    for (int d = 0; d < DIRECTIONS; d++) {
        for (side_t side = 0; side < SIDES; side++) {
            const message_t *message = &on_packed.messages[side][d];

            failed |= (side == SENT ? nccl.Send : nccl.Recv)(
                (CUdeviceptr)message->buffer, (size_t)message->count * sizeof(double), NCCL_BYTE,
                message->peer, nccl.comm, bench.stream);
        }
    }
    if ((failed | nccl.GroupEnd()) != 0) {
        bench_fail("NCCL failed");
    }
    CUDA(cuStreamSynchronize(bench.stream));
}

static void step_alltoallv(void)
{
    MPI_Alltoallv((void *)packed.send.address, grid.counts[SENT], grid.places[SENT], MPI_DOUBLE,
                  (void *)packed.receive.address, grid.counts[RECEIVED], grid.places[RECEIVED],
                  MPI_DOUBLE, MPI_COMM_WORLD);
}

static void fill_packed(unsigned salt)
{
    fill_buffers(&packed, grid.packed_bytes, salt);
}

static bool packed_is_right(unsigned salt)
{
    bool right = true;

    for (int d = 0; d < DIRECTIONS; d++) {
        const message_t *message = &on_packed.messages[RECEIVED][d];
        const size_t skipped =
            (size_t)grid_of(message->peer, edge).regions[SENT][d].place * sizeof(double);

        right &= holds_data_of(message->peer, (CUdeviceptr)message->buffer,
                               (size_t)message->count * sizeof(double),
                               salt + (unsigned)(skipped / sizeof(float)));
    }
    return right;
}

static size_t width(void)
{
    return (size_t)edge + 2;
}

static size_t plane_bytes(void)
{
    return width() * width() * sizeof(double);
}

static void fill_array(unsigned salt)
{
    bench_fill(array.address, width() * plane_bytes(), salt);
}

/* Packs what the regions have in plane `z`. */
static void pack_plane(const double *plane, int z, const region_t *regions, double *buffer)
{
    for (const region_t *region = regions; region < regions + DIRECTIONS; region++) {
        const int layer = z - region->starts[0];

        for (int y = 0; layer >= 0 && layer < region->lengths[0] && y < region->lengths[1]; y++) {
            memcpy(&buffer[region->place + (layer * region->lengths[1] + y) * region->lengths[2]],
                   &plane[(size_t)(region->starts[1] + y) * width() + (size_t)region->starts[2]],
                   (size_t)region->lengths[2] * sizeof(double));
        }
    }
}

/* The ghost cells must hold what host messages bring, when packed with no help from MPI. */
static bool array_is_right(unsigned salt)
{
    const bench_allocation_t plane = bench_allocate(BENCH_PINNED, plane_bytes());
    double *ghosts = allocate_on_host(grid.packed_bytes);
    bool right = true;

    (void)salt;
    for (int z = 0; z < edge + 2; z++) {
        copy_and_sync(plane.address, array.address + (size_t)z * plane_bytes(), plane_bytes());
        pack_plane((double *)plane.address, z, grid.regions[SENT], (double *)pinned.send.address);
        pack_plane((double *)plane.address, z, grid.regions[RECEIVED], ghosts);
    }
    post_receives(&on_pinned);
    send_and_wait(&on_pinned);
    for (int d = 0; d < DIRECTIONS; d++) {
        const region_t *region = &grid.regions[RECEIVED][d];

        right &= memcmp(&ghosts[region->place], on_pinned.messages[RECEIVED][d].buffer,
                        (size_t)region->doubles * sizeof(double)) == 0;
    }
    free(ghosts);
    bench_free(&plane);
    return right;
}

static void describe_packed(exchange_t *exchange, const buffers_t *buffers)
{
    double *const bases[SIDES] = {(double *)buffers->send.address,
                                  (double *)buffers->receive.address};

    for (side_t side = 0; side < SIDES; side++) {
        for (int d = 0; d < DIRECTIONS; d++) {
            const region_t *region = &grid.regions[side][d];

            exchange->messages[side][d] =
                (message_t){bases[side] + region->place, region->doubles, MPI_DOUBLE, region->peer};
        }
    }
}

static void open_array(bench_memory_t kind)
{
    array = bench_allocate(kind, width() * plane_bytes());
    for (side_t side = 0; side < SIDES; side++) {
        for (int d = 0; d < DIRECTIONS; d++) {
            const region_t *region = &grid.regions[side][d];
            MPI_Datatype type;

            MPI_Type_create_subarray(AXES, (int[]){edge + 2, edge + 2, edge + 2}, region->lengths,
                                     region->starts, MPI_ORDER_C, MPI_DOUBLE, &type);
            MPI_Type_commit(&type);
            on_array.messages[side][d] = (message_t){(void *)array.address, 1, type, region->peer};
        }
    }
}

static void close_array(void)
{
    for (int i = 0; i < SIDES * DIRECTIONS; i++) {
        MPI_Type_free(&on_array.messages[i / DIRECTIONS][i % DIRECTIONS].type);
    }
    bench_free(&array);
}

static void open_persistent(void)
{
    describe_packed(&persistent, &packed);
    for (int d = 0; d < DIRECTIONS; d++) {
        MPI_Recv_init(ARGUMENTS(&persistent, RECEIVED, d));
        MPI_Send_init(ARGUMENTS(&persistent, SENT, d));
    }
}

static void close_persistent(void)
{
    for (int i = 0; i < SIDES * DIRECTIONS; i++) {
        MPI_Request_free(&persistent.requests[i]);
    }
}

static bool wanted(form_t form)
{
    return bench_chosen(options.contenders, BY_MPI) && bench_chosen(options.forms, (int)form);
}

static way_t packed_way(form_t form, contender_t contender, void (*step)(void))
{
    return (way_t){form_names[form], contender, step, fill_packed, packed_is_right};
}

static void run_halo(const memory_t *memory)
{
    way_t ways[6];
    int count = 0;

    packed = allocate_buffers(memory->kind, grid.packed_bytes);
    describe_packed(&on_packed, &packed);
    if (wanted(PACKED)) {
        ways[count++] = packed_way(PACKED, BY_MPI, step_packed);
    }
    if (wanted(SUBARRAY)) {
        open_array(memory->kind);
        ways[count++] =
            (way_t){form_names[SUBARRAY], BY_MPI, step_subarray, fill_array, array_is_right};
    }
    if (wanted(PERSISTENT)) {
        open_persistent();
        ways[count++] = packed_way(PERSISTENT, BY_MPI, step_persistent);
    }
    ways[count++] = packed_way(PACKED, BY_NCCL, step_nccl);
    ways[count++] = packed_way(PACKED, STAGED, step_staged);
    ways[count++] = packed_way(PACKED, ALLTOALLV, step_alltoallv);
    compare(&(setting_t){part_names[HALO], memory->name, edge, "us", 1e6}, ways, count);
    if (wanted(PERSISTENT)) {
        close_persistent();
    }
    if (wanted(SUBARRAY)) {
        close_array();
    }
    free_buffers(&packed);
}

void run_halos(void)
{
    for (int i = 0; i < options.blocks.count; i++) {
        edge = options.blocks.values[i];
        grid = grid_of(bench.rank, edge);
        pinned = allocate_buffers(BENCH_PINNED, grid.packed_bytes);
        describe_packed(&on_pinned, &pinned);
        for (int m = 0; m < options.memory_count; m++) {
            run_halo(&options.memories[m]);
        }
        free_buffers(&pinned);
    }
}
