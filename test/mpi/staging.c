/* Calls that no kernel runs. */
#include "test/support/support.h"

/* Composes maps x -> a x + b, which does not commute. An element is two ints, `gap` ints apart. */
static int gap;
static int extent_in_ints;
static MPI_Aint lower_bound;

static void compose(void *in, void *inout, int *count, MPI_Datatype *type)
{
    const unsigned *f = (unsigned *)((char *)in + lower_bound);
    unsigned *g = (unsigned *)((char *)inout + lower_bound);

    (void)type;
    for (int i = 0; i < *count; i++, f += extent_in_ints, g += extent_in_ints) {
        g[gap] = f[0] * g[gap] + f[gap];
        g[0] *= f[0];
    }
}

static void check_composition(int count, bool in_place, bool from_bottom)
{
    const int ints = count * extent_in_ints;
    const buffer_t input = ints_create(rank == 1 ? HOST : DEVICE, ints);
    const buffer_t output = ints_create(rank == 2 ? MANAGED : DEVICE, ints);
    const buffer_t host_input = ints_create(HOST, ints);
    const buffer_t host_output = ints_create(HOST, ints);
    const MPI_Aint start = from_bottom ? (MPI_Aint)output.data : -8;
    const MPI_Aint places[] = {start, start + gap * (MPI_Aint)sizeof(int)};
    MPI_Datatype pair;
    MPI_Datatype type;
    MPI_Op op;

    MPI_Type_create_hindexed_block(2, 1, places, MPI_UNSIGNED, &pair);
    MPI_Type_create_resized(pair, start, extent_in_ints * (MPI_Aint)sizeof(int), &type);
    MPI_Type_commit(&type);
    MPI_Op_create(compose, 0, &op);

    /* The expected result, gaps included. */
    lower_bound = 0;
    ints_fill(&host_output, in_place ? rank : 0, in_place ? 1 : 2);
    for (int r = size - 1; r >= 0; r--) {
        ints_fill(&host_input, r, 1);
        for (int i = 0; r == size - 1 && i < ints; i += extent_in_ints) {
            ((int *)host_output.data)[i] = 1;
            ((int *)host_output.data)[i + gap] = 0;
        }
        compose(host_input.data, host_output.data, &count, NULL);
    }
    lower_bound = start;
    ints_fill(&input, rank, 1);
    ints_fill(&output, in_place ? rank : 0, in_place ? 1 : 2);
    MPI_Allreduce(in_place ? MPI_IN_PLACE : input.data - start,
                  from_bottom ? MPI_BOTTOM : output.data - start, count, type, op, MPI_COMM_WORLD);
    buffer_expect(&output, host_output.data);

    MPI_Op_free(&op);
    MPI_Type_free(&type);
    MPI_Type_free(&pair);
    buffer_destroy(&input);
    buffer_destroy(&output);
    buffer_destroy(&host_input);
    buffer_destroy(&host_output);
}

TEST(user_op, WITH_GPU)
{
    gap = 1;
    extent_in_ints = 2;
    check_composition(5, false, false);
    check_composition(700001, true, false);
    gap = 2;
    extent_in_ints = 5;
    check_composition(1, true, false);
    check_composition(250001, false, false);
    check_composition(1000, true, true);
}

TEST(long_double, WITH_GPU)
{
    const long double own[] = {rank + 0.5L, 1};
    const buffer_t buffer = buffer_create(DEVICE, sizeof own, 0);

    buffer_write(&buffer, own);
    MPI_Allreduce(MPI_IN_PLACE, buffer.data, 2, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    long double *sums = buffer_read(&buffer);
    CHECK(sums[0] == size * size / 2.0L && sums[1] == size);
    free(sums);
}

TEST(intercommunicator, WITH_GPU)
{
    const buffer_t input = ints_create(rank == 0 ? HOST : DEVICE, 3000);
    const buffer_t output = ints_create(DEVICE, 3000);
    MPI_Comm half;
    MPI_Comm both;
    int remote_size;

    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &both);
    MPI_Comm_remote_size(both, &remote_size);
    ints_fill(&input, rank / 2, rank % 2);
    MPI_Allreduce(input.data, output.data, 3000, MPI_INT, MPI_SUM, both);
    ints_expect_sum(&output, remote_size, 1 - rank % 2);
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
}

/* On each side of the size at which ranks of several nodes agree, and past one staging window. */
TEST(short_and_long, WITH_GPU)
{
    for (int count = 3; count < 3000000; count *= 90) {
        check_sum(MPI_COMM_WORLD, DEVICE, count);
        check_sum(MPI_COMM_WORLD, rank % 2 == 0 ? HOST : DEVICE, count);
        check_sum(MPI_COMM_WORLD, HOST, count);
    }
}
