/* Runs Lua source as a user function. Its arguments are `...`, and it returns the results. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/functions/lua/sandbox.h"
#include "daemon/functions/lua/values.h"
#include "daemon/ops/basic.h"

enum {
    MAX_SUMMARY = 200
};

typedef struct lua_function {
    td_function base;
    td_lua *lua;
    uint64_t serial; /* not 0 if interpreters keep it compiled */
    char summary[MAX_SUMMARY];
    char source[];
} lua_function;

typedef struct call {
    td_script script;
    td_invocation *invocation;
} call;

static int compile(lua_State *L, const lua_function *function)
{
    char name[TD_KEY_SIZE + 1];
    snprintf(name, sizeof name, "=%s", function->base.name);
    return luaL_loadbufferx(L, function->source, strlen(function->source), name, "t");
}

static void compile_or_raise(lua_State *L, const lua_function *function)
{
    int code = compile(L, function);
    if (code == LUA_ERRMEM)
        lua_error(L);
    if (code != LUA_OK)
        td_lua_fail(L, TD_INVALID, "%s", lua_tostring(L, -1));
}

static void push_chunk(lua_State *L, const lua_function *function)
{
    if (!function->serial) {
        compile_or_raise(L, function);
        return;
    }
    luaL_getsubtable(L, LUA_REGISTRYINDEX, "td.compiled");
    if (lua_rawgeti(L, -1, (lua_Integer)function->serial) == LUA_TNIL) {
        lua_pop(L, 1);
        compile_or_raise(L, function);
        lua_pushvalue(L, -1);
        lua_rawseti(L, -3, (lua_Integer)function->serial);
    }
    lua_remove(L, -2);
}

/* The results follow the `count` arguments. */
static int keep_results(lua_State *L, int status, lua_KContext count)
{
    td_script *script = td_lua_script(L);
    td_request *request = script->state->request;
    td_lua_read(L, (int)count + 1, lua_gettop(L), TD_LUA_RESULTS, td_request_recording(request),
                &script->results);
    return 0;
}

/* Calls the function on top with copies of the `count` arguments below it. */
static int call_with_arguments(lua_State *L, int count, lua_KFunction then)
{
    luaL_checkstack(L, count, "too many arguments");
    for (int i = 1; i <= count; i++)
        lua_pushvalue(L, i);
    lua_callk(L, count, LUA_MULTRET, count, then);
    return then(L, LUA_OK, count);
}

static int after_chunk(lua_State *L, int status, lua_KContext count)
{
    if (lua_gettop(L) == count + 1 && lua_isfunction(L, -1))
        return call_with_arguments(L, (int)count, keep_results);
    return keep_results(L, status, count);
}

static int body(lua_State *L)
{
    td_invocation *invocation = TD_CONTAINER(td_lua_script(L), call, script)->invocation;
    int count = td_lua_push_arguments(L, invocation);
    td_bundle_clear(&invocation->arguments);
    push_chunk(L, (lua_function *)invocation->function);
    td_lua_push_globals(L);
    lua_setupvalue(L, -2, 1);
    return call_with_arguments(L, count, after_chunk);
}

static td_status finish(void *self, td_error *err)
{
    call *c = self;
    c->invocation->results = c->script.results;
    c->script.results = (td_bundle){0};
    return td_invocation_return(c->invocation);
}

static td_status start_script(void *self, td_error *err)
{
    td_invocation *invocation = self;
    td_lua *lua = ((lua_function *)invocation->function)->lua;
    td_request *request = invocation->request;
    if (invocation->depth >= lua->limits.depth)
        return td_fail(err, TD_LIMIT,
                       "calls are nested more than %" PRIu64 " deep (max-call-depth)",
                       lua->limits.depth);
    td_lua_state *state = NULL;
    TD_TRY(td_lua_state_take(lua, invocation->function, &state, err));
    state->request = request;
    state->depth = invocation->depth;
    call *c = invocation->state = TD_NEW(call);
    c->invocation = invocation;
    c->script = (td_script){state, &request->task, request->context, request->no_grad, finish, c};
    return td_script_start(&c->script, body, err);
}

