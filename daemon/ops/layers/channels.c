#include "daemon/ops/layers/channels.h"

#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/rows.h"

enum {
    FEWEST_PLACES = 16
};

bool td_suits_channel_norm(const td_tensor *x)
{
    return td_on_host(x) && x->count > 0 && x->shape[2] >= FEWEST_PLACES;
}

static void each_channel(td_scope *s, const td_tensor *x, td_piece *loop, td_norm_channels job)
{
    if (td_failed(s))
        return;
    job.runtime = s->runtime;
    job.batch = x->shape[0];
    job.channels = x->shape[1];
    job.length = x->shape[2];
    job.input = x->data;
    td_parallel_for(s->runtime, job.channels, td_grain(x->count / job.channels), loop, &job);
    td_stopped(s);
}

void td_channel_moments(td_scope *s, td_tensor *x, td_tensor **mean, td_tensor **variance)
{
    *mean = td_new(s, x->dtype, 1, &x->shape[1], TD_HOST);
    *variance = td_new_like(s, *mean);
    each_channel(s, td_contiguous(s, x), td_row_loops_for(x)->channel_moments,
                 (td_norm_channels){.mean = (*mean)->data, .variance = (*variance)->data});
}

static td_norm_channels job_of(const td_application *app, const td_tensor *out)
{
    const td_arg *a = app->args;
    return (td_norm_channels){.mean = a[1].tensor->data,
                              .variance = a[2].tensor->data,
                              .weight = td_data_or_null(a[3].tensor),
                              .training = a[5].integer,
                              .eps = a[6].real,
                              .out = out ? out->data : NULL};
}

td_tensor *td_channel_norm(td_scope *s, td_application *app)
{
    td_tensor *out = td_infer_like_first(s, app);
    td_norm_channels job = job_of(app, out);
    job.bias = td_data_or_null(app->args[4].tensor);
    each_channel(s, app->args[0].tensor, td_row_loops_for(out)->channel_norm, job);
    return out;
}

void td_channel_norm_backward(td_scope *s, const td_application *app, td_gradients *g)
{
    const td_tensor *x = app->args[0].tensor;
    td_tensor *by_input = td_wants(g, 0) ? td_new_like(s, x) : NULL;
    td_tensor *by_weight = td_new(s, x->dtype, 2, (int64_t[]){x->shape[1], 1}, TD_HOST);
    td_tensor *by_bias = td_new_like(s, by_weight);
    td_norm_channels job = job_of(app, by_input);
    job.gradient = td_contiguous(s, g->of[0])->data;
    job.by_weight = by_weight->data;
    job.by_bias = by_bias->data;
    each_channel(s, x, td_row_loops_for(x)->channel_norm_backward, job);
    td_give(g, 0, by_input);
    td_give(g, 3, by_weight);
    td_give(g, 4, by_bias);
}
