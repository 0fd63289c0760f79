#include "daemon/ops/pointwise.h"

#include "daemon/ops/apply.h"

static void list_tensors(const td_application *app, td_tensor *tensors[TD_MAX_OPERANDS])
{
    for (size_t i = 0; i < TD_MAX_OPERANDS; i++) {
        bool is_tensor = i < app->arg_count && app->args[i].kind == TD_ARG_TENSOR;
        tensors[i] = is_tensor ? app->args[i].tensor : NULL;
    }
}

td_dtype td_pointwise_dtype(const td_application *app)
{
    const td_pointwise *how = app->op->data;
    td_tensor *tensors[TD_MAX_OPERANDS];
    list_tensors(app, tensors);
    td_dtype dtype = td_result_type(TD_MAX_OPERANDS, tensors);
    return (how->traits & TD_TO_FLOATING) && !td_dtype_is_floating(dtype) ? TD_FLOAT32 : dtype;
}

td_tensor *td_pointwise_infer(td_scope *s, td_application *app)
{
    const td_pointwise *how = app->op->data;
    td_tensor *tensors[TD_MAX_OPERANDS];
    list_tensors(app, tensors);
    td_shape shape = td_broadcast(s, TD_MAX_OPERANDS, tensors);
    td_dtype dtype = td_pointwise_dtype(app);
    bool floating = td_dtype_is_floating(dtype);
    unsigned refusal = floating ? TD_NO_FLOATS : dtype == TD_BOOL ? TD_NO_BOOLS : TD_NO_INTEGERS;
    TD_REQUIRE(s, !(how->traits & refusal), "it takes %s tensors, not %s",
               floating                       ? "integer or bool"
               : how->traits & TD_NO_INTEGERS ? "floating-point"
                                              : "numeric",
               td_dtype_name(dtype));

    /* Kernels read straight into a wider type, so operands have to be rounded to a narrow one
     * first. A factor beside a half type keeps its precision, as in PyTorch. */
    bool gives_bool = how->traits & TD_GIVES_BOOL;
    for (size_t i = 0; i < TD_MAX_OPERANDS && dtype != td_compute_dtype(dtype); i++) {
        bool exact = tensors[i] && tensors[i]->role == TD_ROLE_NUMBER && floating && !gives_bool;
        if (tensors[i] && tensors[i]->dtype != TD_BOOL && !exact)
            app->args[i].tensor = td_cast(s, tensors[i], dtype);
    }
    return td_new(s, gives_bool ? TD_BOOL : dtype, shape.rank, shape.sizes, app->device);
}

td_tensor *td_map_formula(td_scope *s, td_formula formula, size_t count, const td_arg *operands)
{
    const td_op op = {
        .name = "map",
        .infer = td_pointwise_infer,
        .kernel = {[TD_CPU] = td_cpu_pointwise, [TD_CUDA] = td_cuda_pointwise},
        .reads_numbers = true,
        .data = &(const td_pointwise){formula},
    };
    td_arg args[TD_MAX_OPERANDS];
    for (size_t i = 0; i < count; i++)
        args[i] = operands[i];
    td_results results = td_apply_bound(s, &op, count, args, td_scope_mark(s));
    return results.count ? results.at[0] : &s->placeholder;
}

void td_unary_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_pointwise *how = app->op->data;
    td_arg operands[TD_MAX_OPERANDS] = {
        TD_ARG(g->of[0]),
        TD_ARG(app->op->saves & TD_SAVE_RESULTS ? app->results[0] : app->args[0].tensor),
    };
    size_t count = TD_MIN(app->arg_count + 1, (size_t)TD_MAX_OPERANDS);
    for (size_t i = 2; i < count; i++)
        operands[i] = app->args[i - 1];
    td_give(g, 0, td_map_formula(s, how->slope, count, operands));
}

void td_flat_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    for (size_t i = 0; i < app->arg_count; i++)
        td_give(g, i, td_full_like(s, app->args[i].tensor, 0));
}
