/* Raises errors in a script, and checks arguments and options. Loop thread only.
 *
 * Any function that takes a lua_State may raise an error or yield, and both are a longjmp: keep
 * nothing in a local that needs freeing. Put it in an object, or in the script's scratch. */
#pragma once

#include <lauxlib.h>
#include <lua.h>

#include "common/error.h"

/* A script may catch an error; if it does not, the status is its exit code. */
_Noreturn void td_lua_raise(lua_State *L, const td_error *err);
_Noreturn void td_lua_fail(lua_State *L, td_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Raises another task's or worker's failure, which names its own origin. */
_Noreturn void td_lua_relay(lua_State *L, const td_error *failure);

/* `TD_LUA_TRY(L, td_name_check(name, &err))`; the macro declares `err`. */
#define TD_LUA_TRY(L, expression)    \
    do {                             \
        td_error err;                \
        if ((expression) != TD_OK)   \
            td_lua_raise((L), &err); \
    } while (0)

/* Copies at most `size` - 1 bytes of whole characters, with '?' for NUL and for what is not UTF-8.
 * Returns how many it took. */
size_t td_lua_copy_text(char *to, size_t size, const char *from, size_t length);

/* ---- Arguments */

/* "WHAT must be EXPECTED, not a TYPE" */
_Noreturn void td_lua_fail_type(lua_State *L, int index, const char *what, const char *expected);

/* A string without NUL. */
const char *td_lua_check_text(lua_State *L, int index, const char *what);
double td_lua_check_number(lua_State *L, int index, const char *what);

/* ---- Options: a table at a positive index, or nil. `known` ends with NULL. */

void td_lua_check_options(lua_State *L, int index, const char *const *known);
bool td_lua_push_option(lua_State *L, int index, const char *key); /* pushes nothing for nil */
const char *td_lua_text_option(lua_State *L, int index, const char *key); /* or NULL */
double td_lua_number_option(lua_State *L, int index, const char *key, double fallback);
bool td_lua_flag_option(lua_State *L, int index, const char *key);
uint64_t td_lua_duration_option(lua_State *L, int index, const char *key); /* microseconds, or 0 */
