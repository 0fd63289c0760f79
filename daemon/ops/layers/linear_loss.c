/* An output layer with its loss. It works on a block of rows at a time, so the logits of all rows
 * are never held at once. */
#include <inttypes.h>

#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/reduction.h"
#include "daemon/ops/tape.h"

/* A block has about this many logits. Its rows are a multiple of what products are quick for. */
enum {
    BLOCK_LOGITS = 1 << 23,
    BLOCK_ROWS = 64,
};

/* The primitive's arguments, and its results. */
enum {
    INPUT,
    WEIGHT,
    BIAS,
    TARGET,
    IGNORED,
    WITH_SLOPES,
};
enum {
    LOSSES,
    COUNTS,
    SLOPES,
    RESULT_COUNT,
};

typedef struct block {
    const td_arg *args;
    int64_t first, rows;
} block;

static block block_from(const td_arg *args, int64_t first)
{
    int64_t classes = TD_MAX(args[WEIGHT].tensor->shape[0], 1);
    int64_t most = td_divide_up(TD_MAX(BLOCK_LOGITS / classes, 1), BLOCK_ROWS) * BLOCK_ROWS;
    return (block){args, first, TD_MIN(most, args[INPUT].tensor->shape[0] - first)};
}

static td_tensor *rows_of(td_scope *s, const block *b, td_tensor *x)
{
    return td_do(s, "narrow", x, 0, b->first, b->rows);
}

static td_tensor *logits_of(td_scope *s, const block *b)
{
    const td_arg *a = b->args;
    return td_widen(
        s, td_product(s, rows_of(s, b, a[INPUT].tensor), a[WEIGHT].tensor, a[BIAS].tensor, true));
}

/* `gradient` is that of the losses of all rows. */
static td_tensor *by_logits(td_scope *s, const block *b, td_tensor *logits, td_tensor *gradient)
{
    return td_do(s, "class_loss_backward", logits, rows_of(s, b, b->args[TARGET].tensor), TD_NONE,
                 b->args[IGNORED], td_bool(true), rows_of(s, b, gradient));
}

static td_tensor *by_input(td_scope *s, const block *b, td_tensor *of_logits)
{
    return td_product(s, td_cast(s, of_logits, b->args[INPUT].tensor->dtype),
                      b->args[WEIGHT].tensor, NULL, false);
}

static td_tensor *block_losses(td_scope *s, td_application *app)
{
    const td_arg *a = app->args;
    const td_tensor *input = a[INPUT].tensor;
    td_dtype dtype = td_compute_dtype(input->dtype);
    int64_t slopes[] = {a[WITH_SLOPES].integer ? input->shape[0] : 0, input->shape[1]};
    td_tensor *out[RESULT_COUNT] = {td_new(s, dtype, 1, input->shape, app->device),
                                    td_new(s, dtype, 1, input->shape, app->device),
                                    td_new(s, dtype, 2, slopes, app->device)};
    for (block b = block_from(a, 0); b.rows && !td_failed(s); b = block_from(a, b.first + b.rows)) {
        td_mark mark = td_scope_mark(s);
        td_tensor *logits = logits_of(s, &b);
        td_results found = td_do_all(s, "class_loss", logits, rows_of(s, &b, a[TARGET].tensor),
                                     TD_NONE, a[IGNORED], td_bool(true));
        for (size_t i = LOSSES; i <= COUNTS; i++)
            td_copy_into(s, rows_of(s, &b, out[i]), found.at[i]);
        if (a[WITH_SLOPES].integer)
            td_copy_into(s, rows_of(s, &b, out[SLOPES]),
                         by_input(s, &b, by_logits(s, &b, logits, out[COUNTS])));
        td_scope_release(s, mark, 0, NULL);
    }
    for (size_t i = 0; i < RESULT_COUNT; i++)
        td_yield(s, app, out[i]);
    return NULL;
}

static void recompute_blocks(td_scope *s, const td_arg *a, td_gradients *g)
{
    const td_tensor *input = a[INPUT].tensor;
    td_tensor *rows = td_wants(g, INPUT) ? td_new_like(s, input) : NULL;
    td_tensor *weight = NULL, *bias = NULL;
    td_mark mark = td_scope_mark(s);
    /* Without rows there is one empty block, which gives the parameters zeros. */
    block b = block_from(a, 0);
    do {
        td_tensor *slopes = by_logits(s, &b, logits_of(s, &b), g->of[LOSSES]);
        if (rows)
            td_copy_into(s, rows_of(s, &b, rows), by_input(s, &b, slopes));
        if (td_wants(g, WEIGHT))
            weight = td_product(s, td_swapped(s, slopes, 0, 1),
                                td_widen(s, rows_of(s, &b, a[INPUT].tensor)), weight, false);
        if (td_wants(g, BIAS)) {
            td_tensor *sum = td_sum(s, slopes, 0, false);
            bias = bias ? td_add(s, bias, sum) : sum;
        }
        if (td_failed(s))
            return;
        td_tensor *kept[] = {weight ? weight : bias, bias};
        td_scope_release(s, mark, (size_t)(weight != NULL) + (bias != NULL), kept);
        b = block_from(a, b.first + b.rows);
    } while (b.rows);
    td_give(g, INPUT, rows);
    td_give(g, WEIGHT, weight);
    td_give(g, BIAS, bias);
}

