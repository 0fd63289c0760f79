#include "tests/unit/ops/shapes/cases.h"

#define MATRIX " [[0,1,2],[3,4,5]] "
#define BLOCK " int64:[2,2,3]{0,1,2,3,4,5,6,7,8,9,10,11} "

START_TEST(reading)
{
    expect_results("index" MATRIX "int32:[-1,0]", "int64:[[3,4,5],[0,1,2]]");
    expect_results("index" MATRIX "null,[2,-3]", "int64:[[2,0],[5,3]]");
    expect_results("index" MATRIX "[[1],[0]],[0,2]", "int64:[[3,5],[0,2]]");
    expect_results("index" MATRIX "int64:1,int64:-1", "int64:5");
    expect_results("index" MATRIX "[9],[]", "int64:[0]{}");
    expect_gradients("index float32:[[1,2],[3,4]] [1,1,0],[0,0,-1]", "float32:[[0,1],[2,0]]");
}
END_TEST

START_TEST(separated_dimensions_come_first)
{
    expect_results("index" BLOCK "null,[0,1,1],[2,0,1]", "int64:[[2,3,4],[8,9,10]]");
    expect_results("index" BLOCK "[0,1,1],null,[2,0,1]", "int64:[[2,5],[6,9],[7,10]]");
    expect_results("index_put" BLOCK "[1],null,[0] [-1,-2]",
                   "int64:[2,2,3]{0,1,2,3,4,5,-1,7,8,-2,10,11}");
}
END_TEST

START_TEST(masks)
{
    expect_results("index" BLOCK "bool:[[false,true],[true,false]]", "int64:[[3,4,5],[6,7,8]]");
    expect_results("index" BLOCK "[[false,true],[true,false]],[0,-1]", "int64:[3,8]");
    expect_results("index" MATRIX "null,uint8:[1,0,1]", "int64:[[0,2],[3,5]]");
    expect_results("index_put" MATRIX "bool:[false,true] 9", "int64:[[0,1,2],[9,9,9]]");
    expect_results("index_put" MATRIX "null,[true,false,true] [7,8]", "int64:[[7,1,8],[7,4,8]]");
    expect_results("masked_scatter [[0],[1]] [true,false] [7,8,9]", "int64:[[7,0],[8,1]]");
    expect_gradients("index_put float32:[1,2,3] bool:[true,false,true] float32:5",
                     "float32:[0,1,0] float32:2");
}
END_TEST

START_TEST(repeated_indices)
{
    expect_results("index_put [1,2] int64:[1,1] [5,6]", "int64:[1,6]");
    expect_results("index_put [1,2] int64:[1,-1] [5,6] true", "int64:[1,13]");
    expect_results("index_put float64:[0] int64:[0] 0.1", "float64:[0.1]");
    expect_gradients("index_put float32:[1,2] int64:[1,1] float32:[5,6]",
                     "float32:[1,0] float32:[1,1]");
    expect_gradients("index_put float32:[1,2] int64:[1,1] float32:[5] true",
                     "float32:[1,1] float32:[2]");
    expect_gradients("index_fill float32:[1,2] 0 [1,-1] float32:5", "float32:[1,0] float32:1");
}
END_TEST

START_TEST(bad_indices_are_named)
{
    expect_error("index" MATRIX "null,[0,-4]", TD_INVALID,
                 "index -4 is out of range for dim 1, whose size is 3");
    expect_error("index" MATRIX "[0],[3]", TD_INVALID, "index 3 is out of range for dim 1");
    expect_error("index" MATRIX "null,null,[0]", TD_INVALID, "too many indices for input [2,3]");
    expect_error("index" MATRIX "[0,1],[0,1,2]", TD_INVALID, "[2] and [3] do not broadcast");
    expect_error("index" MATRIX "null,[true]", TD_INVALID, "mask [1] does not match input [2,3]");
    expect_error("index" MATRIX "bool:true", TD_INVALID, "a 0-d mask");
    expect_error("index" MATRIX "float32:[0]", TD_INVALID, "int64 or int32, not float32");
    expect_error("index" MATRIX "[[0,1],[1,0]]", TD_INVALID, "must be a list of tensors and nulls");
    expect_error("index_put" MATRIX "int64:[0] [1,2]", TD_INVALID, "values [2] do not broadcast");
    expect_error("index_put int8:[1] int64:[0] 300", TD_INVALID, "300 does not fit in int8");
    expect_error("cat null,f[2]", TD_INVALID, "not a list of 2 with a null");
    expect_error("masked_scatter [1,2] [true,true] [1]", TD_INVALID, "the mask has 2 places");
    expect_error("take_along_dim [1,2] [-3] 0", TD_INVALID, "index -3 is out of range");
}
END_TEST

