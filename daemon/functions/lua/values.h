/* Values between Lua and the rest of the worker, beyond what api.h has. */
#pragma once

#include "daemon/functions/function.h"
#include "daemon/functions/lua/api.h"

/* A reference in a bundle has no edge, so td_lua_read() uses its `variable` for these. */
enum {
    TD_LUA_STANDS_FOR_VALUE = 1, /* in arguments */
    TD_LUA_NEEDS_HOLDER = 2,     /* in results: it is unnamed, and was not among the arguments */
};

/* Pushes a call's arguments, with its keywords as a last table. Returns their number. */
int td_lua_push_arguments(lua_State *L, const td_invocation *invocation);

/* Pushes a function's results, whose unnamed references become the script's. */
int td_lua_push_results(lua_State *L, const td_bundle *list, td_context *context);

/* Whether it is a table with keys and no list. */
bool td_lua_has_keywords(lua_State *L, int index);

/* For a list, gives NULL. For a table with keys, pushes them in order, as a userdata that no script
 * may see. Any other table is an error. */
const char **td_lua_table_keys(lua_State *L, int index, size_t *count);

/* Pushes its item at that place, given those keys. */
void td_lua_push_item(lua_State *L, int index, const char **keys, size_t place);

/* The dtype that a tensor has in Lua: a literal gets PyTorch's. `invocation` may be NULL. */
td_dtype td_lua_dtype_of(const td_value *value, const td_invocation *invocation);
