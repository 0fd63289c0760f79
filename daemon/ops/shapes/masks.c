/* Ops whose result's shape depends on where a tensor is true. */
#include "daemon/ops/shapes/shapes.h"

enum {
    PIECE = 1 << 16
};

typedef struct job {
    const td_tensor *mask;
    int64_t *rows; /* for each piece: how many it has, and later the row of its first */
    int64_t *coordinates;
} job;

static void count_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const job *j = context;
    const uint8_t *mask = j->mask->data;
    int64_t count = 0;
    for (int64_t i = begin; i < end; i++)
        count += mask[i] != 0;
    j->rows[begin / PIECE] = count;
}

static void locate_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const job *j = context;
    const uint8_t *mask = j->mask->data;
    const int rank = j->mask->rank;
    int64_t *row = j->coordinates + j->rows[begin / PIECE] * rank;
    for (int64_t i = begin; i < end; i++) {
        if (!mask[i])
            continue;
        int64_t rest = i;
        for (int d = rank - 1; d > 0; d--) {
            row[d] = rest % j->mask->shape[d];
            rest /= j->mask->shape[d];
        }
        row[0] = rest;
        row += rank;
    }
}

/* Only the kernel knows the result's shape, so it makes the result. */
static td_tensor *infer_true_positions(td_scope *s, td_application *app)
{
    app->args[0].tensor = td_contiguous(s, td_cast(s, app->args[0].tensor, TD_BOOL));
    return NULL;
}

static void cpu_true_positions(td_scope *s, td_application *app)
{
    const td_tensor *mask = app->args[0].tensor;
    int64_t pieces = mask->count / PIECE + (mask->count % PIECE != 0), total = 0;
    job j = {mask, td_scratch(s, pieces, sizeof(int64_t))};
    if (td_failed(s))
        return;
    td_parallel_for(s->runtime, mask->count, PIECE, count_piece, &j);
    if (td_stopped(s))
        return;
    for (int64_t i = 0; i < pieces; i++) {
        int64_t count = j.rows[i];
        j.rows[i] = total;
        total += count;
    }
    td_tensor *result = td_new(s, TD_INT64, 2, (int64_t[]){total, mask->rank}, mask->device);
    j.coordinates = td_yield(s, app, result)->data;
    if (!td_failed(s) && result->count > 0)
        td_parallel_for(s->runtime, mask->count, PIECE, locate_piece, &j);
}

static td_tensor *nonzero(td_scope *s, td_application *app)
{
    td_tensor *input = td_detach(s, app->args[0].tensor);
    if (!app->args[1].integer)
        return td_do(s, "true_positions", input);
    td_tensor *positions = td_do(s, "true_positions", td_at_least_1d(s, input));
    for (int d = 0; d < TD_MAX(input->rank, 1); d++)
        td_yield(s, app, td_do(s, "select", positions, 1, d));
    return NULL;
}

/* Broadcasts and flattens an input and its mask, and gives the shape that they broadcast to. */
static td_shape flatten_with_mask(td_scope *s, td_tensor *both[2])
{
    if (!TD_CHECK(s, both[1]->dtype == TD_BOOL, "mask must be bool, not %s",
                  td_dtype_name(both[1]->dtype)))
        return (td_shape){0};
    td_shape shape = td_broadcast(s, 2, both);
    for (size_t i = 0; i < 2; i++)
        both[i] = td_do(s, "flatten", td_expand(s, both[i], shape.rank, shape.sizes));
    return shape;
}

static td_tensor *masked_select(td_scope *s, td_application *app)
{
    td_tensor *both[] = {app->args[0].tensor, app->args[1].tensor};
    flatten_with_mask(s, both);
    td_tensor *positions = td_do(s, "flatten", td_do(s, "true_positions", both[1]));
    return td_do(s, "take_along", both[0], 0, positions);
}

static td_tensor *masked_scatter(td_scope *s, td_application *app)
{
    td_tensor *both[] = {app->args[0].tensor, app->args[1].tensor};
    td_tensor *source = td_do(s, "flatten", app->args[2]);
    td_shape shape = flatten_with_mask(s, both);
    td_tensor *positions = td_do(s, "flatten", td_do(s, "true_positions", both[1]));
    TD_REQUIRE(s, source->count >= positions->count,
               "the mask has %" PRId64 " places, but source has %" PRId64 " elements",
               positions->count, source->count);
    td_tensor *result = td_do(s, "index_copy", both[0], 0, positions,
                              td_do(s, "narrow", source, 0, 0, positions->count));
    return td_do(s, "reshape", result, td_sizes(&shape));
}

static const td_op ops[] = {
    {.name = "nonzero",
     .schema = "(Tensor input, *, bool as_tuple=False) -> Tensor[]",
     .summary =
         "The positions that are not zero, one a row; with as_tuple, one vector a dimension.",
     .compose = nonzero,
     .constant = true,
     .work = td_work_inputs,
     .samples = "b[3,4]; i2[2,3,2] as_tuple=true; p[]; f[0,2]"},
    {.name = "masked_select",
     .schema = "(Tensor input, BoolTensor mask) -> Tensor",
     .summary = "A vector of the elements where the mask is true.",
     .compose = masked_select,
     .work = td_work_broadcast,
     .samples = "f[3,4] b[3,4]; f[2,1] b[3]; f[] b[4]"},
    {.name = "masked_scatter",
     .schema = "(Tensor input, BoolTensor mask, Tensor source) -> Tensor",
     .summary = "A copy of the input, with the source's elements in turn where the mask is true.",
     .compose = masked_scatter,
     .samples = "f[2,3] b[2,3] f[2,4]; f[2,1] b[3] f[6]; f[] b[] f[]; f[0] b[0] f[2]"},
    {.name = "true_positions",
     .schema = "(Tensor input) -> Tensor",
     .infer = infer_true_positions,
     .kernel = {[TD_CPU] = cpu_true_positions, [TD_CUDA] = td_cuda_true_positions}},
};

TD_OP_TABLE(masks, "Indexing", ops);
