/* Copies between dtypes, devices and layouts. */
#include "daemon/ops/compose.h"
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/cuda/kernels.h"
#include "daemon/ops/quantized.h"

static td_tensor *convert_infer(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    return td_new(s, app->args[1].dtype, x->rank, x->shape, app->args[2].device);
}

static void convert_kernel(td_scope *s, td_application *app)
{
    td_tensor *target = app->results[0], *source = app->args[0].tensor;
    /* Between devices, blocks move as they are. */
    bool only_moves =
        source->dtype == target->dtype && !td_device_equal(source->device, target->device);
    if (td_dtype_has_blocks(source->dtype) && !only_moves)
        source = td_dequantized(s, source);
    if (td_failed(s))
        return;
    if (td_dtype_has_blocks(target->dtype) && source->dtype != target->dtype)
        td_quantize_into(s, target, source);
    else if (td_on_host(target) && td_on_host(source))
        td_cpu_copy(s->runtime, target, source);
    else
        td_cuda_transfer(s, target, source);
}

/* The tape converts the gradient back. */
static void convert_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    td_give(g, 0, g->of[0]);
}

static td_tensor *copy_into_infer(td_scope *s, td_application *app)
{
    td_tensor *target = app->args[0].tensor;
    td_tensor *source = app->args[1].tensor;
    TD_REQUIRE(s, td_broadcasts_to(source, target->rank, target->shape),
               "shape %s does not broadcast to %s", TD_SHAPE(source), TD_SHAPE(target));
    return target;
}

static void cpu_copy_into(td_scope *s, td_application *app)
{
    td_cpu_copy(s->runtime, app->args[0].tensor, app->args[1].tensor);
}

static void cuda_copy_into(td_scope *s, td_application *app)
{
    td_cuda_copy(s, app->args[0].tensor, app->args[1].tensor);
}

/* Each overload says where to in its own way. Tensors never change, so `copy` asks for nothing. */
static td_tensor *to(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    td_dtype dtype = x->dtype;
    td_device device = x->device;
    for (const td_arg *arg = &app->args[1]; arg < app->args + app->arg_count; arg++) {
        if (arg->kind == TD_ARG_DTYPE || arg->kind == TD_ARG_TENSOR)
            dtype = arg->kind == TD_ARG_DTYPE ? arg->dtype : arg->tensor->dtype;
        if (arg->kind == TD_ARG_DEVICE || arg->kind == TD_ARG_TENSOR)
            device = arg->kind == TD_ARG_DEVICE ? arg->device : arg->tensor->device;
    }
    return td_move(s, x, dtype, device);
}

static td_tensor *detach(td_scope *s, td_application *app)
{
    return td_detach(s, app->args[0].tensor);
}

static td_tensor *straight_through(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor, *values = app->args[1].tensor;
    TD_REQUIRE(s, td_tensor_same_shape(input, values), "shapes %s and %s differ", TD_SHAPE(input),
               TD_SHAPE(values));
    return td_detach(s, values);
}

#define HINTS "bool non_blocking=False, bool copy=False) -> Tensor"

static const td_op ops[] = {
    {.name = "to",
     .schema = "(Tensor input, dtype dtype, " HINTS,
     .summary = "Converts to a dtype, moves to a device, or both.",
     .compose = to,
     .work = td_work_inputs,
     .samples = "f[2,3] float64; f[3] int32; i5[3] bfloat16; f[3] bool"},
    {.name = "to",
     .schema = "(Tensor input, Device? device=None, dtype? dtype=None, " HINTS,
     .compose = to,
     .work = td_work_inputs,
     .samples = "f[3] cpu; f[3] cpu float64"},
    {.name = "to",
     .schema = "(Tensor input, Tensor other, " HINTS,
     .compose = to,
     .mixes_devices = true,
     .work = td_work_inputs,
     .samples = "f[3] i2[1]"},
    {.name = "detach",
     .schema = "(Tensor input) -> Tensor",
     .summary = "The same values, without a gradient.",
     .infer = detach,
     .work = td_work_none,
     .samples = "f[2,3]"},
    {.name = "straight_through",
     .schema = "(Tensor input, Tensor values) -> Tensor",
     .summary = "The values, whose gradient goes to the input, as after input.copy_(values) under "
                "no_grad.",
     .infer = straight_through,
     .backward = convert_backward,
     .work = td_work_none,
     /* Its gradient is on purpose not the one that finite differences give. */
     .samples = "F[2,3] F[2,3]; f[0] F[0]"},
    {.name = "convert",
     .schema = "(Tensor input, dtype dtype, Device device) -> Tensor",
     .takes_blocks = true,
     .infer = convert_infer,
     .kernel = TD_EVERYWHERE(convert_kernel),
     .reads_numbers = true,
     .backward = convert_backward,
     .work = td_work_inputs},
    {.name = "copy_into",
     .schema = "(Tensor target, Tensor source) -> Tensor",
     .infer = copy_into_infer,
     .reads_numbers = true,
     .kernel = {[TD_CPU] = cpu_copy_into, [TD_CUDA] = cuda_copy_into}},
};
TD_OP_TABLE(conversion, "Conversions", ops);
