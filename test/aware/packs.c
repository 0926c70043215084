/* The pack calls and MPI_Sendrecv_replace. */
#include "test/aware/aware.h"

enum { UNITS = 36, ROOM = 1024, START = 5, MESSAGE_UNITS = 3000 };

/* Returns the position after it. */
static MPI_Aint repack(bool external, bool packs, void *address, const twins_t *data, void *packed)
{
    MPI_Aint wide = START;
    int position = START;

    if (external && packs) {
        MPI_Pack_external("external32", address, data->count, data->type, packed, ROOM, &wide);
    } else if (external) {
        MPI_Unpack_external("external32", packed, ROOM, &wide, address, data->count, data->type);
    } else if (packs) {
        MPI_Pack(address, data->count, data->type, packed, ROOM, &position, MPI_COMM_WORLD);
    } else {
        MPI_Unpack(packed, ROOM, &position, address, data->count, data->type, MPI_COMM_WORLD);
    }
    return external ? wide : position;
}

static void check_repack(bool external, bool packs, twins_t data, twins_t packed)
{
    const MPI_Aint end = repack(external, packs, data.host_address, &data, packed.host_address);

    CHECK(end > START && repack(external, packs, data.address, &data, packed.address) == end);
    twins_destroy(&data);
    twins_destroy(&packed);
}

TEST(packs, WITH_GPU)
{
    uint64_t random = seed_of_the_case() + (uint64_t)rank;
    MPI_Datatype units[] = {MPI_INT, MPI_LONG, MPI_CHAR};

    for (kind_t kind = 0; kind < KINDS; kind++) {
        const kind_t others[] = {HOST, DEVICE, draw_below(&random, KINDS)};

        for (int i = 0; i < 4 * COUNT(others); i++) {
            const int way = draw_below(&random, 5);
            const twins_t data =
                way < COUNT(units)
                    ? twins_draw(kind, units[way], UNITS, &random)
                    : twins_of(kind, way == 3 ? padded_struct() : MPI_SHORT_INT, UNITS, &random);

            check_repack(i % 2, i / 2 % 2, data, twins_of(others[i / 4], MPI_BYTE, ROOM, &random));
        }
    }
}

TEST(absolute_addresses, WITH_GPU)
{
    static int low = 1;
    int high = 3;
    const buffer_t middle = buffer_create(DEVICE, sizeof(int), 0);
    const buffer_t packed = buffer_create(DEVICE, 3 * sizeof(int), 0);
    const MPI_Aint places[] = {(MPI_Aint)&low, (MPI_Aint)middle.data, (MPI_Aint)&high};
    MPI_Datatype type;

    buffer_write(&middle, &(int){2});
    MPI_Type_create_hindexed_block(3, 1, places, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Pack(MPI_BOTTOM, 1, type, packed.data, (int)packed.bytes, &(int){0}, MPI_COMM_WORLD);
    buffer_expect(&packed, (int[]){1, 2, 3});
    MPI_Unpack((int[]){4, 5, 6}, (int)packed.bytes, &(int){0}, MPI_BOTTOM, 1, type, MPI_COMM_WORLD);
    buffer_expect(&middle, &(int){5});
    CHECK(low == 4 && high == 6);
    MPI_Type_free(&type);
    buffer_destroy(&middle);
    buffer_destroy(&packed);
}

TEST(packs_follow_the_legacy_stream, WITH_GPU)
{
    const buffer_t buffer = buffer_create(DEVICE, sizeof(int), 0);
    int packed = 0;

    delay_stream(NULL, 20);
    CUDA(cuMemsetD32Async((CUdeviceptr)buffer.data, 7, 1, NULL));
    MPI_Pack(buffer.data, 1, MPI_INT, &packed, sizeof packed, &(int){0}, MPI_COMM_WORLD);
    CHECK(packed == 7);
    buffer_destroy(&buffer);
}

static void replace(const twins_t *twins, void *address, bool blocks)
{
    const int next = (rank + 1) % size;
    MPI_Status status;
    int count;

#define ARGUMENTS                                                                                  \
    address, twins->count, twins->type, next, rank, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD
    if (blocks || OMPI_MAJOR_VERSION < 5) {
        MPI_Sendrecv_replace(ARGUMENTS, &status);
    } else {
#if OMPI_MAJOR_VERSION >= 5
        MPI_Request request;

        MPI_Isendrecv_replace(ARGUMENTS, &request);
        MPI_Wait(&request, &status);
#endif
    }
    MPI_Get_elements(&status, twins->type, &count);
    CHECK((status.MPI_SOURCE + 1) % size == rank && status.MPI_TAG == status.MPI_SOURCE);
    CHECK(count == MESSAGE_UNITS);
}

/* Ranks differ in the kind of memory and in the type. */
TEST(replaces, WITH_GPU)
{
    uint64_t random = seed_of_the_case() + (uint64_t)rank;

    for (int i = 0; i < 2 * KINDS; i++) {
        const twins_t twins = twins_draw((i + rank) % KINDS, MPI_INT, MESSAGE_UNITS, &random);

        replace(&twins, twins.host_address, true);
        replace(&twins, twins.address, i < KINDS);
        twins_destroy(&twins);
    }
}

#if OMPI_MAJOR_VERSION >= 5
static void swap(MPI_Comm comm, void *first, void *second, MPI_Datatype type)
{
    MPI_Request request;

    MPI_Isendrecv_replace(first, UNITS, type, rank, 1, rank, 2, comm, &request);
    MPI_Sendrecv_replace(second, UNITS, type, rank, 2, rank, 1, comm, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

TEST(replaces_in_two_sessions, WITHOUT_MPI)
{
    uint64_t random = seed_of_the_case();

    open_gpu();
    for (int i = 0; i < 2; i++) {
        MPI_Session session;
        MPI_Group group;
        MPI_Comm comm;

        CHECK(MPIX_Query_cuda_support() == 1);
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
        MPI_Comm_create_from_group(group, "aware", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        MPI_Comm_rank(comm, &rank);

        const twins_t sent = twins_of(DEVICE, padded_struct(), UNITS, &random);
        const twins_t other = twins_of(HOST, padded_struct(), UNITS, &random);

        swap(comm, sent.address, other.address, sent.type);
        swap(comm, sent.host_address, other.host_address, sent.type);
        twins_destroy(&sent);
        twins_destroy(&other);
        MPI_Comm_free(&comm);
        MPI_Group_free(&group);
        MPI_Session_finalize(&session);
    }
}
#endif
