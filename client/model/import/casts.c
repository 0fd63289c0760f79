#include "client/model/import/casts.h"

#include <string.h>

/* Autocast converts all floating arguments of these ops to one dtype, which is then the result's.
 * The lists need no op with one such argument, nor any that promotes its arguments anyway. */
static const char on_both[] =
    "addbmm addmm addmv addr baddbmm bilinear bmm conv1d conv2d conv3d conv_transpose1d "
    "conv_transpose2d conv_transpose3d einsum gru gru_cell inner linalg_matmul linalg_vecdot "
    "linear lstm lstm_cell matmul mm prelu rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell "
    "scaled_dot_product_attention tensordot "
    "binary_cross_entropy binary_cross_entropy_with_logits cdist cosine_embedding_loss "
    "cross_entropy_loss grid_sampler grid_sampler_2d grid_sampler_3d hinge_embedding_loss "
    "huber_loss kl_div l1_loss margin_ranking_loss mse_loss nll_loss nll_loss2d nll_loss_nd "
    "poisson_nll_loss smooth_l1_loss soft_margin_loss triplet_margin_loss";
static const char on_cpu[] = "index_copy";
static const char on_cuda[] = "_convolution convolution cosine_similarity dist dot group_norm "
                              "index_put layer_norm mv native_layer_norm scatter_add vdot";

/* A bit for each dtype among the tensors. */
static unsigned dtypes_among(const td_importer *im, const td_term *terms, size_t count)
{
    unsigned found = 0;
    for (size_t i = 0; i < count; i++) {
        const td_model_value *shape = td_term_shape(im, terms[i]);
        found |= shape ? 1U << shape->dtype : dtypes_among(im, terms[i].items, terms[i].count);
    }
    return found;
}

static bool has_floats(unsigned dtypes)
{
    return dtypes & (1U << TD_FLOAT32 | 1U << TD_FLOAT64 | 1U << TD_FLOAT16 | 1U << TD_BFLOAT16);
}

static void cast_floats(td_importer *im, td_term *terms, size_t count, td_dtype dtype)
{
    for (td_term *term = terms; term < terms + count; term++) {
        const td_model_value *shape = td_term_shape(im, *term);
        const char *key = term->key;
        if (shape && td_dtype_is_floating(shape->dtype) && shape->dtype != TD_FLOAT64)
            *term = td_emit_cast(im, *term, dtype);
        else if (term->kind == TD_TERM_LIST)
            cast_floats(im, term->items, term->count, dtype);
        term->key = key;
    }
}

static bool is_listed(const td_importer *im, const td_aten_call *call)
{
    bool cuda =
        strcmp(td_json_text(td_json_member(call->result_meta, "device"), "type"), "cuda") == 0;
    return (cuda ? im->region.cuda_autocast : im->region.cpu_autocast) &&
           call->result_dtype != TD_FLOAT64 &&
           (td_word_is_among(call->op, on_both) ||
            td_word_is_among(call->op, cuda ? on_cuda : on_cpu));
}

void td_cast_arguments(td_importer *im, td_aten_call *call)
{
    if (call->kind != TD_ATEN_PLAIN || call->in_place || call->has_out || call->sets_dtype ||
        call->complex || !td_dtype_is_floating(call->result_dtype))
        return;
    if (!(dtypes_among(im, call->args, call->count) & 1U << call->result_dtype) ||
        is_listed(im, call))
        cast_floats(im, call->args, call->count, call->result_dtype);
}

td_term td_cast_result(td_importer *im, const td_aten_call *call, td_term result)
{
    if (result.kind != TD_TERM_VALUE || call->result_dtype == TD_NO_DTYPE || call->sets_dtype)
        return result;
    unsigned dtypes = dtypes_among(im, call->args, call->count);
    bool differs = call->in_place || call->has_out
                       ? dtypes != 1U << call->result_dtype || call->kind == TD_ATEN_TEST
                       : !has_floats(dtypes) && call->result_dtype != TD_FLOAT32 &&
                             td_dtype_is_floating(call->result_dtype);
    return differs ? td_emit_cast(im, result, call->result_dtype) : result;
}
