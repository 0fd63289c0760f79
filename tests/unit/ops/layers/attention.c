/* The fused attention of each instruction set, beside the composition in float64. */
#include <inttypes.h>
#include <math.h>

#include "daemon/ops/layers/cpu_attention.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/tape.h"
#include "tests/unit/ops/layers/tables.h"

typedef enum masking {
    UNMASKED,
    CAUSAL,
    WINDOW,      /* bool: it hides whole blocks, and all keys from the first query */
    WINDOW_BIAS, /* the same with -inf, and numbers for the other keys */
    LOWEST_BIAS, /* the same with the lowest finite number, and zeros */
    PADDING,     /* bool, with one row for each example */
    SCATTERED,   /* bool, for each head, and stored transposed */
    MASKING_END,
} masking;

typedef enum layout {
    DENSE,
    HEADS_INSIDE, /* as a projection gives them */
    TRANSPOSED,
    LAYOUT_END,
} layout;

typedef struct problem {
    int64_t batch, groups, heads, queries, keys, width, value_width;
    masking masking;
    layout layout;
    td_dtype cache; /* of the keys and values */
} problem;

/* These have several parts, forward or backward, or a width of several panels. */
static const problem chosen[] = {
    {1, 3, 3, 1, 1100, 64, 64, UNMASKED, DENSE, TD_FLOAT16},
    {2, 1, 4, 2, 1041, 32, 80, PADDING, HEADS_INSIDE, TD_FLOAT32},
    {1, 1, 20, 1, 1027, 16, 5, WINDOW_BIAS, DENSE, TD_BFLOAT16},
    {1, 1, 1, 600, 590, 5, 3, CAUSAL, DENSE, TD_FLOAT32},
    {1, 2, 3, 190, 200, 16, 16, WINDOW, DENSE, TD_FLOAT32},
    {1, 1, 2, 270, 270, 7, 17, LOWEST_BIAS, HEADS_INSIDE, TD_FLOAT32},
    {1, 1, 1, 35, 70, 133, 112, CAUSAL, TRANSPOSED, TD_FLOAT16},
};

enum {
    DRAWN = 2 * MASKING_END * LAYOUT_END
};

static int64_t pick(unsigned *state, int least, int most)
{
    return least + rand_r(state) % (most - least + 1);
}

static problem drawn_problem(unsigned number)
{
    static const td_dtype dtypes[] = {TD_FLOAT32, TD_FLOAT32, TD_FLOAT16, TD_BFLOAT16};
    problem p = {.masking = number / 2 % MASKING_END, .layout = number / 2 / MASKING_END};
    unsigned seed = number;
    p.batch = pick(&seed, 1, 2);
    p.groups = pick(&seed, 1, 2);
    p.heads = pick(&seed, 1, 3);
    p.queries = pick(&seed, 1, number % 2 ? 4 : 70);
    p.keys = pick(&seed, 1, 200);
    p.width = pick(&seed, 0, 1) ? pick(&seed, 1, 40) : 16 * pick(&seed, 1, 3);
    p.value_width = pick(&seed, 0, 1) ? pick(&seed, 1, 40) : 16 * pick(&seed, 1, 3);
    p.cache = dtypes[pick(&seed, 0, 3)];
    return p;
}

/* [batch, groups, heads, rows, width] */
static td_tensor *drawn(td_scope *s, const problem *p, int64_t heads, int64_t rows, int64_t width,
                        td_dtype dtype, int seed)
{
    td_tensor *x = td_do(s, "randn", TD_INTS(p->batch, p->groups, heads, rows, width),
                         TD_KEY("seed", seed), TD_KEY("dtype", td_dtype_arg(dtype)));
    int other = p->layout == DENSE ? 3 : p->layout == HEADS_INSIDE ? 1 : 4;
    return td_swapped(s, td_contiguous(s, td_swapped(s, x, 3, other)), 3, other);
}

