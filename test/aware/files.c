/* MPI-IO. Each rank has its own part of a file. */
#include "test/aware/aware.h"

enum { UNITS = 120, BYTES = UNITS * sizeof(int) };

typedef enum {
    AT,
    AT_ALL,
    OWN,
    ALL,
    ORDERED,
    SPLIT_AT_ALL,
    SPLIT_ALL,
    SPLIT_ORDERED,
    START_AT,
    START_OWN,
    SHARED,
    START_SHARED,
    START_AT_ALL,
    START_ALL,
    WAYS
} way_t;

#define DATA address, twins->count, twins->type
#define ACCESS(verb)                                                                               \
    static void verb##_by(way_t way, MPI_File file, MPI_Offset at, void *address,                  \
                          const twins_t *twins, MPI_Status *status)                                \
    {                                                                                              \
        MPI_Request request = MPI_REQUEST_NULL;                                                    \
                                                                                                   \
        switch (way) {                                                                             \
        case AT:                                                                                   \
            MPI_File_##verb##_at(file, at, DATA, status);                                          \
            break;                                                                                 \
        case AT_ALL:                                                                               \
            MPI_File_##verb##_at_all(file, at, DATA, status);                                      \
            break;                                                                                 \
        case OWN:                                                                                  \
            MPI_File_##verb(file, DATA, status);                                                   \
            break;                                                                                 \
        case ALL:                                                                                  \
            MPI_File_##verb##_all(file, DATA, status);                                             \
            break;                                                                                 \
        case ORDERED:                                                                              \
            MPI_File_##verb##_ordered(file, DATA, status);                                         \
            break;                                                                                 \
        case SHARED:                                                                               \
            MPI_File_##verb##_shared(file, DATA, status);                                          \
            break;                                                                                 \
        case SPLIT_AT_ALL:                                                                         \
            MPI_File_##verb##_at_all_begin(file, at, DATA);                                        \
            MPI_File_##verb##_at_all_end(file, address, status);                                   \
            break;                                                                                 \
        case SPLIT_ALL:                                                                            \
            MPI_File_##verb##_all_begin(file, DATA);                                               \
            MPI_File_##verb##_all_end(file, address, status);                                      \
            break;                                                                                 \
        case SPLIT_ORDERED:                                                                        \
            MPI_File_##verb##_ordered_begin(file, DATA);                                           \
            MPI_File_##verb##_ordered_end(file, address, status);                                  \
            break;                                                                                 \
        case START_AT:                                                                             \
            MPI_File_i##verb##_at(file, at, DATA, &request);                                       \
            break;                                                                                 \
        case START_AT_ALL:                                                                         \
            MPI_File_i##verb##_at_all(file, at, DATA, &request);                                   \
            break;                                                                                 \
        case START_OWN:                                                                            \
            MPI_File_i##verb(file, DATA, &request);                                                \
            break;                                                                                 \
        case START_ALL:                                                                            \
            MPI_File_i##verb##_all(file, DATA, &request);                                          \
            break;                                                                                 \
        default:                                                                                   \
            MPI_File_i##verb##_shared(file, DATA, &request);                                       \
        }                                                                                          \
        if (request != MPI_REQUEST_NULL) {                                                         \
            MPI_Wait(&request, status);                                                            \
        }                                                                                          \
    }

ACCESS(read)
ACCESS(write)

