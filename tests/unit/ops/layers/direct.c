/* Float32 has kernels of its own. With small whole numbers, whose sums are exact in any order, they
 * must give just what float64 does. */
#include "daemon/ops/compose.h"
#include "daemon/ops/tape.h"
#include "tests/unit/ops/layers/tables.h"

typedef struct convolution {
    int64_t image[4], weight[4], groups;
    int64_t stride[2], padding[2], dilation[2];
} convolution;

/* These have several tiles, blocks of the depth and parts, or a border that is too large. */
static const convolution chosen[] = {
    {{3, 16, 20, 21}, {140, 16, 3, 3}, 1, {1, 1}, {1, 1}, {1, 1}},
    {{2, 350, 4, 5}, {17, 350, 3, 3}, 1, {1, 1}, {1, 1}, {1, 1}},
    {{1, 3, 120, 130}, {16, 3, 7, 7}, 1, {2, 2}, {3, 3}, {1, 1}},
    {{19, 130, 3, 3}, {70, 130, 1, 1}, 1, {1, 1}, {0, 0}, {1, 1}},
    {{2, 40, 13, 13}, {33, 40, 1, 1}, 1, {1, 1}, {0, 0}, {1, 1}},
    {{2, 16, 2, 2}, {16, 16, 2, 2}, 1, {3, 5}, {9, 9}, {1, 1}},
};

static int64_t pick(unsigned *state, int least, int most)
{
    return least + rand_r(state) % (most - least + 1);
}

static convolution drawn_convolution(unsigned seed)
{
    convolution c = {.groups = pick(&seed, 1, 2)};
    c.weight[0] = c.groups * pick(&seed, 16, 70);
    c.weight[1] = pick(&seed, 16, 35);
    c.image[0] = pick(&seed, 1, 3);
    c.image[1] = c.groups * c.weight[1];
    for (int i = 0; i < 2; i++) {
        c.weight[2 + i] = pick(&seed, 1, 4);
        c.stride[i] = pick(&seed, 1, 4);
        c.padding[i] = pick(&seed, 0, 3);
        c.dilation[i] = pick(&seed, 1, 4);
        int64_t least = c.dilation[i] * (c.weight[2 + i] - 1) + 1 - 2 * c.padding[i];
        c.image[2 + i] = TD_MAX(least, 1) + pick(&seed, 0, 7);
    }
    return c;
}

static td_tensor *drawn(td_scope *s, td_dtype dtype, int rank, const int64_t *shape, int seed)
{
    return td_do(s, "randint", -3, 4, td_ints((size_t)rank, shape), TD_KEY("seed", seed),
                 TD_KEY("dtype", td_dtype_arg(dtype)));
}

/* The results of the three primitives, joined into one vector. */
static td_tensor *evaluate(td_scope *s, const convolution *c, td_dtype dtype)
{
    td_tensor *x[] = {drawn(s, dtype, 4, c->image, 1), drawn(s, dtype, 4, c->weight, 2)};
    td_tensor *parts[4] = {0};
    td_tape *tape = td_tape_new(s, "test");
    for (uint32_t i = 0; i < 2; i++)
        td_tape_watch(tape, x[i], i + 1);
    s->tape = tape;
    td_tensor *result =
        td_do(s, "conv2d", x[0], x[1], drawn(s, dtype, 1, c->weight, 3), td_ints(2, c->stride),
              td_ints(2, c->padding), td_ints(2, c->dilation), c->groups);
    s->tape = NULL;
    td_tensor *gradient = drawn(s, dtype, 4, result->shape, 4);
    ck_assert_msg(!td_failed(s), "%s", s->err->message);
    ck_assert(td_tape_finish(tape, 1, &result));
    ck_assert_msg(td_tape_backward(tape, &gradient, parts, s->err) == TD_OK, "%s", s->err->message);
    td_tape_free(tape);
    parts[2] = td_tensor_ref(result);
    parts[3] = td_tensor_ref(td_do(s, "conv_transpose2d", gradient, x[1],
                                   drawn(s, dtype, 1, &c->image[1], 5), td_ints(2, c->stride), 0, 0,
                                   c->groups, td_ints(2, c->dilation)));
    for (size_t i = 0; i < TD_COUNT(parts); i++)
        parts[i] = td_do(s, "flatten", td_scope_take(s, parts[i]));
    return td_do(s, "cat", td_tensors(TD_COUNT(parts), parts));
}