static void block_losses_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    if (!g->of[LOSSES])
        return;
    if (!app->args[WITH_SLOPES].integer) {
        recompute_blocks(s, app->args, g);
        return;
    }
    /* If no target counts, the gradient that comes from a mean is infinite. */
    td_tensor *factors = td_where(s, td_do(s, "ne", app->results[COUNTS], 0), g->of[LOSSES], 0);
    td_give(g, INPUT, td_mul(s, app->results[SLOPES], td_do(s, "unsqueeze", factors, 1)));
}

static bool is_variable(const td_scope *s, const td_tensor *x)
{
    return x && td_tape_tracks(s->tape, x);
}

static td_tensor *linear_cross_entropy(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[0].tensor, *weight = app->args[1].tensor;
    td_tensor *target = app->args[2].tensor, *bias = app->args[3].tensor;
    td_loss_reduction reduction = td_read_reduction(s, &app->args[5]);
    td_check_floating(s, "input", input->dtype);
    TD_REQUIRE(
        s, input->rank >= 1 && weight->rank == 2 && td_size_from_end(input, -1) == weight->shape[1],
        "input %s and weight %s do not match: they must be [...,in] and [classes,in]",
        TD_SHAPE(input), TD_SHAPE(weight));
    TD_REQUIRE(s, !bias || td_has_shape(bias, TD_INTS(weight->shape[0])),
               "bias has shape %s, but there are %" PRId64 " classes", TD_SHAPE(bias),
               weight->shape[0]);
    int64_t count = td_span(input, 0, input->rank - 1);
    TD_REQUIRE(s,
               td_has_shape(target, td_ints((size_t)input->rank - 1, input->shape)) ||
                   td_has_shape(target, TD_INTS(count)),
               "input %s needs a class index for each row, but target has shape %s",
               TD_SHAPE(input), TD_SHAPE(target));
    TD_REQUIRE(s, target->dtype == TD_INT64, "target is %s, but class indices must be int64",
               td_dtype_name(target->dtype));
    if (bias && bias->dtype == weight->dtype && td_dtype_is_floating(bias->dtype))
        bias = td_cast(s, bias, input->dtype);
    /* This checks the dtypes, also where there are no rows. */
    td_tensor *rows = td_reshaped(s, input, TD_INTS(count, weight->shape[1]));
    td_product(s, td_do(s, "narrow", td_detach(s, rows), 0, 0, 0), td_detach(s, weight),
               td_constant(s, bias), true);

    bool with_slopes = is_variable(s, rows) && !is_variable(s, weight) && !is_variable(s, bias) &&
                       input->dtype == td_compute_dtype(input->dtype);
    td_results found = td_do_all(s, "linear_class_loss", rows, weight, bias,
                                 td_reshaped(s, target, TD_INTS(count)), app->args[4], with_slopes);
    return td_reduce_losses(s, td_reshaped(s, found.at[LOSSES], td_shape_of(target)),
                            td_constant(s, found.at[COUNTS]), reduction);
}

static const td_op ops[] = {
    {.name = "linear_cross_entropy",
     .schema = "(Tensor input, Tensor weight, LongTensor target, Tensor? bias=None, *, "
               "int ignore_index=-100, str reduction='mean') -> Tensor",
     .summary = "The cross_entropy of each row of linear against a class index, without holding "
                "all the logits. For an input of 16 bits it is float32.",
     .compose = linear_cross_entropy,
     .takes_blocks = true,
     .samples = "f[4,3] f[5,3] i5[4] f[5]; f[2,3,2] F[3,2] i3[2,3] ignore_index=1 reduction=none;"
                "f[2,2,2] F[3,2] i3[4] F[3] ignore_index=0; F[3,2] f[3,2] i3[3] reduction=sum;"
                "f[2] F[3,2] i3[] f[3]; f[0,2] f[3,2] i3[0] f[3] reduction=sum"},
    /* For each row of a matrix: its loss, and 1 or 0 for whether its target counts. With
     * `with_slopes` the third result has each loss's gradient by its own row. That is all that the
     * derivative of a frozen layer needs, which so does not compute the logits again. */
    {.name = "linear_class_loss",
     .schema = "(Tensor input, Tensor weight, Tensor? bias, LongTensor target, int ignore_index, "
               "bool with_slopes) -> (Tensor losses, Tensor counts, Tensor slopes)",
     .takes_blocks = true,
     .infer = block_losses,
     .backward = block_losses_backward,
     .saves = TD_SAVE(INPUT) | TD_SAVE(WEIGHT) | TD_SAVE(BIAS) | TD_SAVE(TARGET) | TD_SAVE_RESULTS},
};

TD_OP_TABLE(linear_loss, "Losses", ops);
