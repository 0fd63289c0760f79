#include "daemon/functions/python/saving.h"

#include "daemon/functions/python/awaiting.h"
#include "daemon/functions/python/methods.h"

static td_instance *instance_behind(const td_function *function)
{
    return function && function->kind->free == td_python_function_free
               ? ((const td_python_function *)function)->instance
               : NULL;
}

/* NULL unless the function calls the instance itself, which one does for each. */
static td_instance *instance_called_by(const td_function *function)
{
    td_instance *instance = instance_behind(function);
    return instance && strcmp(instance->name, function->name) == 0 ? instance : NULL;
}

static td_instance *find_configured(const td_functions *functions, const char *name)
{
    td_instance *instance = instance_called_by(td_functions_find(functions, name));
    return instance && instance->permanent ? instance : NULL;
}

/* ---- Saving */

static td_value describe_methods(const td_functions *functions, const td_instance *instance)
{
    td_value methods = TD_EMPTY_LIST;
    for (const td_function *f = functions->table; f; f = f->hh.next) {
        if (f->kind != &td_python_calling || instance_behind(f) != instance)
            continue;
        td_value *method = td_tree_add(&methods, NULL, TD_EMPTY_LIST);
        td_tree_add(method, NULL, td_tree_text(((const td_python_function *)f)->target));
        td_tree_add(method, NULL, td_tree_text(f->signature ? f->signature : ""));
        td_tree_add(method, NULL, td_tree_text(f->summary ? f->summary : ""));
    }
    return methods;
}

td_value td_instances_describe(const td_functions *functions)
{
    td_value list = TD_EMPTY_LIST;
    for (const td_function *f = functions->table; f; f = f->hh.next) {
        const td_instance *instance = instance_called_by(f);
        if (!instance || instance->plain_in)
            continue;
        td_value *item = td_tree_add(&list, NULL, TD_EMPTY_MAP);
        td_tree_add(item, "name", td_tree_text(instance->name));
        td_tree_add(item, "training", instance->training);
        if (instance->permanent)
            continue;
        td_tree_add(item, "recipe", td_value_copy(&instance->recipe));
        td_tree_add(item, "methods", describe_methods(functions, instance));
        td_value *slots = td_tree_add(item, "slots", TD_EMPTY_LIST);
        for (size_t i = 0; i < instance->slot_count; i++) {
            td_value *slot = td_tree_add(slots, NULL, TD_EMPTY_LIST);
            td_tree_add(slot, NULL, td_value_copy(&instance->slots[i].names));
            td_tree_add(slot, NULL, td_tree_boolean(instance->slots[i].trainable));
        }
    }
    return list;
}

bool td_instances_is_plain(const td_function *function)
{
    const td_instance *instance = instance_called_by(function);
    return instance && instance->plain_in;
}

/* ---- Checking */

td_status td_instances_check_name(const td_functions *functions, const char *name, td_error *err)
{
    const td_function *function = td_functions_find(functions, name);
    const td_instance *instance = instance_behind(function);
    if (function && function->installed && (!instance || instance->permanent))
        return td_fail(err, TD_INVALID,
                       "it has a function '%s', but the operator has installed one of that name",
                       name);
    return TD_OK;
}

static bool is_valid(const td_value *saved)
{
    td_error ignored;
    const td_value *methods = td_tree_get(saved, "methods", TD_VALUE_LIST);
    const td_value *slots = td_tree_get(saved, "slots", TD_VALUE_LIST);
    bool valid = methods && methods->count && slots;
    for (size_t i = 0; valid && i < methods->count; i++)
        valid = td_python_expect(&methods->items[i], "sss", &ignored) == TD_OK;
    for (size_t i = 0; valid && i < slots->count; i++) {
        const td_value *slot = &slots->items[i];
        valid = td_python_expect(slot, "lb", &ignored) == TD_OK && slot->items[0].count &&
                td_tree_holds_only(&slot->items[0], TD_VALUE_STRING);
    }
    return valid;
}