/* One that requires grad stays where it is: only an op can record its move. */
static td_status move(const td_invocation *invocation, td_device device, td_value *value,
                      td_error *err)
{
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        TD_TRY(move(invocation, device, &value->items[i], err));
    if ((value->kind != TD_VALUE_TENSOR && value->kind != TD_VALUE_LITERAL) || value->variable)
        return TD_OK;
    TD_AUTO_TENSOR td_tensor *moved = NULL;
    TD_TRY(td_basic_convert(invocation->request->store->runtime, value->tensor,
                            td_lua_dtype_of(value, invocation), device, &moved, err));
    td_tensor_unref(value->tensor);
    value->tensor = TD_TAKE(moved);
    value->kind = TD_VALUE_TENSOR;
    return TD_OK;
}

static td_status move_arguments(void *self, td_error *err)
{
    td_invocation *invocation = self;
    td_device device;
    TD_TRY(td_device_find(invocation->request->store->runtime, invocation->options.device, &device,
                          err));
    return move(invocation, device, &invocation->arguments.value, err);
}

static td_status start(td_invocation *invocation, td_error *err)
{
    if (!invocation->options.device)
        return start_script(invocation, err);
    td_task_offload(&invocation->request->task, move_arguments, NULL, invocation);
    return td_task_then(&invocation->request->task, start_script, invocation);
}

static void clear(td_invocation *invocation)
{
    call *c = invocation->state;
    if (!c)
        return;
    c->script.state->request = NULL;
    td_script_clear(&c->script);
    free(c);
}

static void free_function(td_function *function)
{
    free(function);
}

static const td_function_kind kind = {
    .language = "lua",
    .start = start,
    .clear = clear,
    .free = free_function,
};

/* Past a byte-order mark and the words of a "#!" line, as the stand-alone interpreter goes. */
static const char *skip_preamble(const char *source)
{
    if (strncmp(source, "\xEF\xBB\xBF", 3) == 0)
        source += 3;
    return *source == '#' ? source + strcspn(source, "\r\n") : source;
}

/* The first line of a comment at the top. */
static void summarise(lua_function *function)
{
    const char *line = function->source + strspn(function->source, " \t\r\n");
    if (strncmp(line, "--", 2) != 0)
        return;
    line += strspn(line, "-[ \t");
    td_lua_copy_text(function->summary, MAX_SUMMARY, line, strcspn(line, "\r\n"));
    function->base.summary = function->summary;
}

td_status td_lua_function_new(td_lua *lua, const char *name, const char *source,
                              td_function **function, td_error *err)
{
    TD_TRY(td_name_check(name, err));
    if (strlen(source) > lua->limits.size)
        return td_fail(err, TD_LIMIT,
                       "the source has %zu bytes, over the limit of %" PRIu64 " (max-script-size)",
                       strlen(source), lua->limits.size);
    source = skip_preamble(source);
    size_t size = strlen(source) + 1;
    lua_function *made = td_allocate(1, sizeof(lua_function) + size);
    made->base.kind = &kind;
    made->lua = lua;
    snprintf(made->base.name, sizeof made->base.name, "%s", name);
    memcpy(made->source, source, size);
    *function = td_function_ref(&made->base);
    return TD_OK;
}

static td_status check_syntax(lua_function *function, td_error *err)
{
    td_lua_state *state = NULL;
    TD_TRY(td_lua_state_take(function->lua, &function->base, &state, err));
    td_status status = TD_OK;
    if (compile(state->L, function) != LUA_OK) {
        const char *message = lua_tostring(state->L, -1);
        td_lua_copy_text(err->message, sizeof err->message / 2, message, strlen(message));
        status = err->status = TD_INVALID;
    }
    lua_pop(state->L, 1);
    td_lua_state_unref(state);
    return status;
}

td_status td_lua_check(td_lua *lua, const char *name, const char *source, td_error *err)
{
    td_function *made = NULL;
    TD_TRY(td_lua_function_new(lua, name, source, &made, err));
    td_status status = check_syntax((lua_function *)made, err);
    td_function_unref(made);
    return status;
}

td_status td_lua_define(td_lua *lua, const char *name, const char *source, td_error *err)
{
    td_function *made = NULL;
    TD_TRY(td_lua_function_new(lua, name, source, &made, err));
    lua_function *function = (lua_function *)made;
    function->serial = ++lua->serial;
    summarise(function);
    td_status status = check_syntax(function, err);
    if (status == TD_OK)
        status = td_functions_add(lua->functions, made, err);
    td_function_unref(made);
    return status;
}

const char *td_lua_source(const td_function *function)
{
    return function->kind == &kind ? ((const lua_function *)function)->source : NULL;
}
