/* The fused kernels over rows, and pooling. */
#include <inttypes.h>

#include "daemon/ops/cuda/plan.h"
#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/window.h"

static td_cuda_rows_job rows_of(const td_step *step, size_t input)
{
    const td_tensor *x = step->args[input].tensor;
    int64_t length = td_size_from_end(x, -1);
    return (td_cuda_rows_job){x->dtype, td_span(x, 0, x->rank - 1),   length, td_cuda_team(length),
                              x->data,  .out = step->results[0]->data};
}

void td_cuda_row_softmax(td_scope *s, td_step *step)
{
    td_cuda_rows_job job = rows_of(step, 0);
    job.log = step->args[1].integer == TD_SOFTMAX_LOG;
    job.masked = step->args[1].integer == TD_SOFTMAX_MASKED;
    td_cuda_launch(s, step->device, TD_KERNEL_softmax, &job);
}

void td_cuda_row_softmax_backward(td_scope *s, td_step *step)
{
    td_cuda_rows_job job = rows_of(step, 1);
    job.gradient = step->args[0].tensor->data;
    job.log = step->args[2].integer == TD_SOFTMAX_LOG;
    td_cuda_launch(s, step->device, TD_KERNEL_softmax_backward, &job);
}

static td_cuda_rows_job norm_job(const td_step *step)
{
    td_cuda_rows_job job = rows_of(step, 0);
    job.weight = td_data_or_null(step->args[1].tensor);
    job.eps = step->args[3].real;
    job.centered = step->args[4].integer;
    return job;
}

void td_cuda_row_norm(td_scope *s, td_step *step)
{
    td_cuda_rows_job job = norm_job(step);
    job.bias = td_data_or_null(step->args[2].tensor);
    td_cuda_launch(s, step->device, TD_KERNEL_row_norm, &job);
}

void td_cuda_row_norm_backward(td_scope *s, td_step *step)
{
    td_cuda_rows_job job = norm_job(step);
    job.gradient = step->args[2].tensor->data;
    job.moments = td_new(s, (td_dtype)job.compute, 2, (int64_t[]){job.rows, 2}, step->device)->data;
    td_cuda_launch(s, step->device, TD_KERNEL_norm_backward, &job);
    if (step->results[1]->count == 0)
        return;
    job.second = step->results[1]->data;
    job.third = step->results[2]->data;
    job.band = TD_NORM_BAND;
    td_cuda_launch(s, step->device, TD_KERNEL_norm_sums, &job);
}

static td_cuda_rows_job class_job(const td_step *step)
{
    td_cuda_rows_job job = rows_of(step, 0);
    job.target = step->args[1].tensor->data;
    job.weight = td_data_or_null(step->args[2].tensor);
    job.ignored = step->args[3].integer;
    job.logits = step->args[4].integer;
    return job;
}

void td_cuda_class_loss(td_scope *s, td_step *step)
{
    td_cuda_rows_job job = class_job(step);
    int64_t target = 0;
    job.second = step->results[1]->data;
    bool outside = td_cuda_find_outside(s, step->args[1].tensor, job.length, job.ignored, &target);
    if (TD_CHECK(s, !outside, TD_TARGET_OUT_OF_RANGE, target, job.length))
        td_cuda_launch(s, step->device, TD_KERNEL_class_loss, &job);
}

void td_cuda_class_loss_backward(td_scope *s, td_step *step)
{
    td_cuda_rows_job job = class_job(step);
    job.gradient = step->args[5].tensor->data;
    td_cuda_launch(s, step->device, TD_KERNEL_class_loss_backward, &job);
}

/* With `indices` it is about the maximum, and else about the mean. */
static void pool(td_scope *s, const td_step *step, int kernel, const td_tensor *indices)
{
    const td_tensor *out = step->results[0];
    const td_window window = td_window_of(&step->args[1]);
    td_cuda_planes_job job = {out->dtype,     td_span(out, 0, out->rank - 2), window.axes[0],
                              window.axes[1], step->args[0].tensor->data,     out->data};
    if (indices) {
        job.indices = indices->data;
    } else {
        job.count_padding = step->args[2].integer;
        job.divisor = step->args[3].integer;
    }
    td_cuda_launch(s, step->device, kernel, &job);
}

void td_cuda_window_max(td_scope *s, td_step *step)
{
    pool(s, step, TD_KERNEL_window_max, step->results[1]);
}

void td_cuda_window_max_backward(td_scope *s, td_step *step)
{
    pool(s, step, TD_KERNEL_window_spread, step->args[2].tensor);
}

void td_cuda_window_mean(td_scope *s, td_step *step)
{
    pool(s, step, TD_KERNEL_window_mean, NULL);
}

void td_cuda_window_mean_backward(td_scope *s, td_step *step)
{
    pool(s, step, TD_KERNEL_window_spread, NULL);
}
