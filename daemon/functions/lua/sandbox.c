#include "daemon/functions/lua/sandbox.h"

#include <lualib.h>

#define GLOBALS_METATABLE "td.globals"

int td_lua_original(lua_State *L)
{
    int count = lua_tocfunction(L, lua_upvalueindex(1))(L);
    td_lua_check_slice(L);
    return count;
}

/* In the table on top. */
static void replace(lua_State *L, const luaL_Reg *replacements)
{
    for (const luaL_Reg *row = replacements; row && row->name; row++) {
        if (row->func) {
            lua_getfield(L, -1, row->name);
            lua_pushcclosure(L, row->func, 1);
        } else {
            lua_pushnil(L);
        }
        lua_setfield(L, -2, row->name);
    }
}

/* ---- The base library */

static void check_not_stopped(lua_State *L, int code)
{
    if (code == LUA_ERRMEM)
        td_script_stop_with_error(td_lua_script(L), code);
    td_lua_check_running(L);
}

/* The stack has the handler or nil, and then the results or the error. */
static int after_protected(lua_State *L, int code, lua_KContext unused)
{
    bool succeeded = code == LUA_OK || code == LUA_YIELD;
    luaL_checkstack(L, 2, NULL);
    if (!succeeded) {
        check_not_stopped(L, code);
        td_lua_check_slice(L);
    }
    lua_pushboolean(L, succeeded);
    if (succeeded || lua_isnil(L, 1)) {
        lua_replace(L, 1);
        if (!succeeded)
            lua_pushinteger(L, td_script_status_of(td_lua_script(L), 2));
        return lua_gettop(L);
    }
    /* Only now, since Lua would run a handler with the count hook off. */
    lua_insert(L, 1);
    lua_callk(L, 1, 1, 0, td_lua_return_stack);
    return 2;
}

static int call_protected(lua_State *L)
{
    return after_protected(L, lua_pcallk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, 0, after_protected),
                           0);
}

static int pcall(lua_State *L)
{
    luaL_checkany(L, 1);
    lua_pushnil(L);
    lua_insert(L, 1);
    return call_protected(L);
}

static int xpcall(lua_State *L)
{
    luaL_checktype(L, 2, LUA_TFUNCTION);
    lua_pushvalue(L, 2);
    lua_remove(L, 2);
    lua_insert(L, 1);
    return call_protected(L);
}

static int setmetatable(lua_State *L)
{
    if (td_lua_push_option(L, 2, "__gc"))
        td_lua_fail(L, TD_UNSUPPORTED, "__gc is not supported; use __close");
    return td_lua_original(L);
}

static int taint(lua_State *L)
{
    td_lua_state_of(L)->tainted = true;
    return td_lua_original(L);
}

static int rawset(lua_State *L)
{
    lua_settop(L, 3);
    return luaL_getmetafield(L, 1, "__metatable") == LUA_TNIL ? td_lua_original(L) : taint(L);
}

static int collectgarbage(lua_State *L)
{
    luaL_checkoption(L, 1, "collect", (const char *const[]){"collect", "count", NULL});
    return td_lua_original(L);
}

static void open_base(lua_State *L, lua_CFunction print)
{
    const luaL_Reg replacements[] = {
        {"pcall", pcall},
        {"xpcall", xpcall},
        {"setmetatable", setmetatable},
        {"rawset", rawset},
        {"collectgarbage", collectgarbage},
        {"tostring", td_lua_original},
        {"print", print},
        {"dofile"},
        {"loadfile"},
        {"load"},
        {"warn"},
        {"_G"},
        {NULL, NULL},
    };
    lua_pushcfunction(L, luaopen_base);
    lua_call(L, 0, 1);
    replace(L, replacements);
}

/* ---- Libraries. A script gets an empty proxy for each, so that a change can be noticed: the
 * interpreter then serves no other call. */

static int change_library(lua_State *L)
{
    td_lua_state_of(L)->tainted = true;
    lua_rawset(L, lua_upvalueindex(1));
    return 0;
}

