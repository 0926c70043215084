/* Bad arguments with GPU buffers. */
#include "test/aware/aware.h"

/* More than any allocator rounds a short buffer up to. */
enum { BYTES = 64, TOO_MANY = 8 << 20 };

static int raised;

static void note_for_comm(MPI_Comm *comm, int *error, ...)
{
    (void)comm;
    raised = error_class(*error);
}

static void note_for_file(MPI_File *file, int *error, ...)
{
    (void)file;
    raised = error_class(*error);
}

static void expect(int expected, int error)
{
    if (error_class(error) != expected || raised != expected) {
        fail("the call returned %d and raised %d, not %d", error, raised, expected);
    }
    raised = MPI_SUCCESS;
}

static void set_comm_handlers(MPI_Errhandler handler)
{
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, handler);
}

/* Flattening it would take hours. */
static MPI_Datatype vast_type(void)
{
    MPI_Datatype row;
    MPI_Datatype type;

    MPI_Type_vector(1 << 20, 1, 2, MPI_CHAR, &row);
    MPI_Type_vector(1 << 20, 1, 2, row, &type);
    MPI_Type_commit(&type);
    MPI_Type_free(&row);
    return type;
}

TEST(bad_packs, WITH_GPU)
{
    static char host[TOO_MANY];
    const buffer_t buffer = buffer_create(VMM, BYTES, 0);
    char *gpu = buffer.data;
    MPI_Comm comm = MPI_COMM_WORLD;
    MPI_Datatype vast = vast_type();
    MPI_Errhandler handler;
    MPI_Aint wide = 0;
    int position = 0;

    buffer_write(&buffer, host);
    MPI_Comm_create_errhandler(note_for_comm, &handler);
    set_comm_handlers(handler);
    expect(MPI_ERR_BUFFER, MPI_Pack(gpu, TOO_MANY, MPI_CHAR, host, TOO_MANY, &position, comm));
    expect(MPI_ERR_BUFFER, MPI_Pack(host, TOO_MANY, MPI_CHAR, gpu, TOO_MANY, &position, comm));
    expect(MPI_ERR_BUFFER,
           MPI_Unpack_external("external32", host, TOO_MANY, &wide, gpu, TOO_MANY, MPI_CHAR));
    expect(MPI_ERR_BUFFER, MPI_Sendrecv_replace(gpu, TOO_MANY, MPI_CHAR, rank, 0, rank, 0, comm,
                                                MPI_STATUS_IGNORE));
    expect(MPI_ERR_TRUNCATE, MPI_Pack(host, BYTES + 1, MPI_CHAR, gpu, BYTES, &position, comm));
    expect(MPI_ERR_TRUNCATE, MPI_Unpack(host, BYTES - 1, &position, gpu, BYTES, MPI_CHAR, comm));
    expect(MPI_ERR_TRUNCATE, MPI_Pack(host, 1, vast, host, BYTES, &position, comm));
    expect(MPI_ERR_ARG, MPI_Pack(host, 4, MPI_CHAR, gpu, BYTES, &(int){-4}, comm));
    expect(MPI_ERR_ARG, MPI_Pack(gpu, 1, MPI_CHAR, host, BYTES, NULL, comm));
    expect(MPI_ERR_COUNT, MPI_Pack(gpu, -1, MPI_CHAR, host, BYTES, &position, comm));
    expect(MPI_ERR_TYPE, MPI_Pack(gpu, 1, MPI_DATATYPE_NULL, host, BYTES, &position, comm));
    expect(MPI_ERR_COMM, MPI_Pack(gpu, 1, MPI_CHAR, host, BYTES, &position, MPI_COMM_NULL));
    CHECK(position == 0 && wide == 0);
    set_comm_handlers(MPI_ERRORS_ARE_FATAL);
    MPI_Errhandler_free(&handler);
    MPI_Type_free(&vast);
    buffer_expect(&buffer, host);
    buffer_destroy(&buffer);
}

/* Only rank 0 overruns its buffer, and the others' calls complete. */
TEST(bad_files, WITH_GPU)
{
    const buffer_t buffer = buffer_create(VMM, BYTES, 0);
    const int count = rank == 0 ? TOO_MANY : BYTES;
    const int expected = rank == 0 ? MPI_ERR_BUFFER : MPI_SUCCESS;
    const MPI_Offset at = rank * (MPI_Offset)BYTES;
    MPI_File file = open_scratch_file();
    MPI_Errhandler handler;
    MPI_Request request;

    MPI_File_create_errhandler(note_for_file, &handler);
    MPI_File_set_errhandler(file, handler);
    MPI_File_set_size(file, size * (MPI_Offset)BYTES);
    expect(expected,
           MPI_File_write_at_all(file, at, buffer.data, count, MPI_CHAR, MPI_STATUS_IGNORE));
    expect(MPI_SUCCESS, MPI_File_iread_at_all(file, at, buffer.data, count, MPI_CHAR, &request));
    expect(expected, MPI_Wait(&request, MPI_STATUS_IGNORE));
    expect(MPI_SUCCESS, MPI_File_read_at_all_begin(file, at, buffer.data, count, MPI_CHAR));
    expect(expected, MPI_File_read_at_all_end(file, buffer.data, MPI_STATUS_IGNORE));
    expect(MPI_ERR_REQUEST, MPI_File_iread(file, buffer.data, 1, MPI_CHAR, NULL));
    CHECK(error_class(MPI_File_read(MPI_FILE_NULL, buffer.data, 1, MPI_CHAR, MPI_STATUS_IGNORE)) ==
          MPI_ERR_FILE);
    MPI_File_close(&file);
    MPI_Errhandler_free(&handler);
    free(buffer_read(&buffer));
    buffer_destroy(&buffer);
}
