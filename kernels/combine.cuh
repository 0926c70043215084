/*
 * Reduces one vector with another. Type and operator are chosen at run time, by a branch that a
 * whole launch takes alike, so each protocol is compiled once and not once for each pair.
 */
#ifndef GPUCOLL_KERNELS_COMBINE_CUH
#define GPUCOLL_KERNELS_COMBINE_CUH

#include <string.h>
#include <type_traits>

#include "kernels/device.cuh"
#include "kernels/half.h"
#include "kernels/reduction.h"

namespace gpucoll
{

template <bool brain>
struct Half {
    uint16_t bits;

    GPUCOLL_INLINE Half of(float value)
    {
        return {brain ? gpucoll_narrow_bfloat16(value) : gpucoll_narrow_float16(value)};
    }

    GPUCOLL_MEMBER float value() const
    {
        return brain ? gpucoll_widen_bfloat16(bits) : gpucoll_widen_float16(bits);
    }
};

using Float16 = Half<false>;
using BFloat16 = Half<true>;

template <typename Real>
struct Complex {
    Real real;
    Real imaginary;
};

template <typename Value, typename Index = int32_t>
struct Located {
    Value value;
    Index index;
};

template <typename Real>
using FortranLocated = Located<Real, Real>;

template <typename Element, typename Function>
GPUCOLL_INLINE Vector elementwise(Vector left, Vector right, Function function)
{
    constexpr int count = sizeof(Vector) / sizeof(Element);
    Element a[count];
    Element b[count];

    memcpy(a, &left, sizeof left);
    memcpy(b, &right, sizeof right);
    GPUCOLL_UNROLL
    for (int i = 0; i < count; i++) {
        a[i] = static_cast<Element>(function(a[i], b[i]));
    }
    memcpy(&left, a, sizeof left);
    return left;
}

template <typename T>
GPUCOLL_INLINE Vector add(Vector left, Vector right)
{
    return elementwise<T>(left, right, [](T a, T b) { return a + b; });
}

/* Integers wrap round, which only unsigned arithmetic promises; the bits are the same. */
template <typename T>
GPUCOLL_INLINE Vector combine_unsigned(uint32_t op, Vector left, Vector right)
{
    switch (op) {
    case GPUCOLL_OPERATOR_SUM:
        return add<T>(left, right);
    case GPUCOLL_OPERATOR_PRODUCT:
        return elementwise<T>(left, right, [](T a, T b) { return 1U * a * b; });
    case GPUCOLL_OPERATOR_LOGICAL_AND:
        return elementwise<T>(left, right, [](T a, T b) { return a != 0 && b != 0; });
    case GPUCOLL_OPERATOR_LOGICAL_OR:
        return elementwise<T>(left, right, [](T a, T b) { return a != 0 || b != 0; });
    case GPUCOLL_OPERATOR_LOGICAL_XOR:
        return elementwise<T>(left, right, [](T a, T b) { return (a != 0) != (b != 0); });
    case GPUCOLL_OPERATOR_BITWISE_AND:
        return elementwise<uint32_t>(left, right, [](uint32_t a, uint32_t b) { return a & b; });
    case GPUCOLL_OPERATOR_BITWISE_OR:
        return elementwise<uint32_t>(left, right, [](uint32_t a, uint32_t b) { return a | b; });
    default:
        return elementwise<uint32_t>(left, right, [](uint32_t a, uint32_t b) { return a ^ b; });
    }
}

/* The unused first parameter picks the overload. */
template <typename T>
GPUCOLL_INLINE Vector combine_as(T /*element*/, uint32_t op, Vector left, Vector right)
{
    if (op == GPUCOLL_OPERATOR_MIN) {
        return elementwise<T>(left, right, [](T a, T b) { return b < a ? b : a; });
    }
    if (op == GPUCOLL_OPERATOR_MAX) {
        return elementwise<T>(left, right, [](T a, T b) { return b > a ? b : a; });
    }
    if constexpr (std::is_integral_v<T>) {
        return combine_unsigned<std::make_unsigned_t<T>>(op, left, right);
    } else {
        return op == GPUCOLL_OPERATOR_SUM
                   ? add<T>(left, right)
                   : elementwise<T>(left, right, [](T a, T b) { return a * b; });
    }
}

template <typename Real>
GPUCOLL_INLINE Vector combine_as(Complex<Real> /*element*/, uint32_t op, Vector left, Vector right)
{
    using T = Complex<Real>;
    if (op == GPUCOLL_OPERATOR_SUM) {
        return add<Real>(left, right);
    }
    return elementwise<T>(left, right, [](T a, T b) {
        return T{a.real * b.real - a.imaginary * b.imaginary,
                 a.real * b.imaginary + a.imaginary * b.real};
    });
}

template <bool brain>
GPUCOLL_INLINE Vector combine_as(Half<brain> /*element*/, uint32_t op, Vector left, Vector right)
{
    using T = Half<brain>;
    return elementwise<T>(left, right, [op](T a, T b) {
        const float x = a.value();
        const float y = b.value();
        if (op == GPUCOLL_OPERATOR_MIN || op == GPUCOLL_OPERATOR_MAX) {
            return (op == GPUCOLL_OPERATOR_MIN ? y < x : y > x) ? b : a;
        }
        return T::of(op == GPUCOLL_OPERATOR_SUM ? x + y : x * y);
    });
}

template <typename Value, typename Index>
GPUCOLL_INLINE Vector combine_as(Located<Value, Index> /*element*/, uint32_t op, Vector left,
                                 Vector right)
{
    using T = Located<Value, Index>;
    return elementwise<T>(left, right, [op](T a, T b) {
        const bool better = op == GPUCOLL_OPERATOR_MIN ? b.value < a.value : b.value > a.value;
        return better || (b.value == a.value && b.index < a.index) ? b : a;
    });
}

GPUCOLL_OUTLINE Vector combine_any(uint32_t type, uint32_t op, Vector left, Vector right)
{
    switch (type) {
#define GPUCOLL_COMBINE_CASE(name, element)                                                        \
    case GPUCOLL_TYPE_##name:                                                                      \
        return combine_as(element(), op, left, right);
        GPUCOLL_TYPES(GPUCOLL_COMBINE_CASE)
#undef GPUCOLL_COMBINE_CASE
    default:
        return left;
    }
}

/* left[i] = left[i] op right[i]. Sums of floats and doubles, most of all traffic, skip the call. */
template <int count>
GPUCOLL_INLINE void combine(gpucoll_reduction_t reduction, Vector (&left)[count],
                            const Vector (&right)[count])
{
    const bool sum = reduction.op == GPUCOLL_OPERATOR_SUM;

    if (sum && reduction.type == GPUCOLL_TYPE_FLOAT) {
        GPUCOLL_UNROLL
        for (int i = 0; i < count; i++) {
            left[i] = add<float>(left[i], right[i]);
        }
    } else if (sum && reduction.type == GPUCOLL_TYPE_DOUBLE) {
        GPUCOLL_UNROLL
        for (int i = 0; i < count; i++) {
            left[i] = add<double>(left[i], right[i]);
        }
    } else {
        GPUCOLL_UNROLL
        for (int i = 0; i < count; i++) {
            left[i] = combine_any(reduction.type, reduction.op, left[i], right[i]);
        }
    }
}

/*
 * Reduces the first `used` vectors in order, onto `before` unless they come `first`. It branches
 * once, so the common paths are straight.
 */
template <int count>
GPUCOLL_INLINE Vector fold(gpucoll_reduction_t reduction, const Vector (&vectors)[count],
                           uint32_t used, bool first = true, Vector before = {})
{
    const auto fold_with = [&](auto function) {
        Vector result = first ? vectors[0] : function(before, vectors[0]);
        GPUCOLL_UNROLL
        for (uint32_t i = 1; i < count; i++) {
            result = i < used ? function(result, vectors[i]) : result;
        }
        return result;
    };
    const bool sum = reduction.op == GPUCOLL_OPERATOR_SUM;

    if ((first && used == 1) || (sum && reduction.type == GPUCOLL_TYPE_FLOAT)) {
        return fold_with([](Vector a, Vector b) { return add<float>(a, b); });
    }
    if (sum && reduction.type == GPUCOLL_TYPE_DOUBLE) {
        return fold_with([](Vector a, Vector b) { return add<double>(a, b); });
    }
    return fold_with([reduction](Vector a, Vector b) {
        return combine_any(reduction.type, reduction.op, a, b);
    });
}

GPUCOLL_INLINE Vector combined(gpucoll_reduction_t reduction, Vector left, Vector right)
{
    Vector result[1] = {left};
    combine(reduction, result, {right});
    return result[0];
}

/* A running sum of vectors of halves, kept in floats. */
class HalfSum
{
  public:
    template <typename T>
    GPUCOLL_MEMBER void take(Vector v, bool first)
    {
        T halves[count];
        memcpy(halves, &v, sizeof v);
        GPUCOLL_UNROLL
        for (int i = 0; i < count; i++) {
            sums_[i] = first ? halves[i].value() : sums_[i] + halves[i].value();
        }
    }

