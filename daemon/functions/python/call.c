#include "daemon/functions/python/call.h"

#include <stdio.h>

#include "daemon/functions/python/awaiting.h"
#include "daemon/functions/python/derivative.h"
#include "daemon/functions/python/instance.h"
#include "daemon/store/context.h"

typedef struct call {
    td_invocation *invocation;
    td_python_function *function;
    td_reservation reservation;
    td_awaiting awaiting;
    td_call_record *record; /* NULL unless the request records edges */
    size_t inputs;          /* how many of the arguments' tensors require grad */
} call;

td_status td_python_describe_call(const td_invocation *invocation, size_t first, td_value *map,
                                  td_error *err)
{
    const td_call_options *options = &invocation->options;
    td_device device = TD_HOST;
    if (options->device)
        TD_TRY(td_device_find(invocation->request->store->runtime, options->device, &device, err));
    if (device.type != TD_CPU)
        return td_fail(err, TD_UNSUPPORTED, "a Python function gets its tensors on the CPU");

    const td_value *given = &invocation->arguments.value;
    td_value arguments = TD_EMPTY_LIST, keywords = TD_EMPTY_LIST;
    for (size_t i = first; i < given->count; i++) {
        td_python_add(&arguments, NULL, td_value_copy(&given->items[i]));
        td_python_add(&keywords, NULL, td_tree_text(given->items[i].key));
    }
    const td_python_function *function = (const td_python_function *)invocation->function;
    td_python_add(map, "function", td_tree_text(function->target));
    td_python_add(map, "arguments", arguments);
    td_python_add(map, "keywords", keywords);
    td_python_add(map, "dtype", td_tree_integer(options->dtype));
    return TD_OK;
}

static td_status finish(void *self, td_error *err);

static td_status send_question(call *c, td_value *question, const td_value *state)
{
    td_python_add(question, "number", td_tree_integer(c->awaiting.number));
    if (c->function->instance)
        td_instance_describe_changes(c->function->instance, state, question);
    td_reservation_ask(&c->reservation, td_python_take(question), "??ll");
    return td_task_then(&c->invocation->request->task, finish, c);
}

/* The state is read again, and its edges replace those of the last turn. */
static td_status resume(void *self, td_error *err)
{
    call *c = self;
    td_bundle *arguments = &c->invocation->arguments;
    if (c->reservation.generation != c->awaiting.generation)
        return td_fail(err, TD_FAILED, "the Python process ended while the call was waiting");
    TD_CLEANUP(td_value_clear) td_value question = td_python_question("resume");
    TD_CLEANUP(td_value_clear) td_value state = TD_EMPTY_LIST;
    while (arguments->edge_count > c->inputs)
        td_node_unref(arguments->edges[--arguments->edge_count].node);
    if (c->function->instance)
        TD_TRY(td_instance_read(c->function->instance, td_request_recording(c->invocation->request),
                                arguments, &state, err));
    return send_question(c, &question, &state);
}

static td_status reserve_again(void *self, td_error *err)
{
    call *c = self;
    td_request *request = c->invocation->request;
    c->reservation = (td_reservation){c->awaiting.child, request, .unlimited = true};
    TD_TRY(td_reservation_begin(&c->reservation, c->function->python, &request->task, err));
    return td_task_then(&request->task, resume, c);
}

/* The answer is the results, or none while the call awaits; what to keep for the backward; the
 * state that changed; and the inputs of other calls on which the results depend. */
static td_status finish(void *self, td_error *err)
{
    call *c = self;
    td_invocation *invocation = c->invocation;
    td_value *items = c->reservation.answer.items;
    if (items[0].kind != TD_VALUE_LIST && items[0].kind != TD_VALUE_NONE)
        return td_python_protocol_error(err);
    if (c->function->instance)
        TD_TRY(
            td_instance_commit(c->function->instance, c->reservation.generation, &items[2], err));
    if (c->record && c->record->child) {
        td_context *context = invocation->request->context;
        td_child *child = c->record->child;
        if (child->generation == c->reservation.generation && !c->awaiting.has_awaited)
            td_inputs_hold(&child->inputs, c->record->number, context, &invocation->arguments,
                           c->inputs);
        TD_TRY(td_inputs_link(child->inputs, context, &items[3], &invocation->arguments,
                              &c->record->links, err));
    }
    td_reservation_end(&c->reservation);
    if (items[0].kind == TD_VALUE_NONE) {
        td_reservation_clear(&c->reservation);
        td_awaiting_sleep(&c->awaiting);
        return td_task_then(&invocation->request->task, reserve_again, c);
    }
    td_awaiting_end(&c->awaiting);
    invocation->results.value = td_python_take(&items[0]);
    if (c->record) {
        c->record->saved = td_python_take(&items[1]);
        TD_TRY(td_call_record_attach(TD_TAKE(c->record), invocation, err));
    } else {
        td_bundle_detach(&invocation->results);
    }
    td_reservation_clear(&c->reservation);
    td_bundle_clear(&invocation->arguments);
    return td_invocation_return(invocation);
}