td_status td_instances_check(const td_functions *functions, const td_python *python,
                             const td_value *saved, td_error *err)
{
    for (size_t n = 0; n < saved->count; n++) {
        const td_value *item = &saved->items[n];
        const char *name = td_tree_get_text(item, "name");
        const td_value *recipe = td_tree_get(item, "recipe", TD_VALUE_MAP);
        if (!name || (recipe && !is_valid(item)))
            return td_fail(err, TD_INVALID, "damaged: an instance is incomplete");
        if (!recipe || find_configured(functions, name))
            continue;
        if (!python)
            return td_fail(err, TD_UNSUPPORTED,
                           "it has the Python instance '%.255s', but python-modules is not set",
                           name);
        TD_TRY(td_instances_check_name(functions, name, err));
    }
    return TD_OK;
}

static bool has_name(const td_instance *instance, const char *key)
{
    for (size_t i = 0; instance && i < instance->slot_count; i++) {
        const td_value *names = &instance->slots[i].names;
        for (size_t k = 0; k < names->count; k++) {
            if (strcmp(names->items[k].string, key) == 0)
                return true;
        }
    }
    return false;
}

bool td_instances_need(const td_functions *functions, const char *key)
{
    for (const char *dot = key; functions->table && (dot = strchr(dot, '.')); dot++) {
        TD_AUTO_FREE char *name = td_format("%.*s", (int)(dot - key), key);
        if (has_name(find_configured(functions, name), key))
            return true;
    }
    return false;
}

/* ---- Restoring */

static void reset_instances(td_python *python)
{
    const td_function *f = python->functions->table;
    while (f) {
        td_instance *instance = td_instance_ref(instance_called_by(f));
        f = f->hh.next;
        if (instance && !instance->permanent) {
            td_instance_uninstall(instance);
            f = python->functions->table;
        } else if (instance && instance->training.kind != TD_VALUE_NONE) {
            td_error cause;
            td_error_set(&cause, TD_FAILED, "a restore replaced instance '%s'", instance->name);
            td_awaiting_fail(instance->child, instance, &cause);
            /* Only its constructor knows the mode that it started in. */
            td_python_pool_forget(instance->child, instance->number);
            instance->number = ++python->serial;
            instance->generation = 0;
            instance->training = (td_value){0};
        }
        td_instance_unref(instance);
    }
}

static td_status restore_instance(td_python *python, const td_value *saved, td_error *err)
{
    const char *name = td_tree_get_text(saved, "name");
    const td_value *recipe = td_tree_get(saved, "recipe", TD_VALUE_MAP);
    const td_value *training = td_tree_get(saved, "training", TD_VALUE_BOOL);
    td_instance *instance = td_instance_ref(find_configured(python->functions, name));
    td_status status = TD_OK;
    if (!instance && recipe) {
        const td_value *slots = td_tree_find(saved, "slots");
        instance = td_instance_new(python, name, td_value_copy(recipe));
        instance->slots = TD_NEW_ARRAY(td_slot, slots->count);
        instance->slot_count = slots->count;
        for (size_t i = 0; i < slots->count; i++) {
            const td_value *items = slots->items[i].items;
            instance->slots[i] = (td_slot){td_value_copy(&items[0]), items[1].boolean};
        }
        status = td_instance_install(instance, td_tree_find(saved, "methods"), err);
    }
    if (instance && training)
        instance->training = td_tree_boolean(training->boolean);
    td_instance_unref(instance);
    return status;
}

td_status td_instances_restore(td_python *python, const td_value *saved, td_error *err)
{
    if (!python)
        return TD_OK;
    reset_instances(python);
    for (size_t i = 0; i < saved->count; i++)
        TD_TRY(restore_instance(python, &saved->items[i], err));
    return TD_OK;
}
