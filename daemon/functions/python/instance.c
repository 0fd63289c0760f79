#include "daemon/functions/python/instance.h"

#include "daemon/store/refs.h"

td_instance *td_instance_new(td_python *python, const char *name, td_value recipe)
{
    td_child *child = python->children;
    for (size_t i = 1; i < python->settings->processes; i++) {
        if (python->children[i].instances < child->instances)
            child = &python->children[i];
    }
    child->instances++;
    td_instance *instance = TD_NEW(td_instance);
    *instance = (td_instance){
        .references = 1,
        .python = python,
        .name = td_strdup(name),
        .number = ++python->serial,
        .recipe = recipe,
        .child = child,
    };
    return instance;
}

td_instance *td_instance_ref(td_instance *instance)
{
    if (instance)
        instance->references++;
    return instance;
}

void td_instance_unref(td_instance *instance)
{
    if (!instance || --instance->references)
        return;
    instance->child->instances--;
    td_python_pool_forget(instance->child, instance->number);
    for (size_t i = 0; i < instance->slot_count; i++)
        td_value_clear(&instance->slots[i].names);
    td_value_clear(&instance->recipe);
    free(instance->slots);
    free(instance->name);
    free(instance);
}

bool td_instance_is_lost(const td_instance *instance)
{
    const td_child *child = instance->child;
    return instance->plain_in && (instance->plain_in != child->generation || !child->sock);
}

/* ---- Names */

static td_status read_slot(td_instance *instance, const td_value *described, td_slot *slot,
                           td_error *err)
{
    const td_store *store = instance->python->store;
    TD_TRY(td_python_expect(described, "ltb", err));
    const td_value *names = &described->items[0];
    slot->trainable = described->items[2].boolean;
    if (slot->trainable)
        TD_TRY(td_leaf_check(&described->items[1], err));
    for (size_t i = 0; i < names->count; i++) {
        if (names->items[i].kind != TD_VALUE_STRING)
            return td_python_protocol_error(err);
        TD_AUTO_FREE char *name = td_format("%s.%s", instance->name, names->items[i].string);
        TD_TRY(td_name_check(name, err));
        if (td_refs_find(store, name))
            return td_fail(err, TD_INVALID, "reference %s:%s already exists", store->name, name);
        td_python_add(&slot->names, NULL, td_tree_text(name));
    }
    return names->count ? TD_OK : td_python_protocol_error(err);
}

td_status td_instance_bind(td_instance *instance, const td_value *slots, td_error *err)
{
    td_store *store = instance->python->store;
    instance->slots = TD_NEW_ARRAY(td_slot, slots->count);
    instance->slot_count = slots->count;
    size_t names = 0;
    for (size_t i = 0; i < slots->count; i++) {
        TD_TRY(read_slot(instance, &slots->items[i], &instance->slots[i], err));
        names += instance->slots[i].names.count;
    }
    TD_TRY(td_refs_reserve(store, names, err));
    for (size_t i = 0; i < slots->count; i++) {
        td_slot *slot = &instance->slots[i];
        slot->held = td_slot_bind(store, slot, slots->items[i].items[1].tensor);
    }
    return TD_OK;
}

void td_instance_unbind(td_instance *instance)
{
    for (size_t i = 0; i < instance->slot_count; i++)
        td_slot_unbind(instance->python->store, &instance->slots[i]);
}

/* ---- Calls */

td_status td_instance_read(td_instance *instance, td_context *context, td_bundle *bundle,
                           td_value *state, td_error *err)
{
    td_store *store = instance->python->store;
    if (instance->removed)
        return td_fail(err, TD_NOT_FOUND, "instance '%s' has been removed", instance->name);
    if (td_instance_is_lost(instance))
        return td_fail(err, TD_FAILED,
                       "instance '%s' lost its state when its Python process ended; remove it, and "
                       "create it again",
                       instance->name);
    for (size_t i = 0; i < instance->slot_count; i++) {
        td_slot *slot = &instance->slots[i];
        td_value value = {0};
        TD_TRY(td_slot_read(store, slot, slot->trainable ? context : NULL, bundle, &value,
                            &slot->read, err));
        td_python_add(state, NULL, value);
    }
    return TD_OK;
}

/* In place of a tensor that the process has goes only its `variable`. */
static void describe(const td_instance *instance, const td_value *state, bool whole, td_value *call)
{
    td_value sent = TD_EMPTY_LIST;
    for (size_t i = 0; i < state->count; i++) {
        const td_value *tensor = &state->items[i];
        bool needed = whole || instance->slots[i].read != instance->slots[i].held;
        td_python_add(&sent, NULL,
                      needed ? td_value_copy(tensor) : td_tree_integer(tensor->variable));
    }
    td_python_add(call, "instance", td_tree_integer(instance->number));
    td_python_add(call, "training", instance->training);
    td_python_add(call, "state", sent);
    if (whole)
        td_python_add(call, "recipe", td_value_copy(&instance->recipe));
}

void td_instance_describe(const td_instance *instance, const td_value *state, td_value *call)
{
    describe(instance, state, true, call);
}

void td_instance_describe_changes(td_instance *instance, const td_value *state, td_value *call)
{
    describe(instance, state, instance->generation != instance->child->generation, call);
    instance->generation = 0;
}

td_status td_instance_commit(td_instance *instance, uint64_t generation, const td_value *changes,
                             td_error *err)
{
    for (size_t i = 0; i < instance->slot_count; i++)
        instance->slots[i].held = instance->slots[i].read;
    for (size_t i = 0; i < changes->count; i++) {
        TD_TRY(td_python_expect(&changes->items[i], "it", err));
        const td_value *change = changes->items[i].items;
        if ((uint64_t)change[0].integer >= instance->slot_count)
            return td_python_protocol_error(err);
        td_slot *slot = &instance->slots[change[0].integer];
        slot->held = slot->read;
        TD_TRY(td_slot_write(instance->python->store, slot, &(td_bundle){0},
                             &(td_value){TD_VALUE_TENSOR, .tensor = change[1].tensor}, NULL,
                             &slot->held, err));
    }
    instance->generation = generation;
    return TD_OK;
}
