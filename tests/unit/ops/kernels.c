/* Kernels at sizes that cross blocks, segments and threads, against plain loops. */
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "common/half.h"
#include "daemon/ops/cpu/cache.h"
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cpu/loops.h"
#include "tests/unit/ops/calls.h"
#include "tests/unit/ops/words.h"

static td_error err;

static const int64_t shapes[][3] = {
    {1, 1, 70001}, {4100, 1, 17}, {3, 5, 1100}, {70, 3, 130},
    {9000, 2, 3},  {40, 33, 2},   {300, 2, 9},
};

/* Small whole numbers, so that sums are exact in any order. */
static td_tensor *patterned(td_scope *s, td_dtype dtype, const int64_t *shape, bool strided)
{
    td_tensor *x = strided ? td_scope_take(s, strided_new(s->runtime, dtype, 3, shape))
                           : td_new(s, dtype, 3, shape, TD_HOST);
    for (int64_t i = 0; i < x->count; i++) {
        td_arg value = td_int(i * i % 1009 % 201 - 100);
        td_store_number(element_address(x, i), dtype, &value);
    }
    return x;
}

static double *values_of(const td_tensor *x)
{
    double *values = TD_NEW_ARRAY(double, (size_t)x->count);
    for (int64_t i = 0; i < x->count; i++)
        values[i] = element_at(x, i);
    return values;
}

static void expect_values(td_scope *s, const char *what, const td_tensor *got, const double *want)
{
    ASSERT_OK(s->status);
    for (int64_t i = 0; i < got->count; i++)
        if (element_at(got, i) != want[i])
            ck_abort_msg("%s %s: value %" PRId64 " is %g, not %g", what, TD_SHAPE(got), i,
                         element_at(got, i), want[i]);
}

static void check_reductions(td_scope *s, td_tensor *x, const double *values, unsigned mask)
{
    int64_t dims[3];
    size_t count = 0;
    for (int d = 0; d < 3; d++)
        if (mask >> d & 1)
            dims[count++] = d;
    TD_AUTO_FREE double *sums = TD_NEW_ARRAY(double, (size_t)x->count);
    TD_AUTO_FREE double *sizes = TD_NEW_ARRAY(double, (size_t)x->count);
    TD_AUTO_FREE double *greatest = TD_NEW_ARRAY(double, (size_t)x->count);
    TD_AUTO_FREE double *positions = TD_NEW_ARRAY(double, (size_t)x->count);
    TD_AUTO_FREE double *running = TD_NEW_ARRAY(double, (size_t)x->count);
    for (int64_t i = 0; i < x->count; i++) {
        int64_t index[] = {i / x->shape[2] / x->shape[1], i / x->shape[2] % x->shape[1],
                           i % x->shape[2]};
        int64_t at[2] = {0}; /* among the kept dimensions, and among the reduced */
        for (int d = 0; d < 3; d++)
            at[mask >> d & 1] = at[mask >> d & 1] * x->shape[d] + index[d];
        running[i] = sums[at[0]] += values[i];
        sizes[at[0]] += fabs(values[i]);
        if (at[1] == 0 || values[i] > greatest[at[0]]) {
            greatest[at[0]] = values[i];
            positions[at[0]] = (double)at[1];
        }
    }
    expect_values(s, "sum", td_sum(s, x, td_ints(count, dims), false), sums);
    if (td_dtype_is_floating(x->dtype))
        expect_values(s, "norm", td_do(s, "norm", x, 1, td_ints(count, dims)), sizes);
    expect_values(s, "amax", td_do(s, "amax", x, td_ints(count, dims)), greatest);
    if (count == 1) {
        expect_values(s, "argmax", td_do(s, "argmax", x, dims[0]), positions);
        expect_values(s, "cumsum", td_do(s, "cumsum", x, dims[0]), running);
    }
}

START_TEST(large_tensors_match_plain_loops)
{
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_INT16, TD_FLOAT64};
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    const int64_t *shape = shapes[_i / 2];
    td_tensor *x = patterned(&s, dtypes[_i % 3], shape, _i % 2);
    TD_AUTO_FREE double *values = values_of(x);
    for (unsigned mask = 1; mask < 8; mask++)
        check_reductions(&s, x, values, mask);
    expect_values(&s, "to", td_cast(&s, x, TD_BFLOAT16), values);

    td_tensor *row = patterned(&s, TD_INT8, (int64_t[]){1, 1, shape[2]}, false);
    for (int64_t i = 0; i < x->count; i++)
        values[i] -= element_at(row, i % shape[2]);
    expect_values(&s, "sub", td_sub(&s, x, row), values);
    td_scope_close(&s);
}
END_TEST

