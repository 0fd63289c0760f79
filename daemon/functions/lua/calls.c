/* td.call, td.remote, td.put and td.define. The first argument is a worker's name, or a table of
 * the name and options. */
#include "daemon/functions/lua/api.h"
#include "daemon/rpc/values.h"

static const char *read_worker(lua_State *L, const char *const *options)
{
    if (!lua_istable(L, 1))
        return td_lua_check_text(L, 1, "the worker");
    td_lua_check_options(L, 1, options);
    lua_rawgeti(L, 1, 1);
    const char *worker = td_lua_check_text(L, -1, "the first item, the worker,");
    lua_pop(L, 1);
    return worker;
}

static void send_to(lua_State *L, const char *worker, const td_lua_reply *reply)
{
    uint64_t timeout = td_lua_duration_option(L, 1, "timeout");
    TD_LUA_TRY(L, td_worker_check(worker, &err));
    td_lua_send(L, worker, reply, timeout);
}

static Td__Dtype read_dtype(lua_State *L)
{
    const char *name = td_lua_text_option(L, 1, "dtype");
    if (name && !td_dtype_find(name))
        td_lua_fail(L, TD_INVALID, "unknown dtype '%.100s'", name);
    return (Td__Dtype)(name ? td_dtype_find(name) : TD_NO_DTYPE);
}

static char *message_text(lua_State *L, td_message *message, int index, const char *what)
{
    const char *text = td_lua_check_text(L, index, what);
    if (lua_rawlen(L, index) >= TD_MAX_ENVELOPE_BYTES)
        td_lua_fail(L, TD_LIMIT, "%s has over %d bytes", what, TD_MAX_ENVELOPE_BYTES);
    return td_message_text(message, text);
}

int td_lua_fill_call(lua_State *L, td_message *message, Td__Call *call)
{
    const td_lua_state *state = td_lua_state_of(L);
    int last = lua_gettop(L), captured = 0;
    td_bundle *arguments = td_lua_scratch(L);
    if (lua_isfunction(L, 2)) {
        captured = td_lua_push_sendable(L, 2);
        call->source = message_text(L, message, -1, "the function");
        call->function = td_message_text(message, state->function->name);
        td_lua_read(L, last + 1, last + captured, TD_LUA_RESULTS, td_lua_recording(L), arguments);
    } else if (lua_type(L, 2) == LUA_TSTRING) {
        call->function = message_text(L, message, 2, "the function's name");
    } else {
        td_lua_fail_type(L, 2, "what is called", "a function, or the name of one or of an op");
    }
    td_lua_read(L, 3, last, TD_LUA_ARGUMENTS, td_lua_recording(L), arguments);
    td_lua_add_values(L, arguments, &call->arguments, &call->n_arguments);
    call->depth = state->depth + 1;
    call->dtype = read_dtype(L);
    if (td_lua_push_option(L, 1, "device"))
        call->device = message_text(L, message, -1, "device");
    return captured;
}

static int decode_results(lua_State *L, td_lua_future *future)
{
    td_bundle *results = td_lua_scratch(L);
    TD_LUA_TRY(L, td_values_read_response(future->call.response, results, &err));
    return td_lua_push_results(L, results, future->call.request->context);
}

static bool mentions(const td_message *message, const Td__Handle *handle)
{
    for (size_t i = 0; i < message->value_count; i++) {
        const Td__Value *value = message->values[i];
        if (value->kind_case == TD__VALUE__KIND_REFERENCE &&
            strcmp(value->reference->key, handle->key) == 0)
            return true;
    }
    return false;
}

/* The unnamed references that the function made for this script. */
static void discard_results(td_lua_future *future)
{
    const td_message *response = future->call.response;
    for (size_t i = 0; response && i < response->envelope->values->n_values; i++) {
        const Td__Value *value = response->envelope->values->values[i];
        const Td__Handle *handle =
            value->kind_case == TD__VALUE__KIND_REFERENCE ? value->reference : NULL;
        if (handle && td_key_is_id(handle->key) && !mentions(future->call.request, handle))
            td_lua_drop(future->object.state, *handle->worker ? handle->worker : future->worker,
                        handle->key, false);
    }
}

