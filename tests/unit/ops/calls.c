#include "tests/unit/ops/calls.h"

#include <inttypes.h>
#include <math.h>

#include "daemon/ops/basic.h"
#include "daemon/ops/cpu/elements.h"
#include "tests/unit/ops/words.h"

td_runtime *test_runtime;
td_device test_device;

const char *test_cuda_module(void)
{
    return getenv("TENSORD_TEST_DEVICE") ? getenv("TENSORD_CUDA_MODULE") : NULL;
}

static void start_runtime(void)
{
    td_error err;
    td_runtime_options options = {2, TEST_MEMORY, TEST_MEMORY, TEST_MEMORY, test_cuda_module()};
    const char *device = getenv("TENSORD_TEST_DEVICE");
    ASSERT_OK(td_runtime_new(&options, &test_runtime, &err));
    ASSERT_OK(td_device_find(test_runtime, device ? device : "cpu", &test_device, &err));
}

static void stop_runtime(void)
{
    ck_assert_uint_eq(td_runtime_tensor_bytes(test_runtime), 0);
    td_runtime_free(test_runtime);
}

TCase *test_case_new(const char *name)
{
    TCase *tests = tcase_create(name);
    tcase_set_tags(tests, name); /* for CK_EXCLUDE_TAGS */
    tcase_add_checked_fixture(tests, start_runtime, stop_runtime);
    return tests;
}

double element_at(const td_tensor *tensor, int64_t position)
{
    return td_load_number(element_address(tensor, position), tensor->dtype).real;
}

double tolerance_of(td_dtype dtype)
{
    if (!td_dtype_is_floating(dtype))
        return 0;
    if (dtype != td_compute_dtype(dtype))
        return ldexp(4.1, -td_traits(dtype)->digits);
    return dtype == TD_FLOAT64 ? 1e-12 : 2e-6;
}

static td_status run(const char *call, arguments *a, td_value *results, td_tape **tape,
                     td_error *err)
{
    TD_AUTO_FREE char *op = td_format("%.*s", (int)strcspn(call, " "), call);
    *a = (arguments){TD_FLOAT32, .device = test_device};
    arguments_read(a, test_runtime, call + strlen(op));
    return arguments_call(a, test_runtime, op, results, tape, err);
}

static void must_run(const char *call, arguments *a, td_value *results, td_tape **tape)
{
    td_error err;
    ck_assert_msg(run(call, a, results, tape, &err) == TD_OK, "%.200s: %s", call, err.message);
}

static void compare(const char *call, const td_tensor *got, const td_value *expected)
{
    const td_tensor *want = expected->kind == TD_VALUE_TENSOR ? expected->tensor : NULL;
    ck_assert_msg(!got == !want, "%.200s: a tensor is %s", call, got ? "unexpected" : "missing");
    if (!got || !want)
        return;
    ck_assert_msg(got->dtype == want->dtype && td_tensor_same_shape(got, want),
                  "%.200s: gives %s %s, not %s %s", call, td_dtype_name(got->dtype), TD_SHAPE(got),
                  td_dtype_name(want->dtype), TD_SHAPE(want));
    for (int64_t i = 0; i < got->count; i++) {
        double a = element_at(got, i);
        double b = element_at(want, i);
        bool same = memcmp(element_address(got, i), element_address(want, i),
                           td_dtype_size(got->dtype)) == 0;
        bool close = td_dtype_is_floating(got->dtype) && isfinite(b) &&
                     fabs(a - b) <= tolerance_of(got->dtype) * (1 + fabs(b));
        if (!same && !close && !(isnan(a) && isnan(b)))
            ck_abort_msg("%.200s: value %" PRId64 " is %.17g, not %.17g", call, i, a, b);
    }
}

static td_value read_expected(const char *call, const char *text, size_t count)
{
    arguments expected = {TD_FLOAT32};
    arguments_read(&expected, test_runtime, text);
    ck_assert_msg(expected.list.count == count, "%.200s: gives %zu tensors, not %zu", call, count,
                  expected.list.count);
    return expected.list;
}

static void finish(arguments *a, td_value *results, td_tape *tape)
{
    td_value_clear(&a->list);
    td_value_clear(results);
    td_tape_free(tape);
}

void expect_results(const char *call, const char *results)
{
    arguments a;
    td_value got;
    td_tape *tape;
    must_run(call, &a, &got, &tape);
    td_value want = read_expected(call, results, got.count);
    for (size_t i = 0; i < got.count; i++)
        compare(call, got.items[i].tensor, &want.items[i]);
    td_value_clear(&want);
    finish(&a, &got, tape);
}

void expect_gradients(const char *call, const char *gradients)
{
    arguments a;
    td_value results;
    td_tape *tape;
    td_error err;
    must_run(call, &a, &results, &tape);
    TD_AUTO_FREE td_tensor **seeds = TD_NEW_ARRAY(td_tensor *, results.count);
    td_tensor *got[MAX_VARIABLES] = {0};
    ASSERT_OK(td_basic_full_like(test_runtime, results.items[0].tensor, 1, &seeds[0], &err));
    if (tape)
        ASSERT_OK(arguments_backward(&a, test_runtime, tape, seeds, got, &err));
    td_value want = read_expected(call, gradients, a.variable_count);
    for (size_t i = 0; i < a.variable_count; i++) {
        compare(call, got[i], &want.items[i]);
        td_tensor_unref(got[i]);
    }
    td_tensor_unref(seeds[0]);
    td_value_clear(&want);
    finish(&a, &results, tape);
}

void expect_error(const char *call, td_status status, const char *words)
{
    arguments a;
    td_value results = {0};
    td_tape *tape = NULL;
    td_error err;
    td_status got = run(call, &a, &results, &tape, &err);
    ck_assert_msg(got == status && strstr(err.message, words), "%.200s: %s (%s), not %s with '%s'",
                  call, td_status_name(got), got ? err.message : "", td_status_name(status), words);
    finish(&a, &results, tape);
}

td_tensor *run_call(const char *call)
{
    arguments a;
    td_value results;
    td_tape *tape;
    must_run(call, &a, &results, &tape);
    td_tensor *first = td_tensor_ref(results.items[0].tensor);
    finish(&a, &results, tape);
    return first;
}

TCase *test_suite_add(SRunner *runner, const char *name)
{
    Suite *suite = suite_create(name);
    TCase *tests = test_case_new(name);
    suite_add_tcase(suite, tests);
    srunner_add_suite(runner, suite);
    return tests;
}