START_TEST(long_sums_are_accurate)
{
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    td_tensor *x = td_filled(&s, td_float(0.1), TD_FLOAT32, 2, (int64_t[]){1 << 19, 32}, TD_HOST);
    ck_assert_double_eq_tol(td_item(td_do(&s, "sum", x)).real / (1 << 24), 0.1F, 2e-7);
    ck_assert_double_eq_tol(td_item(td_do(&s, "mean", x, 0)).real, 0.1F, 2e-7);
    td_tensor *ones = td_filled(&s, td_int(1), TD_BFLOAT16, 1, (int64_t[]){1 << 17}, TD_HOST);
    ck_assert_double_eq(td_item(td_do(&s, "sum", ones)).real, 1 << 17);
    ck_assert_double_eq(element_at(td_do(&s, "cumsum", ones, 0), 4095), 4096);
    ASSERT_OK(td_scope_close(&s));
}
END_TEST

START_TEST(values_depend_on_neither_threads_nor_position)
{
    double sums[3];
    for (size_t threads = 1; threads <= 3; threads++) {
        td_runtime *runtime;
        ASSERT_OK(td_runtime_new(&(td_runtime_options){threads, TEST_MEMORY, TEST_MEMORY}, &runtime,
                                 &err));
        td_scope s;
        td_scope_open(&s, runtime, &err);
        td_tensor *x =
            td_do(&s, "cumsum",
                  td_filled(&s, td_float(0.1), TD_FLOAT32, 1, (int64_t[]){300007}, TD_HOST), 0);
        td_tensor *sines = td_do(&s, "sin", x);
        sums[threads - 1] = td_item(td_do(&s, "sum", sines)).real;
        for (int64_t i = 0; i < 40; i++)
            ck_assert(td_item(td_do(&s, "sin", td_do(&s, "narrow", x, 0, i, 1))).real ==
                      element_at(sines, i));
        ASSERT_OK(td_scope_close(&s));
        td_runtime_free(runtime);
    }
    ck_assert(sums[0] == sums[1] && sums[0] == sums[2]);
}
END_TEST

START_TEST(erf_is_within_two_units_in_the_last_place)
{
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    td_tensor *x = td_new(&s, TD_FLOAT32, 1, (int64_t[]){100000}, TD_HOST);
    float *inputs = x->data;
    for (int64_t i = 0; i < x->count; i++)
        inputs[i] = (float)(i % 2 ? (double)-i / 20000 : exp((double)-i / 1500));
    const float *got = td_do(&s, "erf", x)->data;
    for (int64_t i = 0; i < x->count; i++) {
        double exact = erf(inputs[i]);
        if (!(fabs(got[i] - exact) <= 2 * ldexp(1, ilogb(exact) - 23)))
            ck_abort_msg("erf(%.9g) is %.9g, not %.9g", inputs[i], got[i], exact);
    }
    td_scope_close(&s);
}
END_TEST

/* Over all of float32, on each instruction set that this processor has. */
START_TEST(exp_is_within_one_unit_in_the_last_place)
{
    const uint64_t stride = getenv("TENSORD_THOROUGH") ? 7 : 4099;
    for (int isa = TD_ISA_BASELINE; isa <= (int)td_isa_best(); isa++) {
        td_loop *loop = td_loops_for((td_isa)isa, TD_FLOAT32)->formulas[TD_FORMULA_exp].apply;
        for (uint64_t bits = 0; bits < UINT32_MAX;) {
            float inputs[TD_LOOP_STEP] = {INFINITY, -INFINITY}, got[TD_LOOP_STEP];
            for (size_t i = bits ? 0 : 2; i < TD_LOOP_STEP; i++, bits += stride)
                memcpy(&inputs[i], &(uint32_t){(uint32_t)bits}, sizeof(float));
            loop(TD_LOOP_STEP, got, (const void *[]){inputs}, false);
            for (size_t i = 0; i < TD_LOOP_STEP; i++) {
                double exact = exp(inputs[i]);
                bool right = isnan(exact)      ? isnan(got[i])
                             : exact > FLT_MAX ? got[i] == INFINITY
                                               : fabs(got[i] - exact) <=
                                                     ldexp(1, ilogb(fmax(exact, FLT_MIN)) - 23);
                if (!right)
                    ck_abort_msg("exp(%.9g) is %.9g on set %d, not %.9g", inputs[i], got[i], isa,
                                 exact);
            }
        }
    }
}
END_TEST

