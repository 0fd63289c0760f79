/* The pooling kernels: each hands its planes to one of the loops in planes.h. */
#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/planes.h"

enum {
    ELEMENT_WORK = 4 /* simple operations for each element of an image */
};

static const td_plane_loops *loops_for(const td_application *app)
{
    return td_plane_loops_for(app->results[0]->dtype);
}

static void each_plane(td_scope *s, const td_application *app, td_piece *loop, td_pool_planes job)
{
    const td_tensor *out = app->results[0];
    job.runtime = s->runtime;
    job.window = td_window_of(&app->args[1]);
    job.input = app->args[0].tensor->data;
    job.out = out->data;
    td_parallel_for(s->runtime, td_span(out, 0, out->rank - 2),
                    td_grain(td_times(td_image_area(&job.window), ELEMENT_WORK)), loop, &job);
}

void td_cpu_window_max(td_scope *s, td_application *app)
{
    each_plane(s, app, loops_for(app)->max, (td_pool_planes){.indices = app->results[1]->data});
}

void td_cpu_window_max_backward(td_scope *s, td_application *app)
{
    each_plane(s, app, loops_for(app)->max_backward,
               (td_pool_planes){.indices = app->args[2].tensor->data});
}

static td_pool_planes mean_job(const td_application *app)
{
    return (td_pool_planes){.count_padding = app->args[2].integer, .divisor = app->args[3].integer};
}

void td_cpu_window_mean(td_scope *s, td_application *app)
{
    each_plane(s, app, loops_for(app)->mean, mean_job(app));
}

void td_cpu_window_mean_backward(td_scope *s, td_application *app)
{
    each_plane(s, app, loops_for(app)->mean_backward, mean_job(app));
}
