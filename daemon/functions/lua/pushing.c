/* Converts the worker's values to Lua values on the stack. */
#include "daemon/functions/lua/values.h"
#include "daemon/ops/basic.h"
#include "daemon/store/gradient.h"
#include "daemon/store/refs.h"

typedef struct pusher {
    lua_State *L;
    const td_bundle *bundle;
    const td_invocation *invocation; /* for arguments */
    size_t leaves;                   /* of the invocation's, how many have been passed */
    bool owns_references;            /* for results */
    td_context *context;
} pusher;

static void push(pusher *p, const td_value *value);

td_dtype td_lua_dtype_of(const td_value *value, const td_invocation *invocation)
{
    if (value->kind != TD_VALUE_LITERAL)
        return value->tensor->dtype;
    if (invocation && invocation->options.dtype)
        return invocation->options.dtype;
    return value->tensor->dtype == TD_FLOAT64 ? TD_FLOAT32 : value->tensor->dtype;
}

static void push_tensor(pusher *p, const td_value *value)
{
    const td_invocation *invocation = p->invocation;
    if (invocation && p->leaves < invocation->leaf_count &&
        invocation->leaves[p->leaves].value == value) {
        td_lua_push_leaf(p->L, invocation->leaves[p->leaves++].cell);
        return;
    }
    td_lua_tensor *x = td_lua_push_tensor(p->L, value->tensor, td_bundle_edge(p->bundle, value));
    td_runtime *runtime = td_lua_store(p->L)->runtime;
    td_dtype dtype = td_lua_dtype_of(value, invocation);
    if (dtype == x->tensor->dtype || !td_on_host(x->tensor))
        return;
    td_tensor *converted = NULL;
    TD_LUA_TRY(p->L, td_basic_convert(runtime, x->tensor, dtype, TD_HOST, &converted, &err));
    td_tensor_unref(x->tensor);
    x->tensor = converted;
}

static void push_table(pusher *p, const td_value *value)
{
    bool is_map = value->kind == TD_VALUE_MAP;
    lua_createtable(p->L, is_map ? 0 : (int)value->count, is_map ? (int)value->count : 0);
    for (size_t i = 0; i < value->count; i++) {
        push(p, &value->items[i]);
        if (is_map)
            lua_setfield(p->L, -2, value->items[i].key);
        else
            lua_rawseti(p->L, -2, (lua_Integer)i + 1);
    }
}

static void push_reference(pusher *p, const td_value *value)
{
    bool is_new = false;
    td_lua_reference *reference = td_lua_push_reference(p->L, value->string, &is_new);
    reference->given |= p->invocation != NULL;
    if (is_new && p->owns_references)
        td_lua_reference_own(reference, p->context);
}

static void push(pusher *p, const td_value *value)
{
    lua_State *L = p->L;
    luaL_checkstack(L, 6, "too many values");
    switch (value->kind) {
    case TD_VALUE_NONE:
        lua_pushnil(L);
        break;
    case TD_VALUE_BOOL:
        lua_pushboolean(L, value->boolean);
        break;
    case TD_VALUE_INT:
        lua_pushinteger(L, value->integer);
        break;
    case TD_VALUE_FLOAT:
        lua_pushnumber(L, value->real);
        break;
    case TD_VALUE_STRING:
        lua_pushstring(L, value->string);
        break;
    case TD_VALUE_TENSOR:
    case TD_VALUE_LITERAL:
        push_tensor(p, value);
        break;
    case TD_VALUE_REFERENCE:
        push_reference(p, value);
        break;
    case TD_VALUE_LIST:
    case TD_VALUE_MAP:
        push_table(p, value);
        break;
    }
}

static int push_all(pusher *p)
{
    const td_value *list = &p->bundle->value;
    for (size_t i = 0; i < list->count; i++)
        push(p, &list->items[i]);
    return (int)list->count;
}

int td_lua_push_items(lua_State *L, const td_bundle *list)
{
    return push_all(&(pusher){L, list});
}

int td_lua_push_results(lua_State *L, const td_bundle *list, td_context *context)
{
    return push_all(&(pusher){L, list, .owns_references = true, .context = context});
}

int td_lua_push_arguments(lua_State *L, const td_invocation *invocation)
{
    pusher p = {L, &invocation->arguments, invocation};
    const td_value *list = &invocation->arguments.value;
    int keywords = 0, below = lua_gettop(L);
    for (size_t i = 0; i < list->count; i++) {
        const char *key = list->items[i].key;
        if (key && !keywords) {
            lua_newtable(L);
            keywords = lua_gettop(L);
        }
        push(&p, &list->items[i]);
        if (key)
            lua_setfield(L, keywords, key);
    }
    if (keywords)
        lua_rotate(L, keywords, -1);
    return lua_gettop(L) - below;
}

bool td_lua_push_local(lua_State *L, const char *key)
{
    const td_holder *holder = td_refs_find(td_lua_store(L), key);
    if (!holder || holder->cell->state != TD_CELL_READY)
        return false;
    td_cell *cell = holder->cell;
    if (cell->leaf) {
        td_lua_push_leaf(L, cell);
        return true;
    }
    td_bundle *copy = td_lua_scratch(L);
    TD_LUA_TRY(L, td_cell_read(cell, td_lua_recording(L), copy, &copy->value, &err));
    /* The worker keeps these tensors anyway, so they are no reason to collect. */
    uint64_t external_bytes = td_lua_state_of(L)->external_bytes;
    push(&(pusher){L, copy}, &copy->value);
    td_lua_state_of(L)->external_bytes = external_bytes;
    td_lua_scratch(L);
    return true;
}
