/* The C objects behind userdata. The interpreter lists them, so that what they hold goes when the
 * script ends, without waiting for the collector. A userdata holds only a pointer to its object,
 * since Lua frees it even when it has had no memory or stack left to run the finalizer. */
#include <utlist.h>

#include "daemon/functions/lua/script.h"

/* The struct itself stays in `released` until its userdata is collected. */
static void release(td_lua_object *object)
{
    const td_lua_class *class = TD_TAKE(object->class);
    td_lua_state *state = object->state;
    DL_DELETE(state->objects, object);
    DL_APPEND(state->released, object);
    if (class->detach)
        class->detach(object);
    if (class->release)
        class->release(object);
    state->used -= class->size;
}

static int collect(lua_State *L)
{
    td_lua_object **slot = lua_touserdata(L, 1), *object = TD_TAKE(*slot);
    if (object->class)
        release(object);
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it is in that list, so has neighbours
    DL_DELETE(object->state->released, object);
    free(object);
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
    td_lua_object **slot = lua_newuserdatauv(L, sizeof(td_lua_object *), 1);
    push_metatable(L, class);
    td_lua_object *object = *slot = td_allocate(1, class->size);
    *object = (td_lua_object){class, state, ++state->lua->serial, script->serial};
    lua_setmetatable(L, -2);
    DL_APPEND(state->objects, object);
    state->used += class->size;
    return object;
}

const td_lua_class *td_lua_class_of(lua_State *L, int index)
{
    td_lua_object *const *slot = lua_touserdata(L, index);
    return slot && *slot ? (*slot)->class : NULL;
}

void *td_lua_object_test(lua_State *L, int index, const td_lua_class *class)
{
    return td_lua_class_of(L, index) == class ? *(td_lua_object **)lua_touserdata(L, index) : NULL;
}

void *td_lua_object_check(lua_State *L, int index, const td_lua_class *class, const char *what)
{
    void *object = td_lua_object_test(L, index, class);
    if (!object) {
        char expected[64];
        snprintf(expected, sizeof expected, "a %s", class->name);
        td_lua_fail_type(L, index, what, expected);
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

void td_lua_objects_detach(td_lua_state *state, uint64_t script_serial)
{
    for (td_lua_object *object = NULL;
         (object = td_lua_object_before(state, object, script_serial));) {
        if (object->script_serial == script_serial && object->class->detach)
            object->class->detach(object);
    }
}

void td_lua_objects_release(td_lua_state *state)
{
    while (state->objects)
        release(state->objects);
}

void td_lua_objects_free(td_lua_state *state)
{
    td_lua_object *object = NULL, *following = NULL;
    DL_FOREACH_SAFE(state->released, object, following)
        free(object);
}
