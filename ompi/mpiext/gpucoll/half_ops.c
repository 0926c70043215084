/* To Open MPI these are user-defined ops, so they work on host memory, and without the component.
 */
#include "ompi/mpiext/gpucoll/half_ops.h"

#include <stddef.h>

#pragma GCC visibility push(default)
#include "ompi/mpiext/gpucoll/mpi-ext-gpucoll.h"
#pragma GCC visibility pop

#include "kernels/half.h"

#define HALF_OPS(X)                                                                                \
    X(FLOAT16, SUM)                                                                                \
    X(FLOAT16, MIN) X(FLOAT16, MAX) X(BFLOAT16, SUM) X(BFLOAT16, MIN) X(BFLOAT16, MAX)

static inline void reduce(gpucoll_type_t type, gpucoll_operator_t op, const uint16_t *in,
                          uint16_t *inout, int count, MPI_Datatype datatype)
{
    const bool brain = type == GPUCOLL_TYPE_BFLOAT16;
    MPI_Count bytes = 0;

    PMPI_Type_size_x(datatype, &bytes);
    for (MPI_Count i = 0; i < count * bytes / 2; i++) {
        const float a = brain ? gpucoll_widen_bfloat16(in[i]) : gpucoll_widen_float16(in[i]);
        const float b = brain ? gpucoll_widen_bfloat16(inout[i]) : gpucoll_widen_float16(inout[i]);
        if (op == GPUCOLL_OPERATOR_SUM) {
            inout[i] = brain ? gpucoll_narrow_bfloat16(a + b) : gpucoll_narrow_float16(a + b);
        } else if (!(op == GPUCOLL_OPERATOR_MIN ? b < a : b > a)) {
            inout[i] = in[i];
        }
    }
}

#define DEFINE(type, op)                                                                           \
    static void reduce_##type##_##op(void *in, void *inout, int *count, MPI_Datatype *datatype)    \
    {                                                                                              \
        reduce(GPUCOLL_TYPE_##type, GPUCOLL_OPERATOR_##op, in, inout, *count, *datatype);          \
    }
HALF_OPS(DEFINE)

static const struct half_op {
    int format;
    MPI_Op base;
    MPI_User_function *function;
    gpucoll_reduction_t reduction;
} half_ops[] = {
#define ROW(type, op)                                                                              \
    {MPIX_##type##_FORMAT,                                                                         \
     MPI_##op,                                                                                     \
     reduce_##type##_##op,                                                                         \
     {GPUCOLL_TYPE_##type, GPUCOLL_OPERATOR_##op, 0}},
    HALF_OPS(ROW)};

enum { HALF_OP_COUNT = sizeof half_ops / sizeof half_ops[0] };

int MPIX_Op_create_half(MPI_Op base, int format, MPI_Op *op)
{
    if (op == NULL || (format != MPIX_FLOAT16_FORMAT && format != MPIX_BFLOAT16_FORMAT)) {
        return MPI_ERR_ARG;
    }
    for (int i = 0; i < HALF_OP_COUNT; i++) {
        if (half_ops[i].format == format && half_ops[i].base == base) {
            return PMPI_Op_create(half_ops[i].function, 1, op);
        }
    }
    return MPI_ERR_OP;
}

gpucoll_reduction_t gpucoll_half_reduction_of(MPI_User_function *function)
{
    for (int i = 0; i < HALF_OP_COUNT; i++) {
        if (half_ops[i].function == function) {
            return half_ops[i].reduction;
        }
    }
    return (gpucoll_reduction_t){0};
}
