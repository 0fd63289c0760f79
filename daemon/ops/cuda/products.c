/* Matrix products, and convolutions as products with unfolded images. */
#include "daemon/ops/cuda/plan.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/window.h"

enum {
    UNFOLDED = 1 << 25, /* elements at a time, unless one image has more */
    WIDENED = 1 << 22,  /* the same for a narrow weight, and one row of it */
    FEW_ROWS = 8,
};

/* Whether its rows, or its columns, are contiguous and do not overlap, as cuBLAS needs. */
static bool is_plain(const td_tensor *x)
{
    const int64_t *sizes = &x->shape[x->rank - 2], *steps = &x->strides[x->rank - 2];
    bool plain = false;
    for (int inner = 0; inner < 2; inner++)
        plain |= (sizes[inner] == 1 || steps[inner] == 1) &&
                 (sizes[!inner] == 1 || steps[!inner] >= sizes[inner]);
    return plain;
}

static td_cuda_operand batch_of(const td_tensor *x, const td_cuda_space *batch)
{
    td_tensor leading = {.data = x->data, .device = x->device, .rank = x->rank - 2};
    memcpy(leading.shape, x->shape, sizeof x->shape);
    memcpy(leading.strides, x->strides, sizeof x->strides);
    return td_cuda_operand_of(&leading, batch);
}

void td_cuda_multiply(td_scope *s, td_tensor *out, td_tensor *left, td_tensor *right,
                      td_tensor *bias)
{
    int64_t depth = td_size_from_end(left, -1);
    if (bias || depth == 0)
        td_cuda_copy(s, out, bias ? bias : td_number(s, td_int(0)));
    if (td_failed(s) || depth == 0)
        return;
    const td_tensor *tensors[] = {is_plain(left) ? left : td_contiguous(s, left),
                                  is_plain(right) ? right : td_contiguous(s, right), out};
    if (td_failed(s))
        return;
    td_cuda_space batch = td_cuda_space_of(out->rank - 2, out->shape);
    td_cuda_operand items[3];
    for (int i = 0; i < 3; i++)
        items[i] = batch_of(tensors[i], &batch);
    td_cuda_merge(&batch, 3, (td_cuda_operand *[]){&items[0], &items[1], &items[2]});

    /* A job has one batch dimension: the longest. The others are counted through here. */
    int64_t longest = 0;
    for (int64_t d = 1; d < batch.rank; d++)
        longest = batch.shape[d] > batch.shape[longest] ? d : longest;
    td_cuda_product_job job = {
        td_compute_dtype(out->dtype), out->dtype, batch.shape[longest], td_size_from_end(out, -2),
        td_size_from_end(out, -1),    depth,      bias != NULL};
    td_cuda_matrices *matrices[] = {&job.left, &job.right, &job.out};
    batch.shape[longest] = 1;
    for (int64_t number = 0; number < batch.count / job.batch && !td_failed(s); number++) {
        for (int i = 0; i < 3; i++) {
            const td_tensor *x = tensors[i];
            int64_t offset = 0, rest = number;
            for (int64_t d = batch.rank; d-- > 0; rest /= batch.shape[d])
                offset += rest % batch.shape[d] * items[i].strides[d];
            *matrices[i] = (td_cuda_matrices){
                (char *)x->data + (size_t)offset * td_dtype_size(x->dtype),
                items[i].strides[longest], x->strides[x->rank - 2], x->strides[x->rank - 1]};
        }
        td_cuda_launch(s, out->device, TD_KERNEL_product, &job);
    }
}

static td_cuda_matrices one_matrix(const td_tensor *x, bool transposed)
{
    return (td_cuda_matrices){x->data, 0, x->strides[transposed], x->strides[!transposed]};
}

/* Widens some rows of the weight at a time, for cuBLAS. */
static void multiply_widened(td_scope *s, td_tensor *out, td_tensor *left, const td_tensor *weight,
                             bool transposed)
{
    const int64_t length = weight->shape[1], most = TD_MAX(WIDENED / length, 1);
    td_mark mark = td_scope_mark(s);
    for (int64_t first = 0; first < weight->shape[0] && !td_failed(s); first += most) {
        const int64_t count = TD_MIN(most, weight->shape[0] - first), shape[] = {count, length};
        td_tensor *rows = td_view(s, weight, 2, shape, weight->strides, first * weight->strides[0]);
        td_tensor *wide = td_widen(s, rows);
        if (td_failed(s))
            return;
        if (transposed) {
            td_tensor *columns = td_do(s, "narrow", out, 1, first, count);
            td_copy_into(s, columns, td_product(s, left, wide, columns, true));
        } else {
            td_cuda_multiply(s, out, td_do(s, "narrow", left, 1, first, count), wide, out);
        }
        td_scope_release(s, mark, 0, NULL);
    }
}

