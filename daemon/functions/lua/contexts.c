/* td.context and td.no_grad. Each gives a variable to close, or runs a function inside one. */
#include <string.h>

#include "daemon/functions/lua/script.h"
#include "daemon/rpc/contexts.h"

td_context *td_lua_context(lua_State *L)
{
    const td_script *script = td_lua_script(L);
    const td_script_contexts *own = &script->contexts;
    return own->open_count ? own->open[own->open_count - 1] : script->context;
}

td_context *td_lua_recording(lua_State *L)
{
    return td_lua_script(L)->no_grad ? NULL : td_lua_context(L);
}

td_context *td_lua_require_context(lua_State *L, const char *what)
{
    td_context *context = td_lua_context(L);
    if (!context)
        td_lua_fail(L, TD_INVALID, "%s needs a context: put 'local c <close> = td.context()' first",
                    what);
    return context;
}

static bool is_freed(const td_context *context)
{
    return td_context_find(context->store, context->id) != context;
}

/* The script goes on while its members free it, which saves each training step a round trip. */
static void leave(td_rpc *rpc, td_script_contexts *own, size_t place)
{
    td_context *context = own->open[place];
    memmove((void *)&own->open[place], (void *)&own->open[place + 1],
            (--own->open_count - place) * sizeof(td_context *));
    td_context_close(rpc, context, NULL);
    size_t kept = 0;
    for (size_t i = 0; i < own->left_count; i++) {
        if (is_freed(own->left[i]))
            td_context_unref(own->left[i]);
        else
            own->left[kept++] = own->left[i];
    }
    own->left_count = kept + 1;
    TD_RESERVE(own->left, own->left_capacity, own->left_count);
    own->left[kept] = context;
}

void td_script_close_contexts(td_script *script, bool wait)
{
    td_script_contexts *own = &script->contexts;
    TD_RESERVE(own->left, own->left_capacity, own->left_count + own->open_count + 1);
    while (own->open_count)
        own->left[own->left_count++] = own->open[--own->open_count];
    for (size_t i = 0; i < own->left_count; i++) {
        td_context_close(script->state->lua->functions->rpc, own->left[i], NULL);
        if (wait && !is_freed(own->left[i]))
            td_queue_wait(&own->left[i]->freed, script->task, "a context to close");
        td_context_unref(own->left[i]);
    }
    free((void *)own->open);
    free((void *)own->left);
    *own = (td_script_contexts){0};
}

/* ---- The context object */

typedef struct context_object {
    td_lua_object object;
    td_context *context;
} context_object;

static const td_lua_class context_class;

static int close_context(lua_State *L)
{
    const context_object *c = td_lua_object_check(L, 1, &context_class, "the object of close");
    td_script *script = td_lua_script(L);
    size_t place = script->contexts.open_count;
    while (place > 0 && script->contexts.open[place - 1] != c->context)
        place--;
    if (place == 0)
        return 0;
    leave(td_lua_functions(L)->rpc, &script->contexts, place - 1);
    /* Its graph goes now, not when the collector comes to these tensors. */
    for (td_lua_object *o = NULL; (o = td_lua_object_before(script->state, o, c->object.serial));) {
        td_lua_tensor *x = o->class == &td_lua_tensor_class ? (td_lua_tensor *)o : NULL;
        if (x && x->edge.node && x->edge.node->scope == c->context->serial)
            td_node_unref(TD_TAKE(x->edge.node));
    }
    return 0;
}

static int context_text(lua_State *L)
{
    const context_object *c = td_lua_object_check(L, 1, &context_class, "the object");
    lua_pushstring(L, c->context->id);
    return 1;
}

static void release_context(td_lua_object *object)
{
    td_context_unref(((context_object *)object)->context);
}

static const td_lua_class context_class = {
    .name = "context",
    .size = sizeof(context_object),
    .methods = (const luaL_Reg[]){{"close", close_context}, {NULL, NULL}},
    .metamethods =
        (const luaL_Reg[]){{"__close", close_context}, {"__tostring", context_text}, {NULL, NULL}},
    .release = release_context,
};

/* ---- The no_grad object */

typedef struct no_grad_guard {
    td_lua_object object;
    bool active, before;
} no_grad_guard;

static const td_lua_class guard_class;

static int close_guard(lua_State *L)
{
    no_grad_guard *guard = td_lua_object_check(L, 1, &guard_class, "the object of close");
    td_script *script = td_lua_script(L);
    if (guard->active && guard->object.script_serial == script->serial)
        script->no_grad = guard->before;
    guard->active = false;
    return 0;
}

static const td_lua_class guard_class = {
    .name = "no_grad",
    .size = sizeof(no_grad_guard),
    .methods = (const luaL_Reg[]){{"close", close_guard}, {NULL, NULL}},
    .metamethods = (const luaL_Reg[]){{"__close", close_guard}, {NULL, NULL}},
};

void td_lua_push_no_grad(lua_State *L)
{
    td_script *script = td_lua_script(L);
    no_grad_guard *guard = td_lua_object_new(L, &guard_class);
    guard->active = true;
    guard->before = script->no_grad;
    script->no_grad = true;
}

/* ---- The functions */

static int return_results(lua_State *L, int code, lua_KContext unused)
{
    return lua_gettop(L) - 1;
}

void td_lua_check_body(lua_State *L)
{
    if (lua_gettop(L) > 0 && !lua_isfunction(L, 1))
        td_lua_fail_type(L, 1, "the argument", "a function");
}

int td_lua_return_or_run_body(lua_State *L)
{
    if (lua_gettop(L) == 1)
        return 1;
    lua_insert(L, 1);
    lua_toclose(L, 1);
    lua_callk(L, lua_gettop(L) - 2, LUA_MULTRET, 0, return_results);
    return return_results(L, LUA_OK, 0);
}

static int open_context(lua_State *L)
{
    td_lua_check_body(L);
    td_script_contexts *own = &td_lua_script(L)->contexts;
    context_object *c = td_lua_object_new(L, &context_class);
    td_context *context = NULL;
    TD_LUA_TRY(L, td_context_open(td_lua_functions(L)->rpc, &own->attachments, &context, &err));
    c->context = td_context_ref(context);
    TD_RESERVE(own->open, own->open_capacity, own->open_count + 1);
    own->open[own->open_count++] = td_context_ref(context);
    return td_lua_return_or_run_body(L);
}

static int no_grad(lua_State *L)
{
    td_lua_check_body(L);
    td_lua_push_no_grad(L);
    return td_lua_return_or_run_body(L);
}

const td_lua_module td_lua_module_contexts = {
    .functions = (const luaL_Reg[]){{"context", open_context}, {"no_grad", no_grad}, {NULL, NULL}},
};
