/* The shortest digits come from Raffaello Giulietti's Schubfach method. libc has no such routine,
 * trying precisions with printf() is too slow for large tensors, and the libraries that have one
 * are C++ and know no half types. */
#include "client/formats/digits.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/formats/number.h"
#include "common/memory.h"

typedef unsigned __int128 uint128;

typedef struct power {
    uint64_t high, low;
} power;

enum {
    FIRST_POWER = -292,
    /* Values from 1e-4 up to 1e16 are written without an exponent. */
    FIRST_PLAIN_POINT = -3,
    LAST_PLAIN_POINT = 16,
};

static const power powers[] = {
#include "powers_of_ten.inc"
};

/* A significand times a power of two, or of ten. */
typedef struct scaled {
    uint64_t significand;
    int exponent;
} scaled;

static size_t write_unsigned(uint64_t value, char *out)
{
    char digits[TD_DIGITS_SIZE];
    char *first = digits + sizeof digits;
    do {
        *--first = (char)('0' + value % 10);
        value /= 10;
    } while (value > 0);
    size_t length = (size_t)(digits + sizeof digits - first);
    memcpy(out, first, length);
    return length;
}

size_t td_digits_of_integer(int64_t value, char *out)
{
    if (value >= 0)
        return write_unsigned((uint64_t)value, out);
    *out = '-';
    return 1 + write_unsigned(0 - (uint64_t)value, out + 1);
}

/* The product's whole part, made odd if there was a fraction, so that comparisons stay exact. */
static uint64_t multiply(power by, uint64_t value)
{
    uint128 product = (uint128)by.high * value + (((uint128)by.low * value) >> 64);
    return (uint64_t)(product >> 64) | ((uint64_t)product > 1);
}

/* `lopsided` is for a power of two, whose neighbour below is half as far as the one above. */
static scaled shortest(scaled binary, bool lopsided)
{
    /* Fixed-point logarithms: 10^exponent is the largest power that fits between the bounds. */
    int exponent = (binary.exponent * 1262611 - (lopsided ? 524031 : 0)) >> 22;
    int shift = binary.exponent + ((-exponent * 1741647) >> 19) + 1;
    power by = powers[-exponent - FIRST_POWER];

    /* All three are in quarters of that power. A bound itself reads back only to an even value. */
    uint64_t quarters = binary.significand * 4;
    uint64_t odd = binary.significand & 1;
    uint64_t lowest = multiply(by, (quarters - (lopsided ? 1 : 2)) << shift) + odd;
    uint64_t value = multiply(by, quarters << shift);
    uint64_t highest = multiply(by, (quarters + 2) << shift) - odd;

    uint64_t tens = value / 40;
    bool below = tens * 40 >= lowest;
    bool above = tens * 40 + 40 <= highest;
    if (tens > 0 && below != above)
        return (scaled){tens + above, exponent + 1};

    uint64_t ones = value / 4;
    below = ones * 4 >= lowest;
    above = ones * 4 + 4 <= highest;
    if (below == above)
        above = value % 4 > 2 || (value % 4 == 2 && ones % 2 == 1);
    return (scaled){ones + above, exponent};
}

static scaled decimal_of_element(td_dtype dtype, const void *element)
{
    int fraction_width = td_traits(dtype)->digits - 1;
    int exponent_width = (int)td_dtype_size(dtype) * 8 - 1 - fraction_width;
    uint64_t bits = 0;
    memcpy(&bits, element, td_dtype_size(dtype));
    bits &= (UINT64_C(1) << (fraction_width + exponent_width)) - 1;
    if (bits == 0)
        return (scaled){0};
    /* Most readers, ours too, go by way of a double, which takes 7.038531e-26 to a neighbour. */
    if (dtype == TD_FLOAT32 && bits == 0x15ae43fd)
        return (scaled){70385307, -33};

    uint64_t hidden_bit = UINT64_C(1) << fraction_width;
    uint64_t fraction = bits & (hidden_bit - 1);
    int biased = (int)(bits >> fraction_width);
    int bias = (1 << (exponent_width - 1)) - 1 + fraction_width;
    scaled binary = {biased > 0 ? fraction | hidden_bit : fraction, TD_MAX(biased, 1) - bias};
    return shortest(binary, fraction == 0 && biased > 1);
}

static scaled round_decimal(scaled decimal, int significant)
{
    char digits[TD_DIGITS_SIZE];
    int length = (int)write_unsigned(decimal.significand, digits);
    int point = length + decimal.exponent;
    int kept = point > LAST_PLAIN_POINT ? significant : TD_MAX(significant, point);
    uint64_t unit = 1;
    for (; length > kept; length--, decimal.exponent++)
        unit *= 10;
    decimal.significand = (decimal.significand + unit / 2) / unit;
    return decimal;
}

static char *put(char *out, const char *text, int length)
{
    return mempcpy(out, text, (size_t)length);
}

static char *lay_out(scaled decimal, char *out)
{
    static const char zeros[] = "0000000000000000";
    char digits[TD_DIGITS_SIZE];
    int length = (int)write_unsigned(decimal.significand, digits);
    int point = length + decimal.exponent; /* how many digits stand before it */
    while (length > 1 && digits[length - 1] == '0')
        length--;

    if (point < FIRST_PLAIN_POINT || point > LAST_PLAIN_POINT) {
        *out++ = digits[0];
        if (length > 1)
            out = put(put(out, ".", 1), digits + 1, length - 1);
        int exponent = abs(point - 1);
        out = put(out, point > 0 ? "e+0" : "e-0", exponent < 10 ? 3 : 2);
        return out + write_unsigned((uint64_t)exponent, out);
    }
    if (point <= 0)
        return put(put(put(out, "0.", 2), zeros, -point), digits, length);
    if (point >= length)
        return put(put(put(out, digits, length), zeros, point - length), ".0", 2);
    return put(put(put(out, digits, point), ".", 1), digits + point, length - point);
}

size_t td_digits_rounded(td_dtype dtype, const void *element, int significant, char *out)
{
    td_number number = td_number_load(dtype, element);
    if (number.kind == TD_NUMBER_INTEGER)
        return td_digits_of_integer(number.integer, out);
    if (number.kind == TD_NUMBER_BOOL)
        return (size_t)((number.integer ? put(out, "true", 4) : put(out, "false", 5)) - out);
    if (isnan(number.real))
        return (size_t)(put(out, "NaN", 3) - out);

    char *end = signbit(number.real) ? put(out, "-", 1) : out;
    if (isinf(number.real))
        return (size_t)(put(end, "Infinity", 8) - out);
    scaled decimal = decimal_of_element(dtype, element);
    if (significant < TD_DIGITS_SIZE)
        decimal = round_decimal(decimal, significant);
    return (size_t)(lay_out(decimal, end) - out);
}

size_t td_digits_of_element(td_dtype dtype, const void *element, char *out)
{
    return td_digits_rounded(dtype, element, TD_DIGITS_SIZE, out);
}