static int list_library(lua_State *L)
{
    td_lua_state_of(L)->tainted = true;
    lua_getglobal(L, "next");
    lua_pushvalue(L, lua_upvalueindex(1));
    return 2;
}

static void protect_metatable(lua_State *L)
{
    lua_pushboolean(L, false);
    lua_setfield(L, -2, "__metatable");
}

/* Pushes a metatable that looks things up in the table on top. */
static void push_lookup(lua_State *L)
{
    lua_createtable(L, 0, 4);
    lua_pushvalue(L, -2);
    lua_setfield(L, -2, "__index");
    protect_metatable(L);
}

/* Makes a global for the library on top, which it pops. */
static void add_proxy(lua_State *L, const char *name)
{
    static const luaL_Reg watchers[] = {
        {"__newindex", change_library}, {"__pairs", list_library}, {NULL, NULL}};
    push_lookup(L);
    lua_pushvalue(L, -2);
    luaL_setfuncs(L, watchers, 1);
    lua_newtable(L);
    lua_insert(L, -2);
    lua_setmetatable(L, -2);
    lua_setglobal(L, name);
    lua_pop(L, 1);
}

static void add_library(lua_State *L, const char *name, lua_CFunction open,
                        const luaL_Reg *replacements)
{
    lua_pushcfunction(L, open);
    lua_call(L, 0, 1);
    replace(L, replacements);
    add_proxy(L, name);
}

/* The original has its generator as an upvalue, so it needs a real call. */
static int randomseed(lua_State *L)
{
    td_lua_state_of(L)->tainted = true;
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    lua_call(L, lua_gettop(L) - 1, LUA_MULTRET);
    return lua_gettop(L);
}

void td_lua_sandbox_open(lua_State *L, lua_CFunction print, lua_CFunction find_in_td)
{
    open_base(L, print);
    add_library(L, "string", luaopen_string, td_lua_string_replacements);
    add_library(L, "table", luaopen_table, td_lua_table_replacements);
    add_library(L, "math", luaopen_math, TD_LUA_FUNCTIONS({"randomseed", randomseed}));
    add_library(L, "utf8", luaopen_utf8, NULL);
    lua_newtable(L);
    lua_createtable(L, 0, 1);
    lua_pushcfunction(L, find_in_td);
    lua_setfield(L, -2, "__index");
    lua_setmetatable(L, -2);
    add_proxy(L, "td");
    push_lookup(L);
    lua_setfield(L, LUA_REGISTRYINDEX, GLOBALS_METATABLE);
    lua_pushliteral(L, "");
    lua_getmetatable(L, -1);
    protect_metatable(L);
    lua_settop(L, 0);
}

void td_lua_push_globals(lua_State *L)
{
    lua_createtable(L, 0, 1);
    lua_pushvalue(L, -1);
    lua_setfield(L, -2, "_G");
    luaL_setmetatable(L, GLOBALS_METATABLE);
}

/* Replaces the table on top with the key under which it has the value, or else pops it. */
static bool find_key(lua_State *L, int value)
{
    for (lua_pushnil(L); lua_next(L, -2); lua_pop(L, 1)) {
        if (lua_type(L, -2) == LUA_TSTRING && lua_rawequal(L, -1, value)) {
            lua_pop(L, 1);
            lua_remove(L, -2);
            return true;
        }
    }
    lua_pop(L, 1);
    return false;
}

bool td_lua_push_library_name(lua_State *L, int index)
{
    static const char *const libraries[] = {"td", "math", "string", "table", "utf8"};
    index = lua_absindex(L, index);
    lua_pushglobaltable(L);
    if (find_key(L, index))
        return true;
    for (size_t i = 0; lua_iscfunction(L, index) && i < TD_COUNT(libraries); i++) {
        lua_getglobal(L, libraries[i]);
        luaL_getmetafield(L, -1, "__index");
        lua_remove(L, -2);
        if (find_key(L, index)) {
            lua_pushfstring(L, "%s['%s']", libraries[i], lua_tostring(L, -1));
            lua_remove(L, -2);
            return true;
        }
    }
    return false;
}
