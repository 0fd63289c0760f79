/* td.ref and the methods of references, and the options of requests that make references. */
#include "daemon/functions/lua/api.h"

/* ---- Requests that make references */

static void read_names(lua_State *L, td_message *message, Td__Keep *keep)
{
    bool several = lua_istable(L, -1);
    size_t count = several ? lua_rawlen(L, -1) : 1;
    if (count > TD_MAX_MESSAGE_TENSORS)
        td_lua_fail(L, TD_LIMIT, "there are over %d names", TD_MAX_MESSAGE_TENSORS);
    keep->names = td_message_pointers(message, count);
    for (; keep->n_names < count; lua_pop(L, 1)) {
        if (several)
            lua_rawgeti(L, -1, (lua_Integer)keep->n_names + 1);
        else
            lua_pushvalue(L, -1);
        const char *name = td_lua_check_text(L, -1, "a name");
        TD_LUA_TRY(L, td_name_check(name, &err));
        keep->names[keep->n_names++] = td_message_text(message, name);
    }
    lua_pop(L, 1);
}

Td__Keep *td_lua_keep(lua_State *L, int index)
{
    td_message *message = td_lua_script(L)->message;
    Td__Keep *keep = TD_MESSAGE_PART(message, Td__Keep, td__keep);
    if (td_lua_push_option(L, index, "name"))
        read_names(L, message, keep);
    char id[TD_ID_SIZE];
    td_id_next(&td_lua_store(L)->ids, id);
    keep->id = td_message_text(message, id);
    keep->attached = keep->n_names == 0; /* so that it ends even if this worker dies */
    keep->requires_grad = td_lua_flag_option(L, index, "requires_grad");
    keep->ttl = td_lua_duration_option(L, index, "ttl");
    return keep;
}

static int decode_kept(lua_State *L, td_lua_future *future)
{
    const Td__Kept *kept = future->call.response->envelope->kept;
    for (size_t i = 0; i < kept->n_keys; i++) {
        luaL_checkstack(L, 2, "too many results");
        const char *text = lua_pushfstring(L, "%s:%s", future->worker, kept->keys[i]);
        td_lua_reference_own(td_lua_push_reference(L, text, NULL), future->call.request->context);
        lua_remove(L, -2);
    }
    return (int)kept->n_keys;
}

/* The request may have succeeded even if no answer came. */
static void discard_kept(td_lua_future *future)
{
    const Td__Envelope *request = future->call.request->envelope;
    const Td__Keep *keep = request->body_case == TD__ENVELOPE__BODY_PUT ? request->put->keep
                           : request->body_case == TD__ENVELOPE__BODY_FORK
                               ? request->fork->keep
                               : request->remote_call->keep;
    if (!keep->n_names)
        td_lua_drop(future->object.state, future->worker, keep->id, true);
}

const td_lua_reply td_lua_kept_reply = {TD__ENVELOPE__BODY_KEPT, decode_kept, discard_kept};

/* ---- Methods */

static td_lua_reference *self(lua_State *L)
{
    return td_lua_object_check(L, 1, &td_lua_reference_class, "the object of a method");
}

int td_lua_fetch(lua_State *L, int index)
{
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_FETCH);
    Td__Fetch *body = message->envelope->fetch;
    body->handles = td_message_pointers(message, body->n_handles = 1);
    body->handles[0] = td_lua_handle(L, index, "the argument");
    return td_lua_request(L, body->handles[0]->worker, &td_lua_values_reply);
}

static int to_here(lua_State *L)
{
    const td_lua_reference *reference = self(L);
    if (td_is_this_worker(td_lua_store(L), reference->worker) &&
        td_lua_push_local(L, reference->key))
        return 1;
    return td_lua_fetch(L, 1);
}

static int owner(lua_State *L)
{
    lua_pushstring(L, self(L)->worker);
    return 1;
}

static int is_owner(lua_State *L)
{
    lua_pushboolean(L, td_is_this_worker(td_lua_store(L), self(L)->worker));
    return 1;
}

static int itself(lua_State *L)
{
    self(L);
    td_lua_object_new(L, &td_lua_itself_class);
    lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, 1);
    return 1;
}

static int fork_reference(lua_State *L)
{
    const td_lua_reference *reference = self(L);
    td_lua_check_options(L, 2, (const char *const[]){TD_LUA_KEEP_OPTIONS, NULL});
    Td__Fork *body = td_lua_message(L, TD__ENVELOPE__BODY_FORK)->envelope->fork;
    body->handle = td_lua_handle(L, 1, "the object of fork");
    body->keep = td_lua_keep(L, 2);
    return td_lua_request(L, reference->worker, &td_lua_kept_reply);
}

static int drop(lua_State *L)
{
    const td_lua_reference *reference = self(L);
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_DROP);
    Td__Drop *body = message->envelope->drop;
    body->handles = td_message_pointers(message, body->n_handles = 1);
    body->handles[0] = td_lua_handle(L, 1, "the object of drop");
    return td_lua_request(L, reference->worker, &td_lua_done_reply);
}

/* td.ref("w0:x") or td.ref("w0", "x") */
static int make_reference(lua_State *L)
{
    const char *text = td_lua_check_text(L, 1, "the argument of ref");
    if (!lua_isnoneornil(L, 2))
        text = lua_pushfstring(L, "%s:%s", text, td_lua_check_text(L, 2, "the name"));
    td_lua_push_reference(L, text, NULL);
    return 1;
}

static int is_reference(lua_State *L)
{
    lua_pushboolean(L, td_lua_reference_test(L, 1, NULL) != NULL);
    return 1;
}

const td_lua_module td_lua_module_references = {
    .functions = TD_LUA_FUNCTIONS({"ref", make_reference}, {"is_ref", is_reference}),
    .reference_methods =
        TD_LUA_FUNCTIONS({"to_here", to_here}, {"owner", owner}, {"is_owner", is_owner},
                         {"itself", itself}, {"fork", fork_reference}, {"drop", drop}),
};
