/* Replaces the string library's slow functions by ones whose time is bounded. */
#include <string.h>

#include "daemon/functions/lua/patterns.h"
#include "daemon/functions/lua/sandbox.h"

enum {
    MAX_STEPS = 10 * 1000 * 1000
};

static td_search read_search(lua_State *L, bool may_anchor, int64_t most_matches)
{
    size_t text_size = 0, pattern_size = 0;
    const char *text = luaL_checklstring(L, 1, &text_size);
    const char *pattern = luaL_checklstring(L, 2, &pattern_size);
    bool anchored = may_anchor && *pattern == '^';
    return (td_search){text,     text + text_size, pattern + anchored, pattern + pattern_size,
                       anchored, most_matches};
}

/* Where the third argument says to start, or NULL if that is past the end. */
static const char *read_start(lua_State *L, const td_search *search)
{
    lua_Integer size = search->text_end - search->text, at = luaL_optinteger(L, 3, 1);
    if (at <= 0)
        return at == 0 || at < -size ? search->text : search->text_end + at;
    return at - 1 > size ? NULL : search->text + at - 1;
}

static int run_search(lua_State *L, const td_search *search, const char *start)
{
    if (start && !td_search_is_bounded(search, start, MAX_STEPS))
        td_lua_fail(L, TD_LIMIT, "the pattern '%.100s' takes over %d steps on %td bytes",
                    lua_tostring(L, 2), MAX_STEPS, search->text_end - search->text);
    return td_lua_original(L);
}

static int match(lua_State *L)
{
    td_search search = read_search(L, true, 1);
    return run_search(L, &search, read_start(L, &search));
}

static bool is_plain(const td_search *search)
{
    for (const char *p = search->pattern; p < search->pattern_end; p++) {
        if (*p && strchr("^$*+?.([%-", *p))
            return false;
    }
    return true;
}

static int find(lua_State *L)
{
    td_search search = read_search(L, false, 1);
    if (!lua_toboolean(L, 4) && !is_plain(&search))
        return match(L);
    /* The original would take the product of the two lengths. */
    const char *start = read_start(L, &search);
    size_t size = (size_t)(search.pattern_end - search.pattern);
    const char *found =
        start ? memmem(start, (size_t)(search.text_end - start), search.pattern, size) : NULL;
    if (!found) {
        lua_pushnil(L);
        return 1;
    }
    lua_pushinteger(L, found - search.text + 1);
    lua_pushinteger(L, found + size - search.text);
    return 2;
}

static int gmatch(lua_State *L)
{
    td_search search = read_search(L, false, INT64_MAX);
    return run_search(L, &search, read_start(L, &search));
}

static int gsub(lua_State *L)
{
    td_search search = read_search(L, true, luaL_optinteger(L, 4, LUA_MAXINTEGER));
    search.cost_of_match = lua_type(L, 3) == LUA_TSTRING ? lua_rawlen(L, 3) : 0;
    return run_search(L, &search, search.text);
}

/* The original loops even when it has nothing to copy, and a byte at a time when it has little. */
static int rep(lua_State *L)
{
    size_t size = 0, gap = 0, total = 0;
    const char *text = luaL_checklstring(L, 1, &size), *separator = luaL_optlstring(L, 3, "", &gap);
    lua_Integer count = luaL_checkinteger(L, 2);
    if (count > 0 && (__builtin_mul_overflow(size + gap, count, &total) || total > SIZE_MAX / 4))
        total = SIZE_MAX / 4; /* which the memory limit refuses */
    luaL_Buffer buffer;
    char *to = luaL_buffinitsize(L, &buffer, total);
    if (total) {
        memcpy(to, text, size);
        memcpy(to + size, separator, gap);
    }
    for (size_t done = size + gap; done < total; done *= 2)
        memcpy(to + done, to, TD_MIN(done, total - done));
    luaL_pushresultsize(&buffer, total ? total - gap : 0);
    return 1;
}

const luaL_Reg td_lua_string_replacements[] = {
    {"find", find}, {"match", match}, {"gmatch", gmatch},
    {"gsub", gsub}, {"rep", rep},     {"format", td_lua_original},
    {"dump"},       {NULL, NULL},
};
