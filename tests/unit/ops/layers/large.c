/* Calls that are large enough to be cut into pieces. Each must agree, in its values and gradients,
 * with the same thing written in simpler ops, and give the same bits on any number of threads. */
#include <math.h>

#include "daemon/ops/compose.h"
#include "daemon/ops/tape.h"
#include "tests/unit/ops/layers/tables.h"

enum {
    INPUTS = 4
};

typedef struct comparison comparison;
typedef td_tensor *formula(td_scope *s, td_tensor *const *x, const comparison *c);

struct comparison {
    formula *fused, *plain;
    td_shape shapes[INPUTS];
    int64_t stride, padding, dilation;
    bool causal;
};

static td_tensor *linear(td_scope *s, td_tensor *const *x, const comparison *c)
{
    return td_do(s, "linear", x[0], x[1], x[2]);
}

/* Sixteen rows at a time are too few to be cut into tiles. */
static td_tensor *linear_by_strips(td_scope *s, td_tensor *const *x, const comparison *c)
{
    td_results strips = td_do_all(s, "split", x[1], 16);
    td_tensor **parts = td_scope_allocate(s, strips.count, sizeof(td_tensor *));
    for (size_t i = 0; i < strips.count; i++)
        parts[i] = td_do(s, "linear", x[0], strips.at[i]);
    return td_add(s, td_do(s, "cat", td_tensors(strips.count, parts), -1), x[2]);
}

static td_tensor *addmm(td_scope *s, td_tensor *const *x, const comparison *c)
{
    return td_do(s, "addmm", x[2], x[0], x[1]);
}

static td_tensor *matmul(td_scope *s, td_tensor *const *x, const comparison *c)
{
    return td_do(s, "matmul", x[0], x[1]);
}

static td_tensor *product_by_sums(td_scope *s, td_tensor *const *x, const comparison *c)
{
    td_tensor *terms = td_mul(s, td_do(s, "unsqueeze", x[0], -1), td_do(s, "unsqueeze", x[1], -3));
    td_tensor *product = td_do(s, "sum", terms, -2);
    return x[2] ? td_add(s, product, x[2]) : product;
}

static td_tensor *conv2d(td_scope *s, td_tensor *const *x, const comparison *c)
{
    int64_t groups = x[0]->shape[1] / x[1]->shape[1];
    return td_do(s, "conv2d", x[0], x[1], x[2], c->stride, c->padding, c->dilation, groups);
}

/* What one tap of the kernel sees along a dimension. */
static td_tensor *under_tap(td_scope *s, td_tensor *x, int dim, int64_t tap, int64_t taps,
                            const comparison *c)
{
    int64_t end = x->shape[dim] - (taps - 1 - tap) * c->dilation;
    return td_do(s, "index_select", x, dim, td_do(s, "arange", tap * c->dilation, end, c->stride));
}

static td_tensor *conv2d_by_taps(td_scope *s, td_tensor *const *x, const comparison *c)
{
    const int64_t *w = x[1]->shape, groups = x[0]->shape[1] / w[1], p = c->padding;
    td_tensor *image = td_do(s, "pad", x[0], TD_INTS(p, p, p, p));
    image = td_do(s, "unflatten", image, 1, TD_INTS(groups, -1));
    td_tensor *weight = td_do(s, "reshape", x[1], TD_INTS(groups, -1, w[1], w[2] * w[3]));
    td_tensor *sum = td_do(s, "reshape", x[2], TD_INTS(groups, -1, 1, 1));
    for (int64_t tap = 0; tap < w[2] * w[3]; tap++) {
        td_tensor *seen = under_tap(s, image, 3, tap / w[3], w[2], c);
        seen = under_tap(s, seen, 4, tap % w[3], w[3], c);
        td_tensor *filters = td_do(s, "select", weight, 3, tap);
        sum = td_add(s, sum, td_do(s, "einsum", "ngcyx,goc->ngoyx", seen, filters));
    }
    return td_do(s, "flatten", sum, 1, 2);
}

static td_tensor *attention(td_scope *s, td_tensor *const *x, const comparison *c)
{
    return td_do(s, "scaled_dot_product_attention", x[0], x[1], x[2], x[3], 0, c->causal);
}

