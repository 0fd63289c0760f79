/* Losses that compare an input and a target element by element. */
#include "daemon/ops/layers/reduction.h"
#include "daemon/ops/pointwise.h"

/* The dtype that the input and the target promote to. PyTorch broadcasts them first, so a 0-d
 * tensor counts as much as any other. */
static td_dtype common_dtype(const td_application *app)
{
    return td_promote(app->args[0].tensor->dtype, app->args[1].tensor->dtype);
}

/* An argument, in the dtype that the loss is computed in. */
static td_tensor *operand(td_scope *s, const td_application *app, size_t index)
{
    td_dtype dtype = common_dtype(app);
    return td_cast(s, app->args[index].tensor,
                   td_dtype_is_floating(dtype) ? td_compute_dtype(dtype) : dtype);
}

static td_tensor *difference(td_scope *s, const td_application *app)
{
    return td_sub(s, operand(s, app, 0), operand(s, app, 1));
}

/* Reads size_average, reduce and reduction, which stand together. */
static td_loss_reduction read_reduction(td_scope *s, const td_arg *three)
{
    td_refuse_deprecated(s, &three[0], &three[1]);
    return td_read_reduction(s, &three[2]);
}

/* Finishes a loss whose `weight` must have the input's shape. */
static td_tensor *weighted(td_scope *s, const td_application *app, td_tensor *losses,
                           td_dtype dtype, td_tensor *weight, td_tensor *divisors,
                           td_loss_reduction reduction)
{
    if (weight) {
        const td_tensor *input = app->args[0].tensor;
        TD_REQUIRE(s, td_tensor_same_shape(weight, input), "weight has shape %s, but input has %s",
                   TD_SHAPE(weight), TD_SHAPE(input));
        losses = td_mul(s, losses, weight);
        dtype = td_promote(dtype, weight->dtype);
    }
    losses = td_reduce_losses(s, losses, td_widen(s, divisors), reduction);
    return td_dtype_is_floating(dtype) ? td_cast(s, losses, dtype) : losses;
}

static td_tensor *mse_loss(td_scope *s, td_application *app)
{
    td_loss_reduction reduction = read_reduction(s, &app->args[2]);
    td_tensor *weight = app->args[5].tensor;
    td_check_floating(s, "input", common_dtype(app));
    td_tensor *losses = td_do(s, "square", difference(s, app));
    return weighted(s, app, losses, common_dtype(app), weight, weight, reduction);
}

static td_tensor *l1_loss(td_scope *s, td_application *app)
{
    td_loss_reduction reduction = read_reduction(s, &app->args[2]);
    td_tensor *weight = app->args[5].tensor;
    if (reduction == TD_LOSS_MEAN && !weight)
        td_check_floating(s, "input", common_dtype(app));
    td_tensor *losses = td_do(s, "abs", difference(s, app));
    return weighted(s, app, losses, common_dtype(app), weight, weight, reduction);
}

static td_tensor *huber_loss(td_scope *s, td_application *app)
{
    td_loss_reduction reduction = td_read_reduction(s, &app->args[2]);
    double delta = app->args[3].real;
    td_dtype dtype = app->args[0].tensor->dtype;
    td_check_floating(s, "input", dtype);
    TD_REQUIRE(s, delta > 0, "delta is %g, but must be positive", delta);
    td_tensor *losses = td_do(s, "huber", difference(s, app), delta);
    return weighted(s, app, losses, dtype, app->args[4].tensor, NULL, reduction);
}

static td_tensor *smooth_l1_loss(td_scope *s, td_application *app)
{
    td_loss_reduction reduction = read_reduction(s, &app->args[2]);
    double beta = app->args[5].real;
    TD_REQUIRE(s, beta >= 0, "beta is %g, but must be 0 or more", beta);
    if (beta == 0)
        return td_do(s, "l1_loss", app->args[0], app->args[1], TD_NONE, TD_NONE, app->args[4]);
    td_check_floating(s, "input", common_dtype(app));
    td_tensor *losses = td_do(s, "smooth_l1", difference(s, app), beta);
    return weighted(s, app, losses, common_dtype(app), NULL, NULL, reduction);
}

static void check_binary(td_scope *s, const td_application *app)
{
    const td_tensor *input = app->args[0].tensor, *target = app->args[1].tensor;
    td_check_floating(s, "input", input->dtype);
    td_check_floating(s, "target", target->dtype);
    (void)TD_CHECK(s, td_tensor_same_shape(input, target), "input has shape %s, but target has %s",
                   TD_SHAPE(input), TD_SHAPE(target));
}

