/* Stands in for the toolkit's conversions of float16. */
#pragma once

#include "common/half.h"

#define __ushort_as_half(bits) (bits)
#define __half_as_ushort(bits) (bits)
#define __half2float td_float16_to_float
#define __float2half_rn td_float_to_float16
