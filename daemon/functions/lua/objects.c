/* Userdata. The interpreter lists them, so that what they hold goes when the script ends, without
 * waiting for the collector. */
#include <string.h>
#include <utlist.h>

#include "daemon/functions/lua/script.h"

static void release(td_lua_object *object)
{
    const td_lua_class *class = TD_TAKE(object->class);
    if (!class)
        return;
    DL_DELETE(object->state->objects, object);
    if (class->settle)
        class->settle(object);
    if (class->release)
        class->release(object);
}

static int collect(lua_State *L)
{
    release(lua_touserdata(L, 1));
    return 0;
}

static void push_metatable(lua_State *L, const td_lua_class *class)
{
    if (lua_rawgetp(L, LUA_REGISTRYINDEX, class) == LUA_TTABLE)
        return;
    lua_pop(L, 1);
    lua_newtable(L);
    lua_pushstring(L, class->name);
    lua_setfield(L, -2, "__name");
    lua_pushstring(L, class->name);
    lua_setfield(L, -2, "__metatable");
    lua_pushcfunction(L, collect);
    lua_setfield(L, -2, "__gc");
    if (class->methods) {
        lua_newtable(L);
        luaL_setfuncs(L, class->methods, 0);
        lua_setfield(L, -2, "__index");
    }
    if (class->metamethods)
        luaL_setfuncs(L, class->metamethods, 0);
    if (class->open)
        class->open(L);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, class);
}

void *td_lua_object_new(lua_State *L, const td_lua_class *class)
{
    td_script *script = td_lua_script(L);
    td_lua_state *state = script->state;
    luaL_checkstack(L, 8, NULL);
    td_lua_object *object = memset(lua_newuserdatauv(L, class->size, 1), 0, class->size);
    push_metatable(L, class);
    lua_setmetatable(L, -2);
    *object = (td_lua_object){class, state, ++state->lua->serial, script->serial};
    DL_APPEND(state->objects, object);
    return object;
}

void *td_lua_object_test(lua_State *L, int index, const td_lua_class *class)
{
    td_lua_object *object = lua_touserdata(L, index);
    return object && object->class == class ? object : NULL;
}

void *td_lua_object_check(lua_State *L, int index, const td_lua_class *class, const char *what)
{
    void *object = td_lua_object_test(L, index, class);
    if (!object) {
        index = lua_isnone(L, index) ? lua_gettop(L) + 2 : lua_absindex(L, index);
        td_lua_fail_type(L, index, what, lua_pushfstring(L, "a %s", class->name));
    }
    return object;
}

td_lua_object *td_lua_object_before(const td_lua_state *state, const td_lua_object *object,
                                    uint64_t since)
{
    if (!state->objects || object == state->objects)
        return NULL;
    td_lua_object *before = (object ? object : state->objects)->prev;
    return before->serial > since ? before : NULL;
}

void td_lua_objects_settle(td_lua_state *state, uint64_t maker)
{
    for (td_lua_object *object = NULL; (object = td_lua_object_before(state, object, maker));) {
        if (object->maker == maker && object->class->settle)
            object->class->settle(object);
    }
}

void td_lua_objects_release(td_lua_state *state)
{
    while (state->objects)
        release(state->objects);
}
