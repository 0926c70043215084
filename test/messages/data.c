#include "test/messages/messages.h"

void *bytes_draw(uint64_t seed, size_t bytes)
{
    uint64_t *words = malloc(bytes + sizeof *words);

    for (size_t i = 0; i <= bytes / sizeof *words; i++) {
        words[i] = draw(&seed);
    }
    return words;
}

buffer_t filled(kind_t kind, size_t bytes, uint64_t seed)
{
    const buffer_t buffer = buffer_create(kind, bytes, 0);
    void *data = bytes_draw(seed, bytes);

    buffer_write(&buffer, data);
    free(data);
    return buffer;
}

void expect_filled(const buffer_t *buffer, uint64_t seed)
{
    void *data = bytes_draw(seed, buffer->bytes);

    buffer_expect(buffer, data);
    free(data);
}

int bytes_in(const MPI_Status *status)
{
    int bytes;

    MPI_Get_count(status, MPI_BYTE, &bytes);
    return bytes;
}

void pass_message(kind_t from, kind_t to, size_t bytes, MPI_Comm comm)
{
    const buffer_t buffer = filled(rank == 0 ? from : to, bytes, rank == 0 ? bytes : 0);

    if (rank == 0) {
        CHECK(MPI_Send(buffer.data, (int)bytes, MPI_BYTE, 1, 0, comm) == MPI_SUCCESS);
    } else if (rank == 1) {
        CHECK(MPI_Recv(buffer.data, (int)bytes, MPI_BYTE, 0, 0, comm, MPI_STATUS_IGNORE) ==
              MPI_SUCCESS);
        expect_filled(&buffer, bytes);
    }
    buffer_destroy(&buffer);
}
