/* Known values of pointwise ops, at the places where they are easy to get wrong. */
#include "tests/unit/ops/calls.h"

START_TEST(dtypes_promote_by_category)
{
    expect_results("add uint8:[200] int8:[-1]", "int16:[199]");
    expect_results("add float16:[1] bfloat16:[1]", "float32:[2]");
    expect_results("add int64:[1] float16:[1]", "float16:[2]");
    expect_results("add float32:[1] float64:1", "float32:[2]");
    expect_results("add int8:[1] float64:1", "float64:[2]");
    expect_results("add int8:1 int64:1", "int64:2");
    expect_results("mul int8:[3] 2", "int8:[6]");
    expect_results("mul int8:[3] 0.5", "float32:[1.5]");
    expect_results("add bool:[true] 1", "int64:[2]");
    expect_results("add bool:[true,false] bool:[true,false]", "bool:[true,false]");
    expect_results("div int32:[1] int32:[2]", "float32:[0.5]");
    expect_results("square bool:[true]", "int64:[1]");
}
END_TEST

START_TEST(numbers_beside_narrow_types)
{
    expect_results("mul float16:[0.5] 100000", "float16:[50000]");
    expect_results("eq float16:[0.1] 0.1", "bool:[true]");
    expect_results("eq float32:[0.1] 0.1", "bool:[true]");
    expect_results("eq int64:[9007199254740993] 9007199254740992", "bool:[false]");
    expect_results("clamp uint8:[4] -2", "uint8:[4]");
    expect_error("clamp uint8:[4] max=-2", TD_INVALID, "max -2 does not fit in uint8");
    expect_error("masked_fill float16:[1] [true] -1e9", TD_INVALID,
                 "value -1000000000 does not fit in float16");
    expect_error("where [true] int8:[1] 300", TD_INVALID, "other 300 does not fit in int8");
    expect_error("add [1] [2] alpha=0.5", TD_INVALID,
                 "alpha is the float 0.5, but the result is int64");
}
END_TEST

START_TEST(integers_wrap_and_never_trap)
{
    expect_results("add uint8:[250] 10", "uint8:[4]");
    expect_results("add [9223372036854775807] 1", "int64:[-9223372036854775808]");
    expect_results("abs int8:[-128]", "int8:[-128]");
    expect_results("floor_divide [-9223372036854775808] -1", "int64:[-9223372036854775808]");
    expect_results("remainder [-9223372036854775808] -1", "int64:[0]");
    expect_results("pow [2,-1,1,3] [-1,-3,-5,4]", "int64:[0,-1,1,81]");
    expect_results("bitwise_not uint8:[1]", "uint8:[254]");
    expect_error("pow [2] -1", TD_INVALID, "negative power -1");
    expect_error("floor_divide [1,2] [1,0]", TD_INVALID, "floor_divide: integer division by zero");
    expect_error("fmod uint8:[1] 256", TD_INVALID, "integer division by zero");
    expect_error("div [1] 0 rounding_mode=trunc", TD_INVALID, "div: integer division by zero");
}
END_TEST

START_TEST(division_rounds_as_in_python)
{
    expect_results("floor_divide [7,-7,7,-7] [2,2,-2,-2]", "int64:[3,-4,-4,3]");
    expect_results("remainder [7,-7,7,-7] [2,2,-2,-2]", "int64:[1,1,-1,-1]");
    expect_results("fmod [7,-7] 2", "int64:[1,-1]");
    expect_results("div [7,-7] 2 rounding_mode=trunc", "int64:[3,-3]");
    expect_results("floor_divide float64:[1,-1,1,inf] float64:[0.1,inf,0,2]",
                   "float64:[9,-1,inf,nan]");
    expect_results("round [0.5,1.5,-2.5]", "float32:[0,2,-2]");
    expect_results("round [1250.0] decimals=-2", "float32:[1200]");
}
END_TEST

START_TEST(non_finite_values)
{
    expect_results("maximum [nan,1,2] [1,nan,3]", "float32:[nan,nan,3]");
    expect_results("clamp [nan,-inf,5] 0 1", "float32:[nan,0,1]");
    expect_results("clamp [1.0,5.0] 3 2", "float32:[2,2]");
    expect_results("sign [nan,-inf,0]", "float32:[0,-1,0]");
    expect_results("nan_to_num float16:[nan,inf,-inf]", "float16:[0,65504,-65504]");
    expect_results("isclose [nan,inf,inf,1] [nan,inf,1,inf] equal_nan=true",
                   "bool:[true,true,false,false]");
    expect_results("logical_and [nan,0.25] int8:[1,0]", "bool:[true,false]");
    expect_results("sigmoid [-inf,-200,200]", "float32:[0,0,1]");
    expect_results("erf [nan,-inf,inf]", "float32:[nan,-1,1]");
    expect_results("log1p [3e38,inf,-1]", "float32:[88.596846,inf,-inf]");
    expect_results("to [nan,3e9,-1.9] int32", "int32:[-2147483648,-2147483648,-1]");
    expect_results("to [nan,0.1,-0.0] bool", "bool:[true,true,false]");
}
END_TEST

