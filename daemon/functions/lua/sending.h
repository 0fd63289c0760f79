/* Sends a Lua function to another worker as text: its own lines from the script's source, those of
 * the local functions that it uses, and the values of the other locals that it uses. */
#pragma once

#include "daemon/functions/lua/api.h"

/* Pushes those values, and then a script that takes them before the function's own arguments.
 * Returns the number of values. */
int td_lua_push_sendable(lua_State *L, int index);

/* Fills a call in the script's message. The stack has the worker or its table of options, the
 * function or its name, and the arguments. Returns how many values a function put before those. */
int td_lua_fill_call(lua_State *L, td_message *message, Td__Call *call);
