#include "daemon/functions/python/methods.h"

#include "daemon/functions/python/awaiting.h"

static td_instance *instance_of(const td_invocation *invocation)
{
    return ((const td_python_function *)invocation->function)->instance;
}

static td_status expect_no_arguments(const td_invocation *invocation, td_error *err)
{
    if (invocation->arguments.value.count)
        return td_fail(err, TD_INVALID, "this takes no arguments");
    return TD_OK;
}

static td_status return_nothing(td_invocation *invocation)
{
    invocation->results.value.kind = TD_VALUE_LIST;
    return td_invocation_return(invocation);
}

static td_status return_parameters(td_invocation *invocation, const td_instance *instance)
{
    td_value list = TD_EMPTY_LIST;
    for (const td_slot *s = instance->slots; s < instance->slots + instance->slot_count; s++) {
        if (!s->trainable)
            continue;
        char *text = td_format("%s:%s", instance->python->store->name, s->names.items[0].string);
        td_python_add(&list, NULL, (td_value){.kind = TD_VALUE_REFERENCE, .string = text});
    }
    td_python_add(&invocation->results.value, NULL, list);
    return td_invocation_return(invocation);
}

/* ---- What every instance has */

/* With the argument true, its process describes the whole module. */
static td_status run_parameters(td_invocation *invocation, td_error *err)
{
    const td_value *given = &invocation->arguments.value;
    if (given->count == 1 && given->items->kind == TD_VALUE_BOOL && given->items->boolean)
        return td_python_calling.start(invocation, err);
    TD_TRY(expect_no_arguments(invocation, err));
    return return_parameters(invocation, instance_of(invocation));
}

static void clear_parameters(td_invocation *invocation)
{
    if (invocation->state)
        td_python_calling.clear(invocation);
}

static const td_function_kind parameters_kind = {"python", run_parameters, clear_parameters,
                                                 td_python_function_free};

static td_status set_training(td_invocation *invocation, bool training, td_error *err)
{
    TD_TRY(expect_no_arguments(invocation, err));
    instance_of(invocation)->training = td_tree_boolean(training);
    return return_nothing(invocation);
}

static td_status run_train(td_invocation *invocation, td_error *err)
{
    return set_training(invocation, true, err);
}

static td_status run_eval(td_invocation *invocation, td_error *err)
{
    return set_training(invocation, false, err);
}

void td_instance_uninstall(td_instance *instance)
{
    td_functions *functions = instance->python->functions;
    td_function *function = NULL, *following = NULL;
    HASH_ITER(hh, functions->table, function, following) {
        if (function->kind->free != td_python_function_free ||
            ((td_python_function *)function)->instance != instance)
            continue;
        td_error ignored;
        function->installed = false;
        td_functions_remove(functions, function->name, &ignored);
    }
    instance->removed = true;
    td_error cause;
    td_error_set(&cause, TD_NOT_FOUND, "instance '%s' has been removed", instance->name);
    td_awaiting_fail(instance->child, instance, &cause);
}

static td_status run_remove(td_invocation *invocation, td_error *err)
{
    td_instance *instance = instance_of(invocation);
    TD_TRY(expect_no_arguments(invocation, err));
    if (instance->permanent && !td_instance_is_lost(instance))
        return td_fail(err, TD_DENIED, "instance '%s' was installed by the operator",
                       instance->name);
    if (!instance->removed) {
        td_instance_unbind(instance);
        td_instance_uninstall(instance);
    }
    return return_nothing(invocation);
}

#define KIND(run)               \
    (&(const td_function_kind){ \
        .language = "python", .start = (run), .free = td_python_function_free})

static const td_python_description built_in[] = {
    {&parameters_kind, "parameters", "()", "Lists the parameters that require grad."},
    {KIND(run_train), "train", "()", "Puts the instance in training mode."},
    {KIND(run_eval), "eval", "()", "Puts the instance in evaluation mode."},
    {KIND(run_remove), "remove", "()", "Removes the instance with its parameters and buffers."},
};

