/* The harness that every op goes through, with the samples of its descriptors. The runs on
 * `test_device` are compared with one in float64 on the host. */
#include <inttypes.h>
#include <math.h>

#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/registry.h"
#include "daemon/tensor/gpu.h"
#include "tests/unit/ops/calls.h"
#include "tests/unit/ops/words.h"

typedef struct sample {
    const td_op *op;
    const char *text;
    bool differentiable;
} sample;

/* One run of a sample, forward and backward. */
typedef struct trial {
    arguments in;
    td_value results;
    td_tape *tape;
    td_tensor **seeds;
    td_tensor *gradients[MAX_VARIABLES];
    td_error err;
} trial;

#define FAIL(c, t, format, ...)                                                                   \
    ck_abort_msg("%s %s (%s%s): " format, (c)->op->name, (c)->text, td_dtype_name((t)->in.dtype), \
                 (t)->in.strided ? ", strided" : "", __VA_ARGS__)

static void trial_open(trial *t, const sample *c, arguments settings)
{
    *t = (trial){settings};
    arguments_read(&t->in, test_runtime, c->text);
}

static void trial_forget(trial *t)
{
    for (size_t i = 0; t->seeds && i < t->results.count; i++)
        td_tensor_unref(t->seeds[i]);
    free((void *)TD_TAKE(t->seeds));
    for (size_t i = 0; i < MAX_VARIABLES; i++)
        td_tensor_unref(TD_TAKE(t->gradients[i]));
    td_value_clear(&t->results);
    td_tape_free(TD_TAKE(t->tape));
}

static void trial_close(trial *t)
{
    trial_forget(t);
    td_value_clear(&t->in.list);
}

static td_status forward(trial *t, const sample *c)
{
    trial_forget(t);
    return arguments_call(&t->in, test_runtime, c->op->name, &t->results, &t->tape, &t->err);
}

/* Uneven weights, so that a gradient sent to the wrong element shows. */
static double weight(size_t result, int64_t position)
{
    return (double)((position * 7 + (int64_t)result * 3) % 11 - 4) / 4 + 0.125;
}

static void make_seeds(trial *t)
{
    t->seeds = TD_NEW_ARRAY(td_tensor *, t->results.count);
    for (size_t r = 0; r < t->results.count; r++) {
        const td_tensor *like = t->results.items[r].tensor;
        if (!t->results.items[r].variable)
            continue;
        if (t->in.strided)
            t->seeds[r] = strided_new(test_runtime, like->dtype, like->rank, like->shape);
        else
            ck_assert(td_tensor_new(test_runtime, like->dtype, (size_t)like->rank, like->shape,
                                    TD_HOST, &t->seeds[r], &t->err) == TD_OK);
        for (int64_t i = 0; i < like->count; i++) {
            td_arg value = td_float(weight(r, i));
            td_store_number(element_address(t->seeds[r], i), like->dtype, &value);
        }
    }
}

static td_status run_backward(trial *t)
{
    return arguments_backward(&t->in, test_runtime, t->tape, t->seeds, t->gradients, &t->err);
}

static void must_succeed(trial *t, const sample *c)
{
    if (forward(t, c) != TD_OK)
        FAIL(c, t, "%s", t->err.message);
    make_seeds(t);
    if (t->tape && !c->differentiable)
        FAIL(c, t, "%s", "it has a gradient, but is not described as differentiable");
    if (t->tape && run_backward(t) != TD_OK)
        FAIL(c, t, "%s", t->err.message);
    for (size_t v = 0; v < t->in.variable_count; v++)
        if (t->gradients[v] && (t->gradients[v]->dtype != t->in.variables[v]->dtype ||
                                !td_tensor_same_shape(t->gradients[v], t->in.variables[v])))
            FAIL(c, t, "gradient %zu is unlike its input", v);
}

static double weighted_sum(trial *t, const sample *c)
{
    if (forward(t, c) != TD_OK)
        FAIL(c, t, "%s", t->err.message);
    double sum = 0;
    for (size_t r = 0; r < t->results.count; r++) {
        const td_tensor *result = t->results.items[r].tensor;
        for (int64_t i = 0; i < result->count && td_dtype_is_floating(result->dtype); i++)
            sum += isfinite(element_at(result, i)) ? weight(r, i) * element_at(result, i) : 0;
    }
    return sum;
}