static td_tensor *mask_of(td_scope *s, const problem *p)
{
    td_tensor *keys = td_do(s, "arange", p->keys), *mask = NULL;
    td_tensor *ends = td_do(s, "linspace", 0, p->keys, p->queries);
    td_tensor *behind = td_sub(s, td_do(s, "unsqueeze", ends, 1), keys);
    td_tensor *window =
        td_do(s, "logical_and", td_do(s, "gt", behind, 0), td_do(s, "lt", behind, 90));
    if (p->queries == 1)
        window = td_do(s, "gt", keys, p->keys - 90);
    if (p->masking == WINDOW)
        mask = window;
    else if (p->masking == WINDOW_BIAS)
        mask = td_where(s, window, td_do(s, "sin", behind), td_float(-INFINITY));
    else if (p->masking == LOWEST_BIAS)
        mask = td_where(s, window, td_float(0), td_float(-0x1.fffffep127));
    else if (p->masking == PADDING)
        mask = td_do(
            s, "lt", keys,
            td_do(s, "randint", 1, p->keys + 1, TD_INTS(p->batch, 1, 1, 1, 1), TD_KEY("seed", 5)));
    else if (p->masking == SCATTERED)
        mask = td_swapped(
            s, td_do(s, "gt", drawn(s, p, p->heads, p->keys, p->queries, TD_FLOAT32, 6), 0), 3, 4);
    else
        return NULL;
    int64_t shape[] = {p->batch, p->groups, p->heads, p->queries, p->keys};
    return td_expand(s, mask, 5, shape);
}

/* The query, key, value, mask and the result's gradient. */
static void draw_inputs(td_scope *s, const problem *p, td_tensor **x)
{
    x[0] = drawn(s, p, p->heads, p->queries, p->width, TD_FLOAT32, 1);
    x[1] = drawn(s, p, 1, p->keys, p->width, p->cache, 2);
    x[2] = drawn(s, p, 1, p->keys, p->value_width, p->cache, 3);
    x[3] = mask_of(s, p);
    x[4] = drawn(s, p, p->heads, p->queries, p->value_width, TD_FLOAT32, 4);
    ck_assert_msg(!td_failed(s), "%s", s->err->message);
}

/* The gradients of the three, and the result, joined into one vector. */
static td_tensor *joined(td_scope *s, td_tensor **parts)
{
    for (int i = 0; i < 4; i++)
        parts[i] = td_cast(s, td_do(s, "flatten", parts[i]), TD_FLOAT64);
    td_tensor *all = td_do(s, "cat", td_tensors(4, parts));
    ck_assert_msg(!td_failed(s), "%s", s->err->message);
    return all;
}

static td_tensor *fused(td_scope *s, const problem *p, td_tensor *const *x, td_isa isa)
{
    td_attention call = {x[0], x[1], x[2], x[3], p->masking == CAUSAL, 0.25F, isa};
    td_tensor *results[2], *parts[4];
    td_cpu_attention(s, &call, results);
    td_cpu_attention_backward(s, &call, results, x[4], (bool[]){true, true, true}, parts);
    parts[3] = results[0];
    return joined(s, parts);
}

static td_tensor *composed(td_scope *s, const problem *p, td_tensor *const *x)
{
    td_tensor *wide[3], *parts[4] = {0}, *gradient = td_cast(s, x[4], TD_FLOAT64);
    td_tape *tape = td_tape_new(s, "test");
    for (uint32_t i = 0; i < 3; i++) {
        wide[i] = td_cast(s, x[i], TD_FLOAT64);
        td_tape_watch(tape, wide[i], i + 1);
    }
    s->tape = tape;
    parts[3] = td_do(s, "scaled_dot_product_attention", wide[0], wide[1], wide[2], x[3], 0,
                     td_bool(p->masking == CAUSAL), TD_KEY("scale", 0.25));
    s->tape = NULL;
    ck_assert_msg(!td_failed(s), "%s", s->err->message);
    ck_assert(td_tape_finish(tape, 1, &parts[3]));
    ck_assert_msg(td_tape_backward(tape, &gradient, parts, s->err) == TD_OK, "%s", s->err->message);
    td_tape_free(tape);
    for (int i = 0; i < 3; i++)
        td_scope_take(s, parts[i]);
    return joined(s, parts);
}

static void expect_close(const td_tensor *got, const td_tensor *want, double tolerance, int isa)
{
    ck_assert_int_eq(got->count, want->count);
    for (int64_t i = 0; i < got->count; i++) {
        double a = ((const double *)got->data)[i], b = ((const double *)want->data)[i];
        if (isfinite(b) ? !(fabs(a - b) <= tolerance * (1 + fabs(b))) : isfinite(a))
            ck_abort_msg("instruction set %d: element %" PRId64 " is %.9g, not %.9g", isa, i, a, b);
    }
}

static void compare(td_scope *s, const problem *p, td_tensor *const *x)
{
    td_tensor *want = composed(s, p, x);
    for (int isa = TD_ISA_BASELINE; isa <= (int)td_isa_best(); isa++)
        expect_close(fused(s, p, x, (td_isa)isa), want, 2e-5, isa);
}

