/* The kernels that work a row at a time: each hands its rows to one of the loops in rows.h. */
#include <inttypes.h>

#include "daemon/ops/cpu/poll.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/rows.h"

enum {
    ELEMENT_WORK = 4 /* simple operations for each element of a row */
};

/* Runs the loop over the rows of `x`, in pieces that are a multiple of `band` rows. */
static void each_row(td_scope *s, const td_tensor *x, int64_t band, td_piece *loop, void *job)
{
    int64_t grain = td_grain(td_times(td_size_from_end(x, -1), ELEMENT_WORK));
    td_parallel_for(s->runtime, td_span(x, 0, x->rank - 1), td_divide_up(grain, band) * band, loop,
                    job);
}

void td_cpu_row_softmax(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    td_softmax_rows job = {.runtime = s->runtime,
                           .length = td_size_from_end(x, -1),
                           .form = (td_softmax_form)app->args[1].integer,
                           .input = x->data,
                           .out = app->results[0]->data};
    each_row(s, x, 1, td_row_loops_for(x)->softmax, &job);
}

void td_cpu_row_softmax_backward(td_scope *s, td_application *app)
{
    const td_tensor *y = app->args[1].tensor;
    td_softmax_rows job = {.runtime = s->runtime,
                           .length = td_size_from_end(y, -1),
                           .form = (td_softmax_form)app->args[2].integer,
                           .input = y->data,
                           .gradient = app->args[0].tensor->data,
                           .out = app->results[0]->data};
    each_row(s, y, 1, td_row_loops_for(y)->softmax_backward, &job);
}

/* Going forward and backward, the arguments differ only in the third. */
static td_norm_rows norm_job(const td_scope *s, const td_application *app)
{
    return (td_norm_rows){.runtime = s->runtime,
                          .length = td_size_from_end(app->args[0].tensor, -1),
                          .input = app->args[0].tensor->data,
                          .weight = td_data_or_null(app->args[1].tensor),
                          .eps = app->args[3].real,
                          .centered = app->args[4].integer,
                          .out = app->results[0]->data};
}

void td_cpu_row_norm(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    td_norm_rows job = norm_job(s, app);
    job.bias = td_data_or_null(app->args[2].tensor);
    each_row(s, x, 1, td_row_loops_for(x)->norm, &job);
}

void td_cpu_row_norm_backward(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    td_norm_rows job = norm_job(s, app);
    job.gradient = app->args[2].tensor->data;
    if (app->results[1]->count > 0) {
        job.weight_sums = app->results[1]->data;
        job.bias_sums = app->results[2]->data;
    }
    each_row(s, x, job.weight_sums ? TD_NORM_BAND : 1, td_row_loops_for(x)->norm_backward, &job);
}

static td_class_rows class_job(const td_scope *s, const td_application *app)
{
    return (td_class_rows){.runtime = s->runtime,
                           .length = app->args[0].tensor->shape[1],
                           .input = app->args[0].tensor->data,
                           .target = app->args[1].tensor->data,
                           .weight = td_data_or_null(app->args[2].tensor),
                           .ignored = app->args[3].integer,
                           .logits = app->args[4].integer,
                           .out = app->results[0]->data};
}

void td_cpu_class_loss(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    td_class_rows job = class_job(s, app);
    job.out_weights = app->results[1]->data;
    td_poll poll = {s->runtime};
    TD_POLLED_FOR(&poll, row, 0, x->shape[0]) {
        int64_t target = job.target[row];
        if (!TD_CHECK(s, target == job.ignored || (target >= 0 && target < job.length),
                      TD_TARGET_OUT_OF_RANGE, target, job.length))
            return;
    }
    if (!td_stopped(s))
        each_row(s, x, 1, td_row_loops_for(x)->class_loss, &job);
}

void td_cpu_class_loss_backward(td_scope *s, td_application *app)
{
    const td_tensor *x = app->args[0].tensor;
    td_class_rows job = class_job(s, app);
    job.gradient = app->args[5].tensor->data;
    each_row(s, x, 1, td_row_loops_for(x)->class_loss_backward, &job);
}