/* A result in a narrower dtype would drown a small step in its rounding. */
static bool is_precise(const trial *t)
{
    for (size_t r = 0; r < t->results.count; r++)
        if (t->results.items[r].variable && t->results.items[r].tensor->dtype != TD_FLOAT64)
            return false;
    return true;
}

static void check_differences(const sample *c, const trial *exact)
{
    const double step = 1e-6;
    trial t;
    trial_open(&t, c, (arguments){TD_FLOAT64});
    for (size_t v = 0; v < t.in.variable_count; v++)
        for (int64_t i = 0; i < t.in.variables[v]->count && t.in.variables[v]->dtype == TD_FLOAT64;
             i++) {
            double *x = element_address(t.in.variables[v], i);
            double middle = *x;
            *x = middle + step;
            double above = weighted_sum(&t, c);
            *x = middle - step;
            double slope = (above - weighted_sum(&t, c)) / (2 * step);
            *x = middle;
            double got = exact->gradients[v] ? element_at(exact->gradients[v], i) : 0;
            if (!(fabs(got - slope) <= 1e-5 * (1 + fabs(slope))))
                FAIL(c, &t, "gradient %zu at %" PRId64 " is %.9g, but differences give %.9g", v, i,
                     got, slope);
        }
    trial_close(&t);
}

static double largest_finite(const td_tensor *tensor)
{
    double largest = 0;
    for (int64_t i = 0; i < tensor->count; i++)
        largest =
            isfinite(element_at(tensor, i)) ? fmax(largest, fabs(element_at(tensor, i))) : largest;
    return largest;
}

static void compare(const sample *c, const trial *t, const char *what, const td_tensor *got,
                    const td_tensor *want)
{
    if (!got != !want || (got && !td_tensor_same_shape(got, want)))
        FAIL(c, t, "the shape of a %s differs from float64's", what);
    if (!got || !want || (c->op->random && t->in.dtype != TD_FLOAT64))
        return;
    double tolerance = 4 * fmax(tolerance_of(t->in.dtype), tolerance_of(got->dtype));
    tolerance *= td_dtype_is_floating(got->dtype) ? 1 + largest_finite(want) : 0;
    for (int64_t i = 0; i < got->count; i++) {
        /* Rounding the expected value the same way allows for integers that wrap. */
        _Alignas(8) char rounded[8];
        td_convert(1, rounded, got->dtype, 1, element_address(want, i), want->dtype, 1);
        double a = element_at(got, i);
        double b = td_load_number(rounded, got->dtype).real;
        if (a != b && !(fabs(a - b) <= tolerance) && !(isnan(a) && isnan(b)))
            FAIL(c, t, "%s value %" PRId64 " is %.9g, but float64 gives %.9g", what, i, a, b);
    }
}

static void compare_results(const sample *c, const trial *t, const trial *exact)
{
    if (t->results.count != exact->results.count)
        FAIL(c, t, "it has %zu results", t->results.count);
    for (size_t r = 0; r < t->results.count; r++)
        compare(c, t, "result", t->results.items[r].tensor, exact->results.items[r].tensor);
}

static void check_floating(const sample *c, const trial *exact, td_dtype dtype, bool strided)
{
    trial t;
    trial_open(&t, c, (arguments){dtype, .strided = strided, .device = test_device});
    must_succeed(&t, c);
    compare_results(c, &t, exact);
    for (size_t v = 0; v < t.in.variable_count; v++)
        compare(c, &t, "gradient", t.gradients[v], exact->gradients[v]);
    trial_close(&t);
}

/* An op may refuse integers, but with a proper error. Arithmetic on bools has rules of its own. */
static void check_whole(const sample *c)
{
    trial exact;
    trial_open(&exact, c, (arguments){TD_FLOAT64, .whole = true});
    bool comparable = forward(&exact, c) == TD_OK;
    for (int dtype = TD_NO_DTYPE + 1; dtype < TD_DTYPE_END; dtype++) {
        if (td_compute_dtype(dtype) != TD_INT64)
            continue;
        trial t;
        trial_open(&t, c,
                   (arguments){(td_dtype)dtype, .whole = true, .strided = dtype % 2 == 0,
                               .device = test_device});
        td_status status = forward(&t, c);
        if (status != TD_OK && status != TD_INVALID && status != TD_UNSUPPORTED)
            FAIL(c, &t, "%s", t.err.message);
        if (status == TD_OK && comparable && td_traits(dtype)->kind == TD_KIND_SIGNED)
            compare_results(c, &t, &exact);
        trial_close(&t);
    }
    trial_close(&exact);
}

