#include "tests/unit/ops/shapes/cases.h"

START_TEST(views_pick_the_right_elements)
{
    expect_results("flatten [[[1,2]],[[3,4]]] 1", "int64:[[1,2],[3,4]]");
    expect_results("flatten int8:5", "int8:[5]");
    expect_results("unflatten [1,2,3,4,5,6] 0 [-1,2]", "int64:[[1,2],[3,4],[5,6]]");
    expect_results("unflatten f[4,0] 0 [-1,2]", "float32:[2,2,0]{}");
    expect_results("narrow [1,2,3] 0 int32:-2 1", "int64:[2]");
    expect_error("narrow [1,2,3] 0 0.5 1", TD_INVALID, "start must be");
    expect_results("t [[1,2,3]]", "int64:[[1],[2],[3]]");
    expect_results("select [[1,2],[3,4]] 1 -1", "int64:[2,4]");
    expect_results("diagonal [[1,2,3],[4,5,6]] 1", "int64:[2,6]");
    expect_results("diagonal [[1,2,3],[4,5,6]] 1 1 0", "int64:[4]");
    expect_results("diagonal [[1,2],[3,4]] -9223372036854775807", "int64:[0]{}");
    expect_error("flatten f[2,3] 1 0", TD_INVALID, "start_dim 1 is after end_dim 0");
    expect_error("t f[1,2,3]", TD_INVALID, "shape [1,2,3] has more than 2");
    expect_error("select f[2,3] 1 3", TD_INVALID,
                 "index 3 is out of range for dim 1, whose size is 3");
    expect_error("diagonal f[2,2] 0 1 -1", TD_INVALID, "dim1 and dim2 are both 1");
    expect_error("unflatten f[1,1] 0 [1,1,1,1,1,1,1,1,1,1,1,1]", TD_LIMIT, "13 dimensions");
}
END_TEST

START_TEST(views_share_storage)
{
    static const char *const calls[] = {
        "select f[9,50] 0 1", "diagonal f[9,50]", "split f[9,50] 1", "unbind f[9,50] 1",
        "chunk f[9,50] 9",    "flatten f[9,50]",  "t f[9,50]",       "narrow f[9,50] 0 1 1",
    };
    test_device = TD_HOST; /* another device's results come back as copies */
    for (size_t i = 0; i < TD_COUNT(calls); i++) {
        TD_AUTO_TENSOR td_tensor *part = run_call(calls[i]);
        ck_assert_uint_ge(td_runtime_tensor_bytes(test_runtime), td_dtype_size(part->dtype) * 450);
    }
}
END_TEST

START_TEST(cutting)
{
    expect_results("split [1,2,3,4,5] 2", "int64:[1,2] int64:[3,4] int64:[5]");
    expect_results("split [1,2,3] [1,0,2]", "int64:[1] int64:[0]{} int64:[2,3]");
    expect_results("split [1,2,3] 9223372036854775807", "int64:[1,2,3]");
    expect_results("chunk [1,2,3,4] 3", "int64:[1,2] int64:[3,4]");
    expect_results("chunk f[0] 2", "float32:[0]{} float32:[0]{}");
    expect_results("unbind [[1,2],[3,4]] 1", "int64:[1,3] int64:[2,4]");
    expect_gradients("split float32:[1,2,3] 2", "float32:[1,1,0]");
    expect_error("split [1,2,3] [2]", TD_INVALID, "sections [2] do not add up to 3");
    expect_error("split [1,2,3] [9223372036854775807,9223372036854775807,5]", TD_INVALID,
                 "do not add up to 3");
    expect_error("split [1,2,3] 0", TD_INVALID, "cannot split 3 into pieces of 0");
    expect_error("unbind f[]", TD_INVALID, "0-d");
    expect_error("chunk f[0] 9223372036854775807", TD_LIMIT, "results are over the limit");
}
END_TEST