/* Returns how many bytes the status counts. Ranks take turns at the shared pointer. */
static int access_part(bool reads, way_t way, MPI_File file, void *address, const twins_t *twins)
{
    const MPI_Offset at = rank * (MPI_Offset)BYTES;
    const bool in_turns = way == SHARED || way == START_SHARED;
    MPI_Status status = {0};
    int bytes;

    MPI_File_seek(file, at, MPI_SEEK_SET);
    MPI_File_seek_shared(file, 0, MPI_SEEK_SET);
    for (int turn = 0; turn < (in_turns ? size : 1); turn++) {
        if (!in_turns || turn == rank) {
            (reads ? read_by : write_by)(way, file, at, address, twins, &status);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    MPI_Get_count(&status, MPI_BYTE, &bytes);
    return bytes;
}

/* ROMIO gets some of the random types wrong, so host memory has none. */
static twins_t draw_part(kind_t kind, uint64_t *random)
{
    return kind >= PINNED ? twins_of(kind, MPI_INT, UNITS, random)
                          : twins_draw(kind, MPI_INT, UNITS, random);
}

static void check_way(way_t way, kind_t kind, MPI_File file, uint64_t *random)
{
    const twins_t written = draw_part(kind, random);
    const twins_t read = draw_part(kind, random);
    char expected[BYTES];
    char found[BYTES];

    MPI_Pack(written.host_address, written.count, written.type, expected, BYTES, &(int){0},
             MPI_COMM_WORLD);
    CHECK(access_part(false, way, file, written.address, &written) == BYTES);
    MPI_File_read_at(file, rank * (MPI_Offset)BYTES, found, BYTES, MPI_BYTE, MPI_STATUS_IGNORE);
    if (memcmp(found, expected, BYTES) != 0) {
        fail("way %d of writing memory of kind %d left other bytes", way, kind);
    }

    MPI_Unpack(expected, BYTES, &(int){0}, read.host_address, read.count, read.type,
               MPI_COMM_WORLD);
    CHECK(access_part(true, way, file, read.address, &read) == BYTES);
    twins_destroy(&written);
    twins_destroy(&read);
}

/* Rank 0 has GPU memory in every call, and the others any kind. */
static void check_ways(way_t first, way_t end)
{
    uint64_t random = seed_of_the_case() + (uint64_t)rank;
    MPI_File file = open_scratch_file();

    for (way_t way = first; way < end; way++) {
        check_way(way, rank == 0 ? way % MANAGED : (way + rank) % KINDS, file, &random);
    }
    MPI_File_close(&file);
}

TEST(files, WITH_GPU)
{
    check_ways(0, START_AT_ALL);
}

/* ROMIO crashes in these, on host memory too. */
TEST(nonblocking_collectives, WITH_GPU)
{
    check_ways(START_AT_ALL, WAYS);
}

/* The file ends in the last rank's part. ROMIO miscounts a pending read, and needs it in bytes. */
static void check_short_read(way_t way, bool blocks)
{
    enum { MISSING = 101 };
    static const char zeros[BYTES];
    const int length = BYTES - (rank == size - 1 ? MISSING : 0);
    uint64_t random = seed_of_the_case() + way;
    const twins_t twins = blocks ? twins_draw(DEVICE, MPI_INT, UNITS, &random)
                                 : twins_of(DEVICE, MPI_BYTE, BYTES, &random);
    MPI_File file = open_scratch_file();
    char expected[BYTES];

    MPI_File_write_at(file, rank * (MPI_Offset)BYTES, zeros, length, MPI_BYTE, MPI_STATUS_IGNORE);
    MPI_Pack(twins.host_address, twins.count, twins.type, expected, BYTES, &(int){0},
             MPI_COMM_WORLD);
    memset(expected, 0, (size_t)length);
    MPI_Unpack(expected, BYTES, &(int){0}, twins.host_address, twins.count, twins.type,
               MPI_COMM_WORLD);
    CHECK(access_part(true, way, file, twins.address, &twins) == length || !blocks);
    twins_destroy(&twins);
    MPI_File_close(&file);
}

TEST(short_reads, WITH_GPU)
{
    check_short_read(AT, true);
    check_short_read(SHARED, true);
}

/* In OMPIO these never end, on host memory either. */
TEST(short_pending_reads, WITH_GPU)
{
    check_short_read(START_OWN, false);
    check_short_read(SPLIT_ALL, false);
}

/* The conversion needs the signature of the program's type. */
TEST(external_files, WITH_GPU)
{
    uint64_t random = seed_of_the_case() + (uint64_t)rank;
    const twins_t twins[] = {twins_of(DEVICE, padded_struct(), 9, &random),
                             twins_of(DEVICE, padded_struct(), 9, &random)};
    MPI_File file = open_scratch_file();

    MPI_File_set_view(file, 0, MPI_BYTE, MPI_BYTE, "external32", MPI_INFO_NULL);
    access_part(false, AT, file, twins[0].address, &twins[0]);
    access_part(true, AT, file, twins[1].host_address, &twins[1]);
    access_part(false, AT, file, twins[0].host_address, &twins[0]);
    access_part(true, START_AT, file, twins[1].address, &twins[1]);
    twins_destroy(&twins[0]);
    twins_destroy(&twins[1]);
    MPI_File_close(&file);
}

/* Each rank starts only once the one before it has, and frees its type while the call is pending.
 */
TEST(starts_do_not_wait, WITH_GPU)
{
    const buffer_t buffer = buffer_create(DEVICE, 3 * sizeof(int), 0);
    const MPI_Offset at = rank * (MPI_Offset)BYTES;
    MPI_File file = open_scratch_file();
    MPI_Request request;
    MPI_Datatype type;

    buffer_write(&buffer, (int[]){1, 2, 3});
    MPI_File_write_at(file, at, (int[]){4, 5}, 2, MPI_INT, MPI_STATUS_IGNORE);
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Recv(NULL, 0, MPI_INT, rank > 0 ? rank - 1 : MPI_PROC_NULL, 0, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    MPI_File_iread_at_all(file, at, buffer.data, 1, type, &request);
    MPI_Type_free(&type);
    MPI_Send(NULL, 0, MPI_INT, rank < size - 1 ? rank + 1 : MPI_PROC_NULL, 0, MPI_COMM_WORLD);
    for (int is_over = 0; is_over == 0;) {
        MPI_Request_get_status(request, &is_over, MPI_STATUS_IGNORE);
    }
    buffer_expect(&buffer, (int[]){4, 2, 5});
    MPI_Request_free(&request);

    MPI_File_write_at(file, at + BYTES / 2, &(int){0}, 1, MPI_INT, MPI_STATUS_IGNORE);
    MPI_File_iwrite_at(file, at + BYTES / 2, buffer.data, 1, MPI_INT, &request);
    MPI_Request_free(&request);
    for (int found = 0; found != 4;) {
        MPI_File_iread_at(file, at + BYTES / 2, &found, 1, MPI_INT, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_File_close(&file);
    buffer_destroy(&buffer);
}
