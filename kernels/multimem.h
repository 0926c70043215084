/* The reductions that an NVLink switch can do as it loads. */
#ifndef GPUCOLL_KERNELS_MULTIMEM_H
#define GPUCOLL_KERNELS_MULTIMEM_H

#include "kernels/reduction.h"

/* X(type, operator, the end of multimem.ld_reduce's name, how a vector is cut for it) */
#define GPUCOLL_MULTIMEM_REDUCTIONS(X)                                                             \
    X(FLOAT, SUM, "add.v4.f32", WHOLE)                                                             \
    X(DOUBLE, SUM, "add.f64", LONGS)                                                               \
    X(FLOAT16, SUM, "add.acc::f32.v4.f16x2", WHOLE)                                                \
    X(FLOAT16, MIN, "min.v4.f16x2", WHOLE)                                                         \
    X(FLOAT16, MAX, "max.v4.f16x2", WHOLE)                                                         \
    X(BFLOAT16, SUM, "add.acc::f32.v4.bf16x2", WHOLE)                                              \
    X(BFLOAT16, MIN, "min.v4.bf16x2", WHOLE)                                                       \
    X(BFLOAT16, MAX, "max.v4.bf16x2", WHOLE)                                                       \
    X(INT32, SUM, "add.s32", WORDS)                                                                \
    X(INT32, MIN, "min.s32", WORDS)                                                                \
    X(INT32, MAX, "max.s32", WORDS)                                                                \
    X(UINT32, SUM, "add.u32", WORDS)                                                               \
    X(UINT32, MIN, "min.u32", WORDS)                                                               \
    X(UINT32, MAX, "max.u32", WORDS)                                                               \
    X(INT64, MIN, "min.s64", LONGS)                                                                \
    X(INT64, MAX, "max.s64", LONGS)                                                                \
    X(UINT64, SUM, "add.u64", LONGS)                                                               \
    X(UINT64, MIN, "min.u64", LONGS)                                                               \
    X(UINT64, MAX, "max.u64", LONGS)                                                               \
    X(UINT64, BITWISE_AND, "and.b64", LONGS)                                                       \
    X(UINT64, BITWISE_OR, "or.b64", LONGS)                                                         \
    X(UINT64, BITWISE_XOR, "xor.b64", LONGS)

typedef enum gpucoll_multimem {
    GPUCOLL_MULTIMEM_NONE,
#define GPUCOLL_MULTIMEM_ENUMERATOR(type, op, name, cut) GPUCOLL_MULTIMEM_##type##_##op,
    GPUCOLL_MULTIMEM_REDUCTIONS(GPUCOLL_MULTIMEM_ENUMERATOR)
#undef GPUCOLL_MULTIMEM_ENUMERATOR
} gpucoll_multimem_t;

static inline gpucoll_multimem_t gpucoll_multimem_of(gpucoll_reduction_t reduction)
{
    const bool sum = reduction.op == GPUCOLL_OPERATOR_SUM;
    unsigned type = reduction.type;

    /* These give the same bits as another type does. */
    if (reduction.op >= GPUCOLL_OPERATOR_BITWISE_AND || (sum && type == GPUCOLL_TYPE_INT64)) {
        type = GPUCOLL_TYPE_UINT64;
    } else if (sum && type == GPUCOLL_TYPE_COMPLEX_FLOAT) {
        type = GPUCOLL_TYPE_FLOAT;
    } else if (sum && type == GPUCOLL_TYPE_COMPLEX_DOUBLE) {
        type = GPUCOLL_TYPE_DOUBLE;
    }
#define GPUCOLL_MULTIMEM_MATCH(its_type, its_op, name, cut)                                        \
    if (type == GPUCOLL_TYPE_##its_type && reduction.op == GPUCOLL_OPERATOR_##its_op) {            \
        return GPUCOLL_MULTIMEM_##its_type##_##its_op;                                             \
    }
    GPUCOLL_MULTIMEM_REDUCTIONS(GPUCOLL_MULTIMEM_MATCH)
#undef GPUCOLL_MULTIMEM_MATCH
    return GPUCOLL_MULTIMEM_NONE;
}

#endif
