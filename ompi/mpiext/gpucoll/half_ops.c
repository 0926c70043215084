/* To Open MPI these are user-defined ops, so they work on host memory and without the component. */
#include "ompi/mpiext/gpucoll/half_ops.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#pragma GCC visibility push(default)
#include "ompi/mpiext/gpucoll/mpi-ext-gpucoll.h"
#pragma GCC visibility pop

#include "kernels/half.h"

#define HALF_OPS(X)                                                                                \
    X(FLOAT16, SUM)                                                                                \
    X(FLOAT16, MIN) X(FLOAT16, MAX) X(BFLOAT16, SUM) X(BFLOAT16, MIN) X(BFLOAT16, MAX)

static inline void reduce_dense(gpucoll_type_t type, gpucoll_operator_t op, const uint16_t *in,
                                uint16_t *inout, MPI_Count bytes)
{
    const bool brain = type == GPUCOLL_TYPE_BFLOAT16;

    for (MPI_Count i = 0; i < bytes / 2; i++) {
        const float a = brain ? gpucoll_widen_bfloat16(in[i]) : gpucoll_widen_float16(in[i]);
        const float b = brain ? gpucoll_widen_bfloat16(inout[i]) : gpucoll_widen_float16(inout[i]);
        if (op == GPUCOLL_OPERATOR_SUM) {
            inout[i] = brain ? gpucoll_narrow_bfloat16(a + b) : gpucoll_narrow_float16(a + b);
        } else if (!(op == GPUCOLL_OPERATOR_MIN ? b < a : b > a)) {
            inout[i] = in[i];
        }
    }
}

/* An op has no way to return an error. */
static void give_up(const char *why, int error)
{
    fprintf(stderr, "gpucoll: an op of MPIX_Op_create_half %s.\n", why);
    PMPI_Abort(MPI_COMM_WORLD, error);
}

static inline void reduce(gpucoll_type_t type, gpucoll_operator_t op, const void *in, void *inout,
                          int count, MPI_Datatype datatype)
{
    MPI_Count size;
    MPI_Count lower;
    MPI_Count extent;
    MPI_Count span;

    PMPI_Type_size_x(datatype, &size);
    PMPI_Type_get_extent_x(datatype, &lower, &extent);
    PMPI_Type_get_true_extent_x(datatype, &lower, &span);
    if (size % 2 != 0) {
        give_up("got a datatype of an odd size; use MPI_UINT16_T", MPI_ERR_TYPE);
    }
    if (lower == 0 && extent == size && span == size) {
        reduce_dense(type, op, in, inout, count * size);
        return;
    }
    uint16_t *packed = size <= INT_MAX ? malloc(2 * (size_t)size + 1) : NULL;

    if (packed == NULL) {
        give_up("has no memory to pack an element in", MPI_ERR_NO_MEM);
        return;
    }
    for (MPI_Count at = 0, i = 0; i < count; i++, at += extent) {
        PMPI_Pack((const char *)in + at, 1, datatype, packed, (int)size, &(int){0}, MPI_COMM_SELF);
        PMPI_Pack((char *)inout + at, 1, datatype, packed + size / 2, (int)size, &(int){0},
                  MPI_COMM_SELF);
        reduce_dense(type, op, packed, packed + size / 2, size);
        PMPI_Unpack(packed + size / 2, (int)size, &(int){0}, (char *)inout + at, 1, datatype,
                    MPI_COMM_SELF);
    }
    free(packed);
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
