/* Conversions of 16-bit floats, rounding to nearest even. The host's ops use them too. */
#ifndef GPUCOLL_KERNELS_HALF_H
#define GPUCOLL_KERNELS_HALF_H

#include <stdint.h>
#include <string.h>

#include "kernels/shared.h"

GPUCOLL_SHARED_FUNCTION float gpucoll_float_of_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

GPUCOLL_SHARED_FUNCTION uint32_t gpucoll_bits_of_float(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

GPUCOLL_SHARED_FUNCTION float gpucoll_widen_bfloat16(uint16_t half)
{
    return gpucoll_float_of_bits((uint32_t)half << 16);
}

GPUCOLL_SHARED_FUNCTION uint16_t gpucoll_narrow_bfloat16(float value)
{
    const uint32_t bits = gpucoll_bits_of_float(value);
    const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
    return (uint16_t)(is_nan ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

GPUCOLL_SHARED_FUNCTION float gpucoll_widen_float16(uint16_t half)
{
    const uint32_t sign = (uint32_t)(half & 0x8000) << 16;
    const uint32_t shifted = (uint32_t)(half & 0x7fff) << 13;

    if ((half & 0x7c00) == 0x7c00) {
        return gpucoll_float_of_bits(sign | 0x7f800000 | shifted);
    }
    /* The product moves the exponent's bias, and normalises subnormals. */
    return gpucoll_float_of_bits(sign |
                                 gpucoll_bits_of_float(gpucoll_float_of_bits(shifted) * 0x1p112F));
}

GPUCOLL_SHARED_FUNCTION uint16_t gpucoll_narrow_float16(float value)
{
    const uint32_t sign = gpucoll_bits_of_float(value) >> 16 & 0x8000;
    const uint32_t bits = gpucoll_bits_of_float(value) & 0x7fffffff;
    const float magnitude = gpucoll_float_of_bits(bits);

    if (bits > 0x7f800000) {
        return 0x7fff;
    }
    if (magnitude >= 65520.0F) {
        return (uint16_t)(sign | 0x7c00);
    }
    if (magnitude < 0x1p-14F) {
        /* Beside 0.5, a float's last place is a subnormal half's, so the addition rounds. */
        return (uint16_t)(sign |
                          (gpucoll_bits_of_float(magnitude + 0.5F) - gpucoll_bits_of_float(0.5F)));
    }
    return (uint16_t)(sign | (bits - (UINT32_C(112) << 23) + 0xfff + (bits >> 13 & 1)) >> 13);
}

#endif
