#include "daemon/ops/reductions/reduction.h"

td_reduction td_reduction_of(td_scope *s, td_tensor *input, const td_arg *dims, bool keepdim)
{
    td_reduction r = {input, td_dim_mask(s, dims, input->rank), 1};
    for (int d = 0; d < input->rank; d++) {
        bool reduced = r.mask >> d & 1;
        r.length *= reduced ? input->shape[d] : 1;
        r.kept.sizes[r.kept.rank++] = reduced ? 1 : input->shape[d];
        if (keepdim || !reduced)
            r.result.sizes[r.result.rank++] = r.kept.sizes[d];
    }
    return r;
}

td_tensor *td_reduction_new(td_scope *s, const td_reduction *r, td_dtype dtype)
{
    return td_new(s, dtype, r->result.rank, r->result.sizes, r->input->device);
}

td_tensor *td_reduction_spread(td_scope *s, const td_reduction *r, td_tensor *result)
{
    if (result->rank == r->kept.rank)
        return result;
    int64_t strides[TD_MAX_RANK];
    for (int d = 0, own = 0; d < r->kept.rank; d++)
        strides[d] = r->mask >> d & 1 ? 0 : result->strides[own++];
    return td_view(s, result, r->kept.rank, r->kept.sizes, strides, 0);
}

bool td_reduction_check_length(td_scope *s, const td_reduction *r, const td_arg *dims)
{
    bool named = dims->kind == TD_ARG_INT || dims->count > 0;
    return TD_CHECK(s, r->length > 0, "shape %s has no elements%s", TD_SHAPE(r->input),
                    named ? " along the given dim" : "");
}

td_tensor *td_scan(td_scope *s, td_tensor *x, int dim, td_formula join, bool reverse)
{
    return td_do(s, "scan", x, dim, td_dtype_arg(x->dtype), (int)join, reverse);
}
