/* How long each op can take, for cancelling.c. Every op is in one of these lists, private or not.
 */
#pragma once

#define TERA "4398046511104"
#define MEGA "1048576"
#define ENDLESS " float32:[" TERA "]{*}"
#define SQUARE(dtype, side) " " dtype ":[" side "," side "]{?}"
#define IMAGE " float32:[1,1,4096,4096]{?}"
#define VOLUME " float32:[1,1,1,4096,4096]{?}"
#define SIGNAL " float32:[1,1,8000000]{?}"
#define FEATURES " float32:[1,1,2049,2049]{?}"
#define FILTER " float32:[1,1,2048,2048]{?}"
#define WINDOW " [4096,2049,2048,1,0,1,4096,2049,2048,1,0,1]"
#define SEQUENCE " float32:[16384,1,1]{*}"
#define STATE " float32:[1,1,2048]{*}"
#define RECURRENCE(rows) \
    " float32:[" rows ",1]{*},float32:[" rows ",2048]{*} false 1 0 false false false"
#define SCATTERED " float32:[2]{*} 0 int64:[" TERA "]{*}" ENDLESS

/* Calls that would take minutes or more, and touch little memory. A derivative is made of
 * ops too, so the private ones here stand for the backward passes that can be long. */
static const char *const long_calls[] = {
    "sum" ENDLESS,
    "mean" ENDLESS,
    "prod" ENDLESS,
    "amax" ENDLESS,
    "amin" ENDLESS,
    "max" ENDLESS,
    "min" ENDLESS " 0",
    "argmax" ENDLESS,
    "argmin" ENDLESS,
    "norm" ENDLESS,
    "vector_norm" ENDLESS " null false 2.0 float32",
    "all bool:[" TERA "]{*}",
    "any bool:[" TERA "]{*}",
    "topk" ENDLESS " 3",
    "order" ENDLESS " 3 true",
    "scatter" SCATTERED,
    "scatter_add" SCATTERED,
    "scatter_add float32:[2,2]{*} 1 int64:[2," TERA "]{*} float32:[2," TERA "]{*}",
    "put_along" SCATTERED " 0",
    "index_add float32:[2," MEGA "]{*} 0 int64:[" MEGA "]{*} float32:[" MEGA "," MEGA "]{*}",
    "mm" SQUARE("float32", "16384") SQUARE("float32", "16384"),
    "mm" SQUARE("int64", "8192") SQUARE("int64", "8192"),
    "addmm int64:[1]{*}" SQUARE("int64", "8192") SQUARE("int64", "8192") " beta=0",
    "linear" SQUARE("float64", "12000") SQUARE("float64", "12000"),
    "matrix_product" SQUARE("int64", "8192") SQUARE("int64", "8192") " null false",
    "bmm int64:[2,6000,6000]{?} int64:[2,6000,6000]{?}",
    "matmul int64:[64,1,64,16384]{?} int64:[128,16384,64]{?}",
    "einsum i->" ENDLESS,
    "einsum ij,jk->ik" SQUARE("int64", "8192") SQUARE("int64", "8192"),
    "scaled_dot_product_attention float32:[" MEGA
    ",2]{?} float32:[262144,2]{?} float32:[262144,2]{?}",
    "attend float32:[" MEGA ",2]{?} float32:[262144,2]{?} float32:[262144,2]{?} null 0.5 true 1 7",
    "conv1d float32:[1,1,8000000]{?} float32:[1,1,4000000]{?}",
    "conv2d" IMAGE FILTER,
    "conv_transpose2d" FEATURES FILTER,
    "conv3d" VOLUME " float32:[1,1,1,2048,2048]{?}",
    "conv_transpose1d float32:[1,1,4000000]{?} float32:[1,1,4000000]{?}",
    "conv_transpose3d float32:[1,1,1,2049,2049]{?} float32:[1,1,1,2048,2048]{?}",
    "convolve" IMAGE FILTER " null" WINDOW " 1",
    "convolve_back" FEATURES FILTER " null" WINDOW " 1",
    "convolve_weight" IMAGE FEATURES " null" WINDOW " 1",
    "max_pool2d" IMAGE " 2048 1",
    "max_pool2d float32:[1,1,8000000]{?} [1,4000000] 1",
    "avg_pool2d" IMAGE " 2048 1",
    "adaptive_avg_pool2d float32:[1,8000000,1]{?} [1,8000000]",
    "max_pool1d" SIGNAL " 4000000 1",
    "max_pool3d" VOLUME " [1,2048,2048] 1",
    "avg_pool1d" SIGNAL " 4000000 1",
    "avg_pool3d" VOLUME " [1,2048,2048] 1",
    "adaptive_avg_pool3d float32:[1,1,8000000,1]{?} [1,1,8000000]",
    "lstm" SEQUENCE STATE ",float32:[1,1,2048]{*}" RECURRENCE("8192"),
    "gru" SEQUENCE STATE RECURRENCE("6144"),
    "rnn_tanh" SEQUENCE STATE RECURRENCE("2048"),
    "rnn_relu" SEQUENCE STATE RECURRENCE("2048"),
    "window_max" IMAGE WINDOW,
    "window_mean" IMAGE WINDOW " true 0",
    "window_mean_backward" FEATURES WINDOW " true 0",
};

