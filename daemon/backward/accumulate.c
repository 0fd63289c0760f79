/* AccumulateGrad: adds a pass's gradient to what its context has summed for a leaf. */
#include "daemon/backward/backward.h"
#include "daemon/ops/basic.h"
#include "daemon/store/context.h"
#include "daemon/store/gradient.h"

typedef struct addition {
    td_visit *visit;
    td_tensor *before;
    td_tensor *after;
} addition;

static td_status add(void *self, td_error *err)
{
    addition *a = self;
    return td_basic_add(td_backward_of(a->visit)->context->store->runtime, a->before,
                        a->visit->gradients[0], &a->after, err);
}

static void added(void *self)
{
    addition *a = self;
    td_gradient *gradient = a->visit->node->data;
    td_task *task = td_backward_task(a->visit);
    td_error err;
    if (td_task_is_over(task)) {
        /* The pass failed; leave the sum as it is. */
    } else if (gradient->sum != a->before) {
        /* Another pass of this context got there first. */
        if (td_accumulate(a->visit, &err) != TD_OK)
            td_task_fail(task, &err);
    } else {
        td_tensor_unref(gradient->sum);
        gradient->sum = TD_TAKE(a->after);
        td_backward_resume(a->visit);
    }
    td_tensor_unref(a->before);
    td_tensor_unref(a->after);
    free(a);
}

td_status td_accumulate(td_visit *visit, td_error *err)
{
    td_gradient *gradient = visit->node->data;
    if (!gradient->sum)
        gradient->sum = TD_TAKE(visit->gradients[0]);
    if (!visit->gradients[0]) {
        td_backward_resume(visit);
        return TD_OK;
    }
    addition *a = TD_NEW(addition);
    *a = (addition){visit, td_tensor_ref(gradient->sum)};
    td_task *task = td_backward_task(visit);
    if (!td_gradients_are_small(&gradient, 1, td_task_size_factor(task))) {
        td_task_offload(task, add, added, a);
        return TD_OK;
    }
    if (add(a, err) != TD_OK)
        td_task_fail(task, err);
    added(a);
    return TD_OK;
}
