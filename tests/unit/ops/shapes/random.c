#include "daemon/ops/scope.h"
#include "daemon/ops/shapes/generators.h"
#include "tests/unit/ops/shapes/cases.h"

/* The known answers that the generator's authors publish with Random123. */
START_TEST(philox_gives_the_published_values)
{
    td_random_block zeros = td_philox(0, 0, 0);
    ck_assert_uint_eq(zeros.bits[0], 0xe169c58d6627e8d5);
    ck_assert_uint_eq(zeros.bits[1], 0x9b00dbd8bc57ac4c);
    td_random_block pi = td_philox(0x299f31d0a4093822, 0x0370734413198a2e, 0x85a308d3243f6a88);
    ck_assert_uint_eq(pi.bits[0], 0x94fdccebd16cfe09);
    ck_assert_uint_eq(pi.bits[1], 0x24126ea15001e420);
    /* The first block's two halves as fractions, so that a seed's meaning cannot change. */
    expect_results("rand 2 seed=0", "float32:[0.88052016,0.60548180]");
}
END_TEST

/* The host has a loop of its own for them. */
START_TEST(dropout_draws_what_every_device_does)
{
    const td_draw d = {0, TD_KEEP_OR_DROP, 5, 24, {.real = 0.75}, {.real = 4}};
    TD_AUTO_TENSOR td_tensor *input = run_call("clone P[1101]");
    TD_AUTO_TENSOR td_tensor *got = run_call("dropout P[1101] 0.75 seed=5");
    for (int64_t i = 0; i < got->count; i++) {
        td_generated pair[2];
        td_draw_pair(&d, i / 2, pair);
        ck_assert_double_eq(element_at(got, i), element_at(input, i) * pair[i % 2].real);
    }
}
END_TEST

START_TEST(seeds_decide_the_values)
{
    expect_same_for_any_threads("rand 50001 seed=1", 50001);
    expect_same_for_any_threads("randn 50001 seed=-1 dtype=float64", 50001);
    expect_same_for_any_threads("randperm 50001 seed=1", 50001);
    expect_same_for_any_threads("dropout P[50001] seed=1", 50001);

    static const char *const calls[] = {"rand 1 dtype=float64", "rand 1 dtype=float64",
                                        "rand 1 dtype=float64 seed=1",
                                        "rand 1 dtype=float64 seed=4294967297"};
    for (size_t i = 0; i < TD_COUNT(calls); i += 2) {
        TD_AUTO_TENSOR td_tensor *a = run_call(calls[i]);
        TD_AUTO_TENSOR td_tensor *b = run_call(calls[i + 1]);
        ck_assert_double_ne(element_at(a, 0), element_at(b, 0));
    }
}
END_TEST

enum {
    DRAWS = 40000
};

/* Checks the share of the values from `low` to `high`, to five standard deviations. */
static void expect_share(const char *call, double low, double high, double share)
{
    TD_AUTO_TENSOR td_tensor *x = run_call(call);
    ck_assert_int_eq(x->count, DRAWS);
    double inside = 0;
    for (int64_t i = 0; i < DRAWS; i++) {
        double value = element_at(x, i);
        inside += value >= low && value <= high;
    }
    ck_assert_msg(fabs(inside - share * DRAWS) <= 5 * sqrt(DRAWS * share * (1 - share)),
                  "%s: %g of the values are from %g to %g", call, inside / DRAWS, low, high);
}

START_TEST(distributions_are_right)
{
    expect_share("rand 40000 seed=1", 0, 0.3, 0.3);
    expect_share("rand 40000 seed=1 dtype=bfloat16", 0, 0.999, 1);
    expect_share("rand 40000 seed=1 dtype=float16", 0, 0.9999, 1);
    expect_share("randn 40000 seed=1", -1, 1, 0.682689);
    expect_share("randn 40000 seed=1", 2, INFINITY, 0.022750);
    expect_share("randint -2 3 [40000] seed=1", -2, 2, 1);
    expect_share("randint -2 3 [40000] seed=1", 2, 2, 0.2);
    expect_share("randint -9223372036854775807 9223372036854775807 [40000] seed=1", 0, INFINITY,
                 0.5);
    expect_share("bernoulli P[40000] 0.3 seed=1", 1, 1, 0.3);
    expect_share("dropout P[40000] 0.2 seed=1", 0, 0, 0.2);
    expect_share("dropout P[40000] 0.75 seed=1", 2, 8, 0.25);
    expect_share("multinomial [0,1,0,3,6,0.0] 40000 true seed=1", 3, 3, 0.3);
    expect_share("multinomial [0,1,0,3,6,0.0] 40000 true seed=1", 2, 2, 0);
    expect_share("multinomial [0,1,0,3,6,0.0] 40000 true seed=1", 1, 4, 1);
    expect_share("multinomial float64:[1e308,1e308] 40000 true seed=1", 0, 0, 0.5);
}
END_TEST