/* These make views, and touch no elements. */
static const char views[] =
    "chunk detach diagonal expand narrow permute select slice split split_with_sizes squeeze t "
    "transpose unbind unflatten unsqueeze view";

/* These take a few passes over as many elements as they need memory for, and otherwise only call
 * the ops above. They stop between the pieces of td_parallel_for(), or as `undivided_calls` do. */
static const char bounded_by_memory[] =
    "adaptive_avg_pool1d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d affine_grid "
    "celu feature_dropout fold glu grid_sample gru_cell hardsigmoid hardswish hardtanh "
    "instance_norm instance_norm_stats interpolate logsigmoid lstm_cell mish pixel_shuffle "
    "pixel_unshuffle prelu relu6 rnn_relu_cell rnn_tanh_cell scaled_elu selu sloped_relu softsign "
    "threshold unfold unfold_dim "
    "abs acos add addcdiv addcmul arange argsort asin atan atan2 batch_norm batch_norm_stats "
    "binary_cross_entropy binary_cross_entropy_with_logits binary_entropy bitwise_and "
    "bitwise_not bitwise_or bitwise_xor cat ceil clamp class_loss class_loss_backward clone "
    "contiguous convert copy_into cos cosh cosine_similarity count_nonzero cross_entropy cubed "
    "cumsum div dot draw dropout elu embedding eq erf exp exp2 expm1 eye flatten flip floor "
    "floor_divide fmod full full_like gather ge gelu gelu_exact gelu_tanh greatest group_norm "
    "gt huber huber_loss index_select isclose isfinite isinf isnan kl_div l1_loss layer_norm le "
    "leaky_relu least lerp linspace log log10 log1p log2 log_softmax logical_and logical_not "
    "logical_or logical_xor logit_entropy logsumexp lt masked_fill masked_select maximum "
    "minimum mse_loss mul multinomial mv nan_to_num ne neg nll_loss nonzero normalize one_hot "
    "ones ones_like outer pad pad_constant pow power rand rand_like randint randint_like randn "
    "randn_like randperm reciprocal relu remainder repeat reshape rms_norm roll round row_norm "
    "row_norm_backward row_softmax row_softmax_backward rsqrt scan sequence sigmoid sign silu "
    "sin sinh smooth_l1 smooth_l1_loss softmax softplus sort spread sqrt square squared stack "
    "std sub take_along tan tanh to tril triu true_positions trunc trunc_divide var where "
    "window_max_backward x_log_x zeros zeros_like";

#define ROW " float32:[1," MEGA "]{?}"
#define LINE " float32:[" MEGA "]{?}"
#define PLANE " float32:[1,1,1024,1024]{?}"

/* Calls with a loop that is one piece however large they are. In each it has a million elements or
 * more. */
static const char *const undivided_calls[] = {
    "softmax" ROW " 1",
    "log_softmax" ROW " 1",
    "layer_norm" ROW " [" MEGA "]" LINE LINE,
    "cross_entropy" ROW " [0]",
    "nll_loss float32:[" MEGA ",1]{?} int64:[" MEGA "]{*}",
    "cumsum" ROW " 1",
    "argsort" ROW,
    "gather float32:[2]{*} 0 i2[" MEGA "]",
    "max_pool2d" PLANE " 2",
    "avg_pool2d float32:[1,1,20000000]{?} [1,20000000]",
    "mm !float32:[2,33554432]{?} !float32:[33554432,2]{?}",
    "dot int64:[4194304]{?} int64:[4194304]{?}",
};
