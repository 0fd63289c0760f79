/* The pooling kernels: each hands its planes to one of the loops in planes.h. */
#include "daemon/ops/layers/kernels.h"
#include "daemon/ops/layers/layers.h"
#include "daemon/ops/layers/planes.h"

enum {
    ELEMENT_WORK = 4 /* simple operations for each element of an image */
};

static const td_plane_loops *loops_for(const td_step *step)
{
    return td_plane_loops_for(step->results[0]->dtype);
}

static void each_plane(td_scope *s, const td_step *step, td_piece *loop, td_pool_planes job)
{
    const td_tensor *out = step->results[0];
    job.runtime = s->runtime;
    job.window = td_window_of(&step->args[1]);
    job.input = step->args[0].tensor->data;
    job.out = out->data;
    td_parallel_for(s->runtime, td_span(out, 0, out->rank - 2),
                    td_grain(td_times(td_image_area(&job.window), ELEMENT_WORK)), loop, &job);
}

void td_cpu_window_max(td_scope *s, td_step *step)
{
    each_plane(s, step, loops_for(step)->max, (td_pool_planes){.indices = step->results[1]->data});
}

void td_cpu_window_max_backward(td_scope *s, td_step *step)
{
    each_plane(s, step, loops_for(step)->max_backward,
               (td_pool_planes){.indices = step->args[2].tensor->data});
}

static td_pool_planes mean_job(const td_step *step)
{
    return (td_pool_planes){.count_padding = step->args[2].integer,
                            .divisor = step->args[3].integer};
}

void td_cpu_window_mean(td_scope *s, td_step *step)
{
    each_plane(s, step, loops_for(step)->mean, mean_job(step));
}

void td_cpu_window_mean_backward(td_scope *s, td_step *step)
{
    each_plane(s, step, loops_for(step)->mean_backward, mean_job(step));
}