static td_tensor *attention_at_once(td_scope *s, td_tensor *const *x, const comparison *c)
{
    td_tensor *scores = td_do(s, "matmul", x[0], td_do(s, "transpose", x[1], -1, -2));
    scores = td_div(s, scores, sqrt((double)x[0]->shape[2]));
    td_tensor *bias = c->causal ? td_do(s, "triu", td_full_like(s, scores, -INFINITY), 1) : x[3];
    return td_do(s, "matmul", td_do(s, "softmax", td_add(s, scores, bias), -1), x[2]);
}

static td_tensor *layer_norm(td_scope *s, td_tensor *const *x, const comparison *c)
{
    return td_do(s, "layer_norm", x[0], x[0]->shape[1], x[1], x[2]);
}

static td_tensor *layer_norm_by_steps(td_scope *s, td_tensor *const *x, const comparison *c)
{
    td_tensor *centered = td_sub(s, x[0], td_do(s, "mean", x[0], 1, td_bool(true)));
    td_tensor *variance = td_do(s, "mean", td_do(s, "square", centered), 1, td_bool(true));
    td_tensor *scaled = td_mul(s, centered, td_do(s, "rsqrt", td_add(s, variance, 1e-5)));
    return td_add(s, td_mul(s, scaled, x[1]), x[2]);
}

static td_tensor *batch_norm(td_scope *s, td_tensor *const *x, const comparison *c)
{
    return td_do(s, "batch_norm", x[0], TD_NONE, TD_NONE, x[1], x[2], td_bool(true));
}

static td_tensor *batch_norm_by_rows(td_scope *s, td_tensor *const *x, const comparison *c)
{
    td_tensor *rows = td_do(s, "flatten", td_do(s, "movedim", x[0], 1, -1), 0, 1);
    rows = batch_norm(s, (td_tensor *[]){rows, x[1], x[2]}, c);
    return td_do(s, "movedim", td_do(s, "unflatten", rows, 0, TD_INTS(x[0]->shape[0], -1)), -1, 1);
}

static td_tensor *cross_entropy(td_scope *s, td_tensor *const *x, const comparison *c)
{
    return td_do(s, "cross_entropy", x[0], td_do(s, "arange", x[0]->shape[0]));
}

static td_tensor *cross_entropy_by_steps(td_scope *s, td_tensor *const *x, const comparison *c)
{
    return td_do(s, "mean", td_sub(s, td_do(s, "logsumexp", x[0], 1), td_do(s, "diagonal", x[0])));
}

static const comparison comparisons[] = {
    {linear, linear_by_strips, {{2, {530, 70}}, {2, {601, 70}}, {1, {601}}}},
    {linear, linear_by_strips, {{1, {900}}, {2, {1000, 900}}, {1, {1000}}}},
    /* With a vector on either side: layers of tiles, long lines, and batches. */
    {addmm, product_by_sums, {{2, {1, 70}}, {2, {70, 4101}}, {1, {4101}}}},
    {addmm, product_by_sums, {{2, {1203, 131}}, {2, {131, 1}}, {2, {1203, 1}}}},
    {matmul, product_by_sums, {{3, {2, 1, 2503}}, {3, {2, 2503, 67}}}},
    /* Several blocks of channels and tiles of lines; pieces of a line; many examples; 1 by 1. */
    {conv2d, conv2d_by_taps, {{4, {1, 90, 27, 25}}, {4, {4, 45, 3, 3}}, {1, {4}}}, 1, 1, 1},
    {conv2d, conv2d_by_taps, {{4, {1, 60, 2, 1201}}, {4, {2, 60, 2, 3}}, {1, {2}}}, 2, 1, 2},
    {conv2d, conv2d_by_taps, {{4, {35, 4, 9, 9}}, {4, {4, 1, 2, 3}}, {1, {4}}}, 1, 3, 1},
    {conv2d, conv2d_by_taps, {{4, {1, 400, 27, 26}}, {4, {3, 400, 1, 1}}, {1, {3}}}, 1, 0, 1},
    {attention,
     attention_at_once,
     {{3, {2, 700, 3}}, {3, {2, 800, 3}}, {2, {800, 2}}},
     .causal = true},
    {attention, attention_at_once, {{3, {2, 700, 3}}, {2, {800, 3}}, {3, {2, 800, 2}}, {1, {800}}}},
    {layer_norm, layer_norm_by_steps, {{2, {70, 2101}}, {1, {2101}}, {1, {2101}}}},
    {batch_norm, batch_norm_by_rows, {{3, {3, 25, 2101}}, {1, {25}}, {1, {25}}}},
    {cross_entropy, cross_entropy_by_steps, {{2, {20, 4101}}}},
};

