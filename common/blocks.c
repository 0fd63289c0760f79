#include "common/blocks.h"

#include <math.h>
#include <stdbool.h>

#include "common/half.h"

enum {
    ALL = TD_BLOCK_ELEMENTS,
    HALF = TD_BLOCK_ELEMENTS / 2,
};

static float read_scale(const uint8_t bytes[2])
{
    return td_float16_to_float((uint16_t)(bytes[0] | bytes[1] << 8));
}

/* Stores the scale, and gives the factor that turns elements into codes. That is the inverse of the
 * scale before its rounding to float16. Returns false if no such factor is finite: all codes are
 * then zero bits. */
static bool write_scale(uint8_t bytes[2], float scale, float *factor)
{
    uint16_t half = td_float_to_float16(scale);
    bytes[0] = (uint8_t)half;
    bytes[1] = (uint8_t)(half >> 8);
    *factor = scale == 0 ? 0 : 1 / scale;
    return isfinite(scale) && isfinite(*factor);
}

/* As bits, magnitudes compare like the floats, and NaN is the greatest. */
static int32_t magnitude_bits(float x)
{
    return (int32_t)(td_float_bits(x) & 0x7fffffffU);
}

static int32_t greatest_magnitude(const float x[ALL])
{
    int32_t most = 0;
    for (int i = 0; i < ALL; i++)
        most = magnitude_bits(x[i]) > most ? magnitude_bits(x[i]) : most;
    return most;
}

void td_widen_q8_0(int64_t count, void *to, const void *from)
{
    for (int64_t b = 0; b < count / ALL; b++) {
        const td_q8_0_block *block = (const td_q8_0_block *)from + b;
        float x[ALL], scale = read_scale(block->scale);
        for (int i = 0; i < ALL; i++)
            x[i] = scale * (float)block->codes[i];
        memcpy((char *)to + (size_t)b * sizeof x, x, sizeof x);
    }
}

void td_widen_q4_0(int64_t count, void *to, const void *from)
{
    for (int64_t b = 0; b < count / ALL; b++) {
        const td_q4_0_block *block = (const td_q4_0_block *)from + b;
        float x[ALL], scale = read_scale(block->scale);
        for (int i = 0; i < HALF; i++) {
            x[i] = scale * (float)((block->codes[i] & 15) - 8);
            x[i + HALF] = scale * (float)((block->codes[i] >> 4) - 8);
        }
        memcpy((char *)to + (size_t)b * sizeof x, x, sizeof x);
    }
}

/* The greatest magnitude becomes 127, and ties round away from zero. */
void td_narrow_q8_0(int64_t count, void *to, const void *from)
{
    for (int64_t b = 0; b < count / ALL; b++) {
        td_q8_0_block block = {0};
        float x[ALL], factor;
        memcpy(x, (const char *)from + (size_t)b * sizeof x, sizeof x);
        float most = td_bits_float((uint32_t)greatest_magnitude(x));
        if (write_scale(block.scale, most / 127, &factor)) {
            for (int i = 0; i < ALL; i++) {
                /* Doubling is exact, so this needs no call of roundf(). */
                float scaled = x[i] * factor;
                block.codes[i] = (int8_t)((int32_t)(2 * scaled) - (int32_t)scaled);
            }
        }
        ((td_q8_0_block *)to)[b] = block;
    }
}

/* The product is rounded before the addition: the build fuses neither. */
static int32_t four_bits(float x, float factor)
{
    int32_t code = (int32_t)(x * factor + 8.5F);
    return code < 15 ? code : 15;
}

/* The first element of the greatest magnitude becomes -8. */
void td_narrow_q4_0(int64_t count, void *to, const void *from)
{
    for (int64_t b = 0; b < count / ALL; b++) {
        td_q4_0_block block = {0};
        float x[ALL], factor;
        memcpy(x, (const char *)from + (size_t)b * sizeof x, sizeof x);
        int32_t most = greatest_magnitude(x), first = 0;
        while (magnitude_bits(x[first]) != most)
            first++;
        if (write_scale(block.scale, x[first] / -8, &factor)) {
            for (int i = 0; i < HALF; i++)
                block.codes[i] =
                    (uint8_t)(four_bits(x[i], factor) | four_bits(x[i + HALF], factor) << 4);
        }
        ((td_q4_0_block *)to)[b] = block;
    }
}

td_status td_quantize(td_dtype dtype, int64_t count, void *to, const float *from, td_error *err)
{
    const td_dtype_traits *traits = td_traits(dtype);
    traits->narrow(count, to, from);
    for (int64_t b = 0; b < count / ALL; b++) {
        if (isfinite(read_scale((const uint8_t *)to + b * traits->block_bytes)))
            continue;
        float most = td_bits_float((uint32_t)greatest_magnitude(from + b * ALL));
        return td_fail(err, TD_INVALID,
                       "%s cannot hold a magnitude of %g: values must be finite and at most %.0f",
                       traits->name, (double)most, traits->largest);
    }
    return TD_OK;
}