START_TEST(joining)
{
    expect_results("cat int8:[1],uint8:[200]", "int16:[1,200]");
    expect_results("cat float16:[0]{},int64:[[1],[2]],int64:[[3],[4]] 1", "float16:[[1,3],[2,4]]");
    expect_results("stack int32:[1,2],int32:[3,4] -1", "int32:[[1,3],[2,4]]");
    expect_gradients("cat float16:[1],float64:[2,3]", "float16:[1] float64:[1,1]");
    expect_error("cat f[2,3],f[2,4]", TD_INVALID, "shapes [2,3] and [2,4] differ outside dim 0");
    expect_error("cat f[1],f[]", TD_INVALID, "tensor 1 is 0-d");
    expect_error("stack f[2],f[3]", TD_INVALID, "tensor 0 has shape [2], but tensor 1 has [3]");
    expect_error("cat bool:[0,4611686018427387904]{},bool:[0,4611686018427387904]{} 1", TD_LIMIT,
                 "overflows");
}
END_TEST

START_TEST(rearranging)
{
    expect_results("repeat [[1],[2]] 2 2", "int64:[[1,1],[2,2],[1,1],[2,2]]");
    expect_results("repeat [1,2] [2,0]", "int64:[2,0]{}");
    expect_results("flip [[1,2],[3,4]] [0,-1]", "int64:[[4,3],[2,1]]");
    expect_results("flip [1,2] []", "int64:[1,2]");
    expect_results("roll [[1,2],[3,4]] 1", "int64:[[4,1],[2,3]]");
    expect_results("roll [1,2,3] [-1,9223372036854775807,9223372036854775807] [0,0,0]",
                   "int64:[3,1,2]");
    expect_results("tril [[1,nan],[inf,4]]", "float32:[[1,0],[inf,4]]");
    expect_results("triu [[true,true],[true,true]] 1", "bool:[[false,true],[false,false]]");
    expect_results("tril [[1,2]] 9223372036854775807", "int64:[[1,2]]");
    expect_gradients("repeat float32:[1,2] 3 2", "float32:[6,6]");
    expect_error("repeat f[2,3] 2", TD_INVALID,
                 "repeats [2] has fewer dimensions than shape [2,3]");
    expect_error("flip f[2,3] [1,-1]", TD_INVALID, "dim 1 is given twice");
    expect_error("roll f[2,3] [1,2] [0]", TD_INVALID, "2 shifts for 1 dims");
    expect_error("repeat f[4] 4611686018427387904", TD_LIMIT, "overflows");
}
END_TEST

START_TEST(padding)
{
    expect_results("pad [1,2,3] [2,-1] value=7", "int64:[7,7,1,2]");
    expect_results("pad [[1,2,3]] [2,1] reflect", "int64:[[3,2,1,2,3,2]]");
    expect_results("pad [[1,2,3]] [-2,2] reflect", "int64:[[3,2,1]]");
    expect_results("pad [[1,2,3]] [1,4] replicate", "int64:[[1,1,2,3,3,3,3,3]]");
    expect_results("pad [[1,2,3]] [-4,3] replicate", "int64:[[3,3]]");
    expect_results("pad [[1,2,3]] [2,1] circular", "int64:[[2,3,1,2,3,1]]");
    expect_results("pad [[1,2,3]] [-1,1] circular", "int64:[[2,3,2]]");
    expect_gradients("pad float32:[[1,2,3]] [2,1] reflect", "float32:[[1,3,2]]");
    expect_error("pad f[1,3] [3,0] reflect", TD_INVALID, "padding 3 and 0 is too much for dim 1");
    expect_error("pad f[3] [-2,-2]", TD_INVALID, "crops more than the 3 of dim 0");
    expect_error("pad f[3] [1]", TD_INVALID, "pad [1] must have two numbers");
    expect_error("pad int8:[1] [1,1] value=300", TD_INVALID, "value 300 does not fit in int8");
    expect_error("pad f[3] [9223372036854775807,1]", TD_LIMIT, "overflows");
}
END_TEST

Suite *shapes_suite(void)
{
    return SUITE_OF("shapes", views_pick_the_right_elements, views_share_storage, cutting, joining,
                    rearranging, padding);
}
