/* Calls written as text, for tests of ops: "add [1,2] int8:[3,4] alpha=2".
 *
 * Words are those of samples (docs/extending.md). Besides, `DTYPE:LITERAL` is a tensor, and a
 * floating one is a variable, unless it starts with `!`. `~DTYPE:LITERAL` is not contiguous, and
 * `DTYPE:SHAPE{VALUES}` gives the values flat. With `{?}` its memory is left untouched, and with
 * `{*}` it is one zero, broadcast. Tensors and nulls joined by commas are a list. */
#pragma once

#include "daemon/ops/call.h"
#include "tests/unit/main.h"

/* A test case whose tests have `test_runtime`, and fail if they leave a tensor byte behind. */
extern td_runtime *test_runtime;
extern td_device test_device; /* of calls written as text: $TENSORD_TEST_DEVICE, or the host */
const char *test_cuda_module(void); /* NULL unless a device is named */
TCase *test_case_new(const char *name);

/* Checks the results, such as "int64:[4,6] float32:0.5". "float32:[0,3]{}" is empty, of that shape.
 * Floats may differ by a few roundings. */
void expect_results(const char *call, const char *results);

/* Checks the gradient of the first result's sum for each variable; "null" stands for none. */
void expect_gradients(const char *call, const char *gradients);

void expect_error(const char *call, td_status status, const char *words);

/* Runs a call that must succeed, and gives its first result. */
td_tensor *run_call(const char *call);

/* The element at a row-major position. */
double element_at(const td_tensor *tensor, int64_t position);

/* The difference from an exact result, relative to 1 + its size, that a dtype explains. */
double tolerance_of(td_dtype dtype);

/* The memory limit of `test_runtime`. */
#define TEST_MEMORY (UINT64_C(1) << 30)

/* Adds a suite that has one test case, for the caller to fill. */
TCase *test_suite_add(SRunner *runner, const char *name);
