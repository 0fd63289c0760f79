/* Padding. The list has two amounts for each dimension, from the last one on. A negative amount
 * crops. */
#include "daemon/ops/shapes/shapes.h"

typedef enum mode {
    CONSTANT,
    REFLECT,
    REPLICATE,
    CIRCULAR,
} mode;

/* What happens to one dimension. */
typedef struct margins {
    int dim;
    int64_t size, before, after;
    int64_t kept, padded; /* its size once cropped, and in the result */
} margins;

static margins margins_of(td_scope *s, const td_tensor *x, const td_arg *pad, size_t pair, mode how)
{
    int dim = x->rank - 1 - (int)pair;
    margins m = {dim, x->shape[dim], pad->ints[2 * pair], pad->ints[2 * pair + 1]};
    __int128 kept = (__int128)m.size + TD_MIN(m.before, 0) + TD_MIN(m.after, 0);
    __int128 padded = (__int128)m.size + m.before + m.after;
    if (TD_MAX(padded, (__int128)m.size + m.after) > INT64_MAX / 2)
        td_scope_fail(s, TD_LIMIT, "padding dim %d by %" PRId64 " and %" PRId64 " overflows", dim,
                      m.before, m.after);
    /* These two modes pad before they crop, so cropping may go on into the padding. */
    if (TD_CHECK(s, (how == REFLECT || how == REPLICATE ? padded : kept) >= 0,
                 "padding %" PRId64 " and %" PRId64 " crops more than the %" PRId64 " of dim %d",
                 m.before, m.after, m.size, dim)) {
        m.kept = (int64_t)TD_MAX(kept, 0);
        m.padded = (int64_t)padded;
    }
    return m;
}

static td_tensor *pad_constant(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    size_t pairs = app->args[1].count / 2;
    margins all[TD_MAX_RANK];
    td_shape shape = td_shape_from(s, td_shape_of(x));
    for (size_t i = 0; i < pairs; i++) {
        all[i] = margins_of(s, x, &app->args[1], i, CONSTANT);
        shape.sizes[all[i].dim] = all[i].padded;
    }
    td_tensor *result = td_filled(s, app->args[2], x->dtype, shape.rank, shape.sizes, x->device);
    td_tensor *inside = result;
    for (size_t i = 0; i < pairs && !td_failed(s); i++) {
        inside = td_slice(s, inside, all[i].dim, TD_MAX(all[i].before, 0), all[i].kept);
        x = td_slice(s, x, all[i].dim, -TD_MIN(all[i].before, 0), all[i].kept);
    }
    td_copy_into(s, inside, x);
    return result;
}

static void pad_constant_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *pad = &app->args[1];
    int64_t opposite[2 * TD_MAX_RANK];
    for (size_t i = 0; i < pad->count; i++)
        opposite[i] = -pad->ints[i];
    td_give(g, 0, td_do(s, "pad_constant", g->of[0], td_ints(pad->count, opposite), 0));
}

/* For each position of the padded dimension, the position that it copies. */
static td_tensor *sources(td_scope *s, mode how, margins m, td_device device)
{
    int64_t last = m.size - 1;
    int64_t most = how == REFLECT ? last : how == CIRCULAR ? m.kept : m.size ? INT64_MAX : -1;
    TD_REQUIRE(s, TD_MAX(m.before, m.after) <= most,
               "padding %" PRId64 " and %" PRId64 " is too much for dim %d, whose size is %" PRId64,
               m.before, m.after, m.dim, m.size);
    td_tensor *at = td_iota(s, -m.before, m.padded - m.before, device);
    if (how == REPLICATE)
        return td_do(s, "clamp", at, 0, last);
    if (how == REFLECT)
        return td_sub(s, last, td_do(s, "abs", td_sub(s, last, td_do(s, "abs", at))));
    /* What is left after cropping is what wraps around. */
    int64_t first = -TD_MIN(m.before, 0);
    return td_add(s, td_do(s, "remainder", td_sub(s, at, first), TD_MAX(m.kept, 1)), first);
}

static td_tensor *pad(td_scope *s, td_application *app)
{
    td_tensor *x = app->args[0].tensor;
    const td_arg *amounts = &app->args[1];
    mode how = td_choice(s, "mode", app->args[2].string, "constant|reflect|replicate|circular");
    td_arg value = app->args[3].kind == TD_ARG_NONE ? td_int(0) : app->args[3];
    TD_REQUIRE(s, amounts->count % 2 == 0 && amounts->count / 2 <= (size_t)x->rank,
               "pad %s must have two numbers for each of the last dimensions of shape %s",
               td_shape_text(amounts->count, amounts->ints).text, TD_SHAPE(x));
    if (how == CONSTANT) {
        td_check_fits(s, "value", &value, x->dtype);
        return td_do(s, "pad_constant", x, *amounts, value);
    }
    TD_REQUIRE(s, value.real == 0, "mode %s takes no value, but got %g", app->args[2].string,
               value.real);
    td_mark mark = td_scope_mark(s);
    for (size_t i = 0; i < amounts->count / 2 && !td_failed(s); i++) {
        margins m = margins_of(s, x, amounts, i, how);
        x = td_do(s, "index_select", x, m.dim, sources(s, how, m, x->device));
        td_scope_release(s, mark, 1, &x);
    }
    return x;
}

static const td_op ops[] = {
    {.name = "pad",
     .schema = "(Tensor input, int[] pad, str mode='constant', Scalar? value=None) -> Tensor",
     .summary = "Pads or crops the last dimensions. The other modes are reflect, replicate and "
                "circular.",
     .compose = pad,
     .samples = "f[2,3] [1,2,0,1] value=1; f[3,4] [-1,2,1,-2]; f[1,3,4] [2,1,1,2] reflect; "
                "f[2,3] [4,-1] replicate; f[1,2,3] [3,1,0,2] circular; f[2,0] [1,1]"},
    {.name = "pad_constant",
     .schema = "(Tensor input, int[] pad, Scalar value) -> Tensor",
     .infer = pad_constant,
     .backward = pad_constant_backward},
};

TD_OP_TABLE(padding, "Shapes", ops);
