/* Replaces the table library's loops by ones in Lua, which can yield and be stopped. */
#include "daemon/functions/lua/sandbox.h"

static const char source[] =
    "local table, integer, error = {}, math.tointeger, error\n"
    "local function position(at, last)\n"
    "  at = integer(at) or error('a position must be an integer', 3)\n"
    "  if last and (at < 1 or at > last) then error('position out of bounds', 3) end\n"
    "  return at\n"
    "end\n"
    "function table.insert(t, at, value)\n"
    "  local last = #t\n"
    "  at = position(at, last + 1)\n"
    "  for i = last, at, -1 do t[i + 1] = t[i] end\n"
    "  t[at] = value\n"
    "end\n"
    "function table.remove(t, at)\n"
    "  local last = #t\n"
    "  at = position(at or last, at and at ~= last and last + 1)\n"
    "  local value = t[at]\n"
    "  for i = at, last - 1 do t[i] = t[i + 1] end\n"
    "  t[at > last and at or last] = nil\n"
    "  return value\n"
    "end\n"
    "function table.move(from, first, last, at, to)\n"
    "  first, last, at, to = position(first), position(last), position(at), to or from\n"
    "  local shift, step = at - first, 1\n"
    "  if at > first and to == from then first, last, step = last, first, -1 end\n"
    "  for i = first, last, step do to[i + shift] = from[i] end\n"
    "  return to\n"
    "end\n"
    "local function ascending(a, b) return a < b end\n"
    "local function merge_sort(t, first, last, less, spare)\n"
    "  if first >= last then return end\n"
    "  local middle = (first + last) // 2\n"
    "  merge_sort(t, first, middle, less, spare)\n"
    "  merge_sort(t, middle + 1, last, less, spare)\n"
    "  local count, left, right = middle - first + 1, 1, middle + 1\n"
    "  for i = 1, count do spare[i] = t[first + i - 1] end\n"
    "  for i = first, last do\n"
    "    if left > count then break end\n"
    "    if right <= last and less(t[right], spare[left]) then t[i], right = t[right], right + 1\n"
    "    else t[i], left = spare[left], left + 1 end\n"
    "  end\n"
    "end\n"
    "function table.sort(t, less) merge_sort(t, 1, #t, less or ascending, {}) end\n"
    "return table\n";

static int call_in_lua(lua_State *L, const char *name)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    if (lua_getfield(L, LUA_REGISTRYINDEX, "td.table") == LUA_TNIL) {
        lua_pop(L, 1);
        if (luaL_loadbufferx(L, source, sizeof source - 1, "=table", "t") != LUA_OK)
            lua_error(L);
        lua_call(L, 0, 1);
        lua_pushvalue(L, -1);
        lua_setfield(L, LUA_REGISTRYINDEX, "td.table");
    }
    lua_getfield(L, -1, name);
    lua_insert(L, 1);
    lua_pop(L, 1);
    lua_callk(L, lua_gettop(L) - 1, LUA_MULTRET, 0, td_lua_return_stack);
    return lua_gettop(L);
}

static int insert(lua_State *L)
{
    return lua_gettop(L) == 3 ? call_in_lua(L, "insert") : td_lua_original(L);
}

static int remove_item(lua_State *L)
{
    return lua_gettop(L) > 1 ? call_in_lua(L, "remove") : td_lua_original(L);
}

static int move(lua_State *L)
{
    return call_in_lua(L, "move");
}

static int sort(lua_State *L)
{
    return call_in_lua(L, "sort");
}

/* It ignores __index, so its loop ends with the items that the table really has. */
static int concat(lua_State *L)
{
    luaL_checktype(L, 1, LUA_TTABLE);
    size_t size = 0;
    const char *separator = luaL_optlstring(L, 2, "", &size);
    lua_Integer first = luaL_optinteger(L, 3, 1);
    lua_Integer last = luaL_optinteger(L, 4, (lua_Integer)lua_rawlen(L, 1));
    luaL_Buffer text;
    luaL_buffinit(L, &text);
    for (lua_Integer i = first; i <= last; i++) {
        lua_rawgeti(L, 1, i);
        if (!lua_isstring(L, -1))
            td_lua_fail_type(L, -1, "an item for table.concat", "a string or a number");
        luaL_addvalue(&text);
        if (i == last)
            break;
        luaL_addlstring(&text, separator, size);
    }
    luaL_pushresult(&text);
    td_lua_check_slice(L);
    return 1;
}

const luaL_Reg td_lua_table_replacements[] = {
    {"insert", insert}, {"remove", remove_item},     {"move", move}, {"sort", sort},
    {"concat", concat}, {"unpack", td_lua_original}, {NULL, NULL},
};
