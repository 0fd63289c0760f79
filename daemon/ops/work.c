/* Estimates of an op's work, which decide whether it may run on the event loop. */
#include "daemon/ops/apply.h"

enum {
    WORK_PER_TENSOR = 64
};

int64_t td_application_work(const td_application *app)
{
    if (!app->op->work || app->device.type != TD_CPU)
        return INT64_MAX;
    int64_t work = app->op->work(app);
    for (size_t i = 0; i < app->arg_count; i++)
        work = td_work_add(work, (int64_t)app->args[i].count * WORK_PER_TENSOR);
    return work;
}

int64_t td_work_none(const td_application *app)
{
    return 0;
}

int64_t td_work_inputs(const td_application *app)
{
    int64_t work = 0;
    td_tensor *const *tensors;
    for (size_t p = 0; p < app->arg_count; p++)
        for (size_t i = td_arg_tensors(&app->args[p], &tensors); i-- > 0;) {
            /* Reducing an empty tensor can give a large one, so a size of 0 counts as 1. */
            int64_t count = 1;
            for (int d = 0; tensors[i] && d < tensors[i]->rank; d++)
                count *= TD_MAX(tensors[i]->shape[d], 1);
            work = td_work_add(work, count);
        }
    return work;
}

int64_t td_work_broadcast(const td_application *app)
{
    int64_t work = 1;
    for (int from_end = 1;; from_end++) {
        int64_t size = 0;
        for (const td_arg *arg = app->args; arg < app->args + app->arg_count; arg++)
            if (arg->kind == TD_ARG_TENSOR && arg->tensor->rank >= from_end)
                size = TD_MAX(size, TD_MAX(arg->tensor->shape[arg->tensor->rank - from_end], 1));
        if (size == 0)
            return work;
        if (__builtin_mul_overflow(work, size, &work))
            return INT64_MAX;
    }
}
