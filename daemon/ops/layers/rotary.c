/* Rotary position embedding, in the form that pairs each element of a row's first half with one of
 * its second. */
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/rows.h"
#include "daemon/ops/tape.h"

enum {
    INPUT,
    COS,
    SIN,
    OPERAND_COUNT,
    TRANSPOSED = OPERAND_COUNT,
};

static td_shape common_shape(td_scope *s, const td_arg *a)
{
    return td_broadcast(s, OPERAND_COUNT,
                        (td_tensor *[]){a[INPUT].tensor, a[COS].tensor, a[SIN].tensor});
}

static void rotate_into(td_scope *s, const td_application *app, const td_tensor *out)
{
    td_rotary_rows job = {s->runtime, app->args[TRANSPOSED].integer, out, .out = out->data};
    for (size_t i = 0; i < OPERAND_COUNT; i++) {
        const td_tensor *x = app->args[i].tensor;
        job.operands[i] = x->data;
        for (int dim = 0; dim < x->rank; dim++)
            job.strides[out->rank - x->rank + dim][i] = x->shape[dim] == 1 ? 0 : x->strides[dim];
    }
    td_parallel_for(s->runtime, td_span(out, 0, out->rank - 1),
                    td_grain(td_times(td_size_from_end(out, -1), 2)), td_row_loops_for(out)->rotate,
                    &job);
}

static td_tensor *rotate_halves(td_scope *s, td_application *app)
{
    td_shape shape = common_shape(s, app->args);
    for (size_t i = 0; i < OPERAND_COUNT; i++) {
        td_tensor **x = &app->args[i].tensor;
        if ((*x)->rank == 0 || td_size_from_end(*x, -1) == 1 || (*x)->strides[(*x)->rank - 1] != 1)
            *x = td_contiguous(s, td_expand(s, *x, shape.rank, shape.sizes));
    }
    td_tensor *out = td_new(s, app->args[INPUT].tensor->dtype, shape.rank, shape.sizes, TD_HOST);
    if (!td_failed(s) && out->count > 0)
        rotate_into(s, app, out);
    td_stopped(s);
    return out;
}

static void rotation_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_arg *a = app->args;
    td_give(g, INPUT,
            td_do(s, "rotate_halves", g->of[0], a[COS], a[SIN], td_bool(!a[TRANSPOSED].integer)));
}

static td_tensor *composed(td_scope *s, td_tensor *x, td_tensor *cos, td_tensor *sin)
{
    int64_t half = td_size_from_end(x, -1) / 2;
    td_results halves = td_do_all(s, "split", x, TD_INTS(half, half), -1);
    td_tensor *turned =
        td_do(s, "cat", TD_TENSORS(td_do(s, "neg", halves.at[1]), halves.at[0]), -1);
    return td_add(s, td_mul(s, x, cos), td_mul(s, turned, sin));
}

static td_tensor *rotary_embedding(td_scope *s, td_application *app)
{
    td_tensor *input = app->args[INPUT].tensor;
    td_tensor *cos = app->args[COS].tensor, *sin = app->args[SIN].tensor;
    td_check_floating(s, "input", input->dtype);
    td_check_same_dtype(s, input, cos);
    td_check_same_dtype(s, input, sin);
    TD_REQUIRE(s, td_size_from_end(input, -1) % 2 == 0,
               "input %s cannot be halved along its last dimension", TD_SHAPE(input));
    bool fused = app->device.type == TD_CPU && !td_tape_tracks(s->tape, cos) &&
                 !td_tape_tracks(s->tape, sin);
    td_tensor *x = td_widen(s, input);
    cos = td_widen(s, cos);
    sin = td_widen(s, sin);
    return td_cast(s,
                   fused ? td_do(s, "rotate_halves", x, cos, sin, td_bool(false))
                         : composed(s, x, cos, sin),
                   input->dtype);
}

static const td_op ops[] = {
    {.name = "rotary_embedding",
     .schema = "(Tensor input, Tensor cos, Tensor sin) -> Tensor",
     .summary = "input * cos + cat([-b, a], -1) * sin, where a and b are the halves of the input's "
                "last dimension.",
     .compose = rotary_embedding,
     .work = td_work_broadcast,
     .samples = "f[2,3,4] F[3,4] F[1,3,4]; f[2,38] F[38] F[2,1]; f[4] F[2,4] F[]; f[2,4] f[4] f[4];"
                "f[0,2] F[2] F[2]; f[2,0] F[0] F[1]"},
    /* On the CPU, in float32 or float64. With `transposed` it applies the transpose of that linear
       map. */
    {.name = "rotate_halves",
     .schema = "(Tensor input, Tensor cos, Tensor sin, bool transposed) -> Tensor",
     .infer = rotate_halves,
     .backward = rotation_backward,
     .saves = TD_SAVE(COS) | TD_SAVE(SIN),
     .work = td_work_broadcast},
};

TD_OP_TABLE(rotary, "Layers", ops);
