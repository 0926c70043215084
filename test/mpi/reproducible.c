/* With coll_gpucoll_reproducible, every reduction has the bits of a serial one in rank order. */
#include "test/support/calls.h"
#include "test/support/support.h"

#include "ompi/mpiext/gpucoll/mpi-ext-gpucoll.h"

/* Of such different sizes that any other order of adding shows. */
static float value_of(int of_rank, int index)
{
    uint64_t state = (uint64_t)of_rank << 32 | (uint64_t)index;

    return (float)(draw_below(&state, 2000001) - 1000000) / (float)(1 + draw_below(&state, 100000));
}

/* The ranks below this make up our result; none if we get none. */
static int ranks_summed(const call_t *call)
{
    if (call->collective == SCAN || call->collective == EXSCAN) {
        return rank + (call->collective == SCAN);
    }
    return call->collective != REDUCE || rank == call->root ? size : 0;
}

static void check(collective_t collective, form_t form, kind_t kind, int count, bool in_place)
{
    const bool scatters = collective == REDUCE_SCATTER || collective == REDUCE_SCATTER_BLOCK;
    const size_t total = (size_t)count * (scatters ? size : 1);
    const buffer_t input = buffer_create(kind, total * sizeof(float), 0);
    const buffer_t output = buffer_create(kind, input.bytes, 0);
    call_t call = {.collective = collective,
                   .op = MPI_SUM,
                   .root = count % size,
                   .send.buffer = input.data,
                   .receive = {output.data, .types = {MPI_FLOAT}}};
    float *values = malloc(input.bytes);

    for (size_t i = 0; i < total; i++) {
        values[i] = value_of(rank, (int)i);
    }
    for (int i = 0; i < size; i++) {
        call.receive.counts[i] = count;
    }
    in_place &= collective != REDUCE || rank == call.root;
    call.send.buffer = in_place ? MPI_IN_PLACE : input.data;
    buffer_write(in_place ? &output : &input, values);
    CHECK(call_make(&call, form, MPI_COMM_WORLD) == MPI_SUCCESS);
    free(values);
    values = buffer_read(&output);
    for (int i = 0; i < count && ranks_summed(&call) > 0; i++) {
        const int index = scatters ? rank * count + i : i;
        float sum = value_of(0, index);

        for (int other = 1; other < ranks_summed(&call); other++) {
            sum += value_of(other, index);
        }
        if (values[i] != sum) {
            fail("collective %d in form %d on kind %d: element %d of %d is %a, not %a", collective,
                 form, kind, i, count, values[i], sum);
        }
    }
    free(values);
    buffer_destroy(&input);
    buffer_destroy(&output);
}

TEST(serial_sums, WITH_GPU)
{
    static const int counts[] = {3, 50, 3001, 70001};
    uint64_t shared = seed_of_the_case();
    uint64_t own = shared + 1 + (uint64_t)rank;

    for (int i = 0; i < (EXSCAN + 1 - REDUCE) * FORMS * 3; i++) {
        const kind_t kinds[] = {DEVICE, HOST, draw_below(&own, KINDS)};
        const int count = counts[draw_below(&shared, COUNT(counts))];

        check(REDUCE + i / 3 / FORMS, i / 3 % FORMS, kinds[i % 3], count,
              draw_below(&shared, 2) == 0);
    }
    for (form_t form = 0; form < FORMS; form++) {
        check(ALLREDUCE, form, DEVICE, 1200001, false);
    }
}

/* 256 and then ones: each is lost when added on its own, though not all are in a float. */
TEST(serial_half_sums, WITH_GPU)
{
    const uint16_t big = 0x4380;
    const uint16_t one = 0x3f80;
    MPI_Op sum;

    MPIX_Op_create_half(MPI_SUM, MPIX_BFLOAT16_FORMAT, &sum);
    for (kind_t kind = 0; kind < KINDS; kind++) {
        const buffer_t buffer = buffer_create(kind, sizeof big, 0);

        buffer_write(&buffer, rank == 0 ? &big : &one);
        MPI_Allreduce(MPI_IN_PLACE, buffer.data, 1, MPI_UINT16_T, sum, MPI_COMM_WORLD);
        buffer_expect(&buffer, &big);
        buffer_destroy(&buffer);
    }
}
