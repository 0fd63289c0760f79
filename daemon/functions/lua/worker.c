/* print, td.sleep, td.clock and td.workers. */
#include "common/clock.h"
#include "daemon/functions/lua/api.h"
#include "daemon/rpc/printing.h"

enum {
    PIECE = 16 << 10
};

static int sleep_then(lua_State *L, uint64_t time, lua_KContext state, lua_KFunction then)
{
    td_lua_check_can_wait(L);
    td_task_alarm(td_lua_task(L), time);
    td_task_sleep(td_lua_task(L));
    return lua_yieldk(L, 0, state, then);
}

/* Sends the text on top, from an offset on. */
static int send_text(lua_State *L, int code, lua_KContext sent)
{
    size_t length = 0;
    const char *text = lua_tolstring(L, -1, &length);
    td_request *request = td_lua_state_of(L)->request;
    while (request && (size_t)sent < length) {
        if (td_request_is_congested(request))
            return sleep_then(L, TD_CONGESTION_PAUSE, sent, send_text);
        char piece[PIECE];
        sent += (lua_KContext)td_lua_copy_text(piece, PIECE, text + sent, length - (size_t)sent);
        td_request_print(request, piece);
    }
    td_lua_check_slice(L);
    return 0;
}

int td_lua_print(lua_State *L)
{
    int count = lua_gettop(L);
    luaL_Buffer line;
    luaL_buffinit(L, &line);
    for (int i = 1; i <= count; i++) {
        luaL_addstring(&line, i > 1 ? "\t" : "");
        luaL_tolstring(L, i, NULL);
        luaL_addvalue(&line);
    }
    luaL_addchar(&line, '\n');
    luaL_pushresult(&line);
    return send_text(L, LUA_OK, 0);
}

static int sleep_for(lua_State *L)
{
    double seconds = td_lua_check_number(L, 1, "the time to sleep");
    if (!(seconds >= 0))
        td_lua_fail(L, TD_INVALID, "cannot sleep for %g seconds", seconds);
    return sleep_then(L, (uint64_t)(TD_MIN(seconds, 1e9) * TD_SECOND), lua_gettop(L),
                      td_lua_return_stack);
}

static int clock_seconds(lua_State *L)
{
    lua_pushnumber(L, (double)(td_now() - td_lua_state_of(L)->lua->started) / TD_SECOND);
    return 1;
}

static int workers(lua_State *L)
{
    const td_cluster *cluster = td_lua_rpc(L)->cluster;
    lua_createtable(L, (int)cluster->count, 0);
    for (size_t i = 0; i < cluster->count; i++) {
        lua_pushstring(L, cluster->workers[i].name);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    return 1;
}

const td_lua_module td_lua_module_worker = {
    .functions =
        TD_LUA_FUNCTIONS({"sleep", sleep_for}, {"clock", clock_seconds}, {"workers", workers}),
};
