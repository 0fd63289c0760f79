/* Runs a saved Lua function later, as a new script in the interpreter that it came from. */
#include "daemon/functions/lua/api.h"
#include "daemon/store/context.h"

struct td_lua_callback {
    size_t references;
    td_lua_state *state;
    int function; /* in the registry */
};

typedef struct run {
    td_task task;
    td_script script;
    td_lua_callback *callback;
    td_bundle arguments;
    td_wait wait; /* the waiter's */
    td_closure_done *done;
    void *self;
    bool admitted;
} run;

td_lua_callback *td_lua_callback_new(lua_State *L, int index)
{
    if (!lua_isfunction(L, index))
        td_lua_fail_type(L, index, "the callback", "a function");
    lua_pushvalue(L, index);
    int function = luaL_ref(L, LUA_REGISTRYINDEX);
    td_lua_callback *callback = TD_NEW(td_lua_callback);
    *callback = (td_lua_callback){1, td_lua_state_ref(td_lua_state_of(L)), function};
    return callback;
}

void td_lua_callback_free(void *closure)
{
    td_lua_callback *callback = closure;
    if (!callback || --callback->references)
        return;
    luaL_unref(callback->state->L, LUA_REGISTRYINDEX, callback->function);
    td_lua_state_unref(callback->state);
    free(callback);
}

static int keep_results(lua_State *L, int status, lua_KContext unused)
{
    td_lua_read(L, 1, lua_gettop(L), TD_LUA_VALUES, NULL, &td_lua_script(L)->results);
    return 0;
}

static int body(lua_State *L)
{
    run *r = TD_CONTAINER(td_lua_script(L), run, script);
    lua_rawgeti(L, LUA_REGISTRYINDEX, r->callback->function);
    int count = td_lua_push_items(L, &r->arguments);
    td_bundle_clear(&r->arguments);
    lua_callk(L, count, LUA_MULTRET, 0, keep_results);
    return keep_results(L, LUA_OK, 0);
}

static td_status begin(void *self, td_error *err)
{
    run *r = self;
    td_lua *lua = r->script.state->lua;
    TD_TRY(td_lua_admit(lua, err));
    lua->busy++;
    r->admitted = true;
    return td_script_start(&r->script, body, err);
}

static void abandon(td_wait *wait)
{
    run *r = TD_CONTAINER(wait, run, wait);
    td_error err;
    r->done(r->self, NULL, &err);
    td_error_set(&err, TD_FAILED, "cancelled");
    td_task_cancel(&r->task, &err);
}

static void end(td_task *task, const td_error *failure)
{
    run *r = TD_CONTAINER(task, run, task);
    td_task *waiter = r->wait.task;
    if (!waiter)
        return;
    td_wait_end(&r->wait);
    if (failure)
        td_task_relay(waiter, failure);
    td_error err;
    if (r->done(r->self, td_task_is_over(waiter) ? NULL : &r->script.results, &err) != TD_OK)
        td_task_fail(waiter, &err);
}

static void free_run(td_task *task)
{
    run *r = TD_CONTAINER(task, run, task);
    r->script.state->lua->busy -= r->admitted;
    td_bundle_clear(&r->arguments);
    td_lua_callback_free(r->callback);
    td_script_clear(&r->script);
    td_context_unref(r->script.context);
    free(r);
}

void td_lua_callback_run(void *closure, td_task *waiter, td_context *context, td_bundle *arguments,
                         td_closure_done *done, void *self)
{
    static const td_task_kind kind = {.ended = end, .free = free_run};
    td_lua_callback *callback = closure;
    td_lua_state *state = td_lua_state_ref(callback->state);
    run *r = TD_NEW(run);
    r->script = (td_script){state, &r->task, td_context_ref(context), .no_grad = true};
    r->callback = callback;
    callback->references++;
    r->arguments = *arguments;
    *arguments = (td_bundle){0};
    r->done = done;
    r->self = self;
    r->wait = (td_wait){.cancel = abandon, .subject = state->function->name, .background = true};
    td_wait_begin(&r->wait, waiter);
    td_task_start(&r->task, &kind, waiter->scheduler, state->function->name, waiter->deadline,
                  begin, r);
    if (context)
        td_task_group_add(&context->tasks, &r->task);
}
