/* The element types and operators that kernels reduce. Host and device derive theirs from here. */
#ifndef GPUCOLL_KERNELS_REDUCTION_H
#define GPUCOLL_KERNELS_REDUCTION_H

#include <stdint.h>

#include <stdbool.h>
#include <stdint.h>

/* X(name, C++ element). Every element's size divides 16, so none straddles two vectors. */
#define GPUCOLL_TYPES(X)                                                                           \
    X(INT8, int8_t)                                                                                \
    X(UINT8, uint8_t)                                                                              \
    X(INT16, int16_t)                                                                              \
    X(UINT16, uint16_t)                                                                            \
    X(INT32, int32_t)                                                                              \
    X(UINT32, uint32_t)                                                                            \
    X(INT64, int64_t)                                                                              \
    X(UINT64, uint64_t)                                                                            \
    X(FLOAT16, Float16)                                                                            \
    X(BFLOAT16, BFloat16)                                                                          \
    X(FLOAT, float)                                                                                \
    X(DOUBLE, double)                                                                              \
    X(COMPLEX_FLOAT, Complex<float>)                                                               \
    X(COMPLEX_DOUBLE, Complex<double>)                                                             \
    X(INT16_INT32, Located<int16_t>)                                                               \
    X(INT32_INT32, Located<int32_t>)                                                               \
    X(INT64_INT32, Located<int64_t>)                                                               \
    X(FLOAT_INT32, Located<float>)                                                                 \
    X(DOUBLE_INT32, Located<double>)                                                               \
    X(FLOAT_FLOAT, FortranLocated<float>)                                                          \
    X(DOUBLE_DOUBLE, FortranLocated<double>)

typedef enum gpucoll_type {
    GPUCOLL_TYPE_NONE, /* no kernel reduces it */
#define GPUCOLL_TYPE_ENUMERATOR(name, element) GPUCOLL_TYPE_##name,
    GPUCOLL_TYPES(GPUCOLL_TYPE_ENUMERATOR)
#undef GPUCOLL_TYPE_ENUMERATOR
} gpucoll_type_t;

typedef enum gpucoll_operator {
    GPUCOLL_OPERATOR_NONE, /* user-defined */
    GPUCOLL_OPERATOR_SUM,
    GPUCOLL_OPERATOR_PRODUCT,
    GPUCOLL_OPERATOR_MIN, /* MINLOC on pairs */
    GPUCOLL_OPERATOR_MAX, /* MAXLOC on pairs */
    GPUCOLL_OPERATOR_LOGICAL_AND,
    GPUCOLL_OPERATOR_LOGICAL_OR,
    GPUCOLL_OPERATOR_LOGICAL_XOR,
    GPUCOLL_OPERATOR_BITWISE_AND,
    GPUCOLL_OPERATOR_BITWISE_OR,
    GPUCOLL_OPERATOR_BITWISE_XOR,
} gpucoll_operator_t;

typedef struct gpucoll_reduction {
    uint8_t type;     /* gpucoll_type_t */
    uint8_t op;       /* gpucoll_operator_t */
    uint16_t padding; /* bit i: byte i of every 16 lies between fields and is never stored */
} gpucoll_reduction_t;

/* Whether the order of the operands can change the result. */
static inline bool gpucoll_reduction_rounds(gpucoll_reduction_t reduction)
{
    return reduction.type >= GPUCOLL_TYPE_FLOAT16 && reduction.type <= GPUCOLL_TYPE_COMPLEX_DOUBLE;
}

static inline bool gpucoll_sums_halves(gpucoll_reduction_t reduction)
{
    return reduction.op == GPUCOLL_OPERATOR_SUM &&
           (reduction.type == GPUCOLL_TYPE_FLOAT16 || reduction.type == GPUCOLL_TYPE_BFLOAT16);
}

#endif
