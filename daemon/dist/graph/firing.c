#include "daemon/dist/graph/firing.h"

#include "daemon/dist/backward/gradient.h"
#include "daemon/dist/context.h"
#include "daemon/dist/graph/anomaly.h"
#include "daemon/dist/graph/hook.h"
#include "daemon/dist/printing.h"
#include "daemon/dist/profile/span.h"
#include "daemon/dist/values.h"

/* A pass has one, for each of its visits in turn. */
typedef struct td_firing {
    td_backward *backward;
    td_visit *visit;
    td_task_step then;

    /* Those that were there when the stage began, and the step that follows the last. */
    td_hook **hooks;
    size_t count, capacity, done;
    td_task_step after;

    /* The call in flight. An op gets the gradients one at a time. */
    uint32_t item;
    td_tensor *retained_before;
    td_outcall call;
    td_print_relay *prints;
    bool awaits_closure;

    td_anomaly_check check;
} firing;

/* The gradients that a hook may replace. */
typedef struct gradients {
    td_tensor **items;
    uint32_t count;
} gradients;

static td_hook *current(const firing *f)
{
    return f->hooks[f->done];
}

static gradients gradients_of(const firing *f)
{
    const td_hook *hook = current(f);
    const td_visit *visit = f->visit;
    if (hook->kind == TD_HOOK_POST)
        return (gradients){visit->results, visit->node->next_count};
    if (hook->kind == TD_HOOK_PRE)
        return (gradients){visit->gradients, visit->node->input_count};
    return (gradients){visit->gradients + hook->target.edge.input, 1};
}

static bool has_any(td_tensor *const *items, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        if (items[i])
            return true;
    }
    return false;
}

static td_status blame_hook(const firing *f, td_error *err)
{
    const td_hook *hook = current(f);
    return td_error_prefix(err, "%s hook %s:%s on %s", td_hook_kind_name(hook->kind),
                           hook->worker->name, hook->id, td_node_title(f->visit->node).text);
}

/* ---- What a hook gets */

static td_value gradient_value(td_tensor *gradient)
{
    return gradient ? (td_value){TD_VALUE_TENSOR, .tensor = td_tensor_ref(gradient)}
                    : (td_value){0};
}

static td_value gradient_list(td_tensor *const *items, uint32_t count)
{
    td_value list = {TD_VALUE_LIST, .items = TD_NEW_ARRAY(td_value, count), .count = count};
    for (uint32_t i = 0; i < count; i++)
        list.items[i] = gradient_value(items[i]);
    return list;
}

static bool gets_lists(const td_hook *hook)
{
    return hook->kind >= TD_HOOK_PRE && !hook->action.is_op;
}

static td_value make_arguments(const firing *f)
{
    const td_hook *hook = current(f);
    const td_value *own = &hook->action.arguments;
    gradients given = gradients_of(f);
    td_value list = {TD_VALUE_LIST, .items = TD_NEW_ARRAY(td_value, own->count + 2)};
    for (size_t i = 0; i < hook->action.leading; i++)
        list.items[list.count++] = td_value_copy(&own->items[i]);
    list.items[list.count++] = gets_lists(hook) ? gradient_list(given.items, given.count)
                                                : gradient_value(given.items[f->item]);
    if (gets_lists(hook) && hook->kind == TD_HOOK_POST)
        list.items[list.count++] = gradient_list(f->visit->kept, f->visit->node->input_count);
    if (hook->kind == TD_HOOK_RETAIN_GRAD)
        list.items[list.count++] = gradient_value(hook->retained);
    for (size_t i = hook->action.leading; i < own->count; i++)
        list.items[list.count++] = td_value_copy(&own->items[i]);
    return list;
}

/* ---- What it gives */

static td_status replace(td_tensor **gradient, const td_value *value, td_error *err)
{
    if (value->kind != TD_VALUE_NONE) {
        if (value->kind != TD_VALUE_TENSOR)
            return td_fail(err, TD_INVALID, "it gave a gradient that is not a tensor");
        if (!*gradient)
            return td_fail(err, TD_INVALID, "it gave a gradient where it got none");
        td_tensor_type type = td_tensor_type_of(*gradient);
        TD_TRY(td_tensor_type_check(&type, value->tensor, err));
    }
    td_tensor_unref(*gradient);
    *gradient = value->kind == TD_VALUE_NONE ? NULL : td_tensor_ref(value->tensor);
    return TD_OK;
}