START_TEST(gradients_at_kinks)
{
    expect_gradients("abs float32:[-2,0,2]", "float32:[-1,0,1]");
    expect_gradients("maximum float32:[1,2,3] float32:2", "float32:[0,0.5,1] float32:1.5");
    expect_gradients("clamp float32:[0,1,3,4,nan] 1 3", "float32:[0,1,1,0,0]");
    expect_gradients("clamp float32:[1,0] float32:1", "float32:[1,0] float32:1");
    expect_gradients("pow float32:[0,0] float32:[0,2]", "float32:[0,0] float32:[0,0]");
    expect_gradients("atan2 float32:0 float32:0", "float32:0 float32:0");
    expect_gradients("floor float32:[1.5]", "float32:[0]");
    expect_gradients("where [true] float32:[1] float32:[nan]", "float32:[1] float32:[0]");
    expect_gradients("mul float16:[[1],[2]] float64:[3,4]", "float16:[[7],[7]] float64:[3,3]");
}
END_TEST

START_TEST(bad_operands)
{
    expect_error("add f[2,3] f[4]", TD_INVALID, "add: shapes [2,3] and [4] do not broadcast");
    expect_error("where b[2,1] f[3] f[4,1]", TD_INVALID, "shapes [2,1] and [4,1] do not broadcast");
    expect_error("neg [true]", TD_INVALID, "not bool");
    expect_error("sub [1] true", TD_INVALID, "bools cannot be subtracted");
    expect_error("bitwise_and [1.0] [1]", TD_INVALID, "not float32");
    expect_error("where [1] [1] [2]", TD_INVALID, "condition must be bool, not int64");
    expect_error("lerp [1] [2] 0.5", TD_INVALID, "must be floating point");
    expect_error("clamp [1]", TD_INVALID, "it needs min or max");
    expect_error("div [1] [2] rounding_mode=up", TD_INVALID,
                 "must be one of trunc|floor, not 'up'");
    expect_error("add F[40000,1] F[40000]", TD_LIMIT, "shape [40000,40000]");
}
END_TEST

START_TEST(special_functions_over_their_range)
{
    expect_results("asinh [0.75,-1e38,inf]", "float32:[0.69314718,-88.191381,inf]");
    expect_results("acosh [1,1.25,1e38,0.5,-1e20]", "float32:[0,0.69314718,88.191381,nan,nan]");
    expect_results("atanh [0.6,-1,2]", "float32:[0.69314718,-inf,nan]");
    expect_results("erfc float64:[-1,0,inf]", "float64:[1.8427007929497148,1,0]");
    expect_results("erfinv float64:[0,0.5,-0.999,1,2]",
                   "float64:[0,0.4769362762044699,-2.326753765513524,inf,nan]");
    expect_results("logit [0,0.8,2]", "float32:[-inf,1.3862944,nan]");
    expect_results("logit [0.0,1] 0.2", "float32:[-1.3862944,1.3862944]");
    expect_gradients("logit float32:[0.5,0.1] 0.2", "float32:[4,0]");
    expect_results("xlogy [0.0,0,2] [0,nan,0.5]", "float32:[0,nan,-1.3862944]");
    expect_results("logaddexp [-inf,inf,1000,nan] [-inf,inf,1000,0]",
                   "float32:[-inf,inf,1000.6931,nan]");
}
END_TEST

START_TEST(long_shifts_leave_only_the_sign)
{
    expect_results("bitwise_left_shift int8:[3] int8:[1,7,8,64,-1]", "int8:[6,-128,0,0,0]");
    expect_results("bitwise_right_shift [[-8],[8]] [1,64,-1]", "int64:[[-4,-1,-1],[4,0,0]]");
}
END_TEST

void td_test_suites(SRunner *runner)
{
    TCase *tests = test_suite_add(runner, "pointwise");
    tcase_add_test(tests, dtypes_promote_by_category);
    tcase_add_test(tests, numbers_beside_narrow_types);
    tcase_add_test(tests, integers_wrap_and_never_trap);
    tcase_add_test(tests, division_rounds_as_in_python);
    tcase_add_test(tests, non_finite_values);
    tcase_add_test(tests, gradients_at_kinks);
    tcase_add_test(tests, bad_operands);
    tcase_add_test(tests, special_functions_over_their_range);
    tcase_add_test(tests, long_shifts_leave_only_the_sign);
}
