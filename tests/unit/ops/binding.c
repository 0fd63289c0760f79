/* From a call's arguments to an op's parameters. */
#include "tests/unit/ops/calls.h"

START_TEST(literals_take_default_dtypes)
{
    expect_results("add [1,2] [10,20]", "int64:[11,22]");
    expect_results("add [1,2] [0.5]", "float32:[1.5,2.5]");
    expect_results("add 1 2.5", "float32:3.5");
    expect_results("neg 2.5", "float32:-2.5");
    expect_results("neg []", "float32:[]");
    expect_results("logical_not [true,false]", "bool:[false,true]");
}
END_TEST

START_TEST(keywords_and_aliases)
{
    expect_results("sum keepdim=true input=[[1,2],[3,4]] dim=1", "int64:[[3],[7]]");
    expect_results("sum [[1,2],[3,4]] axis=0 keepdims=true", "int64:[[4,6]]");
    expect_results("sum [1,2] dtype=double", "float64:3");
    expect_results("neg [1] out=null inplace=false", "int64:[-1]");
}
END_TEST

START_TEST(lists_of_sizes)
{
    expect_results("reshape [1,2] 2 1", "int64:[[1],[2]]");
    expect_results("reshape [1,2] [2,1]", "int64:[[1],[2]]");
    expect_results("reshape [1,2] shape=[1,-1]", "int64:[[1,2]]");
    expect_results("reshape [[1,2]] 2", "int64:[1,2]");
    expect_results("reshape [7] []", "int64:7");
    expect_results("narrow [1,2,3] 0 int32:1 2", "int64:[2,3]");
    expect_error("reshape [1,2] [2] 1", TD_INVALID, "too many positional arguments");
    expect_error("reshape [1,2] 2 1.0", TD_INVALID, "shape must be integers, not the float 1");
    expect_error("reshape [1,2] [2.0]", TD_INVALID, "not a list of floats");
}
END_TEST

START_TEST(overloads_prefer_the_exact_type)
{
    expect_results("max [[1,5],[3,2]]", "int64:5");
    expect_results("max [[1,5],[3,2]] 1", "int64:[5,3] int64:[1,0]");
    expect_results("max [1,5] int64:2", "int64:[2,5]");
    expect_results("max [1,5] 2.5", "float32:[2.5,5]");
    expect_results("var [1.0,3.0] false", "float32:1");
    expect_results("var [1.0,3.0] 0", "float32:2");
    expect_results("to [1] cpu half", "float16:[1]");
}
END_TEST

START_TEST(mistakes_are_named)
{
    expect_error("summ [1]", TD_NOT_FOUND, "unknown op 'summ'; did you mean 'sum'?");
    expect_error("torch.clip [1]", TD_NOT_FOUND, "did you mean 'clamp'?");
    expect_error("torch.nn.functional.relu [1]", TD_NOT_FOUND, "did you mean 'relu'?");
    expect_error("convert [1]", TD_NOT_FOUND, "unknown op 'convert'");
    expect_error("sum [1] keepdin=true", TD_INVALID,
                 "sum: unknown keyword 'keepdin'; did you mean 'keepdim'?");
    expect_error("add [1]", TD_INVALID,
                 "other is missing; usage: add(Tensor|Scalar input, Tensor|Scalar other, *,");
    expect_error("add [1] [2] 3", TD_INVALID, "too many positional arguments");
    expect_error("sum [1] 0 dim=0", TD_INVALID, "dim is given twice");
    expect_error("sum [[1]] 0 1", TD_INVALID, "keepdim must be true or false, not 1");
    expect_error("neg null", TD_INVALID, "input must be a tensor, not null");
    expect_error("to [1] flaot32", TD_INVALID, "did you mean 'float32'?");
    expect_error("var [1.0] correction=1 unbiased=true", TD_INVALID,
                 "unbiased does not go with the other arguments");
    expect_error("add [1.0] [1.0] alpha=float32:2", TD_INVALID, "that requires grad");
    expect_error("add [1] [2] out=[0]", TD_UNSUPPORTED, "out is not supported");
    expect_error("neg [1] inplace=true", TD_UNSUPPORTED, "inplace is not supported");
    expect_error("to [1] cuda:0", TD_UNSUPPORTED, "no CUDA back end");
}
END_TEST

void td_test_suites(SRunner *runner)
{
    TCase *tests = test_suite_add(runner, "binding");
    tcase_add_test(tests, literals_take_default_dtypes);
    tcase_add_test(tests, keywords_and_aliases);
    tcase_add_test(tests, lists_of_sizes);
    tcase_add_test(tests, overloads_prefer_the_exact_type);
    tcase_add_test(tests, mistakes_are_named);
}