static td_status take_results(firing *f, const td_value *results, td_error *err)
{
    td_hook *hook = current(f);
    gradients taking = gradients_of(f);
    if (hook->action.is_op)
        taking = (gradients){taking.items + f->item, 1};
    if (hook->kind == TD_HOOK_RETAIN_GRAD)
        taking.items = &hook->retained;
    if (results->count == 0 || (results->count == 1 && results->items[0].kind == TD_VALUE_NONE))
        return TD_OK;
    if (gets_lists(hook) && results->count == 1 && results->items[0].kind == TD_VALUE_LIST)
        results = &results->items[0];
    /* A Lua list cannot end with nil. */
    uint32_t count = (uint32_t)results->count;
    if (count > taking.count || has_any(taking.items + count, taking.count - count))
        return td_fail(err, TD_INVALID, "it gave %u gradients for %u", count, taking.count);
    for (uint32_t i = 0; i < count; i++)
        TD_TRY(replace(&taking.items[i], &results->items[i], err));
    return TD_OK;
}

/* ---- Calling it */

static td_status fire(void *self, td_error *err);

static td_status next_hook(void *self, td_error *err)
{
    firing *f = self;
    td_hook_unref(f->hooks[f->done++]);
    f->item = 0;
    return td_task_then(&f->backward->task, fire, f);
}

static td_status inspect(firing *f, td_tensor *const *items, uint32_t count, td_suspect suspect,
                         td_task_step then, td_error *err)
{
    td_task_then(&f->backward->task, then, f);
    if (!f->backward->detect_anomaly)
        return TD_OK;
    f->check = (td_anomaly_check){f->backward->context->worker,
                                  f->visit->node,
                                  items,
                                  count,
                                  suspect,
                                  suspect == TD_SUSPECT_HOOK ? current(f) : NULL};
    return td_anomaly_check_begin(&f->check, &f->backward->task, then, f, err);
}

static td_status end_hook(firing *f, td_error *err)
{
    gradients left = gradients_of(f);
    return inspect(f, left.items, left.count, TD_SUSPECT_HOOK, next_hook, err);
}

static td_status on_closure_done(void *self, const td_bundle *results, td_error *err)
{
    firing *f = self;
    if (!results)
        return TD_OK;
    f->awaits_closure = false;
    td_span_end(&f->backward->task, current(f));
    td_task_wake(&f->backward->task);
    return take_results(f, &results->value, err) == TD_OK ? TD_OK : blame_hook(f, err);
}

/* Gradients that come from other workers wake the task too. */
static td_status await_closure(void *self, td_error *err)
{
    firing *f = self;
    if (!f->awaits_closure)
        return end_hook(f, err);
    td_task_sleep(&f->backward->task);
    return td_task_then(&f->backward->task, await_closure, f);
}

static void pass_prints(td_outcall *call, const Td__Envelope *news)
{
    firing *f = TD_CONTAINER(call, firing, call);
    td_print_relay_pass(&f->prints, call, &f->backward->listener, news);
}

static void on_called(td_outcall *call, const td_error *failure)
{
    firing *f = TD_CONTAINER(call, firing, call);
    td_print_relay_free(TD_TAKE(f->prints));
    if (!failure)
        return;
    /* The pass's own failure starts with this worker's name already. */
    TD_AUTO_FREE char *own = td_format("%s: ", current(f)->worker->name);
    size_t skipped = strncmp(failure->message, own, strlen(own)) == 0 ? strlen(own) : 0;
    td_error cause;
    td_error_set(&cause, failure->status, "%s", failure->message + skipped);
    blame_hook(f, &cause);
    td_task_fail(call->task, &cause);
}

static td_status read_response(void *self, td_error *err)
{
    firing *f = self;
    td_hook *hook = current(f);
    TD_AUTO_BUNDLE td_bundle results = {0};
    TD_TRY(td_values_read_response(f->call.response, &results, err));
    td_outcall_clear(&f->call);
    td_span_end(&f->backward->task, hook);
    TD_AUTO_TENSOR td_tensor *before = TD_TAKE(f->retained_before);
    if (hook->retained != before) /* another pass got there first */
        return td_task_then(&f->backward->task, fire, f);
    if (take_results(f, &results.value, err) != TD_OK)
        return blame_hook(f, err);
    if (hook->action.is_op && ++f->item < gradients_of(f).count)
        return td_task_then(&f->backward->task, fire, f);
    return end_hook(f, err);
}

/* A call to this worker itself finds the op or function, and an executor if it needs one. */
static td_status call_hook(firing *f, const td_bundle *arguments, td_error *err)
{
    const td_hook *hook = current(f);
    td_task *task = &f->backward->task;
    TD_AUTO_LETTER td_letter *letter = td_letter_new(hook->worker, TD__ENVELOPE__BODY_CALL);
    td_letter_set_context(letter, f->backward->context, true);
    for (size_t i = 0; i < arguments->value.count; i++) {
        const td_value *argument = &arguments->value.items[i];
        TD_TRY(td_values_write(letter, arguments, argument, argument->key, err));
    }
    Td__Call *call = letter->envelope->call;
    TD_AUTO_FREE char *name = td_format("%s%s", hook->action.is_op ? "op." : "", hook->action.name);
    call->function = td_letter_text(letter, name);
    if (hook->action.source)
        call->source = td_letter_text(letter, hook->action.source);
    call->arguments = letter->values;
    call->n_arguments = letter->value_count;
    f->retained_before = td_tensor_ref(hook->retained);
    f->call = (td_outcall){.done = on_called, .progress = pass_prints};
    TD_TRY(td_outcall_start(&f->call, task, "", TD_TAKE(letter), TD__ENVELOPE__BODY_VALUES, err));
    return td_task_then(task, read_response, f);
}

