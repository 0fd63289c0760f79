/* Known values of reductions. */
#include "tests/unit/ops/calls.h"

START_TEST(result_dtypes)
{
    expect_results("sum int8:[100,100]", "int64:200");
    expect_results("sum [true,true]", "int64:2");
    expect_results("sum [1.9,1.9] dtype=int32", "int32:2");
    expect_results("mean [1,2] dtype=float64", "float64:1.5");
    expect_results("cumsum uint8:[200,200] 0", "int64:[200,400]");
    expect_results("all uint8:[1,2]", "uint8:1");
    expect_results("logsumexp [0,0] 0", "float32:0.6931472");
    expect_error("mean [1,2]", TD_INVALID, "input must be floating point, not int64");
    expect_error("norm float64:[1] dtype=float32", TD_INVALID, "cannot hold");
}
END_TEST

START_TEST(empty_inputs)
{
    expect_results("sum float32:[0,2]{} 0", "float32:[0,0]");
    expect_results("prod float32:[0]{}", "float32:1");
    expect_results("mean float32:[0]{}", "float32:nan");
    expect_results("all float32:[0]{}", "bool:true");
    expect_results("any float32:[0]{}", "bool:false");
    expect_results("logsumexp float32:[0]{} 0", "float32:-inf");
    expect_results("amax float32:[0,2]{} 1", "float32:[0]{}");
    expect_error("amax float32:[0,2]{} 0", TD_INVALID,
                 "shape [0,2] has no elements along the given dim");
    expect_error("max float32:[0]{}", TD_INVALID, "max: shape [0] has no elements");
    expect_error("argmin float32:[0]{}", TD_INVALID, "no elements");
    expect_error("sum float32:[0,4000000000]{} 0", TD_LIMIT, "over the limit");
}
END_TEST

START_TEST(dims)
{
    expect_results("sum [[1,2],[3,4]] []", "int64:10");
    expect_results("any [[1,0]] []", "bool:[[true,false]]");
    expect_results("argmax ~int64:[[1,9],[9,4]]", "int64:1");
    expect_results("min int64:3 -1 true", "int64:3 int64:0");
    expect_error("sum f[2,3] 2", TD_INVALID, "dim 2 is out of range: it must be from -2 to 1");
    expect_error("sum f[2,3] [1,-1]", TD_INVALID, "dim 1 is given twice");
}
END_TEST

START_TEST(non_finite_values)
{
    expect_results("amax [1,nan,3]", "float32:nan");
    expect_results("min [1,nan,0,nan] 0", "float32:nan int64:1");
    expect_results("argmax [-inf,-inf]", "int64:0");
    expect_results("logsumexp [[inf,1],[-inf,-inf],[1000,1000]] 1", "float32:[inf,-inf,1000.6931]");
    expect_results("var [1.0]", "float32:nan");
    expect_results("std [1e30,-1e30] correction=0", "float32:1e30");
    expect_results("norm [3.0,-4.0,0.0] 0", "float32:2");
    expect_error("norm [[1.0]] nuc", TD_UNSUPPORTED, "nuclear");
}
END_TEST

START_TEST(gradients_at_ties_and_zeros)
{
    expect_gradients("amax float32:[1,3,3]", "float32:[0,0.5,0.5]");
    expect_gradients("max float32:[1,3,3] 0", "float32:[0,1,0]");
    expect_gradients("max float32:[1,nan,nan]", "float32:[0,0.5,0.5]");
    expect_gradients("prod float32:[[2,0,3],[0,0,1],[1,2,4]] 1",
                     "float32:[[0,6,0],[0,0,0],[8,4,2]]");
    expect_gradients("prod float32:[2,nan]", "float32:[nan,nan]");
    expect_gradients("std float32:[0.1,0.1,0.1]", "float32:[0,0,0]");
    expect_gradients("norm float32:[0,0]", "float32:[0,0]");
    expect_gradients("norm float32:[0,4] 0.5", "float32:[0,1]");
    expect_gradients("norm float32:[-2,2,1] inf", "float32:[-0.5,0.5,0]");
}
END_TEST

START_TEST(running_products_and_extremes)
{
    expect_results("cumprod int8:[100,3,-1] 0", "int64:[100,300,-300]");
    expect_gradients("cumprod float32:[2,3,0,5,0,7] 0", "float32:[4,2,36,0,0,0]");
    expect_results("cummax [-inf,2,2,1,nan,3,nan] 0",
                   "float32:[-inf,2,2,2,nan,nan,nan] int64:[0,1,2,2,4,4,6]");
    expect_results("cummin [[3,1],[2,4]] 0", "int64:[[3,1],[2,1]] int64:[[0,0],[1,0]]");
    expect_gradients("cummax float32:[1,3,2,3] 0", "float32:[1,2,0,1]");
    expect_results("diff [1,4,9] 2 prepend=[0]", "int64:[2,2]");
    expect_results("diff [true,true,false]", "bool:[false,true]");
    expect_results("var_mean [1.0,3]", "float32:2 float32:2");
    expect_results("std_mean [1.0,3] false", "float32:1 float32:2");
}
END_TEST

START_TEST(contractions)
{
    expect_results("baddbmm [nan] [[[1.0,2]]] [[[3.0],[4]]] beta=0 alpha=2", "float32:[[[22]]]");
    expect_results("grouped_mm [[1],[2],[3],[4]] [[[10]],[[20]],[[30]]] offs=[1,1,3]",
                   "int64:[[10],[60],[90],[0]]");
    expect_error("grouped_mm [[1],[2]] [[[1]],[[1]]] offs=[2,1]", TD_INVALID, "has 1 after 2");
    expect_error("grouped_mm [[1],[2]] [[[1]]] offs=[3]", TD_INVALID, "at most 2, but has 3");
    expect_error("grouped_mm [[1],[2]] [[[1]]] offs=[1,2]", TD_INVALID, "for each of 1 matrices");
    expect_results("baddbmm [1] [[[2]]] [[[3]]] beta=2.5", "int64:[[[8]]]");
    expect_results("tensordot [[1,2],[3,4]] [[1,0],[10,0]] [[0,1],[1,0]]", "int64:21");
    expect_results("tensordot [[1,2],[3,4]] [1,10] 1", "int64:[21,43]");
    expect_error("tensordot f[2,3] f[2,3] 1", TD_INVALID, "dim 1 of shape [2,3] and dim 0");
    expect_results("cdist [[0.0,0]] [[3.0,4],[0,0]]", "float32:[[5,0]]");
    expect_gradients("cdist float32:[[0,0]] float32:[[3,4],[0,0]] 2 use_mm_for_euclid_dist",
                     "float32:[[-0.6,-0.8]] float32:[[0.6,0.8],[0,0]]");
    expect_gradients("cdist float32:[[2,-2,1]] !float32:[[0,0,0]] inf", "float32:[[1,-1,0]]");
    /* The second tensor is so large that each row of the first is taken by itself. */
    expect_gradients("cdist float32:[[1],[-2]] !float32:[200000,1]{*} 1",
                     "float32:[[200000],[-200000]]");
}
END_TEST

void td_test_suites(SRunner *runner)
{
    TCase *tests = test_suite_add(runner, "reductions");
    tcase_add_test(tests, result_dtypes);
    tcase_add_test(tests, empty_inputs);
    tcase_add_test(tests, dims);
    tcase_add_test(tests, non_finite_values);
    tcase_add_test(tests, gradients_at_ties_and_zeros);
    tcase_add_test(tests, running_products_and_extremes);
    tcase_add_test(tests, contractions);
}
