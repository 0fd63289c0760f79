/* Schemas, such as "(Tensor input, int[]? dim=None, *, dtype? dtype=None) -> Tensor".
 *
 *   Tensor                  also a literal or a bare number
 *   LongTensor, BoolTensor  the same, but a literal keeps its dtype whatever the call's `dtype`
 *   Tensor|Scalar           the same, but a bare number stays weak in dtype promotion
 *   Tensor[]                a list, or one tensor as a list of one
 *   Tensor?[]               indices: the same, but an item may be NULL, and literals are as in
 *                           LongTensor; only for compositions
 *   Scalar                  a bool, an int or a float, which keeps its kind
 *   int, float, bool, str, dtype, Device
 *   int[], float[]          a list, or one number as a list of one
 *   int[2]                  none or that many; a single one is repeated
 *   int?[2]                 the same, but an item may be null, which gives TD_ARG_SOME_INTS
 *   int..., Tensor...       a list, or all the remaining positional arguments
 *
 * `?` allows none, and parameters after `*` are given only by keyword. A default is None, True,
 * False, a number, 'text' or []. The result is "Tensor", "(Tensor a, Tensor b)" or "Tensor[]". */
#pragma once

#include "daemon/ops/op.h"

typedef enum td_type {
    TD_TYPE_TENSOR,
    TD_TYPE_LONG_TENSOR,
    TD_TYPE_BOOL_TENSOR,
    TD_TYPE_OPERAND,
    TD_TYPE_TENSORS,
    TD_TYPE_SCALAR,
    TD_TYPE_INT,
    TD_TYPE_FLOAT,
    TD_TYPE_BOOL,
    TD_TYPE_STRING,
    TD_TYPE_DTYPE,
    TD_TYPE_DEVICE,
    TD_TYPE_INTS,
    TD_TYPE_FLOATS,
} td_type;

typedef struct td_parameter {
    const char *name;
    td_type type;
    size_t length; /* of `int[N]`, else 0 */
    bool optional, optional_items, variadic, has_default;
    td_arg fallback;
} td_parameter;

typedef struct td_schema {
    const td_op *op;
    td_parameter *parameters;
    size_t count, positional;
    size_t result_count; /* 0 for a list */
    char *words;         /* holds the names and strings */
} td_schema;

/* Aborts on a malformed schema, which is a fault in the program. */
void td_schema_parse(const td_op *op, td_schema *schema);
void td_schema_clear(td_schema *schema);

static inline bool td_type_has_tensors(td_type type)
{
    return type <= TD_TYPE_TENSORS;
}