static td_status fire(void *self, td_error *err)
{
    firing *f = self;
    if (f->done == f->count)
        return f->after(f, err);
    td_hook *hook = current(f);
    gradients given = gradients_of(f);
    while (hook->action.is_op && f->item < given.count && !given.items[f->item])
        f->item++;
    bool reached = has_any(given.items + f->item, given.count - f->item) ||
                   (gets_lists(hook) && hook->kind == TD_HOOK_POST &&
                    has_any(f->visit->kept, f->visit->node->input_count));
    if (!reached || (!hook->list && f->item == 0))
        return end_hook(f, err);
    if (hook->kind == TD_HOOK_RETAIN_GRAD && !hook->retained) {
        hook->retained = td_tensor_ref(given.items[0]);
        return next_hook(f, err);
    }
    td_span_enter(&f->backward->task, hook, "hook",
                  hook->kind == TD_HOOK_RETAIN_GRAD ? "retain_grad" : hook->action.name);
    TD_AUTO_BUNDLE td_bundle arguments = {make_arguments(f)};
    if (!hook->action.closure)
        return call_hook(f, &arguments, err);
    f->awaits_closure = true;
    hook->action.closure_kind->run(hook->action.closure, &f->backward->task, f->backward->context,
                                   &arguments, on_closure_done, f);
    return await_closure(f, err);
}

/* ---- The stages */

static void enlist(firing *f, td_hook *list, bool post)
{
    for (td_hook *hook = list; hook; hook = hook->next) {
        if ((hook->kind == TD_HOOK_POST) == post) {
            TD_RESERVE(f->hooks, f->capacity, f->count + 1);
            f->hooks[f->count++] = td_hook_ref(hook);
        }
    }
}

static td_status fire_stage(firing *f, bool post, td_task_step after, td_error *err)
{
    const td_cell *leaf = td_node_leaf(f->visit->node);
    const td_notes *notes = td_notes_peek(f->visit->node);
    f->count = f->done = 0;
    f->after = after;
    enlist(f, leaf ? leaf->hooks : NULL, post);
    enlist(f, notes ? notes->hooks : NULL, post);
    return fire(f, err);
}

static td_status hand_back(void *self, td_error *err)
{
    firing *f = self;
    return f->then(f->backward, err);
}

static td_status fire_after(void *self, td_error *err)
{
    return fire_stage(self, true, hand_back, err);
}

static td_status inspect_results(void *self, td_error *err)
{
    firing *f = self;
    return inspect(f, f->visit->results, f->visit->node->next_count, TD_SUSPECT_NODE, fire_after,
                   err);
}

static td_status derive(void *visit, td_error *err)
{
    return td_visit_derive(visit, err);
}

static td_status run_node(void *self, td_error *err)
{
    firing *f = self;
    td_visit_keep_gradients(f->visit);
    if (td_visit_must_start(f->visit))
        return hand_back(f, err); /* it comes here again when it resumes */
    td_task_then(&f->backward->task, inspect_results, f);
    return td_backward_compute(f->backward, derive, err);
}

static td_status fire_before(void *self, td_error *err)
{
    return fire_stage(self, false, run_node, err);
}

td_status td_firing_begin(td_backward *b, td_visit *visit, td_task_step then, td_error *err)
{
    const td_node *node = visit->node;
    const td_cell *leaf = td_node_leaf(node);
    const td_notes *notes = td_notes_peek(node);
    if (!b->detect_anomaly && !(leaf && leaf->hooks) && !(notes && notes->hooks))
        return then(b, err);
    if (!b->firing)
        b->firing = TD_NEW(firing);
    firing *f = b->firing;
    f->backward = b;
    f->visit = visit;
    f->then = then;
    if (node->kind->start && !td_visit_must_start(visit))
        return run_node(f, err);
    return inspect(f, visit->gradients, node->input_count, TD_SUSPECT_SUM, fire_before, err);
}

void td_firing_free(firing *f)
{
    if (!f)
        return;
    while (f->done < f->count)
        td_hook_unref(f->hooks[f->done++]);
    td_outcall_clear(&f->call);
    td_tensor_unref(f->retained_before);
    free(f->hooks);
    free(f);
}