START_TEST(draws_without_replacement_follow_the_weights)
{
    td_error err;
    td_scope s;
    td_scope_open(&s, test_runtime, &err);
    td_tensor *weights = td_do(&s, "expand", td_do(&s, "arange", 4.0), DRAWS, 4);
    td_tensor *drawn = td_do(&s, "multinomial", weights, 3, TD_KEY("seed", 1));
    ASSERT_OK(s.status);
    const int64_t *at = drawn->data;
    double three_then_two = 0, whole = 0;
    for (int64_t row = 0; row < DRAWS; row++, at += 3) {
        three_then_two += at[0] == 3 && at[1] == 2;
        whole += (1 << at[0] | 1 << at[1] | 1 << at[2]) == 0xe;
    }
    ck_assert_double_eq(whole, DRAWS);
    ck_assert_double_eq_tol(three_then_two / DRAWS, 3.0 / 6 * 2 / 3, 0.012);
    ASSERT_OK(td_scope_close(&s));
}
END_TEST

START_TEST(randperm_has_each_number_once)
{
    TD_AUTO_FREE double *at = elements_with_threads("randperm 1000 seed=2", 1, 1000);
    bool seen[1000] = {false};
    int distinct = 0, rises = 0;
    for (int i = 0; i < 1000; i++) {
        distinct += !seen[(int)at[i]];
        seen[(int)at[i]] = true;
        rises += i > 0 && at[i] > at[i - 1];
    }
    ck_assert_int_eq(distinct, 1000);
    ck_assert(rises > 450 && rises < 550);
}
END_TEST

START_TEST(edges_and_refusals)
{
    expect_results("dropout [1,2] training=false", "int64:[1,2]");
    expect_results("dropout [1,inf] 1", "float32:[0,nan]");
    expect_results("randint 7 8 [] dtype=float16", "float16:7");
    expect_results("bernoulli [0.0,1]", "float32:[0,1]");
    expect_error("bernoulli [0.5,nan]", TD_INVALID, "the chance nan is not between 0 and 1");
    expect_error("dropout f[2] 1.5", TD_INVALID, "p 1.5 is not between 0 and 1");
    expect_error("dropout f[2] inplace=true", TD_UNSUPPORTED, "inplace");
    expect_error("rand 2 dtype=int32", TD_INVALID, "must be floating point, not int32");
    expect_error("randint 3 3 [1]", TD_INVALID, "low 3 is not below high 3");
    expect_error("randint 257 [1] dtype=uint8", TD_INVALID,
                 "uint8 cannot hold all integers from 0 to 256");
    expect_error("randperm 3000 dtype=float16", TD_INVALID, "float16 cannot hold");
    expect_error("multinomial [1,-0.5] 1", TD_INVALID, "not -0.5");
    expect_error("multinomial [1,nan] 1", TD_INVALID, "not nan");
    expect_error("multinomial [[1,1],[0,0.0]] 1", TD_INVALID, "the weights of row 1 are all 0");
    expect_error("multinomial [1,1.0] 3", TD_INVALID, "cannot draw 3 of 2 categories");
}
END_TEST

Suite *random_suite(void)
{
    return SUITE_OF("random", philox_gives_the_published_values, seeds_decide_the_values,
                    dropout_draws_what_every_device_does, distributions_are_right,
                    draws_without_replacement_follow_the_weights, randperm_has_each_number_once,
                    edges_and_refusals);
}