/* For two matrices of different dtypes, as `linear` allows. */
static void multiply_narrow(td_scope *s, td_tensor *result, td_tensor *left, td_tensor *weight,
                            td_tensor *bias, bool transposed)
{
    td_tensor *out = result->dtype == TD_FLOAT32
                         ? result
                         : td_new(s, TD_FLOAT32, 2, result->shape, result->device);
    left = td_widen(s, left);
    const bool few = result->shape[0] <= FEW_ROWS || weight->count == 0;
    if ((bias || !few) && !td_failed(s))
        td_cuda_copy(s, out, bias ? bias : td_number(s, td_int(0)));
    if (td_failed(s))
        return;
    td_cuda_product_job job = {TD_FLOAT32,
                               weight->dtype,
                               1,
                               out->shape[0],
                               out->shape[1],
                               left->shape[1],
                               bias != NULL,
                               one_matrix(left, false),
                               one_matrix(weight, transposed),
                               one_matrix(out, false)};
    if (few)
        td_cuda_launch(s, out->device, TD_KERNEL_narrow_product, &job);
    else
        multiply_widened(s, out, left, weight, transposed);
    if (out != result && !td_failed(s))
        td_cuda_copy(s, result, out);
}

void td_cuda_matrix_product(td_scope *s, td_application *app)
{
    td_tensor *left = app->args[0].tensor, *right = app->args[1].tensor;
    td_tensor *bias = app->args[2].tensor;
    bool transposed = app->args[3].integer;
    if (left->dtype != right->dtype)
        multiply_narrow(s, app->results[0], left, right, bias, transposed);
    else
        td_cuda_multiply(s, app->results[0], left,
                         transposed ? td_swapped(s, right, -1, -2) : right, bias);
}

/* Some images of a convolution's batch. The matrices are [images, groups, rows, columns]. */
typedef struct chunk {
    td_tensor *image, *weight, *features, *columns;
    td_cuda_planes_job planes;
} chunk;

typedef void chunk_work(td_scope *s, const td_application *app, chunk *c);

static void each_chunk(td_scope *s, const td_application *app, const td_tensor *image,
                       const td_tensor *weight, const td_tensor *features, chunk_work *work)
{
    const td_window window = td_window_of(&app->args[3]);
    int64_t batch = image->shape[0], groups = app->args[4].integer;
    int64_t filters = features->shape[1] / groups, windows = td_span(features, 2, 4);
    int64_t taps = td_span(weight, weight->rank - 3, weight->rank), each = td_span(image, 1, 4);
    int64_t most = TD_MAX(UNFOLDED / td_times(groups * taps, TD_MAX(windows, filters)), 1);
    td_mark mark = td_scope_mark(s);
    for (int64_t first = 0; first < batch && !td_failed(s); first += most) {
        int64_t count = TD_MIN(most, batch - first);
        chunk c = {
            td_view(s, image, 1, (int64_t[]){count * each}, NULL, first * each),
            td_view(s, weight, 3, (int64_t[]){groups, filters, taps}, NULL, 0),
            td_view(s, features, 4, (int64_t[]){count, groups, filters, windows}, NULL,
                    first * td_span(features, 1, 4)),
            td_new(s, image->dtype, 4, (int64_t[]){count, groups, taps, windows}, app->device),
            {image->dtype, count * image->shape[1], window.axes[0], window.axes[1]},
        };
        work(s, app, &c);
        td_scope_release(s, mark, 0, NULL);
    }
}

static void unfold(td_scope *s, const td_application *app, chunk *c)
{
    c->planes.in = c->image->data;
    c->planes.out = c->columns->data;
    td_cuda_launch(s, app->device, TD_KERNEL_image_to_columns, &c->planes);
}

static void forward(td_scope *s, const td_application *app, chunk *c)
{
    td_tensor *bias = app->args[2].tensor;
    if (bias)
        bias =
            td_view(s, bias, 3, (int64_t[]){c->weight->shape[0], c->weight->shape[1], 1}, NULL, 0);
    unfold(s, app, c);
    td_cuda_multiply(s, c->features, c->weight, c->columns, bias);
}

/* The columns are added to the image, which starts as the bias. */
static void back(td_scope *s, const td_application *app, chunk *c)
{
    td_cuda_multiply(s, c->columns, td_swapped(s, c->weight, -1, -2), c->features, NULL);
    c->planes.in = c->columns->data;
    c->planes.out = c->image->data;
    td_cuda_launch(s, app->device, TD_KERNEL_columns_to_image, &c->planes);
}

/* Everything goes into the first of the result's parts. */
static void by_weight(td_scope *s, const td_application *app, chunk *c)
{
    const int64_t *sizes = c->weight->shape;
    td_tensor *each =
        td_new(s, c->weight->dtype, 4,
               (int64_t[]){c->features->shape[0], sizes[0], sizes[1], sizes[2]}, app->device);
    unfold(s, app, c);
    td_cuda_multiply(s, each, c->features, td_swapped(s, c->columns, -1, -2), NULL);
    td_cuda_copy(s, c->weight, td_add(s, c->weight, td_sum(s, each, 0, false)));
}

void td_cuda_convolve(td_scope *s, td_application *app)
{
    each_chunk(s, app, app->args[0].tensor, app->args[1].tensor, app->results[0], forward);
}

void td_cuda_convolve_back(td_scope *s, td_application *app)
{
    td_tensor *bias = app->args[2].tensor;
    td_cuda_copy(s, app->results[0],
                 bias ? td_view(s, bias, 3, (int64_t[]){bias->count, 1, 1}, NULL, 0)
                      : td_number(s, td_int(0)));
    each_chunk(s, app, app->results[0], app->args[1].tensor, app->args[0].tensor, back);
}

void td_cuda_convolve_weight(td_scope *s, td_application *app)
{
    td_cuda_copy(s, app->results[0], td_number(s, td_int(0)));
    each_chunk(s, app, app->args[0].tensor, app->results[0], app->args[1].tensor, by_weight);
}
