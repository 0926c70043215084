/* The time of one message between ranks 0 and 1: half a round trip. */
#include "contrib/bench/messages/messages.h"

#include "contrib/bench/nccl_library.h"

static int bytes;
static buffers_t buffers;
static buffers_t pinned;

static bool takes_part(void)
{
    return bench.rank < 2;
}

static void send_from(const buffers_t *from)
{
    MPI_Send((void *)from->send.address, bytes, MPI_BYTE, 1 - bench.rank, 0, MPI_COMM_WORLD);
}

static void receive_in(const buffers_t *in)
{
    MPI_Recv((void *)in->receive.address, bytes, MPI_BYTE, 1 - bench.rank, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
}

static void step_mpi(void)
{
    for (int sender = 0; takes_part() && sender < 2; sender++) {
        (sender == bench.rank ? send_from : receive_in)(&buffers);
    }
}

static void step_staged(void)
{
    for (int sender = 0; takes_part() && sender < 2; sender++) {
        if (sender == bench.rank) {
            copy_and_sync(pinned.send.address, buffers.send.address, (size_t)bytes);
            send_from(&pinned);
        } else {
            receive_in(&pinned);
            copy_and_sync(buffers.receive.address, pinned.receive.address, (size_t)bytes);
        }
    }
}

static void step_nccl(void)
{
    if (takes_part()) {
        nccl_round_trip(buffers.send.address, buffers.receive.address, (size_t)bytes);
    }
}

/* A copy for each message of a round trip, on a GPU that is otherwise idle. */
static void step_floor(void)
{
    for (int i = 0; bench.rank == 0 && i < 2; i++) {
        copy_and_sync(buffers.receive.address, buffers.send.address, (size_t)bytes);
    }
}

static void fill(unsigned salt)
{
    fill_buffers(&buffers, (size_t)bytes, salt);
}

static bool trip_is_right(unsigned salt)
{
    return !takes_part() ||
           holds_data_of(1 - bench.rank, buffers.receive.address, (size_t)bytes, salt);
}

static bool copy_is_right(unsigned salt)
{
    return bench.rank != 0 || holds_data_of(0, buffers.receive.address, (size_t)bytes, salt);
}

void run_pingpongs(void)
{
    static const way_t ways[] = {{"one-way", BY_MPI, step_mpi, fill, trip_is_right},
                                 {"one-way", BY_NCCL, step_nccl, fill, trip_is_right},
                                 {"one-way", STAGED, step_staged, fill, trip_is_right},
                                 {"one-way", FLOOR, step_floor, fill, copy_is_right}};

    for (int i = 0; i < options.sizes.count; i++) {
        bytes = options.sizes.values[i];
        pinned = allocate_buffers(BENCH_PINNED, (size_t)bytes);
        for (int m = 0; m < options.memory_count; m++) {
            const memory_t *memory = &options.memories[m];

            buffers = allocate_buffers(memory->kind, (size_t)bytes);
            compare(&(setting_t){part_names[PINGPONG], memory->name, bytes, "us", 1e6 / 2}, ways,
                    BENCH_COUNT(ways));
            free_buffers(&buffers);
        }
        free_buffers(&pinned);
    }
}
