/* Checks of the API's arguments and options. */
#include <string.h>

#include "common/clock.h"
#include "common/suggest.h"
#include "daemon/functions/lua/state.h"

void td_lua_fail_type(lua_State *L, int index, const char *what, const char *expected)
{
    if (lua_isnoneornil(L, index))
        td_lua_fail(L, TD_INVALID, "%s must be %s, not nil", what, expected);
    const td_lua_class *class = td_lua_class_of(L, index);
    td_lua_fail(L, TD_INVALID, "%s must be %s, not a %s", what, expected,
                class ? class->name : luaL_typename(L, index));
}

const char *td_lua_check_text(lua_State *L, int index, const char *what)
{
    if (lua_type(L, index) != LUA_TSTRING)
        td_lua_fail_type(L, index, what, "a string");
    size_t length = 0;
    const char *text = lua_tolstring(L, index, &length);
    if (strlen(text) != length)
        td_lua_fail(L, TD_INVALID, "%s has a NUL character", what);
    return text;
}

double td_lua_check_number(lua_State *L, int index, const char *what)
{
    if (lua_type(L, index) != LUA_TNUMBER)
        td_lua_fail_type(L, index, what, "a number");
    return lua_tonumber(L, index);
}

void td_lua_check_options(lua_State *L, int index, const char *const *known)
{
    if (lua_isnoneornil(L, index))
        return;
    if (!lua_istable(L, index))
        td_lua_fail_type(L, index, "the options", "a table");
    for (lua_pushnil(L); lua_next(L, index); lua_pop(L, 1)) {
        if (lua_type(L, -2) != LUA_TSTRING)
            continue;
        td_suggestion suggestion = {.typed = lua_tostring(L, -2)};
        const char *const *key = known;
        for (; *key && strcmp(*key, suggestion.typed) != 0; key++)
            td_suggestion_offer(&suggestion, *key);
        if (!*key)
            td_lua_fail(L, TD_INVALID, "unknown option '%.100s'%s", suggestion.typed,
                        td_suggestion_hint(&suggestion));
    }
}

bool td_lua_push_option(lua_State *L, int index, const char *key)
{
    if (!lua_istable(L, index))
        return false;
    lua_pushstring(L, key);
    if (lua_rawget(L, index) != LUA_TNIL)
        return true;
    lua_pop(L, 1);
    return false;
}

const char *td_lua_text_option(lua_State *L, int index, const char *key)
{
    if (!td_lua_push_option(L, index, key))
        return NULL;
    const char *text = td_lua_check_text(L, -1, key);
    lua_pop(L, 1); /* the table keeps it alive */
    return text;
}

double td_lua_number_option(lua_State *L, int index, const char *key, double fallback)
{
    if (!td_lua_push_option(L, index, key))
        return fallback;
    double number = td_lua_check_number(L, -1, key);
    lua_pop(L, 1);
    return number;
}

bool td_lua_flag_option(lua_State *L, int index, const char *key)
{
    if (!td_lua_push_option(L, index, key))
        return false;
    if (!lua_isboolean(L, -1))
        td_lua_fail_type(L, -1, key, "true or false");
    bool flag = lua_toboolean(L, -1);
    lua_pop(L, 1);
    return flag;
}

uint64_t td_lua_duration_option(lua_State *L, int index, const char *key)
{
    double seconds = td_lua_number_option(L, index, key, 0);
    if (!(seconds >= 0))
        td_lua_fail(L, TD_INVALID, "%s must not be negative", key);
    return seconds > 0 ? (uint64_t)(TD_MIN(seconds, 1e10) * TD_SECOND) + 1 : 0;
}
