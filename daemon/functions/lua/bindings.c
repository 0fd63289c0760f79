/* Gives the core its API: looks up `td.NAME`, `x.NAME` and `ref.NAME` in the modules. Names are
 * looked up when they are first used, so that a new interpreter is quick to make. */
#include <string.h>

#include "common/clock.h"
#include "daemon/functions/lua/api.h"
#include "daemon/functions/lua/sandbox.h"

static const td_lua_module *const modules[] = {
#define TD_LUA_MODULE(name) &td_lua_module_##name,
#include "daemon/functions/lua/modules.def"
#undef TD_LUA_MODULE
};

/* The function of that name in one list of the modules, or NULL. */
#define FIND(list, name) find(offsetof(td_lua_module, list), (name))

static lua_CFunction find(size_t list, const char *name)
{
    for (size_t i = 0; i < TD_COUNT(modules); i++) {
        const luaL_Reg *row = *(const luaL_Reg *const *)((const char *)modules[i] + list);
        for (; row && row->name; row++) {
            if (strcmp(row->name, name) == 0)
                return row->func;
        }
    }
    return NULL;
}

static int index_td(lua_State *L)
{
    const char *name = td_lua_check_text(L, 2, "a name in td");
    lua_CFunction function = FIND(functions, name);
    if (function)
        lua_pushcfunction(L, function);
    else if (strcmp(name, "worker") == 0)
        lua_pushstring(L, td_lua_store(L)->name);
    else if (td_dtype_find(name))
        lua_pushstring(L, td_dtype_name(td_dtype_find(name)));
    else
        td_lua_push_op(L, name);
    lua_pushvalue(L, 2);
    lua_pushvalue(L, -2);
    lua_rawset(L, 1);
    return 1;
}

/* Its upvalue has the methods that were looked up before. */
static int index_tensor(lua_State *L)
{
    lua_pushvalue(L, 2);
    if (lua_rawget(L, lua_upvalueindex(1)) != LUA_TNIL)
        return 1;
    lua_settop(L, 2);
    if (lua_type(L, 2) != LUA_TSTRING) {
        const td_lua_tensor *indices = td_lua_object_test(L, 2, &td_lua_tensor_class);
        bool by_tensor = indices && td_lua_tensor_value(indices)->rank > 0;
        lua_pushinteger(L, 0);
        lua_insert(L, 2);
        return td_lua_apply(L, by_tensor || lua_istable(L, 3) ? "index_select" : "select");
    }
    const char *name = td_lua_check_text(L, 2, "a method's name");
    lua_CFunction found = FIND(tensor_properties, name);
    if (found) {
        lua_settop(L, 1);
        return found(L);
    }
    if ((found = FIND(tensor_methods, name)))
        lua_pushcfunction(L, found);
    else
        td_lua_push_op(L, name);
    lua_pushvalue(L, 2);
    lua_pushvalue(L, -2);
    lua_rawset(L, lua_upvalueindex(1));
    return 1;
}

static int index_reference(lua_State *L)
{
    const char *name = td_lua_check_text(L, 2, "a method's name");
    lua_CFunction method = FIND(reference_methods, name);
    if (!method)
        td_lua_fail(L, TD_INVALID, "a reference has no '%.100s'; to_here() gives its value", name);
    lua_pushcfunction(L, method);
    return 1;
}

static void open_globals(lua_State *L)
{
    td_lua_sandbox_open(L, td_lua_print, index_td);
}

static void open_tensor(lua_State *L)
{
    td_lua_add_operators(L);
    lua_newtable(L);
    lua_pushcclosure(L, index_tensor, 1);
    lua_setfield(L, -2, "__index");
}

static void open_reference(lua_State *L)
{
    lua_pushcfunction(L, index_reference);
    lua_setfield(L, -2, "__index");
}

td_lua *td_lua_new(td_functions *functions, td_lua_limits limits)
{
    static const td_lua_bindings bindings = {open_globals, open_tensor, open_reference};
    td_lua *lua = TD_NEW(td_lua);
    *lua = (td_lua){functions, &bindings, td_now(), limits};
    return lua;
}
