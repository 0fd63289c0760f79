#include "tests/unit/ops/shapes/cases.h"

START_TEST(filling)
{
    expect_results("zeros 1 2", "float32:[[0,0]]");
    expect_results("ones [] dtype=bool", "bool:true");
    expect_results("full [2] 7", "int64:[7,7]");
    expect_results("full [1] true", "bool:[true]");
    expect_results("full [1] -inf", "float32:[-inf]");
    expect_results("full_like int8:[1,2] 2.9", "int8:[2,2]");
    expect_results("ones_like [1,2] dtype=bfloat16", "bfloat16:[1,1]");
    expect_results("eye 2 3 dtype=uint8", "uint8:[[1,0,0],[0,1,0]]");
    expect_error("zeros 2 -1", TD_INVALID, "[2,-1] has a negative size");
    expect_error("full [1] 300 dtype=int8", TD_INVALID, "fill_value 300 does not fit in int8");
    expect_error("zeros 4611686018427387904 4", TD_LIMIT, "overflows");
    expect_error("ones 1 1 1 1 1 1 1 1 1 1 1 1 1", TD_LIMIT, "13 dimensions");
}
END_TEST

START_TEST(counting)
{
    expect_results("arange 3", "int64:[0,1,2]");
    expect_results("arange 1 2.2 0.5", "float32:[1,1.5,2]");
    expect_results("arange 5 0 -2 dtype=int8", "int8:[5,3,1]");
    expect_results("arange 0 5 1.5 dtype=int64", "int64:[0,1,2,3,4]");
    expect_results("arange 0 4.5 dtype=int64", "int64:[0,1,2,3]");
    expect_results("arange 0 4.5 dtype=int32", "int32:[0,1,2,3,4]");
    expect_error("arange 0 3 0.5 dtype=int64", TD_INVALID, "step 0.5 is 0 in int64");
    expect_results("arange 2 2", "int64:[0]{}");
    expect_results("arange -9223372036854775807 9223372036854775807 9223372036854775807",
                   "int64:[-9223372036854775807,0]");
    expect_results("linspace 0 1 5", "float32:[0,0.25,0.5,0.75,1]");
    expect_results("linspace 3 9 1", "float32:[3]");
    expect_results("linspace 0 10 4 dtype=int32", "int32:[0,3,6,10]");
    expect_error("arange 0 5 0", TD_INVALID, "cannot go from 0 to 5 in steps of 0");
    expect_error("arange 5 0", TD_INVALID, "cannot go from 5 to 0");
    expect_error("arange 0 nan", TD_INVALID, "cannot go from 0 to nan");
    expect_error("linspace 0 1 -1", TD_INVALID, "steps -1 is negative");
    expect_error("arange 0 1 1e-300", TD_LIMIT, "overflows");
    expect_error("arange -9223372036854775807 9223372036854775807", TD_LIMIT, "overflows");
}
END_TEST

START_TEST(long_sequences_do_not_drift)
{
    TD_AUTO_FREE double *x =
        elements_with_threads("linspace 0.1 0.7 100001 dtype=float64", 3, 100001);
    ck_assert_double_eq(x[0], 0.1);
    ck_assert_double_eq_tol(x[50000], 0.4, 1e-15);
    ck_assert_double_eq(x[100000], 0.7);
}
END_TEST

Suite *creation_suite(void)
{
    return SUITE_OF("creation", filling, counting, long_sequences_do_not_drift);
}
