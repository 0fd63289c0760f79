/* Products with 16-bit and quantized matrices, against float64. */
#include "daemon/ops/layers/narrow.h"

#include <math.h>
#include <string.h>

#include "daemon/ops/compose.h"
#include "tests/unit/ops/calls.h"
#include "tests/unit/ops/narrow_reference.h"

START_TEST(every_instruction_set_is_right)
{
    const narrow_sizes *sizes = &awkward_sizes[_i / TD_COUNT(narrow_dtypes)];
    td_dtype dtype = narrow_dtypes[_i % TD_COUNT(narrow_dtypes)];
    for (int way = 0; way < NARROW_WAYS; way++) {
        narrow_case c = narrow_case_new(dtype, *sizes, way);
        for (td_isa isa = TD_ISA_BASELINE; isa <= td_isa_best(); isa++) {
            /* AMX and VNNI keep fewer bits than float32. */
            double most = isa < TD_ISA_AVX512      ? 0x1p-19
                          : c.p.rows > TD_FEW_ROWS ? 0x3p-16
                                                   : 0x1p-17;
            double error = narrow_case_error(&c, test_runtime, isa);
            ck_assert_msg(error < most, "%s, way %d, set %d: error %g", td_dtype_name(dtype), way,
                          (int)isa, error);
        }
        narrow_case_free(&c);
    }
}
END_TEST

static td_tensor *drawn(td_scope *s, int64_t rows, int64_t columns, int seed)
{
    return td_do(s, "randn", TD_INTS(rows, columns), TD_KEY("seed", seed));
}

static td_tensor *narrowed(td_scope *s, td_tensor *x, td_dtype dtype)
{
    td_tensor *narrow = td_new(s, dtype, x->rank, x->shape, TD_HOST);
    ck_assert_msg(!td_failed(s), "%s", s->err->message);
    td_traits(dtype)->narrow(x->count, narrow->data, x->data);
    td_traits(dtype)->widen(x->count, x->data, narrow->data);
    return narrow;
}

static td_tensor *on_device(td_scope *s, td_tensor *x)
{
    return td_move(s, x, x->dtype, test_device);
}

static void expect_close(td_scope *s, td_tensor *got, td_tensor *want, double tolerance)
{
    got = td_move(s, got, TD_FLOAT64, TD_HOST);
    want = td_move(s, want, TD_FLOAT64, TD_HOST);
    ck_assert_msg(!td_failed(s), "%s", s->err->message);
    ck_assert(td_tensor_same_shape(got, want));
    for (int64_t i = 0; i < got->count; i++) {
        double x = element_at(got, i), y = element_at(want, i);
        if (!(x == y || (isnan(x) && isnan(y)) || fabs(x - y) < tolerance * (1 + fabs(y) / 16)) ||
            isinf(x) != isinf(y))
            ck_abort_msg("element %d is %g, not %g", (int)i, x, y);
    }
}

static td_tensor *exact(td_scope *s, td_tensor *x)
{
    return td_cast(s, x, TD_FLOAT64);
}

static const int64_t row_counts[] = {1, 5, 70};

/* The backward pass multiplies by the same weight the other way round. */
START_TEST(linear_works_both_ways)
{
    td_dtype dtype = narrow_dtypes[_i % TD_COUNT(narrow_dtypes)];
    int64_t rows = row_counts[_i / TD_COUNT(narrow_dtypes)];
    td_error err;
    td_scope scope, *s = &scope;
    td_scope_open(s, test_runtime, &err);
    td_tensor *wide = drawn(s, 430, 320, 1), *weight = on_device(s, narrowed(s, wide, dtype));
    td_tensor *x = td_do(s, "t", drawn(s, 320, rows, 2)), *gradient = drawn(s, rows, 430, 3);
    td_tensor *bias = td_do(s, "flatten", drawn(s, 1, 430, 4));
    expect_close(s, td_do(s, "linear", on_device(s, x), weight, on_device(s, bias)),
                 td_do(s, "linear", exact(s, x), exact(s, wide), exact(s, bias)), 2e-3);
    expect_close(
        s, td_do(s, "matrix_product", on_device(s, gradient), weight, TD_NONE, td_bool(false)),
        td_do(s, "mm", exact(s, gradient), exact(s, wide)), 2e-3);
    td_tensor *half = narrowed(s, gradient = drawn(s, rows, 320, 5), TD_FLOAT16);
    if (dtype != TD_BFLOAT16) {
        td_tensor *result = td_do(s, "linear", on_device(s, half), weight);
        ck_assert_int_eq(result->dtype, TD_FLOAT16);
        expect_close(s, result, td_do(s, "linear", exact(s, gradient), exact(s, wide)), 2e-2);
    }
    ASSERT_OK(td_scope_close(s));
}
END_TEST

