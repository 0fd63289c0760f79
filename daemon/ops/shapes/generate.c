#include "daemon/ops/shapes/generate.h"

#include "daemon/ops/cpu/elements.h"

typedef struct job {
    const td_application *app;
    td_generator *generator;
    td_dtype given;
} job;

static void generate_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    const job *j = context;
    td_tensor *result = j->app->results[0];
    td_generated values[TD_GENERATED_BLOCK];
    for (int64_t at = begin; at < end; at += TD_GENERATED_BLOCK) {
        int64_t count = TD_MIN(TD_GENERATED_BLOCK, end - at);
        j->generator(j->app->args, at, count, values);
        td_convert(count, (char *)result->data + (size_t)at * td_dtype_size(result->dtype),
                   result->dtype, 1, values, j->given, 1);
    }
}

void td_cpu_generate(td_scope *s, const td_application *app, td_generator *generator,
                     td_dtype given)
{
    job j = {app, generator, given};
    td_parallel_for(s->runtime, app->results[0]->count, (int64_t)32 * TD_GENERATED_BLOCK,
                    generate_piece, &j);
}
