/* Collects the numbers of a text into an array, whose dtype may be known only at the end. */
#pragma once

#include "client/formats/array.h"
#include "client/formats/number.h"
#include "common/excerpt.h"

/* Set the first three fields and zero the rest. */
typedef struct td_values {
    td_dtype dtype;       /* TD_NO_DTYPE, to choose bool, int64 or `float_dtype` by the values */
    td_dtype float_dtype; /* float32 or float64 */
    bool from_file;       /* float32 is then not chosen if it would change a value by 1 or more */

    /* The value that rules float32 out. It is the first one that float64 would change too, if there
     * is one. Its text is borrowed. */
    struct {
        const char *text;
        size_t length;
        bool fits_float64;
    } rounded;

    td_number_kind widest;
    bool has_huge;   /* an integer past int64, which only a float beside it excuses */
    td_excerpt huge; /* the first of them, as it was written */
    char *elements;  /* of `dtype`; or of int64, until a float or a huge integer makes it float64 */
    size_t count, capacity;
} td_values;

void td_values_clear(td_values *values);

/* `text` is how the number was written, for the message if `dtype` cannot hold it exactly. */
td_status td_values_add(td_values *values, td_number number, const char *text, size_t length,
                        td_error *err);

/* Moves the values into `array`, whose rank and shape the caller has set to match their count.
 * If that fails because of `rounded`, its text stays set, so that the caller can say where it is.
 */
td_status td_values_finish(td_values *values, td_array *array, td_error *err);
