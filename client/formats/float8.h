/* Floats of one byte. There is no dtype for them, but float32 holds each of their values. */
#pragma once

#include <stdint.h>

typedef enum td_float8 {
    TD_NOT_FLOAT8,
    TD_FLOAT8_E4M3,
    TD_FLOAT8_E5M2,
    TD_FLOAT8_E4M3FNUZ,
    TD_FLOAT8_E5M2FNUZ,
    TD_FLOAT8_E8M0,
} td_float8;

float td_float8_to_float(td_float8 type, uint8_t bits);
