/* The table `td`. It fills as names are used, so that a new interpreter is quick to make. */
#include <string.h>

#include "daemon/functions/lua/sandbox.h"
#include "daemon/functions/lua/script.h"

static const td_lua_module *const modules[] = {
#define TD_LUA_MODULE(name) &td_lua_module_##name,
#include "daemon/functions/lua/modules.def"
#undef TD_LUA_MODULE
};

lua_CFunction td_lua_find(size_t list, const char *name)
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

static int find_member(lua_State *L)
{
    const char *name = td_lua_check_text(L, 2, "a name in td");
    lua_CFunction function = TD_LUA_FIND(functions, name);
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

void td_lua_open_td(lua_State *L)
{
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, find_member);
    lua_setfield(L, -2, "__index");
    lua_setmetatable(L, -2);
}
