/* Stands in for the toolkit's conversions of bfloat16. */
#pragma once

#include "common/half.h"

#define __ushort_as_bfloat16(bits) (bits)
#define __bfloat16_as_ushort(bits) (bits)
#define __bfloat162float td_bfloat16_to_float
#define __float2bfloat16_rn td_float_to_bfloat16
