#include "test/aware/aware.h"

twins_t twins_of(kind_t kind, MPI_Datatype type, int count, uint64_t *random)
{
    twins_t twins = {.type = type, .count = count};
    MPI_Datatype all;
    MPI_Aint low;
    MPI_Aint bytes;

    MPI_Type_contiguous(count, type, &all);
    MPI_Type_get_true_extent(all, &low, &bytes);
    MPI_Type_free(&all);
    twins.buffer = buffer_create(kind, (size_t)bytes, (size_t)draw_below(random, 16));
    twins.host = buffer_create(HOST, (size_t)bytes, 0);
    twins.address = twins.buffer.data - low;
    twins.host_address = twins.host.data - low;
    buffer_scramble(&twins.host, NULL, MPI_OP_NULL, random);
    buffer_write(&twins.buffer, twins.host.data);
    return twins;
}

twins_t twins_draw(kind_t kind, MPI_Datatype unit, int units, uint64_t *random)
{
    const int count = draw_below(random, 2) != 0 ? 3 : 1;

    return twins_of(kind, type_draw(random, unit, units / count), count, random);
}

void twins_expect_equal(const twins_t *twins)
{
    buffer_expect(&twins->buffer, twins->host.data);
}

void twins_destroy(const twins_t *twins)
{
    twins_expect_equal(twins);
    buffer_destroy(&twins->buffer);
    buffer_destroy(&twins->host);
    type_release(twins->type);
}

MPI_Datatype padded_struct(void)
{
    MPI_Datatype type;

    MPI_Type_create_struct(3, (int[]){1, 2, 1}, (MPI_Aint[]){0, 8, 26},
                           (MPI_Datatype[]){MPI_CHAR, MPI_DOUBLE, MPI_SHORT}, &type);
    MPI_Type_commit(&type);
    return type;
}

MPI_File open_scratch_file(void)
{
    static int opened;
    const char *folder = getenv("TMPDIR");
    char path[FILENAME_MAX];
    MPI_File file;

    snprintf(path, sizeof path, "%s/data-%d", folder != NULL ? folder : ".", opened++);
    CHECK(MPI_File_open(MPI_COMM_WORLD, path,
                        MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL,
                        &file) == MPI_SUCCESS);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    return file;
}
