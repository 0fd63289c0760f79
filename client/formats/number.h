/* One value on its way between text and the element types. */
#pragma once

#include <stdbool.h>

#include "common/dtype.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are used as they are stored");

typedef enum td_number_kind {
    TD_NUMBER_BOOL,
    TD_NUMBER_INTEGER,
    TD_NUMBER_FLOAT,
} td_number_kind;

typedef struct td_number {
    td_number_kind kind;
    bool exact; /* whether `integer` is the value: false for 0.5 and for integers past int64 */
    int64_t integer;
    double real;
} td_number;

/* Reads all of `text` as a decimal number, or as true, false, nan, inf or infinity in any case.
 * The locale plays no part. */
bool td_number_parse(const char *text, size_t length, td_number *number);

td_number td_number_of_integer(int64_t value);
td_number td_number_of_real(double value);

/* Elements may have any alignment. Storing cuts off a fraction for an integer dtype, and fails
 * if what is left is outside its range. */
td_number td_number_load(td_dtype dtype, const void *element);
bool td_number_store(td_number number, td_dtype dtype, void *element);

/* Converts `count` elements, which `is_unsigned` says have no sign bit, and which are whole blocks
 * of both dtypes. Floats round to nearest, and whatever is not zero is true. `out` may be `in`
 * unless the elements grow. Fails with TD_INVALID on a value that is out of range. */
td_status td_elements_convert(const void *in, td_dtype from, bool is_unsigned, void *out,
                              td_dtype to, size_t count, td_error *err);