/* ---- Creating */

td_status td_instance_install(td_instance *instance, const td_value *methods, td_error *err)
{
    for (size_t i = 0; i < methods->count; i++) {
        TD_TRY(td_python_expect(&methods->items[i], "sss", err));
        const td_value *items = methods->items[i].items;
        td_python_description method = {&td_python_calling, items[0].string, items[1].string,
                                        items[2].string, TD_TORCH_GRAPH};
        TD_TRY(td_python_install(instance->python, instance, &method, err));
    }
    for (size_t i = 0; i < TD_COUNT(built_in); i++) {
        if (!instance->plain_in || built_in[i].kind->start == run_remove)
            TD_TRY(td_python_install(instance->python, instance, &built_in[i], err));
    }
    return TD_OK;
}

static td_status finish_creation(void *self, td_error *err)
{
    td_creation *creation = self;
    td_task *task = creation->reservation.wait.task;
    const td_value *methods = &creation->reservation.answer.items[0], *slots = methods + 1;
    if (creation->reservation.answer.items[2].boolean)
        creation->instance->plain_in = creation->reservation.generation;
    if (td_instance_install(creation->instance, methods, err) != TD_OK ||
        td_instance_bind(creation->instance, slots, err) != TD_OK) {
        td_instance_uninstall(creation->instance);
        return err->status;
    }
    creation->instance->generation = creation->reservation.generation;
    td_reservation_end(&creation->reservation);
    td_reservation_clear(&creation->reservation);
    return td_task_then(task, creation->then, creation->self);
}

static td_status ask_for_instance(void *self, td_error *err)
{
    td_creation *creation = self;
    td_value question = td_python_question("create");
    td_python_add(&question, "instance", td_tree_integer(creation->instance->number));
    td_python_add(&question, "recipe", td_value_copy(&creation->instance->recipe));
    td_reservation_ask(&creation->reservation, question, "llb");
    return td_task_then(creation->reservation.wait.task, finish_creation, creation);
}

td_status td_creation_begin(td_creation *creation, td_task *task, td_error *err)
{
    td_instance *instance = creation->instance;
    TD_TRY(td_name_check(instance->name, err));
    if (td_functions_find(instance->python->functions, instance->name))
        return td_fail(err, TD_INVALID, "there is already an instance or a function called '%s'",
                       instance->name);
    td_python_add(&instance->recipe, "name", td_tree_text(instance->name));
    creation->reservation.child = instance->child;
    TD_TRY(td_reservation_begin(&creation->reservation, instance->python, task, err));
    return td_task_then(task, ask_for_instance, creation);
}

void td_creation_clear(td_creation *creation)
{
    td_reservation_clear(&creation->reservation);
    td_instance_unref(creation->instance);
}

static td_status on_created(void *self, td_error *err)
{
    td_invocation *invocation = self;
    return return_parameters(invocation, ((td_creation *)invocation->state)->instance);
}

static td_status run_create(td_invocation *invocation, td_error *err)
{
    td_creation *creation = invocation->state = TD_NEW(td_creation);
    const td_value *given = &invocation->arguments.value;
    if (given->count == 0 || given->items[0].kind != TD_VALUE_STRING || given->items[0].key)
        return td_fail(err, TD_INVALID, "the first argument is the name of the new instance");
    td_bundle_detach(&invocation->arguments);
    td_value recipe = {0};
    TD_TRY(td_python_describe_call(invocation, 1, &recipe, err));
    td_python *python = ((td_python_function *)invocation->function)->python;
    *creation = (td_creation){td_instance_new(python, given->items[0].string, recipe), on_created,
                              invocation, .reservation.print_target = invocation->request};
    return td_creation_begin(creation, &invocation->request->task, err);
}

static void clear_create(td_invocation *invocation)
{
    td_creation_clear(invocation->state);
    free(invocation->state);
}

const td_function_kind td_python_creating = {
    .language = "python",
    .start = run_create,
    .clear = clear_create,
    .free = td_python_function_free,
};
