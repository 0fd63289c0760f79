/* float16 and bfloat16, as bit patterns. Conversions round to the nearest even value, and are
 * written with selects, not branches, so that loops over them vectorise. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint32_t td_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float td_bits_float(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static inline float td_bfloat16_to_float(uint16_t half)
{
    return td_bits_float((uint32_t)half << 16);
}

static inline uint16_t td_float_to_bfloat16(float value)
{
    uint32_t bits = td_float_bits(value);
    uint32_t rounded = (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
    return (uint16_t)((bits & 0x7fffffffU) > 0x7f800000U ? 0x7fc0U : rounded);
}

static inline float td_float16_to_float(uint16_t half)
{
    uint32_t magnitude = half & 0x7fffU;
    uint32_t normal = (magnitude << 13) + ((127U - 15U) << 23);
    uint32_t subnormal = td_float_bits((float)(int32_t)magnitude * 0x1p-24F);
    uint32_t bits = magnitude >= 0x7c00U ? normal | 0x7f800000U : normal;
    bits = magnitude < 0x0400U ? subnormal : bits;
    return td_bits_float(bits | ((uint32_t)(half & 0x8000U) << 16));
}

static inline uint16_t td_float_to_float16(float value)
{
    uint32_t sign = (td_float_bits(value) >> 16) & 0x8000U;
    uint32_t magnitude = td_float_bits(value) & 0x7fffffffU;
    uint32_t normal = (magnitude - ((127U - 15U) << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
    /* Floats next to 0.5 are 2^-24 apart, as subnormal halves are: the addition rounds for us. */
    uint32_t subnormal = td_float_bits(td_bits_float(magnitude) + 0.5F) - td_float_bits(0.5F);
    uint32_t half = magnitude < td_float_bits(0x1p-14F) ? subnormal : normal;
    half = magnitude >= td_float_bits(65536.0F) ? 0x7c00U : half;
    half = magnitude > 0x7f800000U ? 0x7e00U : half;
    return (uint16_t)(half | sign);
}
