#include "daemon/functions/python/instance.h"

#include "daemon/store/gradient.h"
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

/* ---- Names */

static uint64_t stamp_of(td_store *store, td_cell *cell)
{
    if (!cell->stamp)
        cell->stamp = ++store->serial;
    return cell->stamp;
}

/* Of a slot's names, the one that was bound last, or NULL. */
static td_holder *newest_holder(const td_store *store, const td_slot *slot)
{
    td_holder *newest = NULL;
    for (size_t i = 0; i < slot->names.count; i++) {
        td_holder *holder = td_refs_find(store, slot->names.items[i].string);
        if (holder && (!newest || holder->serial > newest->serial))
            newest = holder;
    }
    return newest;
}

/* Points a slot's names at a cell: all of them, or those that have not been dropped. */
static void rebind(td_store *store, const td_slot *slot, td_cell *cell, bool all)
{
    for (size_t i = 0; i < slot->names.count; i++) {
        const char *name = slot->names.items[i].string;
        const td_holder *holder = td_refs_find(store, name);
        if (holder ? holder->cell != cell : all)
            td_refs_bind(store, name, cell, (td_lifetime){0});
    }
}

/* The same for a new cell, which the names keep alive. */
static td_cell *bind_new_cell(td_store *store, const td_slot *slot, td_tensor *tensor, bool all)
{
    td_cell *cell = td_cell_new();
    td_cell_fill_leaf(cell, tensor);
    cell->leaf = slot->trainable;
    rebind(store, slot, cell, all);
    td_cell_unref(cell);
    return cell;
}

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
        slot->held =
            stamp_of(store, bind_new_cell(store, slot, slots->items[i].items[1].tensor, true));
    }
    return TD_OK;
}

void td_instance_unbind(td_instance *instance)
{
    for (size_t i = 0; i < instance->slot_count; i++) {
        td_holder *holder = NULL;
        while ((holder = newest_holder(instance->python->store, &instance->slots[i])))
            td_holder_drop(holder);
    }
}

/* ---- Calls */

/* Loading a checkpoint binds each name to a new cell. As in PyTorch, that changes neither which
 * parameters are trained nor which are tied. */
static td_status find_cell(td_store *store, const td_slot *slot, td_cell **cell, td_error *err)
{
    td_holder *holder = newest_holder(store, slot);
    if (!holder)
        TD_TRY(td_refs_require(store, slot->names.items[0].string, &holder, err));
    *cell = holder->cell;
    td_tensor *tensor = td_cell_tensor(*cell);
    if (!tensor)
        return td_fail(err, TD_INVALID, "%s:%s %s", store->name, holder->key,
                       (*cell)->state == TD_CELL_PENDING ? "is still being computed"
                                                         : "holds no tensor");
    if (slot->trainable && !(*cell)->leaf && !(*cell)->recorded_in &&
        td_dtype_is_floating(tensor->dtype))
        *cell = bind_new_cell(store, slot, tensor, false);
    else
        rebind(store, slot, *cell, false);
    return TD_OK;
}

td_status td_instance_read(td_instance *instance, td_context *context, td_bundle *bundle,
                           td_value *state, td_error *err)
{
    td_store *store = instance->python->store;
    if (instance->removed)
        return td_fail(err, TD_NOT_FOUND, "instance '%s' has been removed", instance->name);
    for (size_t i = 0; i < instance->slot_count; i++) {
        td_slot *slot = &instance->slots[i];
        td_cell *cell = NULL;
        td_value value = {0};
        TD_TRY(find_cell(store, slot, &cell, err));
        TD_TRY(td_cell_read(cell, slot->trainable ? context : NULL, bundle, &value, err));
        td_python_add(state, NULL, value);
        slot->read = stamp_of(store, cell);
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

/* A step or a load that came meanwhile wins. */
static td_status write_slot(td_store *store, td_slot *slot, td_tensor *tensor, td_error *err)
{
    const td_holder *holder = newest_holder(store, slot);
    slot->held = 0;
    if (!holder || holder->cell->stamp != slot->read)
        return TD_OK;
    td_cell *cell = holder->cell;
    if (slot->trainable) {
        const td_tensor *before = td_cell_tensor(cell);
        if (before->dtype != tensor->dtype || !td_tensor_same_shape(before, tensor))
            return td_fail(err, TD_INVALID, "the call changed the shape or dtype of %s:%s",
                           store->name, holder->key);
        td_cell_replace(cell, td_tensor_ref(tensor));
    } else {
        cell = bind_new_cell(store, slot, tensor, false);
    }
    slot->held = stamp_of(store, cell);
    return TD_OK;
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
        TD_TRY(write_slot(instance->python->store, &instance->slots[change[0].integer],
                          change[1].tensor, err));
    }
    instance->generation = generation;
    return TD_OK;
}
