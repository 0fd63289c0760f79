/* What must hold for any input, beyond what the sanitizers watch. Each check aborts if it fails. */
#pragma once

#include "client/formats/array.h"
#include "tests/fuzz/target.h"

/* A refusal has a code for bad input, and is one line of UTF-8 that starts with `prefix`. */
void td_fuzz_check_error(td_status status, const td_error *err, const char *prefix);

/* An array has the bytes that its shape says, and reads back the same from its printed form. */
void td_fuzz_check_array(const td_array *array);
