/* Raises errors, which are strings as Lua's own are, and fails a script with its traceback. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/text.h"
#include "daemon/functions/lua/script.h"

enum {
    MAX_CAUSE = 2000,
    MAX_FRAMES = 12,   /* from one script */
    PREFIX_ROOM = 400, /* for "WORKER: FUNCTION: " */
};

size_t td_lua_copy_text(char *to, size_t size, const char *from, size_t length)
{
    size_t taken = 0;
    while (taken < length) {
        uint32_t character = 0;
        size_t width = td_utf8_read(from + taken, length - taken, &character);
        if (taken + TD_MAX(width, 1) >= size)
            break;
        if (width && character)
            memcpy(to + taken, from + taken, width);
        else
            to[taken] = '?';
        taken += TD_MAX(width, 1);
    }
    to[taken] = '\0';
    return taken;
}

/* ---- Raising */

static _Noreturn void throw(lua_State * L, const td_error *err, bool elsewhere)
{
    td_script *script = td_lua_script(L);
    free(script->raised);
    script->raised = td_strdup(err->message);
    script->raised_status = err->status;
    script->raised_elsewhere = elsewhere;
    luaL_checkstack(L, 2, NULL);
    if (elsewhere)
        lua_pushliteral(L, "");
    else
        luaL_where(L, 1);
    lua_pushstring(L, err->message);
    lua_concat(L, 2);
    lua_error(L);
    abort();
}

void td_lua_raise(lua_State *L, const td_error *err)
{
    throw(L, err, false);
}

void td_lua_relay(lua_State *L, const td_error *failure)
{
    throw(L, failure, true);
}

void td_lua_fail(lua_State *L, td_status status, const char *format, ...)
{
    td_error err = {status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err.message, MAX_CAUSE, format, arguments);
    va_end(arguments);
    throw(L, &err, false);
}

/* ---- Stopping */

/* Whether the error is the API's last, perhaps caught and raised again with words before it. */
static bool was_raised(const td_script *script, int index)
{
    if (!script->raised || lua_type(script->thread, index) != LUA_TSTRING)
        return false;
    size_t length = 0, tail = strlen(script->raised);
    const char *text = lua_tolstring(script->thread, index, &length);
    return length >= tail && memcmp(text + length - tail, script->raised, tail) == 0;
}

static bool is_overflow(lua_State *L, int index)
{
    return lua_type(L, index) == LUA_TSTRING && strstr(lua_tostring(L, index), "stack overflow");
}

td_status td_script_status_of(const td_script *script, int index)
{
    if (was_raised(script, index))
        return script->raised_status;
    return is_overflow(script->thread, index) ? TD_LIMIT : TD_FAILED;
}

/* What does not fit is left out, so the cause and the innermost frames stay. */
static bool add_line(td_error *err, const char *line)
{
    static const char more[] = "\n  ...";
    size_t length = strlen(err->message), added = strlen(line), tail = sizeof more - 1;
    if (length + added + PREFIX_ROOM < sizeof err->message) {
        memcpy(err->message + length, line, added + 1);
        return true;
    }
    if (length + sizeof more < sizeof err->message &&
        strcmp(err->message + length - TD_MIN(length, tail), more) != 0)
        memcpy(err->message + length, more, sizeof more);
    return false;
}

static void add_traceback(const td_script *script, td_error *err)
{
    const char *worker = script->state->store->name;
    lua_Debug frame;
    int shown = 0;
    for (int level = 0; level < 4 * MAX_FRAMES && lua_getstack(script->thread, level, &frame);
         level++) {
        lua_getinfo(script->thread, "Sln", &frame);
        if (frame.currentline < 0 || strcmp(frame.source, "=table") == 0)
            continue;
        char line[256] = "\n  ...", clean[sizeof line];
        if (shown++ < MAX_FRAMES)
            snprintf(line, sizeof line, "\n  %s: %s:%d%s%.60s", worker, frame.short_src,
                     frame.currentline, frame.name ? ": in " : "", frame.name ? frame.name : "");
        td_lua_copy_text(clean, sizeof clean, line, strlen(line));
        if (!add_line(err, clean) || shown > MAX_FRAMES)
            return;
    }
}

void td_script_stop(td_script *script, td_status status, const char *format, ...)
{
    td_error err = {status};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(err.message, MAX_CAUSE, format, arguments);
    va_end(arguments);
    add_traceback(script, &err);
    td_task_fail(script->task, &err);
}

/* On the main thread, since the coroutine is dead. It runs no Lua code. */
static void describe_error(const td_script *script, char text[MAX_CAUSE])
{
    lua_State *L = script->state->L;
    lua_xmove(script->thread, L, 1);
    const char *type = luaL_typename(L, -1);
    if (lua_istable(L, -1)) {
        lua_pushliteral(L, "message");
        lua_rawget(L, -2);
    }
    size_t length = 0;
    const char *message = lua_tolstring(L, -1, &length);
    if (message)
        td_lua_copy_text(text, MAX_CAUSE, message, length);
    else
        snprintf(text, MAX_CAUSE, "the script raised a %s value as its error", type);
    lua_settop(L, 0);
}

void td_script_stop_with_error(td_script *script, int code)
{
    lua_State *L = script->thread;
    /* Lua calls it an overflow when a stack cannot grow. */
    bool lacks_memory = code == LUA_ERRMEM || is_overflow(L, -1);
    if (lacks_memory && script->state->over_budget) {
        td_script_stop(
            script, TD_LIMIT,
            "out of memory: the worker has no room for the script's values (max-memory)");
    } else if (code == LUA_ERRMEM) {
        td_script_stop(script, TD_LIMIT,
                       "the script needs over %" PRIu64 " bytes of memory (max-script-memory)",
                       script->state->lua->limits.memory);
    } else if (script->raised_elsewhere && was_raised(script, -1) &&
               lua_rawlen(L, -1) == strlen(script->raised)) {
        td_error failure;
        td_error_set(&failure, script->raised_status, "%s", script->raised);
        add_traceback(script, &failure);
        td_task_relay(script->task, &failure);
    } else {
        char text[MAX_CAUSE];
        td_status status = td_script_status_of(script, -1);
        describe_error(script, text);
        td_script_stop(script, status, "%s", text);
    }
}
