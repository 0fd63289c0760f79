/* Arguments, flat as on the wire: a list or a map is followed by its items. */
#pragma once

#include "client/lib/failure.h"
#include "common/pool.h"
#include "proto/tensord.pb-c.h"

/* The wire's value, but for what only a request can number or name. */
typedef struct td_argument {
    Td__Value wire;
    const tensord_input *input; /* of a tensor or a literal */
    tensord_ref *ref;           /* of a stored tensor or a reference */
} td_argument;

struct tensord_args {
    td_argument *items;
    size_t count;
    size_t capacity;
    size_t outermost;               /* the number of values that are in no list or map */
    size_t open[TENSORD_MAX_DEPTH]; /* indices of the lists and maps that await their end */
    size_t depth;
    td_failure *failure; /* the first */
    td_pool pool;
};

/* Checks a caller's tensor, and gives its size. */
td_status td_input_check(const tensord_input *input, uint64_t *bytes, td_error *err);