static td_tensor *random_tensor(td_scope *s, int rank, const int64_t *shape, int seed)
{
    return td_do(s, "randn", td_ints((size_t)rank, shape), TD_KEY("seed", seed),
                 TD_KEY("dtype", td_dtype_arg(TD_FLOAT64)));
}

/* Gives the result and the gradients, joined into one vector. */
static td_tensor *evaluate(td_scope *s, const comparison *c, formula *f)
{
    td_tensor *x[INPUTS] = {0}, *parts[INPUTS + 1] = {0};
    td_tape *tape = td_tape_new(s, "test");
    size_t count = 0;
    for (; count < INPUTS && c->shapes[count].rank > 0; count++) {
        x[count] = random_tensor(s, c->shapes[count].rank, c->shapes[count].sizes, (int)count);
        td_tape_watch(tape, x[count], (uint32_t)count + 1);
    }
    s->tape = tape;
    td_tensor *result = f(s, x, c);
    s->tape = NULL;
    td_tensor *gradient = random_tensor(s, result->rank, result->shape, INPUTS);
    ck_assert_msg(!td_failed(s), "%s", s->err->message);
    ck_assert(td_tape_finish(tape, 1, &result));
    ck_assert_msg(td_tape_backward(tape, &gradient, parts, s->err) == TD_OK, "%s", s->err->message);
    td_tape_free(tape);
    for (size_t i = 0; i < count; i++)
        parts[i] = td_do(s, "flatten", td_scope_take(s, parts[i]));
    parts[count] = td_do(s, "flatten", result);
    return td_do(s, "cat", td_tensors(count + 1, parts));
}

static double distance(td_scope *s, td_tensor *a, td_tensor *b)
{
    td_tensor *largest = td_do(s, "amax", td_do(s, "abs", td_sub(s, a, b)));
    ck_assert_msg(!td_failed(s), "%s", s->err->message);
    return td_item(largest).real;
}

START_TEST(pieces_add_up_to_the_whole)
{
    const comparison *c = &comparisons[_i];
    td_error err;
    td_runtime *alone = NULL;
    ASSERT_OK(td_runtime_new(&(td_runtime_options){1, 1 << 30, 1 << 30}, &alone, &err));
    ck_assert_uint_gt(td_runtime_threads(test_runtime), 1);
    td_scope s, serial;
    td_scope_open(&s, test_runtime, &err);
    td_scope_open(&serial, alone, &err);
    td_tensor *got = evaluate(&s, c, c->fused);
    ck_assert_double_lt(distance(&s, got, evaluate(&s, c, c->plain)), 1e-10);
    ck_assert_double_eq(distance(&s, got, evaluate(&serial, c, c->fused)), 0);
    ASSERT_OK(td_scope_close(&s));
    ASSERT_OK(td_scope_close(&serial));
    td_runtime_free(alone);
}

/* Its scores alone would take 64 MB. */
START_TEST(attention_needs_little_memory)
{
    const comparison c = {.shapes = {{2, {2000, 1}}, {2, {4000, 1}}, {2, {4000, 1}}},
                          .causal = true};
    td_error err;
    td_runtime *small = NULL;
    ASSERT_OK(td_runtime_new(&(td_runtime_options){2, 1 << 30, 48 << 20}, &small, &err));
    td_scope s;
    td_scope_open(&s, small, &err);
    ck_assert_int_eq(evaluate(&s, &c, attention)->count, 12000);
    ASSERT_OK(td_scope_close(&s));
    td_runtime_free(small);
}

TCase *large_calls(void)
{
    TCase *large = test_case_new("large");
    tcase_add_loop_test(large, pieces_add_up_to_the_whole, 0, TD_COUNT(comparisons));
    tcase_add_test(large, attention_needs_little_memory);
    return large;
}
