/* The arguments and results of calls: plain values, tensors, and lists and maps of them. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/tensor/tensor.h"

typedef enum td_value_kind {
    TD_VALUE_NONE,
    TD_VALUE_BOOL,
    TD_VALUE_INT,
    TD_VALUE_FLOAT,
    TD_VALUE_STRING,
    TD_VALUE_TENSOR,
    /* Nested lists of numbers, held as a contiguous CPU tensor of int64, float64 or bool. The
     * schema decides whether it becomes a tensor or a list of sizes. */
    TD_VALUE_LITERAL,
    /* A reference itself, as the text "WORKER:KEY" in `string`. No op takes one. */
    TD_VALUE_REFERENCE,
    TD_VALUE_LIST,
    TD_VALUE_MAP, /* a list whose items all have keys */
} td_value_kind;

/* A value owns its key, string, items and one reference to its tensor. Zeroed, it is `none`.
 * Whoever builds one from outside input bounds its depth by TD_MAX_VALUE_DEPTH. */
typedef struct td_value {
    td_value_kind kind;
    /* For a tensor that requires grad: its number among the call's differentiable inputs,
     * counted from 1. It is 0 for a constant. */
    uint32_t variable;
    char *key; /* the keyword or map key, or NULL */
    union {
        bool boolean;
        int64_t integer;
        double real;
        char *string;
        td_tensor *tensor;
        struct {
            struct td_value *items;
            size_t count;
        };
    };
} td_value;

static inline bool td_value_has_items(const td_value *value)
{
    return value->kind == TD_VALUE_LIST || value->kind == TD_VALUE_MAP;
}

/* Frees what the value owns, and leaves `none`. */
void td_value_clear(td_value *value);

/* A deep copy that shares the tensors. */
td_value td_value_copy(const td_value *value);