START_TEST(every_instruction_set_agrees_with_float64)
{
    const problem p = _i < DRAWN ? drawn_problem((unsigned)_i) : chosen[_i - DRAWN];
    td_error err;
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    td_tensor *x[5];
    draw_inputs(&s, &p, x);
    compare(&s, &p, x);
    ASSERT_OK(td_scope_close(&s));
}

START_TEST(threads_change_no_bit)
{
    td_error err;
    td_runtime *alone = NULL;
    ASSERT_OK(td_runtime_new(&(td_runtime_options){1, 1 << 30, 1 << 30}, &alone, &err));
    td_scope s, serial;
    td_scope_open(&s, test_runtime, &err);
    td_scope_open(&serial, alone, &err);
    td_tensor *x[5], *y[5];
    const problem *p = &chosen[_i];
    draw_inputs(&s, p, x);
    draw_inputs(&serial, p, y);
    td_isa isa = td_isa_best();
    expect_close(fused(&s, p, x, isa), fused(&serial, p, y, isa), 0, (int)isa);
    ASSERT_OK(td_scope_close(&s));
    ASSERT_OK(td_scope_close(&serial));
    td_runtime_free(alone);
}

/* The last element of each input in turn. That of the key and the value is in a hidden block. */
START_TEST(a_mask_does_not_hide_what_is_not_finite)
{
    static const int inputs[] = {0, 1, 2, 4};
    const problem p = {1, 1, 2, _i % 2 ? 2 : 40, 192, 16, 16, PADDING, DENSE, TD_FLOAT32};
    td_error err;
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    td_tensor *x[5];
    draw_inputs(&s, &p, x);
    x[3] = td_expand(&s, td_do(&s, "lt", td_do(&s, "arange", p.keys), 70), 5, x[3]->shape);
    td_tensor *spoilt = x[inputs[_i / 4]];
    ((float *)spoilt->data)[spoilt->count - 1] = _i / 2 % 2 ? NAN : INFINITY;
    compare(&s, &p, x);
    ASSERT_OK(td_scope_close(&s));
}

/* As in PyTorch's fused kernel, is_causal hides a key whatever its score. */
START_TEST(a_later_key_does_not_spoil_an_earlier_query)
{
    test_device = TD_HOST; /* the composition adds -inf, as PyTorch's does */
    expect_results("scaled_dot_product_attention float32:[[1],[2]] float32:[[0],[nan]] "
                   "float32:[[1],[2]] is_causal=true",
                   "float32:[[1],[nan]]");
    expect_results("scaled_dot_product_attention float32:[[1],[2]] float32:[[0],[-inf]] "
                   "float32:[[1],[2]] float32:[[0,0],[inf,0]]",
                   "float32:[[1],[nan]]");
}

/* Scores of a million leave all the weight on one key, however they are rounded. */
START_TEST(huge_scores_have_exact_gradients)
{
    const problem p = {1, 1, 2, _i ? 2 : 40, 150, 48, 16, UNMASKED, DENSE, TD_FLOAT32};
    td_error err;
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    td_tensor *x[5];
    draw_inputs(&s, &p, x);
    x[0] = td_mul(&s, x[0], 1e6);
    compare(&s, &p, x);
    ASSERT_OK(td_scope_close(&s));
}

START_TEST(keys_and_values_may_be_narrower_than_float32_queries)
{
    const char *call = "scaled_dot_product_attention float32:[[1],[2]] float16:[[0],[1],[2]] "
                       "bfloat16:[[1],[2],[4]] is_causal=true";
    expect_results(call, "float32:[[1],[1.880797]]");
    expect_gradients(call, "float32:[[0],[0.1049937]] float16:[[-0.21],[0.21],[0]] "
                           "bfloat16:[[1.117],[0.879],[0]]");
    expect_error("scaled_dot_product_attention float16:[[1]] float32:[[1]] float16:[[1]]",
                 TD_INVALID, "float32");
    expect_error("scaled_dot_product_attention float64:[[1]] float64:[[1]] float16:[[1]]",
                 TD_INVALID, "float16");
}