/* It has more elements than a GPU widens at a time. */
START_TEST(a_weight_is_widened_in_parts)
{
    td_error err;
    td_scope scope, *s = &scope;
    td_scope_open(s, test_runtime, &err);
    td_tensor *wide = drawn(s, 4100, 1024, 1), *weight = on_device(s, narrowed(s, wide, TD_Q8_0));
    td_tensor *x = drawn(s, 9, 1024, 2), *bias = td_do(s, "flatten", drawn(s, 1, 4100, 3));
    td_tensor *gradient = drawn(s, 9, 4100, 4);
    expect_close(s, td_do(s, "linear", on_device(s, x), weight, on_device(s, bias)),
                 td_do(s, "linear", x, wide, bias), 2e-3);
    expect_close(
        s, td_do(s, "matrix_product", on_device(s, gradient), weight, TD_NONE, td_bool(false)),
        td_do(s, "mm", gradient, wide), 2e-3);
    ASSERT_OK(td_scope_close(s));
}
END_TEST

START_TEST(views_batches_and_vectors_of_16_bits)
{
    td_error err;
    td_scope scope, *s = &scope;
    td_scope_open(s, test_runtime, &err);
    td_tensor *all = on_device(s, narrowed(s, drawn(s, 120, 90, 1), TD_FLOAT16));
    td_tensor *batch = td_do(s, "reshape", all, TD_INTS(3, 40, 90));
    td_tensor *sparse = td_view(s, all, 2, (int64_t[]){45, 40}, (int64_t[]){2, 180}, 0);
    td_tensor *row = td_do(s, "select", all, 0, 7), *column = td_do(s, "select", all, 1, 7);
    td_tensor *pairs[][2] = {
        {all, td_do(s, "t", all)},
        {td_do(s, "t", all), all},
        {all, row},
        {column, all},
        {td_do(s, "t", all), column},
        {row, row},
        {batch, td_do(s, "transpose", batch, 1, 2)},
        {batch, td_do(s, "narrow", td_do(s, "transpose", batch, 1, 2), 2, 3, 1)},
        {sparse, td_do(s, "t", sparse)},
    };
    for (size_t i = 0; i < TD_COUNT(pairs); i++)
        expect_close(s, td_do(s, "matmul", pairs[i][0], pairs[i][1]),
                     td_do(s, "matmul", exact(s, pairs[i][0]), exact(s, pairs[i][1])), 2e-2);
    td_tensor *square = td_do(s, "narrow", all, 0, 0, 90), *wide = exact(s, square);
    expect_close(s, td_do(s, "addmm", square, square, square), td_do(s, "addmm", wide, wide, wide),
                 2e-2);
    ASSERT_OK(td_scope_close(s));
}
END_TEST

/* Splitting such an element into parts, or making it an integer, would give NaN or lose it. */
START_TEST(extreme_elements_give_what_float32_does)
{
    const uint32_t extremes[] = {0x7f800000, 0xff800000, 0x7fffffff, 0xffffffff, 0x7f800001};
    td_error err;
    td_scope scope, *s = &scope;
    td_scope_open(s, test_runtime, &err);
    for (size_t i = 0; i <= TD_COUNT(extremes); i++) {
        td_tensor *x = drawn(s, _i % 2 ? 20 : 1, 128, 1), *wide = drawn(s, 40, 128, 2);
        ASSERT_OK(s->status);
        if (i < TD_COUNT(extremes))
            memcpy((float *)x->data + 100, &extremes[i], sizeof(float));
        else
            ((float *)wide->data)[100] = INFINITY;
        td_tensor *weight = narrowed(s, wide, narrow_dtypes[_i / 2]);
        expect_close(s, td_do(s, "linear", x, weight), td_do(s, "linear", x, wide), 1e-3);
    }
    ASSERT_OK(td_scope_close(s));
}
END_TEST