/* A weight that broadcasts to the input, in the dtype of the loss; NULL for none. */
static td_tensor *binary_weight(td_scope *s, const td_application *app, const char *what,
                                size_t index)
{
    const td_tensor *input = app->args[0].tensor, *weight = app->args[index].tensor;
    if (weight)
        TD_REQUIRE(s, td_broadcasts_to(weight, input->rank, input->shape),
                   "%s has shape %s, which does not broadcast to the input's %s", what,
                   TD_SHAPE(weight), TD_SHAPE(input));
    return operand(s, app, index);
}

static td_tensor *finish_binary(td_scope *s, const td_application *app, td_tensor *losses)
{
    td_tensor *weight = binary_weight(s, app, "weight", 2);
    losses = td_reduce_losses(s, weight ? td_mul(s, losses, weight) : losses, NULL,
                              read_reduction(s, &app->args[3]));
    return td_cast(s, losses, app->args[1].tensor->dtype);
}

static void check_probabilities(td_scope *s, const char *what, td_tensor *x)
{
    static const char *const extremes[] = {"amin", "amax"};
    for (size_t i = 0; i < TD_COUNT(extremes) && x->count > 0; i++) {
        td_tensor *extreme = td_move(s, td_do(s, extremes[i], td_detach(s, x)), x->dtype, TD_HOST);
        double value = td_failed(s) ? 0 : td_item(extreme).real;
        (void)TD_CHECK(s, value >= 0 && value <= 1, "%s holds %g, which is not between 0 and 1",
                       what, value);
    }
}

static td_tensor *binary_cross_entropy(td_scope *s, td_application *app)
{
    check_binary(s, app);
    td_check_same_dtype(s, app->args[0].tensor, app->args[1].tensor);
    check_probabilities(s, "input", app->args[0].tensor);
    check_probabilities(s, "target", app->args[1].tensor);
    return finish_binary(s, app,
                         td_do(s, "binary_entropy", operand(s, app, 0), operand(s, app, 1)));
}

static td_tensor *binary_cross_entropy_with_logits(td_scope *s, td_application *app)
{
    check_binary(s, app);
    td_tensor *positive = binary_weight(s, app, "pos_weight", 6);
    td_tensor *losses = td_do(s, "logit_entropy", operand(s, app, 0), operand(s, app, 1),
                              positive ? TD_ARG(positive) : td_float(1));
    return finish_binary(s, app, losses);
}

static void binary_entropy_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *a = app->args;
    td_give(g, 0, td_map(s, binary_entropy_by_input, g->of[0], a[0], a[1]));
    td_give(g, 1, td_map(s, binary_entropy_by_target, g->of[0], a[0]));
}

static void logit_entropy_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *a = app->args;
    td_give(g, 0, td_map(s, logit_entropy_by_input, g->of[0], a[0], a[1], a[2]));
    td_give(g, 1, td_map(s, logit_entropy_by_target, g->of[0], a[0], a[2]));
    td_give(g, 2, td_map(s, logit_entropy_by_weight, g->of[0], a[0], a[1]));
}

static td_tensor *kl_div(td_scope *s, td_application *app)
{
    const td_tensor *input = app->args[0].tensor;
    td_refuse_deprecated(s, &app->args[2], &app->args[3]);
    td_loss_reduction reduction = (td_loss_reduction)td_choice(s, "reduction", app->args[4].string,
                                                               "none|mean|sum|batchmean");
    td_check_floating(s, "input", input->dtype);
    td_check_floating(s, "target", app->args[1].tensor->dtype);
    td_tensor *x = operand(s, app, 0), *target = operand(s, app, 1);
    td_tensor *losses = app->args[5].integer
                            ? td_mul(s, td_do(s, "exp", target), td_sub(s, target, x))
                            : td_sub(s, td_do(s, "x_log_x", target), td_mul(s, target, x));
    if (reduction == TD_LOSS_BATCHMEAN)
        losses = td_div(s, td_do(s, "sum", losses), input->rank > 0 ? input->shape[0] : 1);
    else
        losses = td_reduce_losses(s, losses, NULL, reduction);
    td_tensor *pair[] = {app->args[0].tensor, app->args[1].tensor};
    return td_cast(s, losses, td_result_type(2, pair));
}

