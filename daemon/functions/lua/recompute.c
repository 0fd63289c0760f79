/* td.recompute: the ops that a function applies save nothing, and run again in the backward pass.
 */
#include "daemon/autograd/recompute.h"
#include "daemon/functions/lua/api.h"

typedef struct recompute_guard {
    td_lua_object object;
    td_recomputation *outer; /* a reference, or NULL */
} recompute_guard;

static const td_lua_class guard_class;

static int close_guard(lua_State *L)
{
    recompute_guard *guard = td_lua_object_check(L, 1, &guard_class, "the object of close");
    td_script *script = td_lua_script(L);
    if (guard->object.script_serial == script->serial) {
        td_recomputation_unref(script->recomputation);
        script->recomputation = TD_TAKE(guard->outer);
    }
    return 0;
}

static void release_guard(td_lua_object *object)
{
    td_recomputation_unref(TD_TAKE(((recompute_guard *)object)->outer));
}

static const td_lua_class guard_class = {
    .name = "recompute",
    .size = sizeof(recompute_guard),
    .metamethods = TD_LUA_FUNCTIONS({"__close", close_guard}),
    .release = release_guard,
};

static int recompute(lua_State *L)
{
    if (!lua_isfunction(L, 1))
        td_lua_fail_type(L, 1, "the first argument of recompute", "a function");
    td_script *script = td_lua_script(L);
    recompute_guard *guard = td_lua_object_new(L, &guard_class);
    guard->outer = script->recomputation;
    script->recomputation = td_recomputation_new(td_lua_store(L)->runtime);
    return td_lua_return_or_run_body(L);
}

const td_lua_module td_lua_module_recompute = {
    .functions = TD_LUA_FUNCTIONS({"recompute", recompute}),
};