/* Also in what a seed drops. */
START_TEST(grouped_heads_equal_repeated_ones)
{
    td_error err;
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    td_tensor *query = td_do(&s, "randn", TD_INTS(2, 6, 5, 3), TD_KEY("seed", 1));
    td_tensor *key = td_do(&s, "randn", TD_INTS(2, 7, 3), TD_KEY("seed", 2));
    td_tensor *value = td_do(&s, "randn", TD_INTS(2, 1 + _i / 2, 7, 4), TD_KEY("seed", 3));
    td_tensor *mask = td_do(&s, "randn", TD_INTS(6, 1, 7), TD_KEY("seed", 4));
    double dropout = _i % 2 ? 0.5 : 0;
    td_tensor *got = td_do(&s, "scaled_dot_product_attention", query, key, value, mask, dropout,
                           TD_KEY("enable_gqa", td_bool(true)), TD_KEY("seed", 9));
    td_tensor *want =
        td_do(&s, "scaled_dot_product_attention", query, td_do(&s, "repeat_interleave", key, 3, 0),
              td_do(&s, "repeat_interleave", value, 6 / (1 + _i / 2), 1), mask, dropout,
              TD_KEY("seed", 9));
    ck_assert_msg(!td_failed(&s), "%s", err.message);
    ck_assert(td_tensor_same_shape(got, want));
    expect_close(td_cast(&s, got, TD_FLOAT64), td_cast(&s, want, TD_FLOAT64), 1e-5, 0);
    ASSERT_OK(td_scope_close(&s));
}

/* The limit is a little over the size of the inputs, results and gradients. */
static const struct {
    int64_t queries, keys, width;
    td_dtype query, cache;
    bool backward;
    uint64_t limit;
} bounded[] = {
    /* One head's scores would take 4 MiB, and a tile of queries against all keys 256 KiB. */
    {1024, 1024, 1, TD_FLOAT32, TD_FLOAT32, false, 320 << 10},
    {512, 1024, 16, TD_FLOAT32, TD_FLOAT32, true, 4 << 20},
    /* The keys take 1.5 MiB, and neither are they widened nor their heads repeated. */
    {1, 4096, 64, TD_FLOAT32, TD_FLOAT16, false, 1700 << 10},
    /* The composition, which other devices use, holds the scores but repeats no heads either. */
    {1, 1024, 64, TD_FLOAT64, TD_FLOAT64, false, 1900 << 10},
};

START_TEST(grouped_heads_need_little_memory)
{
    td_error err;
    td_runtime *small = NULL;
    ASSERT_OK(td_runtime_new(&(td_runtime_options){2, 1 << 30, bounded[_i].limit}, &small, &err));
    td_scope s;
    td_scope_open(&s, small, &err);
    int64_t queries[] = {9, bounded[_i].queries, bounded[_i].width};
    int64_t keys[] = {3, bounded[_i].keys, bounded[_i].width};
    td_tensor *query = td_filled(&s, td_int(1), bounded[_i].query, 3, queries, TD_HOST);
    td_tensor *key = td_filled(&s, td_int(2), bounded[_i].cache, 3, keys, TD_HOST);
    td_tape *tape = s.tape = td_tape_new(&s, "test");
    td_tape_watch(tape, query, 1);
    td_tape_watch(tape, key, 2);
    td_tensor *by[2] = {0}, *out = td_do(&s, "scaled_dot_product_attention", query, key, key,
                                         TD_KEY("enable_gqa", td_bool(true)));
    s.tape = NULL;
    ck_assert_msg(!td_failed(&s), "%s", err.message);
    ck_assert_double_eq_tol(element_at(out, out->count - 1), 2, 1e-5);
    ck_assert(td_tape_finish(tape, 1, &out));
    if (bounded[_i].backward)
        ASSERT_OK(td_tape_backward(tape, &query, by, &err));
    td_tensor_unref(by[0]);
    td_tensor_unref(by[1]);
    td_tape_free(tape);
    ASSERT_OK(td_scope_close(&s));
    td_runtime_free(small);
}

TCase *fused_attention(void)
{
    TCase *tests = test_case_new("attention");
    tcase_add_loop_test(tests, every_instruction_set_agrees_with_float64, 0,
                        DRAWN + TD_COUNT(chosen));
    tcase_add_loop_test(tests, threads_change_no_bit, 0, TD_COUNT(chosen));
    tcase_add_loop_test(tests, a_mask_does_not_hide_what_is_not_finite, 0, 16);
    tcase_add_test(tests, a_later_key_does_not_spoil_an_earlier_query);
    tcase_add_loop_test(tests, huge_scores_have_exact_gradients, 0, 2);
    tcase_add_test(tests, keys_and_values_may_be_narrower_than_float32_queries);
    tcase_add_loop_test(tests, grouped_heads_equal_repeated_ones, 0, 6);
    tcase_add_loop_test(tests, grouped_heads_need_little_memory, 0, TD_COUNT(bounded));
    return tests;
}
