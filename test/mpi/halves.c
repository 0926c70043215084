/* 16-bit floats, against arithmetic in doubles. */
#include "test/support/support.h"

#include <math.h>

#include "ompi/mpiext/gpucoll/mpi-ext-gpucoll.h"

enum { VALUES = 1 << 16, SIGN = 0x8000 };

static int fraction_bits(int format)
{
    return format == MPIX_FLOAT16_FORMAT ? 10 : 7;
}

static unsigned infinity_of(int format)
{
    return 0x7fffU >> fraction_bits(format) << fraction_bits(format);
}

/* Infinity counts as the next power of two, which is how rounding sees it. */
static double value_of(int format, unsigned half)
{
    const int bits = fraction_bits(format);
    const int exponent = (int)(half & ~SIGN) >> bits;
    const int bias = (1 << (14 - bits)) - 1;
    const double magnitude = ldexp((half & ((1U << bits) - 1)) + (exponent > 0 ? 1U << bits : 0),
                                   exponent + (exponent == 0) - bias - bits);

    return half & SIGN ? -magnitude : magnitude;
}

static uint16_t nearest(int format, double value)
{
    unsigned below = 0;

    for (unsigned step = 0x4000; step > 0; step /= 2) {
        below += below + step < infinity_of(format) && value_of(format, below + step) <= fabs(value)
                     ? step
                     : 0;
    }
    const double middle = (value_of(format, below) + value_of(format, below + 1)) / 2;
    return (
        uint16_t)((below + (fabs(value) > middle || (fabs(value) == middle && below % 2 == 1))) |
                  (signbit(value) ? SIGN : 0));
}

/* Every finite value, beside others of about its size. */
static uint16_t operand(int format, unsigned index, int of_rank)
{
    uint64_t state = index * 10 + (uint64_t)of_rank;
    const unsigned bits =
        of_rank == 0 ? index
                     : index ^ (draw(&state) & (SIGN | ((4U << fraction_bits(format)) - 1)));

    return (uint16_t)((bits & ~SIGN) < infinity_of(format) ? bits : 1);
}

/* Sums are kept in floats and rounded once. */
static uint16_t expected(int format, MPI_Op base, unsigned index, int ranks)
{
    float result = (float)value_of(format, operand(format, index, 0));

    for (int r = 1; r < ranks; r++) {
        const float next = (float)value_of(format, operand(format, index, r));

        if (base == MPI_SUM) {
            result += next;
        } else if (base == MPI_MIN ? next < result : next > result) {
            result = next;
        }
    }
    return nearest(format, result);
}

static buffer_t operands(int format, kind_t kind, int of_rank)
{
    static uint16_t values[VALUES];
    const buffer_t buffer = buffer_create(kind, sizeof values, 2);

    for (unsigned i = 0; i < VALUES; i++) {
        values[i] = operand(format, i, of_rank);
    }
    buffer_write(&buffer, values);
    return buffer;
}

static void expect_and_destroy(const buffer_t *buffer, int format, MPI_Op base, int ranks)
{
    static uint16_t values[VALUES];

    for (unsigned i = 0; i < VALUES; i++) {
        values[i] = expected(format, base, i, ranks);
    }
    buffer_expect(buffer, values);
    buffer_destroy(buffer);
}

static void check_op(int format, MPI_Op base, MPI_Op op, MPI_Datatype type)
{
    buffer_t buffer = operands(format, DEVICE, rank);

    MPI_Allreduce(MPI_IN_PLACE, buffer.data, VALUES, type, op, MPI_COMM_WORLD);
    expect_and_destroy(&buffer, format, base, size);
    buffer = operands(format, DEVICE, rank);
    MPI_Scan(MPI_IN_PLACE, buffer.data, VALUES, type, op, MPI_COMM_WORLD);
    expect_and_destroy(&buffer, format, base, rank + 1);
}

TEST(half_ops, WITH_GPU)
{
    const MPI_Op bases[] = {MPI_SUM, MPI_MIN, MPI_MAX};
    MPI_Op op;

    for (int format = MPIX_FLOAT16_FORMAT; format <= MPIX_BFLOAT16_FORMAT; format++) {
        for (int i = 0; i < COUNT(bases); i++) {
            const buffer_t first = operands(format, HOST, 0);
            const buffer_t second = operands(format, HOST, 1);

            CHECK(MPIX_Op_create_half(bases[i], format, &op) == MPI_SUCCESS);
            check_op(format, bases[i], op, MPI_UINT16_T);
            MPI_Reduce_local(first.data, second.data, VALUES, MPI_UINT16_T, op);
            expect_and_destroy(&second, format, bases[i], 2);
            buffer_destroy(&first);
            MPI_Op_free(&op);
        }
    }
    CHECK(MPIX_Op_create_half(MPI_PROD, MPIX_FLOAT16_FORMAT, &op) == MPI_ERR_OP);
    CHECK(MPIX_Op_create_half(MPI_SUM, 0, &op) == MPI_ERR_ARG);
}

TEST(half_type, WITH_GPU)
{
#ifdef MPIX_C_FLOAT16
    check_op(MPIX_FLOAT16_FORMAT, MPI_SUM, MPI_SUM, MPIX_C_FLOAT16);
    check_op(MPIX_FLOAT16_FORMAT, MPI_MAX, MPI_MAX, MPIX_C_FLOAT16);
#else
    skip("this Open MPI has no 16-bit float");
#endif
}