static void expect_equal(td_scope *s, td_tensor *got, td_tensor *want)
{
    td_tensor *same = td_do(
        s, "all", td_do(s, "isclose", td_cast(s, got, want->dtype), want, 0.0, 0.0, td_bool(true)));
    ck_assert_msg(!td_failed(s), "%s", s->err->message);
    ck_assert_int_eq(td_item(same).integer, 1);
}

START_TEST(convolutions_agree_with_float64)
{
    const convolution c = (size_t)_i < TD_COUNT(chosen) ? chosen[_i] : drawn_convolution(_i);
    td_error err;
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    expect_equal(&s, evaluate(&s, &c, TD_FLOAT32), evaluate(&s, &c, TD_FLOAT64));
    ASSERT_OK(td_scope_close(&s));
}

/* Bit 0 of the number transposes the left matrix, and bit 1 the right. */
START_TEST(products_agree_with_float64)
{
    unsigned seed = _i;
    const int64_t rows = pick(&seed, 2, _i < 4 ? 1500 : 110), columns = pick(&seed, 30, 600);
    const int64_t depth = pick(&seed, 1, 900);
    td_error err;
    td_scope scope, *s = &scope;
    td_scope_open(s, test_runtime, &err);
    td_tensor *x[] = {drawn(s, TD_FLOAT32, 1, &columns, 1),
                      drawn(s, TD_FLOAT32, 2, (int64_t[]){rows, depth}, 2),
                      drawn(s, TD_FLOAT32, 2, (int64_t[]){depth, columns}, 3)};
    for (int i = 1; i <= 2; i++)
        if (_i & i)
            x[i] = td_do(s, "t", td_contiguous(s, td_do(s, "t", x[i])));
    td_tensor *want = td_do(s, "mm", td_cast(s, x[1], TD_FLOAT64), td_cast(s, x[2], TD_FLOAT64));
    expect_equal(s, td_do(s, "addmm", x[0], x[1], x[2]), td_add(s, want, x[0]));
    ASSERT_OK(td_scope_close(s));
}

/* A stride of 1 or 2 across takes a vector of windows at a time, and every third or every second
 * window at a stride of 3 or 4 does not. There are many ties, and some NaN and -inf. */
START_TEST(maxima_do_not_depend_on_the_stride)
{
    unsigned seed = _i;
    const int64_t stride = 1 + _i % 2, every = 3 - _i % 2, kernel = pick(&seed, 1, 5);
    const int64_t padding = pick(&seed, 0, (int)kernel / 2), dilation = pick(&seed, 1, 2);
    td_error err;
    td_scope scope, *s = &scope;
    td_scope_open(s, test_runtime, &err);
    td_tensor *x =
        drawn(s, _i % 3 ? TD_FLOAT32 : TD_FLOAT64, 3, (int64_t[]){3, 9, pick(&seed, 9, 80)}, _i);
    x = td_do(s, "log", td_where(s, td_do(s, "lt", x, _i % 5 ? -9 : -2), x, td_do(s, "relu", x)));
    td_results all = td_do_all(s, "max_pool2d", x, kernel, TD_INTS(2, stride), padding, dilation,
                               td_bool(false), td_bool(true));
    td_results some = td_do_all(s, "max_pool2d", x, kernel, TD_INTS(2, stride * every), padding,
                                dilation, td_bool(false), td_bool(true));
    for (size_t i = 0; i < 2; i++)
        expect_equal(s, td_do(s, "slice", all.at[i], -1, TD_NONE, TD_NONE, every), some.at[i]);
    ASSERT_OK(td_scope_close(s));
}

TCase *direct_kernels(void)
{
    TCase *direct = test_case_new("direct");
    tcase_add_loop_test(direct, convolutions_agree_with_float64, 0, 100);
    tcase_add_loop_test(direct, products_agree_with_float64, 0, 40);
    tcase_add_loop_test(direct, maxima_do_not_depend_on_the_stride, 0, 60);
    return direct;
}
