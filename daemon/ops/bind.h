/* Matching arguments to an op's parameters, as Python would. */
#pragma once

#include "daemon/ops/registry.h"

/* Picks the overload, and fills `bound` with one argument of the right type for each parameter.
 * Literals stay literals. Unless `dtype` is TD_NO_DTYPE, bare numbers that are not beside a tensor
 * become literals too. Returns NULL, having failed the scope, if no overload fits. */
const td_schema *td_bind(td_scope *s, const td_op_entry *entry, size_t count, const td_arg *args,
                         td_dtype dtype, td_arg bound[TD_MAX_PARAMETERS]);

/* Why arguments do not fit an overload. */
typedef struct td_mismatch {
    enum {
        TD_TOO_MANY,
        TD_UNKNOWN_KEY,
        TD_REPEATED,
        TD_WRONG_TYPE,
        TD_MISSING,
    } kind;
    const td_schema *schema;
    const td_parameter *parameter;
    const td_arg *arg;
    size_t progress; /* how many arguments did fit */
} td_mismatch;

/* Fails the scope with the reason and the op's signatures. */
void td_mismatch_report(td_scope *s, const td_op_entry *entry, const td_mismatch *mismatch);
