#include "client/formats/float8.h"

#include <math.h>

#include "common/half.h"

enum {
    SIGN = 0x80
};

static float finite_value(uint8_t bits, int fraction_bits, int bias)
{
    int exponent = (bits & ~SIGN) >> fraction_bits;
    int fraction = bits & ((1 << fraction_bits) - 1);
    float size = exponent == 0 ? ldexpf((float)fraction, 1 - bias - fraction_bits)
                               : ldexpf((float)(fraction + (1 << fraction_bits)),
                                        exponent - bias - fraction_bits);
    return bits & SIGN ? -size : size;
}

float td_float8_to_float(td_float8 type, uint8_t bits)
{
    switch (type) {
    case TD_FLOAT8_E4M3:
        return (bits | SIGN) == UINT8_MAX ? NAN : finite_value(bits, 3, 7);
    case TD_FLOAT8_E5M2: /* the upper byte of a float16 */
        return td_float16_to_float((uint16_t)(bits << 8));
    case TD_FLOAT8_E4M3FNUZ:
        return bits == SIGN ? NAN : finite_value(bits, 3, 8);
    case TD_FLOAT8_E5M2FNUZ:
        return bits == SIGN ? NAN : finite_value(bits, 2, 16);
    default: /* E8M0 is an exponent alone */
        return bits == UINT8_MAX ? NAN : ldexpf(1, bits - 127);
    }
}