/* An instance's state is read only now, so that a call sees the buffers that the last one left. */
static td_status ask(void *self, td_error *err)
{
    call *c = self;
    td_invocation *invocation = c->invocation;
    td_instance *instance = c->function->instance;
    td_context *context = td_request_recording(invocation->request);
    TD_CLEANUP(td_value_clear) td_value question = td_python_question("call");
    TD_CLEANUP(td_value_clear) td_value state = TD_EMPTY_LIST;
    TD_TRY(td_python_describe_call(invocation, 0, &question, err));
    c->inputs = invocation->arguments.edge_count;
    if (instance)
        TD_TRY(td_instance_read(instance, context, &invocation->arguments, &state, err));

    /* Even with no input that requires grad, it may use a kept tensor or a remote parameter. */
    if (context) {
        c->record = td_call_record_new(c->function, &c->reservation);
        td_python_add(&question, "record", td_tree_integer(c->record->number));
        td_python_add(&question, "context", td_tree_text(context->id));
        td_python_add(&question, "count", td_tree_integer(invocation->arguments.edge_count));
        td_python_add(&question, "is_one_call", td_tree_boolean(context->is_one_call));
        if (c->function->derivative != TD_WITHOUT_BACKWARD)
            c->record->call = td_value_copy(&question);
        if (instance)
            td_instance_describe(instance, &state, &c->record->call);
    }
    td_awaiting_begin(&c->awaiting, c->reservation.child, instance, &invocation->request->task);
    return send_question(c, &question, &state);
}

static td_status start(td_invocation *invocation, td_error *err)
{
    td_python_function *function = (td_python_function *)invocation->function;
    td_request *request = invocation->request;
    call *c = invocation->state = TD_NEW(call);
    *c = (call){invocation, function, {.print_target = request}};
    if (function->instance)
        c->reservation.child = function->instance->child;
    TD_TRY(td_reservation_begin(&c->reservation, function->python, &request->task, err));
    return td_task_then(&request->task, ask, c);
}

static void clear(td_invocation *invocation)
{
    call *c = invocation->state;
    td_reservation_clear(&c->reservation);
    td_call_record_free(c->record);
    free(c);
}

void td_python_function_free(td_function *function)
{
    td_python_function *f = (td_python_function *)function;
    td_instance_unref(f->instance);
    free((char *)function->signature);
    free((char *)function->summary);
    free(f->target);
    free(f);
}

const td_function_kind td_python_calling = {
    .language = "python",
    .start = start,
    .clear = clear,
    .free = td_python_function_free,
};

td_status td_python_install(td_python *python, td_instance *instance,
                            const td_python_description *description, td_error *err)
{
    const char *target = description->target;
    TD_AUTO_FREE char *name =
        td_format("%s%s%s", instance ? instance->name : "", instance && *target ? "." : "", target);
    TD_TRY(td_name_check(name, err));
    if (td_functions_find(python->functions, name))
        return td_fail(err, TD_INVALID, "there is already a function called '%s'", name);

    td_python_function *function = TD_NEW(td_python_function);
    *function = (td_python_function){
        .base = {.references = 1, .kind = description->kind, .installed = true},
        .python = python,
        .derivative = description->derivative,
        .instance = td_instance_ref(instance),
        .target = td_strdup(target),
    };
    snprintf(function->base.name, sizeof function->base.name, "%s", name);
    function->base.signature = td_strdup(description->signature);
    function->base.summary = td_strdup(description->summary);
    td_status status = td_functions_add(python->functions, &function->base, err);
    td_function_unref(&function->base);
    return status;
}
