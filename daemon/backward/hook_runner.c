#include "daemon/backward/hook_runner.h"

#include "daemon/backward/anomaly.h"
#include "daemon/backward/hook.h"
#include "daemon/rpc/printing.h"
#include "daemon/rpc/values.h"
#include "daemon/store/gradient.h"
#include "daemon/task/span.h"

/* A pass has one, for each of its visits in turn. */
typedef struct td_hook_runner {
    td_backward *backward;
    td_visit *visit;
    td_continuation then;

    /* Those that were there when the stage began, and the continuation that follows the last. */
    td_hook **hooks;
    size_t count, capacity, done;
    td_continuation after;

    /* The call in flight. An op gets the gradients one at a time. */
    uint32_t item;
    td_tensor *retained_before;
    td_peer_call call;
    td_print_relay *prints;
    bool awaits_closure;

    td_anomaly_check check;
} hook_runner;

/* The gradients that a hook may replace. */
typedef struct gradients {
    td_tensor **items;
    uint32_t count;
} gradients;

static td_hook *current(const hook_runner *r)
{
    return r->hooks[r->done];
}

static gradients gradients_of(const hook_runner *r)
{
    const td_hook *hook = current(r);
    const td_visit *visit = r->visit;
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

static td_status blame_hook(const hook_runner *r, td_error *err)
{
    const td_hook *hook = current(r);
    return td_error_prefix(err, "%s hook %s:%s on %s", td_hook_kind_name(hook->kind),
                           hook->engine->store->name, hook->id, td_node_title(r->visit->node).text);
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

static td_value make_arguments(const hook_runner *r)
{
    const td_hook *hook = current(r);
    const td_value *own = &hook->action.arguments;
    gradients given = gradients_of(r);
    td_value list = {TD_VALUE_LIST, .items = TD_NEW_ARRAY(td_value, own->count + 2)};
    for (size_t i = 0; i < hook->action.leading; i++)
        list.items[list.count++] = td_value_copy(&own->items[i]);
    list.items[list.count++] = gets_lists(hook) ? gradient_list(given.items, given.count)
                                                : gradient_value(given.items[r->item]);
    if (gets_lists(hook) && hook->kind == TD_HOOK_POST)
        list.items[list.count++] = gradient_list(r->visit->kept, r->visit->node->input_count);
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

static td_status take_results(hook_runner *r, const td_value *results, td_error *err)
{
    td_hook *hook = current(r);
    gradients taking = gradients_of(r);
    if (hook->action.is_op)
        taking = (gradients){taking.items + r->item, 1};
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

static td_status run_next(void *self, td_error *err);

static td_status next_hook(void *self, td_error *err)
{
    hook_runner *r = self;
    td_hook_unref(r->hooks[r->done++]);
    r->item = 0;
    return td_task_then(&r->backward->task, run_next, r);
}

static td_status inspect(hook_runner *r, td_tensor *const *items, uint32_t count,
                         td_suspect suspect, td_continuation then, td_error *err)
{
    td_task_then(&r->backward->task, then, r);
    if (!r->backward->detect_anomaly)
        return TD_OK;
    r->check = (td_anomaly_check){r->backward->engine,
                                  r->visit->node,
                                  items,
                                  count,
                                  suspect,
                                  suspect == TD_SUSPECT_HOOK ? current(r) : NULL};
    return td_anomaly_check_begin(&r->check, &r->backward->task, then, r, err);
}

static td_status end_hook(hook_runner *r, td_error *err)
{
    gradients left = gradients_of(r);
    return inspect(r, left.items, left.count, TD_SUSPECT_HOOK, next_hook, err);
}

static td_status on_closure_done(void *self, const td_bundle *results, td_error *err)
{
    hook_runner *r = self;
    if (!results)
        return TD_OK;
    r->awaits_closure = false;
    td_span_end(&r->backward->task, current(r));
    td_task_wake(&r->backward->task);
    return take_results(r, &results->value, err) == TD_OK ? TD_OK : blame_hook(r, err);
}

/* Gradients that come from other workers wake the task too. */
static td_status await_closure(void *self, td_error *err)
{
    hook_runner *r = self;
    if (!r->awaits_closure)
        return end_hook(r, err);
    td_task_sleep(&r->backward->task);
    return td_task_then(&r->backward->task, await_closure, r);
}

static void pass_prints(td_peer_call *call, const Td__Envelope *partial)
{
    hook_runner *r = TD_CONTAINER(call, hook_runner, call);
    td_print_relay_pass(&r->prints, call, &r->backward->listener, partial);
}

static void on_called(td_peer_call *call, const td_error *failure)
{
    hook_runner *r = TD_CONTAINER(call, hook_runner, call);
    td_print_relay_free(TD_TAKE(r->prints));
    if (!failure)
        return;
    /* The pass's own failure starts with this worker's name already. */
    TD_AUTO_FREE char *own = td_format("%s: ", current(r)->engine->store->name);
    size_t skipped = strncmp(failure->message, own, strlen(own)) == 0 ? strlen(own) : 0;
    td_error cause;
    td_error_set(&cause, failure->status, "%s", failure->message + skipped);
    blame_hook(r, &cause);
    td_task_fail(call->task, &cause);
}

static td_status read_response(void *self, td_error *err)
{
    hook_runner *r = self;
    td_hook *hook = current(r);
    TD_AUTO_BUNDLE td_bundle results = {0};
    TD_TRY(td_values_read_response(r->call.response, &results, err));
    td_peer_call_clear(&r->call);
    td_span_end(&r->backward->task, hook);
    TD_AUTO_TENSOR td_tensor *before = TD_TAKE(r->retained_before);
    if (hook->retained != before) /* another pass got there first */
        return td_task_then(&r->backward->task, run_next, r);
    if (take_results(r, &results.value, err) != TD_OK)
        return blame_hook(r, err);
    if (hook->action.is_op && ++r->item < gradients_of(r).count)
        return td_task_then(&r->backward->task, run_next, r);
    return end_hook(r, err);
}

/* A call to this worker itself finds the op or function, and an executor if it needs one. */
static td_status call_hook(hook_runner *r, const td_bundle *arguments, td_error *err)
{
    const td_hook *hook = current(r);
    td_task *task = &r->backward->task;
    TD_AUTO_MESSAGE td_message *message =
        td_message_new(hook->engine->rpc, TD__ENVELOPE__BODY_CALL);
    td_message_set_context(message, r->backward->context, true);
    for (size_t i = 0; i < arguments->value.count; i++) {
        const td_value *argument = &arguments->value.items[i];
        TD_TRY(td_values_write(message, arguments, argument, argument->key, err));
    }
    Td__Call *call = message->envelope->call;
    TD_AUTO_FREE char *name = td_format("%s%s", hook->action.is_op ? "op." : "", hook->action.name);
    call->function = td_message_text(message, name);
    if (hook->action.source)
        call->source = td_message_text(message, hook->action.source);
    call->arguments = message->values;
    call->n_arguments = message->value_count;
    r->retained_before = td_tensor_ref(hook->retained);
    r->call = (td_peer_call){.done = on_called, .progress = pass_prints};
    TD_TRY(
        td_peer_call_start(&r->call, task, "", TD_TAKE(message), TD__ENVELOPE__BODY_VALUES, err));
    return td_task_then(task, read_response, r);
}

static td_status run_next(void *self, td_error *err)
{
    hook_runner *r = self;
    if (r->done == r->count)
        return r->after(r, err);
    td_hook *hook = current(r);
    gradients given = gradients_of(r);
    while (hook->action.is_op && r->item < given.count && !given.items[r->item])
        r->item++;
    bool reached = has_any(given.items + r->item, given.count - r->item) ||
                   (gets_lists(hook) && hook->kind == TD_HOOK_POST &&
                    has_any(r->visit->kept, r->visit->node->input_count));
    if (!reached || (!hook->list && r->item == 0))
        return end_hook(r, err);
    if (hook->kind == TD_HOOK_RETAIN_GRAD && !hook->retained) {
        hook->retained = td_tensor_ref(given.items[0]);
        return next_hook(r, err);
    }
    td_span_enter(&r->backward->task, hook, "hook",
                  hook->kind == TD_HOOK_RETAIN_GRAD ? "retain_grad" : hook->action.name);
    TD_AUTO_BUNDLE td_bundle arguments = {make_arguments(r)};
    if (!hook->action.closure)
        return call_hook(r, &arguments, err);
    r->awaits_closure = true;
    hook->action.closure_kind->run(hook->action.closure, &r->backward->task, r->backward->context,
                                   &arguments, on_closure_done, r);
    return await_closure(r, err);
}

/* ---- The stages */

static void enlist(hook_runner *r, td_hook *list, bool post)
{
    for (td_hook *hook = list; hook; hook = hook->next) {
        if ((hook->kind == TD_HOOK_POST) == post) {
            TD_RESERVE(r->hooks, r->capacity, r->count + 1);
            r->hooks[r->count++] = td_hook_ref(hook);
        }
    }
}

static td_status fire_stage(hook_runner *r, bool post, td_continuation after, td_error *err)
{
    const td_cell *leaf = td_node_leaf(r->visit->node);
    const td_node_info *info = td_node_info_peek(r->visit->node);
    r->count = r->done = 0;
    r->after = after;
    enlist(r, td_leaf_hooks(leaf), post);
    enlist(r, info ? info->hooks : NULL, post);
    return run_next(r, err);
}

static td_status hand_back(void *self, td_error *err)
{
    hook_runner *r = self;
    return r->then(r->backward, err);
}

static td_status fire_after(void *self, td_error *err)
{
    return fire_stage(self, true, hand_back, err);
}

static td_status inspect_results(void *self, td_error *err)
{
    hook_runner *r = self;
    return inspect(r, r->visit->results, r->visit->node->next_count, TD_SUSPECT_NODE, fire_after,
                   err);
}

static td_status derive(void *visit, td_error *err)
{
    return td_visit_derive(visit, err);
}

static td_status run_node(void *self, td_error *err)
{
    hook_runner *r = self;
    td_visit_keep_gradients(r->visit);
    if (td_visit_must_start(r->visit))
        return hand_back(r, err); /* it comes here again when it resumes */
    td_task_then(&r->backward->task, inspect_results, r);
    return td_backward_compute(r->backward, derive, err);
}

static td_status fire_before(void *self, td_error *err)
{
    return fire_stage(self, false, run_node, err);
}

td_status td_hook_runner_begin(td_backward *b, td_visit *visit, td_continuation then, td_error *err)
{
    const td_node *node = visit->node;
    const td_cell *leaf = td_node_leaf(node);
    const td_node_info *info = td_node_info_peek(node);
    if (!b->detect_anomaly && !td_leaf_hooks(leaf) && !(info && info->hooks))
        return then(b, err);
    if (!b->runner)
        b->runner = TD_NEW(hook_runner);
    hook_runner *r = b->runner;
    r->backward = b;
    r->visit = visit;
    r->then = then;
    if (td_node_starts(node) && !td_visit_must_start(visit))
        return run_node(r, err);
    return inspect(r, visit->gradients, node->input_count, TD_SUSPECT_SUM, fire_before, err);
}

void td_hook_runner_free(hook_runner *r)
{
    if (!r)
        return;
    while (r->done < r->count)
        td_hook_unref(r->hooks[r->done++]);
    td_peer_call_clear(&r->call);
    td_tensor_unref(r->retained_before);
    free(r->hooks);
    free(r);
}