/* Runs a pass with ever more memory until it succeeds, so that its allocations fail in turn. */
static void starve(const sample *c, trial *t, bool backward)
{
    td_status status = TD_LIMIT;
    for (uint64_t spare = 0; status == TD_LIMIT; spare += 4 + spare / 8) {
        uint64_t used = test_device.type == TD_CPU ? td_runtime_tensor_bytes(test_runtime)
                                                   : td_gpu_tensor_bytes(test_runtime, test_device);
        int64_t bytes = (int64_t)(TEST_MEMORY - used - spare);
        TD_AUTO_TENSOR td_tensor *ballast = NULL;
        if (td_tensor_reserve(test_runtime, TD_UINT8, 1, &bytes, test_device, &ballast, &t->err) !=
            TD_OK)
            break;
        status = backward ? run_backward(t) : forward(t, c);
    }
    if (status != TD_OK)
        FAIL(c, t, "short of memory: %s", t->err.message);
}

static void check_starved(const sample *c, const trial *exact)
{
    trial t;
    trial_open(&t, c, (arguments){TD_FLOAT16, .strided = true, .device = test_device});
    starve(c, &t, false);
    compare_results(c, &t, exact);
    make_seeds(&t);
    if (t.tape)
        starve(c, &t, true);
    trial_close(&t);
}

/* Returns whether it had a gradient. */
static bool check_sample(const sample *c)
{
    trial exact;
    trial_open(&exact, c, (arguments){TD_FLOAT64});
    must_succeed(&exact, c);
    if (c->differentiable && is_precise(&exact))
        check_differences(c, &exact);
    for (td_dtype dtype = TD_FLOAT32; dtype < TD_DTYPE_END; dtype++) {
        if (!td_dtype_is_floating(dtype))
            continue;
        check_floating(c, &exact, dtype, false);
        check_floating(c, &exact, dtype, true);
    }
    check_whole(c);
    check_starved(c, &exact);
    bool had_gradient = exact.tape != NULL;
    trial_close(&exact);
    if (td_runtime_tensor_bytes(test_runtime) != 0)
        ck_abort_msg("%s %s leaks tensor bytes", c->op->name, c->text);
    return had_gradient;
}

START_TEST(samples_pass)
{
    td_op_summary summary;
    ck_assert(td_op_describe(test_runtime, (size_t)_i, &summary));
    const td_op_entry *entry = td_registry_find(td_registry_of(test_runtime), summary.name);
    ck_assert_msg(entry->op->samples, "%s has no samples", entry->name);
    bool had_gradient = false;
    for (const td_op *op = entry->op; op < entry->op + entry->overload_count; op++) {
        TD_AUTO_FREE char *samples = td_strdup(op->samples);
        for (char *rest = samples; rest;) {
            const char *text = strsep(&rest, ";");
            had_gradient |= check_sample(&(sample){op, text, summary.differentiable});
        }
    }
    ck_assert_msg(had_gradient == summary.differentiable,
                  "no sample of %s has a gradient: add one, or mark the op constant", entry->name);
}
END_TEST

START_TEST(every_kernel_exists_for_every_device)
{
    const td_registry *registry = td_registry_of(test_runtime);
    for (const td_op_entry *entry = registry->entries; entry < registry->entries + registry->count;
         entry++)
        for (const td_op *op = entry->op; op < entry->op + entry->overload_count; op++)
            ck_assert_msg(!op->kernel[TD_CPU] == !op->kernel[TD_CUDA], "%s lacks a kernel",
                          op->name);
}
END_TEST

void td_test_suites(SRunner *runner)
{
    Suite *suite = suite_create("samples");
    td_error err;
    td_runtime *runtime;
    if (td_runtime_new(&(td_runtime_options){1}, &runtime, &err) != TD_OK)
        return;
    td_op_summary summary;
    for (int i = 0; td_op_describe(runtime, (size_t)i, &summary); i++) {
        TCase *tests = test_case_new(summary.name);
        tcase_add_loop_test(tests, samples_pass, i, i + 1);
        suite_add_tcase(suite, tests);
    }
    td_runtime_free(runtime);
    srunner_add_suite(runner, suite);
    tcase_add_test(test_suite_add(runner, "devices"), every_kernel_exists_for_every_device);
}
