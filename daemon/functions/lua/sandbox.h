/* Makes a script's globals: the safe part of Lua's libraries, and `td`. Functions that could run
 * for long without executing an instruction are replaced by ones that cannot. */
#pragma once

#include "daemon/functions/lua/script.h"

/* `find_in_td` is the __index of the table `td`, which starts empty. */
void td_lua_sandbox_open(lua_State *L, lua_CFunction print, lua_CFunction find_in_td);

/* Pushes a fresh table of globals for one call. */
void td_lua_push_globals(lua_State *L);

/* If the value is a library or one of its functions, pushes an expression that gives it. */
bool td_lua_push_library_name(lua_State *L, int index);

/* Functions in place of the libraries' own. Each can call its original with td_lua_original(). A
 * row without a function removes the name. */
extern const luaL_Reg td_lua_string_replacements[], td_lua_table_replacements[];
int td_lua_original(lua_State *L);
