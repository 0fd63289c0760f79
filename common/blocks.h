/* The blocks of the quantized dtypes, byte for byte as GGUF has them. A block stands for 32 floats:
 * each is the block's scale times a small integer. */
#pragma once

#include "common/dtype.h"

enum {
    TD_BLOCK_ELEMENTS = 32,
};

/* Element i is scale * codes[i]. */
typedef struct td_q8_0_block {
    uint8_t scale[2]; /* a float16, as bytes so that a block may lie at any address */
    int8_t codes[TD_BLOCK_ELEMENTS];
} td_q8_0_block;

/* Element i is scale * (code - 8). The code is the low half of codes[i] for the first 16 elements,
 * and the high half of codes[i - 16] for the others. */
typedef struct td_q4_0_block {
    uint8_t scale[2];
    uint8_t codes[TD_BLOCK_ELEMENTS / 2];
} td_q4_0_block;

/* The dtypes' conversions to and from float32. A block with an element that is not finite, or that
 * is too large, gets a scale that is not finite. */
void td_widen_q8_0(int64_t count, void *to, const void *from);
void td_widen_q4_0(int64_t count, void *to, const void *from);
void td_narrow_q8_0(int64_t count, void *to, const void *from);
void td_narrow_q4_0(int64_t count, void *to, const void *from);

/* Makes blocks of `count` floats. Fails with TD_INVALID, and gives the value, if one is not finite
 * or is too large for a float16 scale. */
td_status td_quantize(td_dtype dtype, int64_t count, void *to, const float *from, td_error *err);