static int call_async(lua_State *L)
{
    static const td_lua_reply reply = {TD__ENVELOPE__BODY_VALUES, decode_results, discard_results};
    const char *worker = read_worker(L, (const char *const[]){"timeout", "dtype", "device", NULL});
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_CALL);
    td_lua_fill_call(L, message, message->envelope->call);
    send_to(L, worker, &reply);
    return 1;
}

static int call(lua_State *L)
{
    call_async(L);
    return td_lua_await(L);
}

static const char *const keeping_options[] = {"timeout", "dtype", "device", TD_LUA_KEEP_OPTIONS,
                                              NULL};

static int remote_async(lua_State *L)
{
    const char *worker = read_worker(L, keeping_options);
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_REMOTE_CALL);
    Td__RemoteCall *body = message->envelope->remote_call;
    body->keep = td_lua_keep(L, 1);
    body->call = TD_MESSAGE_PART(message, Td__Call, td__call);
    td_lua_fill_call(L, message, body->call);
    send_to(L, worker, &td_lua_kept_reply);
    return 1;
}

static int remote(lua_State *L)
{
    remote_async(L);
    return td_lua_await(L);
}

static int put(lua_State *L)
{
    const char *worker =
        read_worker(L, (const char *const[]){"timeout", "dtype", TD_LUA_KEEP_OPTIONS, NULL});
    const td_lua_tensor *x = td_lua_check_tensor(L, 2, "the value to put");
    if (!lua_isnoneornil(L, 3))
        td_lua_fail(L, TD_INVALID, "put takes its options with the worker: {\"%s\", name = ...}",
                    worker);
    if (!td_lua_flag_option(L, 1, "requires_grad") &&
        td_lua_tensor_edge(L, x, td_lua_recording(L)).node) {
        /* An upload carries no edge, but a call does. */
        const char *dtype = td_lua_text_option(L, 1, "dtype");
        lua_settop(L, 2);
        lua_pushstring(L, dtype ? dtype : td_dtype_name(td_lua_tensor_value(x)->dtype));
        lua_pushliteral(L, "op.to");
        lua_insert(L, 2);
        return remote(L);
    }
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_PUT);
    message->envelope->put->keep = td_lua_keep(L, 1);
    message->envelope->put->dtype = read_dtype(L);
    td_message_add_tensor(message, td_lua_tensor_value(x), (td_edge){0});
    send_to(L, worker, &td_lua_kept_reply);
    return td_lua_await(L);
}

/* td.define(worker, name, function or source), where nil removes the function */
static int define(lua_State *L)
{
    const char *worker = read_worker(L, (const char *const[]){"timeout", NULL});
    luaL_checkany(L, 3);
    lua_settop(L, 3);
    bool removes = lua_isnil(L, 3);
    if (lua_isfunction(L, 3) && td_lua_push_sendable(L, 3) > 0)
        td_lua_fail(L, TD_INVALID,
                    "a function to define may use local functions from outside, but no values");
    td_message *message =
        td_lua_message(L, removes ? TD__ENVELOPE__BODY_UNDEFINE : TD__ENVELOPE__BODY_DEFINE);
    char *name = message_text(L, message, 2, "the name");
    if (removes) {
        message->envelope->undefine->name = name;
    } else {
        message->envelope->define->name = name;
        message->envelope->define->source = message_text(L, message, -1, "the source");
    }
    send_to(L, worker, &td_lua_done_reply);
    return td_lua_await(L);
}

const td_lua_module td_lua_module_calls = {
    .functions = TD_LUA_FUNCTIONS({"call", call}, {"call_async", call_async}, {"remote", remote},
                                  {"remote_async", remote_async}, {"put", put}, {"define", define}),
};