START_TEST(a_row_may_have_any_magnitude)
{
    const int exponents[] = {-300, -110, -78, 100}; /* the first leaves zeros */
    for (size_t i = 0; i < TD_COUNT(exponents); i++) {
        narrow_case c = narrow_case_new(narrow_dtypes[_i], (narrow_sizes){1, 9, 96}, TRANSPOSED);
        for (int64_t k = 0; k < c.p.depth; k++)
            ((float *)c.p.left)[k] = ldexpf(c.p.left[k], exponents[i]);
        for (int64_t at = 0; at < c.p.columns; at++) {
            c.want[at] = i ? ldexp(c.want[at], exponents[i]) : 0;
            c.size[at] = ldexp(c.size[at], exponents[i]);
        }
        ck_assert_double_lt(narrow_case_error(&c, test_runtime, td_isa_best()), 0x1p-17);
        narrow_case_free(&c);
    }
}
END_TEST

/* The limit leaves no room for a widened weight. */
static void multiply_on(size_t threads, td_dtype dtype, int64_t rows, float *results)
{
    td_error err;
    td_runtime *runtime = NULL;
    ASSERT_OK(td_runtime_new(&(td_runtime_options){threads, UINT64_MAX, 3 << 20}, &runtime, &err));
    td_scope scope, *s = &scope, other;
    td_scope_open(s, runtime, &err);
    td_scope_open(&other, test_runtime, &err);
    td_tensor *weight = narrowed(&other, drawn(&other, 1001, 1024, 1), dtype);
    td_tensor *y = td_do(s, "linear", drawn(s, rows, 1024, 2), weight);
    td_tensor *back = td_do(s, "matrix_product", y, weight, TD_NONE, td_bool(false));
    ASSERT_OK(s->status);
    memcpy(results, back->data, td_tensor_bytes(back));
    ASSERT_OK(td_scope_close(s));
    ASSERT_OK(td_scope_close(&other));
    td_runtime_free(runtime);
}

START_TEST(threads_change_no_bit_and_nothing_is_widened)
{
    td_dtype dtype = narrow_dtypes[_i % TD_COUNT(narrow_dtypes)];
    int64_t rows = row_counts[_i / TD_COUNT(narrow_dtypes)];
    size_t count = (size_t)rows * 1024;
    TD_AUTO_FREE float *results = TD_NEW_ARRAY(float, 2 * count);
    multiply_on(1, dtype, rows, results);
    multiply_on(3, dtype, rows, results + count);
    ck_assert_mem_eq(results, results + count, count * sizeof(float));
}
END_TEST

void td_test_suites(SRunner *runner)
{
    const int dtypes = TD_COUNT(narrow_dtypes);
    TCase *tests = test_suite_add(runner, "narrow");
    tcase_set_timeout(tests, 300);
    tcase_add_loop_test(tests, linear_works_both_ways, 0, dtypes * TD_COUNT(row_counts));
    tcase_add_test(tests, views_batches_and_vectors_of_16_bits);
    tcase_add_test(tests, a_weight_is_widened_in_parts);
    if (test_cuda_module())
        return; /* the others are of the CPU's kernels */
    tcase_add_loop_test(tests, every_instruction_set_is_right, 0, dtypes * TD_COUNT(awkward_sizes));
    tcase_add_loop_test(tests, a_row_may_have_any_magnitude, 0, dtypes);
    tcase_add_loop_test(tests, extreme_elements_give_what_float32_does, 0, 2 * dtypes);
    tcase_add_loop_test(tests, threads_change_no_bit_and_nothing_is_widened, 0,
                        dtypes * TD_COUNT(row_counts));
}
