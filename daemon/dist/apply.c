#include "daemon/dist/apply.h"

#include "daemon/autograd/record.h"

static td_status run(void *self, td_error *err)
{
    td_application *a = self;
    return td_call_run(a->call, &a->results.value, &a->tape, err);
}

td_status td_application_begin(td_application *a, td_worker *worker, td_task *task, const char *op,
                               const td_call_options *options, td_error *err)
{
    a->worker = worker;
    a->op = op;
    TD_TRY(td_call_new(worker->runtime, op, &a->arguments.value, options, &a->call, err));
    return td_task_compute(task, td_call_is_small(a->call), run, a, err);
}

td_status td_application_finish(td_application *a, td_error *err)
{
    td_call_free(TD_TAKE(a->call));
    TD_TRY(td_record_call(&a->worker->graph, a->op, &a->arguments, TD_TAKE(a->tape), &a->results,
                          err));
    td_bundle_clear(&a->arguments);
    return TD_OK;
}

void td_application_clear(td_application *a)
{
    if (a->call)
        td_call_free(a->call);
    if (a->tape)
        td_tape_free(a->tape);
    td_bundle_clear(&a->arguments);
    td_bundle_clear(&a->results);
    *a = (td_application){0};
}
