/* Builds the message of the request that a script is about to send. */
#include "daemon/functions/lua/requests.h"
#include "daemon/rpc/values.h"
#include "daemon/store/refs.h"

td_message *td_lua_message(lua_State *L, Td__Envelope__BodyCase body)
{
    td_script *script = td_lua_script(L);
    td_lua_check_running(L);
    td_message_unref(TD_TAKE(script->message));
    td_lua_temp_keys_free(TD_TAKE(script->temp_keys));
    td_lua_maybe_collect(L);
    script->message = td_message_new(td_lua_rpc(L), body);
    td_message_set_context(script->message, td_lua_context(L), script->no_grad);
    return script->message;
}

/* Goes over a value and its flat form together, and returns what follows the flat form. */
static Td__Value **mark_stored(const td_value *value, Td__Value **wire)
{
    if (value->kind == TD_VALUE_REFERENCE && value->variable == TD_LUA_STANDS_FOR_VALUE)
        (*wire)->kind_case = TD__VALUE__KIND_STORED;
    wire++;
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        wire = mark_stored(&value->items[i], wire);
    return wire;
}

void td_lua_add_values(lua_State *L, const td_bundle *list, Td__Value ***field, size_t *count)
{
    td_message *message = td_lua_script(L)->message;
    for (size_t i = 0; i < list->value.count; i++) {
        const td_value *item = &list->value.items[i];
        size_t start = message->value_count;
        TD_LUA_TRY(L, td_values_write(message, list, item, item->key, &err));
        mark_stored(item, message->values + start);
    }
    *field = message->values;
    *count = message->value_count;
}

static const char *bind_temp_key(lua_State *L, const td_lua_tensor *x)
{
    td_script *script = td_lua_script(L);
    td_store *store = td_lua_store(L);
    td_context *context = td_lua_context(L);
    TD_LUA_TRY(L, td_refs_reserve(store, 1, &err));
    td_cell *cell = x->leaf ? td_cell_ref(x->leaf) : td_cell_new();
    if (!x->leaf) {
        td_bundle bundle = {0};
        bundle.value = td_bundle_tensor(&bundle, x->tensor, x->edge);
        td_cell_fill(cell, &bundle, &bundle.value, context);
        td_bundle_clear(&bundle);
    }
    td_lua_temp_key *bound = TD_NEW(td_lua_temp_key);
    *bound = (td_lua_temp_key){store, .next = script->temp_keys};
    script->temp_keys = bound;
    td_id_next(&store->ids, bound->key);
    td_refs_bind(store, bound->key, cell, (td_lifetime){0});
    td_cell_unref(cell);
    return bound->key;
}

Td__Handle *td_lua_handle(lua_State *L, int index, const char *what)
{
    td_message *message = td_lua_script(L)->message;
    const td_lua_tensor *x = td_lua_object_test(L, index, &td_lua_tensor_class);
    const td_lua_reference *reference = td_lua_reference_test(L, index, NULL);
    if (!x && !reference)
        td_lua_fail_type(L, index, what, "a tensor or a reference");
    Td__Handle *handle = TD_MESSAGE_PART(message, Td__Handle, td__handle);
    handle->worker = td_message_text(message, x ? td_lua_store(L)->name : reference->worker);
    handle->key = td_message_text(message, x ? bind_temp_key(L, x) : reference->key);
    return handle;
}