#define PAIR "(Tensor input, Tensor target, "
#define REDUCTION "bool? size_average=None, bool? reduce=None, str reduction='mean'"
#define DISTANCE_SAMPLES "f[2,3] f[2,3]; f[2,1] f[3] reduction=none; f[] f[] reduction=sum"

static const td_op ops[] = {
    {.name = "mse_loss",
     .schema = PAIR REDUCTION ", Tensor? weight=None) -> Tensor",
     .summary = "The squared differences, by default their mean.",
     .compose = mse_loss,
     .work = td_work_broadcast,
     .samples = DISTANCE_SAMPLES "; f[3] f[3] weight=p[3]"},
    {.name = "l1_loss",
     .schema = PAIR REDUCTION ", Tensor? weight=None) -> Tensor",
     .summary = "The absolute differences, by default their mean.",
     .compose = l1_loss,
     .work = td_work_broadcast,
     .samples = DISTANCE_SAMPLES "; f[3] f[3] weight=p[3]"},
    {.name = "huber_loss",
     .schema = PAIR "str reduction='mean', float delta=1.0, Tensor? weight=None) -> Tensor",
     .summary = "Half the squared difference up to delta, and linear beyond it.",
     .compose = huber_loss,
     .work = td_work_broadcast,
     .samples = DISTANCE_SAMPLES "; f[6] f[6] delta=0.7 weight=p[6]"},
    {.name = "smooth_l1_loss",
     .schema = PAIR REDUCTION ", float beta=1.0) -> Tensor",
     .summary = "The absolute difference, made quadratic within beta of zero.",
     .compose = smooth_l1_loss,
     .work = td_work_broadcast,
     .samples = DISTANCE_SAMPLES "; f[6] f[6] beta=0.7; f[3] f[3] beta=0"},
    {.name = "binary_cross_entropy",
     .schema = PAIR "Tensor? weight=None, " REDUCTION ") -> Tensor",
     .summary = "The cross entropy of probabilities against targets between 0 and 1.",
     .compose = binary_cross_entropy,
     .work = td_work_inputs,
     .samples = "u[2,3] u[2,3]; u[2,3] u[2,3] p[3] reduction=none; u[0] u[0] reduction=sum"},
    {.name = "binary_cross_entropy_with_logits",
     .schema = PAIR "Tensor? weight=None, " REDUCTION ", Tensor? pos_weight=None) -> Tensor",
     .summary = "binary_cross_entropy of the input's sigmoid, without its loss of precision.",
     .compose = binary_cross_entropy_with_logits,
     .work = td_work_inputs,
     .samples = "f[2,3] u[2,3]; f[2,3] u[2,3] p[2,1] reduction=none pos_weight=p[3]"},
    {.name = "kl_div",
     .schema = PAIR REDUCTION ", bool log_target=False) -> Tensor",
     .summary = "The Kullback-Leibler divergence of a target from log probabilities.",
     .compose = kl_div,
     .work = td_work_broadcast,
     .samples = "f[2,3] u[2,3]; f[2,3] f[3] reduction=batchmean log_target=true;"
                "f[3] u[3] reduction=none"},
    {.name = "huber",
     .schema = "(Tensor difference, float delta) -> Tensor",
     TD_UNARY(huber, TD_ONLY_FLOATS, TD_SAVE(0))},
    {.name = "smooth_l1",
     .schema = "(Tensor difference, float beta) -> Tensor",
     TD_UNARY(smooth_l1, TD_ONLY_FLOATS, TD_SAVE(0))},
    {.name = "x_log_x",
     .schema = "(Tensor input) -> Tensor",
     TD_UNARY(x_log_x, TD_ONLY_FLOATS, TD_SAVE(0))},
    {.name = "binary_entropy",
     .schema = "(Tensor input, Tensor target) -> Tensor",
     TD_POINTWISE(binary_entropy, TD_ONLY_FLOATS),
     .backward = binary_entropy_backward,
     .saves = TD_SAVE(0) | TD_SAVE(1)},
    {.name = "logit_entropy",
     .schema = "(Tensor input, Tensor target, Tensor|Scalar pos_weight) -> Tensor",
     TD_POINTWISE(logit_entropy, TD_ONLY_FLOATS),
     .backward = logit_entropy_backward,
     .saves = TD_SAVE(0) | TD_SAVE(1) | TD_SAVE(2)},
};

TD_OP_TABLE(losses, "Losses", ops);
