/* The instructions that are not ops: sizes, arithmetic on plain numbers, and checks.
 * proto/program.proto lists them. Any thread. */
#pragma once

#include "daemon/ops/value.h"

typedef struct td_builtin td_builtin;

/* NULL if there is none of that name. */
const td_builtin *td_builtin_find(const char *name);

bool td_builtin_fits(const td_builtin *builtin, size_t arguments, size_t results);

/* `*result` borrows any tensor from the arguments, and has its `variable`. */
td_status td_builtin_run(const td_builtin *builtin, td_runtime *runtime, const td_value *arguments,
                         td_value *result, td_error *err);

/* The kind of a plain number whose type an input calls so, or TD_VALUE_NONE. */
td_value_kind td_number_kind(const char *type);

/* Whether it is a number other than zero. */
bool td_value_is_true(const td_value *value);
