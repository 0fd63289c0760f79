/* The tensor and reference objects. Their methods and operators come from the bindings. */
#include "daemon/functions/lua/values.h"

#include "daemon/store/context.h"
#include "daemon/store/gradient.h"

enum {
    ASSUMED_BYTES = 64 << 10 /* of the value behind a reference, for the collector */
};

td_lua_tensor *td_lua_check_tensor(lua_State *L, int index, const char *what)
{
    return td_lua_object_check(L, index, &td_lua_tensor_class, what);
}

td_lua_tensor *td_lua_push_tensor(lua_State *L, td_tensor *tensor, td_edge edge)
{
    td_lua_tensor *x = td_lua_object_new(L, &td_lua_tensor_class);
    x->tensor = td_tensor_ref(tensor);
    x->edge = (td_edge){td_node_ref(edge.node), edge.input};
    x->object.state->external_bytes += td_tensor_bytes(tensor);
    return x;
}

void td_lua_push_leaf(lua_State *L, td_cell *leaf)
{
    td_lua_tensor *x = td_lua_object_new(L, &td_lua_tensor_class);
    x->leaf = td_cell_ref(leaf);
}

void td_lua_make_leaf(lua_State *L, td_lua_tensor *x)
{
    TD_LUA_TRY(L, td_leaf_check(&(td_value){TD_VALUE_TENSOR, .tensor = x->tensor}, &err));
    x->leaf = td_cell_new();
    td_cell_fill_leaf(x->leaf, x->tensor);
    td_tensor_unref(TD_TAKE(x->tensor));
    td_node_unref(TD_TAKE(x->edge.node));
}

td_edge td_lua_tensor_edge(lua_State *L, const td_lua_tensor *x, td_context *context)
{
    uint64_t scope = td_context_scope(context);
    td_edge edge = {0};
    if (scope && x->leaf)
        TD_LUA_TRY(L, td_gradient_edge(context, x->leaf, &edge, &err));
    else if (x->edge.node && x->edge.node->scope == scope)
        edge = x->edge;
    return edge;
}

void td_lua_make_constant(td_lua_object *object)
{
    td_lua_tensor *x = (td_lua_tensor *)object;
    td_node_unref(TD_TAKE(x->edge.node));
    if (x->leaf) {
        x->tensor = td_tensor_ref(td_cell_tensor(x->leaf));
        td_cell_unref(TD_TAKE(x->leaf));
    }
}

static void release_tensor(td_lua_object *object)
{
    td_tensor_unref(((td_lua_tensor *)object)->tensor);
}

static void open_tensor(lua_State *L)
{
    td_lua_state_of(L)->lua->bindings->open_tensor(L);
}

const td_lua_class td_lua_tensor_class = {
    .name = "tensor",
    .size = sizeof(td_lua_tensor),
    .open = open_tensor,
    .detach = td_lua_make_constant,
    .release = release_tensor,
};

/* ---- References */

td_lua_reference *td_lua_reference_test(lua_State *L, int index, bool *itself)
{
    bool wrapped = td_lua_object_test(L, index, &td_lua_itself_class);
    if (itself)
        *itself = wrapped;
    if (!wrapped)
        return td_lua_object_test(L, index, &td_lua_reference_class);
    lua_getiuservalue(L, index, 1);
    td_lua_reference *reference = td_lua_object_test(L, -1, &td_lua_reference_class);
    lua_pop(L, 1);
    return reference;
}

td_lua_reference *td_lua_push_reference(lua_State *L, const char *text, bool *is_new)
{
    char worker[TD_WORKER_SIZE];
    const char *key = NULL;
    TD_LUA_TRY(L, td_reference_split(text, worker, &key, &err));
    luaL_checkstack(L, 4, NULL);
    if (!luaL_getsubtable(L, LUA_REGISTRYINDEX, TD_LUA_REFERENCES)) {
        lua_createtable(L, 0, 1);
        lua_pushliteral(L, "v");
        lua_setfield(L, -2, "__mode");
        lua_setmetatable(L, -2);
    }
    bool missing = lua_getfield(L, -1, text) == LUA_TNIL;
    if (missing) {
        lua_pop(L, 1);
        td_lua_reference *made = td_lua_object_new(L, &td_lua_reference_class);
        made->text = td_strdup(text);
        made->key = made->text + (key - text);
        memcpy(made->worker, worker, sizeof worker);
        lua_pushvalue(L, -1);
        lua_setfield(L, -3, text);
    }
    if (is_new)
        *is_new = missing;
    lua_remove(L, -2);
    return td_lua_object_test(L, -1, &td_lua_reference_class);
}

void td_lua_reference_own(td_lua_reference *reference, td_context *context)
{
    if (reference->owned || !td_key_is_id(reference->key))
        return;
    reference->owned = true;
    reference->context = td_context_ref(context);
    reference->object.state->external_bytes += ASSUMED_BYTES;
}

static void detach_reference(td_lua_object *object)
{
    td_lua_reference *reference = (td_lua_reference *)object;
    if (reference->owned && (!reference->context || td_context_scope(reference->context)))
        td_lua_drop(object->state, reference->worker, reference->key, false);
    reference->owned = false;
    td_context_unref(TD_TAKE(reference->context));
}

static void release_reference(td_lua_object *object)
{
    free(((td_lua_reference *)object)->text);
}

static void open_reference(lua_State *L)
{
    td_lua_state_of(L)->lua->bindings->open_reference(L);
}

static int reference_text(lua_State *L)
{
    const td_lua_reference *reference =
        td_lua_object_check(L, 1, &td_lua_reference_class, "the object of a method");
    lua_pushstring(L, reference->text);
    return 1;
}

const td_lua_class td_lua_reference_class = {
    .name = "reference",
    .size = sizeof(td_lua_reference),
    .metamethods = TD_LUA_FUNCTIONS({"__tostring", reference_text}),
    .open = open_reference,
    .detach = detach_reference,
    .release = release_reference,
};

const td_lua_class td_lua_itself_class = {.name = "reference", .size = sizeof(td_lua_object)};
