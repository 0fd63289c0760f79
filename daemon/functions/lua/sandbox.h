/* What a script sees: the harmless part of Lua's libraries, and `td`. Functions that could run for
 * long without executing an instruction are replaced by ones that cannot. */
#pragma once

#include <stddef.h>

#include "daemon/functions/lua/api.h"

void td_lua_sandbox_open(lua_State *L);

/* Pushes a fresh table of globals for one call. */
void td_lua_push_globals(lua_State *L);

/* If the value is a library or one of its functions, pushes an expression that gives it. */
bool td_lua_push_library_name(lua_State *L, int index);

/* Replaces functions of the table on top. Each can call its original with td_lua_original(). */
void td_lua_replace(lua_State *L, const luaL_Reg *replacements);
int td_lua_original(lua_State *L);

/* ---- For the library on top */

void td_lua_bound_strings(lua_State *L);
void td_lua_bound_tables(lua_State *L);
void td_lua_open_td(lua_State *L);
int td_lua_print(lua_State *L);

/* The function of that name in one list of the parts, or NULL. */
lua_CFunction td_lua_find(size_t list, const char *name);
#define TD_LUA_FIND(list, name) td_lua_find(offsetof(td_lua_module, list), (name))