START_TEST(results_that_bypass_the_cache_are_complete)
{
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    td_tensor *x = td_do(&s, "arange", (3 << 20) + 5);
    ck_assert(td_outgrows_cache(2 * td_tensor_bytes(x)));
    const int64_t *sums = td_add(&s, x, 7)->data;
    for (int64_t i = 0; i < x->count; i++)
        if (sums[i] != i + 7)
            ck_abort_msg("%" PRId64 " + 7 is not %" PRId64, i, sums[i]);
    ASSERT_OK(td_scope_close(&s));
}
END_TEST

START_TEST(every_float16_survives_a_round_trip)
{
    for (uint32_t first = 0; first < 1 << 16; first += 16) {
        uint16_t halves[16];
        uint16_t back[16];
        float floats[16];
        for (uint32_t i = 0; i < 16; i++)
            halves[i] = (uint16_t)(first + i);
        td_convert(16, floats, TD_FLOAT32, 1, halves, TD_FLOAT16, 1);
        td_convert(16, back, TD_FLOAT16, 1, floats, TD_FLOAT32, 1);
        for (size_t i = 0; i < 16; i++)
            if ((halves[i] & 0x7fff) <= 0x7c00 &&
                (back[i] != halves[i] || floats[i] != td_float16_to_float(halves[i])))
                ck_abort_msg("float16 %#x changed", halves[i]);
    }
}
END_TEST

static void compare_with_baseline(td_isa isa, td_dtype dtype, td_formula formula)
{
    static const double values[] = {0, 1, -1, 0.3, -0.7, 2, 3.5, -6, 0.01, INFINITY, NAN, 5, 0.9};
    td_block_buffer operands[TD_MAX_OPERANDS];
    const void *pointers[TD_MAX_OPERANDS];
    size_t size = td_dtype_size(dtype);
    for (size_t k = 0; k < TD_MAX_OPERANDS; k++) {
        pointers[k] = &operands[k];
        for (size_t i = 0; i < 160; i++)
            td_convert(1, operands[k].bytes + i * size, dtype, 1,
                       &values[(i + k * (i / TD_COUNT(values))) % TD_COUNT(values)], TD_FLOAT64, 1);
    }
    td_block_buffer got;
    td_block_buffer want;
    td_loops_for(isa, dtype)->formulas[formula].apply(160, &got, pointers, false);
    td_loops_for(TD_ISA_BASELINE, dtype)->formulas[formula].apply(160, &want, pointers, false);
    for (size_t i = 0; i < 160; i++) {
        double a = td_load_number(got.bytes + i * size, dtype).real;
        double b = td_load_number(want.bytes + i * size, dtype).real;
        if (a != b && !(isnan(a) && isnan(b)) &&
            !(fabs(a - b) <= 4 * tolerance_of(dtype) * (1 + fabs(b))))
            ck_abort_msg("formula %d in %s gives %g on set %d, but %g on the baseline", formula,
                         td_dtype_name(dtype), a, isa, b);
    }
}

/* It covers the sets that this processor has. */
START_TEST(instruction_sets_agree)
{
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT64, TD_INT64};
    for (int isa = TD_ISA_BASELINE; isa <= (int)td_isa_best(); isa++)
        for (size_t d = 0; d < TD_COUNT(dtypes); d++)
            for (int formula = 0; formula < TD_FORMULA_END; formula++)
                if (td_loops_for(TD_ISA_BASELINE, dtypes[d])->formulas[formula].apply)
                    compare_with_baseline((td_isa)isa, dtypes[d], (td_formula)formula);
}
END_TEST

void td_test_suites(SRunner *runner)
{
    TCase *tests = test_suite_add(runner, "kernels");
    tcase_add_loop_test(tests, large_tensors_match_plain_loops, 0, 2 * TD_COUNT(shapes));
    tcase_add_test(tests, long_sums_are_accurate);
    tcase_add_test(tests, values_depend_on_neither_threads_nor_position);
    tcase_add_test(tests, erf_is_within_two_units_in_the_last_place);
    tcase_add_test(tests, exp_is_within_one_unit_in_the_last_place);
    tcase_add_test(tests, results_that_bypass_the_cache_are_complete);
    tcase_add_test(tests, every_float16_survives_a_round_trip);
    tcase_add_test(tests, instruction_sets_agree);
}
