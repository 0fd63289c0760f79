/* Numbers as decimal text, whatever the locale. Each function writes at most TD_DIGITS_SIZE - 1
 * characters and no NUL, and returns how many. */
#pragma once

#include "common/dtype.h"

enum {
    TD_DIGITS_SIZE = 32
};

size_t td_digits_of_integer(int64_t value, char *out);

/* An element, at any alignment. A float has the fewest digits that read back as the same value of
 * its dtype, laid out as Python does ("2.0", "1e-05"), or is NaN, Infinity or -Infinity. */
size_t td_digits_of_element(td_dtype dtype, const void *element, char *out);

/* The same with a float rounded to `significant` digits, but never before its point. */
size_t td_digits_rounded(td_dtype dtype, const void *element, int significant, char *out);