    template <typename T>
    GPUCOLL_MEMBER Vector result() const
    {
        T halves[count];
        Vector v;
        GPUCOLL_UNROLL
        for (int i = 0; i < count; i++) {
            halves[i] = T::of(sums_[i]);
        }
        memcpy(&v, halves, sizeof v);
        return v;
    }

  private:
    static constexpr int count = sizeof(Vector) / sizeof(Float16);
    float sums_[count] = {};
};

GPUCOLL_OUTLINE HalfSum add_halves(uint32_t type, HalfSum sum, Vector v, bool first)
{
    type == GPUCOLL_TYPE_FLOAT16 ? sum.take<Float16>(v, first) : sum.take<BFloat16>(v, first);
    return sum;
}

GPUCOLL_OUTLINE Vector round_to_halves(uint32_t type, HalfSum sum)
{
    return type == GPUCOLL_TYPE_FLOAT16 ? sum.result<Float16>() : sum.result<BFloat16>();
}

/* A running reduction. A sum of halves may be kept `in_floats`, and is then rounded once. */
class Accumulator
{
  public:
    template <int count>
    GPUCOLL_MEMBER void take(gpucoll_reduction_t reduction, bool in_floats,
                             const Vector (&vectors)[count], uint32_t used, bool first)
    {
        if (!in_floats) {
            plain_ = fold(reduction, vectors, used, first, plain_);
            return;
        }
        GPUCOLL_UNROLL
        for (uint32_t i = 0; i < count; i++) {
            if (i < used) {
                halves_ = add_halves(reduction.type, halves_, vectors[i], first && i == 0);
            }
        }
    }

    GPUCOLL_MEMBER Vector result(gpucoll_reduction_t reduction, bool in_floats) const
    {
        return in_floats ? round_to_halves(reduction.type, halves_) : plain_;
    }

  private:
    union {
        HalfSum halves_{};
        Vector plain_;
    };
};

} // namespace gpucoll

#endif
