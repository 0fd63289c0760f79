#include "tests/unit/ops/shapes/cases.h"

START_TEST(reading)
{
    expect_results("index_select [[1,2],[3,4]] 1 int32:[1,1,0]", "int64:[[2,2,1],[4,4,3]]");
    expect_results("index_select int8:7 0 [0]", "int8:7");
    expect_results("gather int16:[[1,2],[3,4],[5,6]] 1 [[1],[0]]", "int16:[[2],[3]]");
    expect_results("gather [1,2] 0 uint8:[2,0]{}", "int64:[2,0]{}");
    expect_results("embedding [[1],[0]] [[1.5,2],[3,4]]", "float32:[[[3,4]],[[1.5,2]]]");
    expect_results("one_hot [2,0]", "int64:[[0,0,1],[1,0,0]]");
    expect_gradients("index_select float16:[1,2,3] 0 [2,0,2]", "float16:[1,0,2]");
    expect_gradients("embedding [1,0,1,2] float32:[[1],[2],[3]] padding_idx=-1",
                     "float32:[[1],[2],[0]]");
}
END_TEST

START_TEST(writing)
{
    expect_results("scatter [0,0,0] 0 [2,0,2] [5,6,7,8]", "int64:[6,0,7]");
    expect_results("scatter [1.0,2] 0 [1,1] 3 reduce=multiply", "float32:[1,18]");
    expect_results("scatter_add uint8:[250,1] 0 [0,0] uint8:[5,5]", "uint8:[4,1]");
    expect_results("scatter_add [true,false,false] 0 [0,1] [true,true]", "bool:[true,true,false]");
    expect_results("index_add [[1,2],[3,4]] 1 [0,0] [[1,1],[2,2]] alpha=-1",
                   "int64:[[-1,2],[-1,4]]");
    /* In bfloat16 itself, 256 + 1 is 256. */
    expect_results("index_add bfloat16:[256] 0 [0,0,0,0] bfloat16:[1,1,1,1]", "bfloat16:[260]");
    expect_gradients("scatter float32:[1,2,3] 0 [1] float32:[4,5]",
                     "float32:[1,0,1] float32:[1,0]");
    expect_gradients("index_add float32:[1,2] 0 [1] float32:[4] alpha=3",
                     "float32:[1,1] float32:[3]");
}
END_TEST

START_TEST(masks)
{
    expect_results("nonzero [[0,nan],[-0.0,2]]", "int64:[[0,1],[1,1]]");
    expect_results("nonzero [[0,1],[1,0]] as_tuple=true", "int64:[0,1] int64:[1,0]");
    expect_results("nonzero int8:3", "int64:[1,0]{}");
    expect_results("masked_select [[1],[2]] [true,false,true]", "int64:[1,1,2,2]");
    expect_results("masked_select [1,2] [false,false]", "int64:[0]{}");
    expect_error("masked_select [1,2] [1,0]", TD_INVALID, "mask must be bool, not int64");
}
END_TEST

START_TEST(bad_indices_are_named)
{
    expect_error("index_select f[2,3] 1 [0,3,4]", TD_INVALID,
                 "index 3 is out of range for dim 1, whose size is 3");
    expect_error("index_select f[2,0] 0 [2]", TD_INVALID, "index 2 is out of range for dim 0");
    expect_error("index_select f[0,2] 0 [0]", TD_INVALID, "index 0 is out of range for dim 0");
    expect_error("gather f[2] 0 [-1]", TD_INVALID, "index -1 is out of range");
    expect_error("scatter f[2] 0 [9223372036854775807] 1", TD_INVALID,
                 "index 9223372036854775807 is out of range");
    expect_error("scatter f[0] 0 [0] 1", TD_INVALID, "input [0] has no place");
    expect_error("one_hot [5] 5", TD_INVALID, "index 5 is out of range");
    expect_error("embedding [4] f[4,2]", TD_INVALID, "index 4 is out of range");
    expect_error("gather f[2] 0 [0.0]", TD_INVALID, "indices must be int64 or int32, not float32");
    expect_error("gather f[2,2] 0 i2[1,3]", TD_INVALID,
                 "index [1,3] is larger than input [2,2] in dim 1");
    expect_error("scatter_add f[3] 0 [0,1] f[1]", TD_INVALID, "index [2] is larger than src [1]");
    expect_error("index_add f[3,2] 0 [0] f[2,2]", TD_INVALID, "source has shape [2,2]");
    expect_error("one_hot [9223372036854775807]", TD_LIMIT, "overflows");
    expect_error("embedding [0] f[4,2] max_norm=1", TD_UNSUPPORTED, "max_norm");
}
END_TEST

START_TEST(threads_do_not_matter)
{
    expect_same_for_any_threads("index_add F[3,600] 0 i3[400] F[400,600]", 1800);
    expect_same_for_any_threads("scatter F[300,7] 1 i7[300,500] F[300,500]", 2100);
    expect_same_for_any_threads("index_select F[5,300] 0 i5[500]", 150000);
}
END_TEST

START_TEST(large_masks_keep_their_order)
{
    TD_AUTO_FREE double *at = elements_with_threads("nonzero P[3,50000]", 3, 300000);
    int64_t row = 0;
    while (row < 150000 && at[2 * row] * 50000 + at[2 * row + 1] == (double)row)
        row++;
    ck_assert_int_eq(row, 150000);
}
END_TEST

Suite *indexing_suite(void)
{
    return SUITE_OF("indexing", reading, writing, masks, bad_indices_are_named,
                    threads_do_not_matter, large_masks_keep_their_order);
}
