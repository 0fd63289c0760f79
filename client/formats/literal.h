/* Numbers and nested lists, as they are typed on the command line. */
#pragma once

#include <stdbool.h>

#include "client/formats/array.h"
#include "common/scanner.h"

typedef enum td_literal_kind {
    TD_LITERAL_NONE,   /* some other word: a string, a reference, a path, a flag */
    TD_LITERAL_NULL,   /* null, None */
    TD_LITERAL_SCALAR, /* 3, -1, .5, 1e-3, true, False, nan, -inf, NaN, Infinity */
    TD_LITERAL_LIST,   /* whatever starts with '[', well formed or not */
} td_literal_kind;

td_literal_kind td_literal_classify(const char *text);

/* Parses a scalar, which gives a 0-d array, or a list. The caller clears `*array`.
 *
 * With TD_NO_DTYPE nothing is lost: the result is bool, int64 or float64, whichever holds all the
 * values, and `[]` is float64. An integer past int64 is then an error, unless a float stands
 * beside it. With a dtype, each value converts directly to it, and one that an integer dtype
 * cannot hold exactly is an error. Errors are TD_INVALID (TD_LIMIT for too many dimensions) and
 * say where; a ragged list is one. */
td_status td_literal_parse(const char *text, td_dtype dtype, td_array *array, td_error *err);

/* The same as a tensor: with TD_NO_DTYPE, floats become float32, as in PyTorch. */
td_status td_literal_parse_tensor(const char *text, td_dtype dtype, td_array *array, td_error *err);

/* Reads a number or nested lists of them. The dtypes are those of td_values. */
td_status td_scan_array(td_scanner *scanner, td_dtype dtype, td_dtype float_dtype, td_array *array,
                        td_error *err);
