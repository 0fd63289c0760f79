/* Ops as functions and methods. A small one runs at once; for another the script waits. */
#include <string.h>

#include "daemon/functions/lua/api.h"
#include "daemon/ops/peek.h"

static int finish(lua_State *L, int code, lua_KContext makes_leaves)
{
    td_op_run *op_run = &td_lua_script(L)->op_run;
    TD_LUA_TRY(L, td_op_run_finish(op_run, &err));
    lua_settop(L, 0);
    int count = td_lua_push_items(L, &op_run->results);
    td_op_run_clear(op_run);
    for (int i = 1; makes_leaves && i <= count; i++)
        td_lua_make_leaf(L, td_lua_check_tensor(L, i, "a leaf"));
    td_lua_check_slice(L);
    return count;
}

/* As in PyTorch's factories, but for any op. */
static bool take_requires_grad(lua_State *L, td_value *list)
{
    for (size_t i = list->count; i-- > 0 && list->items[i].key;) {
        td_value *item = &list->items[i];
        if (strcmp(item->key, "requires_grad") != 0)
            continue;
        if (item->kind != TD_VALUE_BOOL)
            td_lua_fail(L, TD_INVALID, "requires_grad must be true or false");
        bool wanted = item->boolean;
        td_value_clear(item);
        *item = list->items[--list->count];
        return wanted;
    }
    return false;
}

static int apply(lua_State *L, const char *op, const td_call_options *options)
{
    td_script *script = td_lua_script(L);
    td_op_run *op_run = &script->op_run;
    td_lua_check_running(L);
    td_op_run_clear(op_run);
    td_lua_maybe_collect(L);
    td_lua_read(L, 1, lua_gettop(L), TD_LUA_ARGUMENTS, td_lua_recording(L), &op_run->arguments);
    bool makes_leaves = take_requires_grad(L, &op_run->arguments.value);
    op_run->keeps_failure = true;
    op_run->recomputation = options ? NULL : script->recomputation;
    size_t waits = script->task->blocking;
    TD_LUA_TRY(L, td_op_run_begin(op_run, td_lua_store(L), script->task, op, options, &err));
    if (script->task->blocking == waits)
        return finish(L, LUA_OK, makes_leaves);
    /* An executor has the op now, so the script must not go on. */
    if (!lua_isyieldable(L))
        td_script_stop(script, TD_UNSUPPORTED,
                       "%s: a function that gsub or another library function called cannot wait "
                       "for an op",
                       op);
    td_lua_check_running(L);
    return lua_yieldk(L, 0, makes_leaves, finish);
}

int td_lua_apply(lua_State *L, const char *op)
{
    return apply(L, op, NULL);
}

static int call_op(lua_State *L)
{
    return td_lua_apply(L, lua_touserdata(L, lua_upvalueindex(1)));
}

void td_lua_push_op(lua_State *L, const char *name)
{
    TD_LUA_TRY(L, td_op_registered_name(td_lua_store(L)->runtime, name, &name, &err));
    lua_pushlightuserdata(L, (void *)name);
    lua_pushcclosure(L, call_op, 1);
}

/* td.tensor(data, {dtype=, device=, requires_grad=}) */
static int tensor(lua_State *L)
{
    td_lua_check_options(L, 2, (const char *const[]){"dtype", "device", "requires_grad", NULL});
    const char *dtype = td_lua_text_option(L, 2, "dtype");
    td_call_options options = {dtype ? td_dtype_find(dtype) : TD_NO_DTYPE};
    const td_lua_tensor *x = td_lua_object_test(L, 1, &td_lua_tensor_class);
    lua_settop(L, lua_istable(L, 2) && td_lua_has_keywords(L, 2) ? 2 : 1);
    if (x) {
        td_lua_push_tensor(L, td_lua_tensor_value(x), (td_edge){0});
        lua_replace(L, 1);
    } else if (lua_istable(L, 1) && lua_rawlen(L, 1) == 0 && !td_lua_has_keywords(L, 1)) {
        lua_pushinteger(L, 0);
        lua_replace(L, 1);
        return apply(L, "zeros", &options);
    }
    return apply(L, "to", &options);
}

/* Tensor.where has its own order of arguments. */
static int where(lua_State *L)
{
    lua_settop(L, TD_MAX(lua_gettop(L), 2));
    lua_pushvalue(L, 1);
    lua_copy(L, 2, 1);
    lua_replace(L, 2);
    return td_lua_apply(L, "where");
}

/* "repeat" is a word of Lua's. */
static int rep(lua_State *L)
{
    return td_lua_apply(L, "repeat");
}

#define CONVERSION(name, dtype)        \
    static int to_##name(lua_State *L) \
    {                                  \
        lua_settop(L, 1);              \
        lua_pushliteral(L, dtype);     \
        return td_lua_apply(L, "to");  \
    }
CONVERSION(float32, "float32")
CONVERSION(float64, "float64")
CONVERSION(float16, "float16")
CONVERSION(bfloat16, "bfloat16")
CONVERSION(int64, "int64")
CONVERSION(int32, "int32")
CONVERSION(boolean, "bool")
CONVERSION(cpu, "cpu")

const td_lua_module td_lua_module_ops = {
    .functions = TD_LUA_FUNCTIONS({"tensor", tensor}, {"rep", rep}),
    .tensor_methods = TD_LUA_FUNCTIONS({"where", where}, {"rep", rep}, {"float", to_float32},
                                       {"double", to_float64}, {"half", to_float16},
                                       {"bfloat16", to_bfloat16}, {"long", to_int64},
                                       {"int", to_int32}, {"bool", to_boolean}, {"cpu", to_cpu}),
};