START_TEST(reducing_scatters)
{
    expect_results("scatter_reduce [9.0,9,9] 0 [0,0,1] [1.0,2,nan] amax include_self=false",
                   "float32:[2,nan,9]");
    expect_results("scatter_reduce int8:[0,9] 0 [0,1] int8:[1,-2] amin", "int8:[0,-2]");
    expect_results("scatter_reduce [0,5] 0 [0,0] [-1,-3] mean", "int64:[-2,5]");
    expect_gradients("scatter_reduce float32:[2,1] 0 [0,0] float32:[2,1] amax",
                     "float32:[0.5,1] float32:[0.5,0]");
    expect_gradients("scatter_reduce float32:[2,2] 0 [0,0,1,1] float32:[0,3,0,0] prod",
                     "float32:[0,0] float32:[6,0,0,0]");
}
END_TEST

START_TEST(strides)
{
    expect_results("as_strided ~int64:[[0,1,2],[3,4,5]] [2,2] [1,2] 1", "int64:[[1,3],[2,4]]");
    expect_gradients("as_strided float32:[1,2,3,4] [2,2] [1,1]", "float32:[1,2,1,0]");
    expect_error("as_strided f[4] [2,2] [2,1] 1", TD_INVALID, "beyond the input's 4 elements");
    expect_error("as_strided f[4] [3] [9223372036854775807]", TD_INVALID, "beyond the input's");
    expect_error("as_strided f[4] [2] [-1] 2", TD_INVALID, "has a negative number");
    expect_results("slice_scatter" MATRIX "[[7,8],[9,9]] 1 step=2", "int64:[[7,1,8],[9,4,9]]");
    expect_results("select_scatter" MATRIX "[7.5,8] 1 -1", "int64:[[0,1,7],[3,4,8]]");
    expect_results("diagonal_scatter" MATRIX "[7,8] 1", "int64:[[0,7,2],[3,4,8]]");
    expect_error("select_scatter" MATRIX "[7] 0 0", TD_INVALID, "src has shape [1]");
    expect_results("diag [1,2] -1", "int64:[[0,0,0],[1,0,0],[0,2,0]]");
    expect_results("diag_embed [[1,2]] 0 2 0", "int64:[[[1,0]],[[0,2]]]");
}
END_TEST

START_TEST(views)
{
    expect_results("meshgrid [1,2] [3] indexing=xy", "int64:[[1,2]] int64:[[3,3]]");
    expect_results("broadcast_tensors [[1],[2]] [3.0]", "int64:[[1],[2]] float32:[[3],[3]]");
    expect_results("movedim int64:[1,2,0]{} 0 -1", "int64:[2,0,1]{}");
    expect_results("tile [[1],[2]] 2", "int64:[[1,1],[2,2]]");
    expect_results("tensor_split [1,2,3,4] 3", "int64:[1,2] int64:[3] int64:[4]");
    expect_results("tensor_split [1,2,3] [-1,1]", "int64:[1,2] int64:[0]{} int64:[2,3]");
}
END_TEST

START_TEST(runs)
{
    expect_results("repeat_interleave" MATRIX "[0,2,1] 1", "int64:[[1,1,2],[4,4,5]]");
    expect_results("repeat_interleave [[1],[2]] 2", "int64:[1,1,2,2]");
    expect_results("repeat_interleave int32:[1,0,2,0]", "int32:[0,2,2]");
    expect_error("repeat_interleave [1,2] [1,-1]", TD_INVALID, "negative number -1");
    expect_error("repeat_interleave [1,2] 2 output_size=3", TD_INVALID, "add up to 4");
    expect_error("repeat_interleave [9223372036854775807,2]", TD_LIMIT, "too many");
    expect_results("tril_indices 3 2", "int64:[[0,1,1,2,2],[0,0,1,0,1]]");
    expect_results("triu_indices 3 3 1", "int64:[[0,0,1],[1,2,2]]");
    expect_results("tril_indices 100000 100000 -99999", "int64:[[99999],[0]]");
    expect_results("unique_consecutive [[1,1],[2,1]] true true",
                   "int64:[1,2,1] int64:[[0,0],[1,2]] int64:[2,1,1]");
    expect_results("unique_consecutive [[1,1,1],[2,2,3]] dim=1", "int64:[[1,1],[2,3]]");
}
END_TEST

START_TEST(searching)
{
    expect_results("searchsorted [1.0,2,2,3] [0,2,4,nan]", "int64:[0,1,4,4]");
    expect_results("searchsorted [[1,2],[2,2]] [[2],[1]] side=right", "int64:[[2],[0]]");
    expect_results("bucketize 1.5 [1,2] out_int32=true", "int32:1");
    expect_results("isin [1,nan,5,0] [nan,nan,nan,1,0]", "bool:[true,false,false,true]");
    expect_results("bincount [2,0,2] [0.5,1,2] 4", "float32:[1,0,2.5,0]");
    expect_results("histc [0,1,2,4,5,nan] 2 0 4", "float32:[2,2]");
    expect_results("histc [3.0,3] 3", "float32:[0,2,0]");
    expect_error("bincount [-1]", TD_INVALID, "negative number -1");
    expect_error("histc [1,inf]", TD_INVALID, "is not finite");
}
END_TEST

Suite *advanced_indexing_suite(void)
{
    return SUITE_OF("advanced indexing", reading, separated_dimensions_come_first, masks,
                    repeated_indices, bad_indices_are_named, reducing_scatters, strides, views,
                    runs, searching);
}
