#include "daemon/store/op_run.h"

#include "daemon/store/literals.h"
#include "daemon/task/span.h"

static td_status run(void *self, td_error *err)
{
    td_op_run *a = self;
    td_status status = td_call_run(a->call, &a->results.value, &a->tape, err);
    if (status == TD_OK || !a->keeps_failure)
        return status;
    a->failure = TD_NEW(td_error);
    td_error_set(a->failure, status, "%s", err->message);
    return TD_OK;
}

td_status td_op_run_begin(td_op_run *a, td_store *store, td_task *task, const char *op,
                          const td_call_options *options, td_error *err)
{
    a->store = store;
    a->op = op;
    if (td_literals_pack(store->runtime, &a->arguments.value, false, err) != TD_OK)
        return td_error_prefix(err, "%s", op);
    if (a->recomputation)
        TD_TRY(td_recomputation_prepare(a->recomputation, op, &a->arguments, err));
    TD_TRY(td_call_new(store->runtime, op, &a->arguments.value, options, &a->call, err));
    td_span *span = td_span_work(task, "op", op);
    if (span) {
        span->results = &a->results.value;
        td_span_add_shapes(span, &a->arguments.value);
    }
    return td_task_compute(task, td_call_is_small(a->call, td_task_size_factor(task)), run, a, err);
}

td_status td_op_run_finish(td_op_run *a, td_error *err)
{
    td_call_free(TD_TAKE(a->call));
    if (a->failure)
        return td_fail(err, a->failure->status, "%s", a->failure->message);
    TD_TRY(
        td_record_call(&a->store->graph, a->op, &a->arguments, TD_TAKE(a->tape), &a->results, err));
    if (a->recomputation)
        TD_TRY(td_recomputation_add(a->recomputation, a->op, &a->arguments, &a->results, err));
    td_bundle_clear(&a->arguments);
    return TD_OK;
}

void td_op_run_clear(td_op_run *a)
{
    if (a->call)
        td_call_free(a->call);
    if (a->tape)
        td_tape_free(a->tape);
    td_bundle_clear(&a->arguments);
    td_bundle_clear(&a->results);
    free(a->failure);
    *a = (td_op_run){0};
}
