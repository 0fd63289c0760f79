#include "daemon/functions/lua/references.h"

#include <string.h>

#include "common/clock.h"
#include "daemon/functions/lua/sandbox.h"
#include "daemon/store/context.h"

enum {
    ASSUMED_BYTES = 64 << 10 /* of the value behind a reference, for the collector */
};

static const td_lua_class reference_class;

/* What ref:itself() gives. Its user value is the reference. */
static const td_lua_class itself_class = {.name = "reference", .size = sizeof(td_lua_object)};

td_lua_reference *td_lua_reference_test(lua_State *L, int index, bool *itself)
{
    bool wrapped = td_lua_object_test(L, index, &itself_class);
    if (itself)
        *itself = wrapped;
    if (!wrapped)
        return td_lua_object_test(L, index, &reference_class);
    lua_getiuservalue(L, index, 1);
    td_lua_reference *reference = td_lua_object_test(L, -1, &reference_class);
    lua_pop(L, 1);
    return reference;
}

td_lua_reference *td_lua_push_reference(lua_State *L, const char *text, bool *is_new)
{
    char worker[TD_WORKER_SIZE];
    const char *key = NULL;
    TD_LUA_TRY(L, td_reference_split(text, worker, &key, &err));
    luaL_checkstack(L, 4, NULL);
    if (td_lua_push_registered(L, TD_LUA_REFERENCES)) {
        lua_createtable(L, 0, 1);
        lua_pushliteral(L, "v");
        lua_setfield(L, -2, "__mode");
        lua_setmetatable(L, -2);
    }
    bool missing = lua_getfield(L, -1, text) == LUA_TNIL;
    if (missing) {
        lua_pop(L, 1);
        td_lua_reference *made = td_lua_object_new(L, &reference_class);
        made->text = td_strdup(text);
        made->key = made->text + (key - text);
        memcpy(made->worker, worker, sizeof worker);
        lua_pushvalue(L, -1);
        lua_setfield(L, -3, text);
    }
    if (is_new)
        *is_new = missing;
    lua_remove(L, -2);
    return td_lua_object_test(L, -1, &reference_class);
}

void td_lua_reference_own(td_lua_reference *reference, td_context *context)
{
    if (reference->owned || !td_key_is_id(reference->key))
        return;
    reference->owned = true;
    reference->context = td_context_ref(context);
    reference->object.state->external_bytes += ASSUMED_BYTES;
}

static void detach(td_lua_object *object)
{
    td_lua_reference *reference = (td_lua_reference *)object;
    if (reference->owned && (!reference->context || td_context_scope(reference->context)))
        td_lua_drop(object->state, reference->worker, reference->key);
    reference->owned = false;
    td_context_unref(TD_TAKE(reference->context));
}

static void release(td_lua_object *object)
{
    free(((td_lua_reference *)object)->text);
}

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

uint64_t td_lua_ttl_option(lua_State *L, int index)
{
    double ttl = td_lua_number_option(L, index, "ttl", 0);
    if (!(ttl >= 0))
        td_lua_fail(L, TD_INVALID, "ttl must not be negative");
    return ttl > 0 ? (uint64_t)(TD_MIN(ttl, 1e10) * TD_SECOND) + 1 : 0;
}

Td__Keep *td_lua_keep(lua_State *L, int index)
{
    td_message *message = td_lua_script(L)->message;
    Td__Keep *keep = TD_MESSAGE_PART(message, Td__Keep, td__keep);
    if (td_lua_push_option(L, index, "name"))
        read_names(L, message, keep);
    char id[TD_ID_SIZE];
    td_id_next(&message->rpc->store->ids, id);
    keep->id = td_message_text(message, id);
    keep->attached = keep->n_names == 0; /* so that it ends even if this worker dies */
    keep->requires_grad = td_lua_flag_option(L, index, "requires_grad");
    keep->ttl = td_lua_ttl_option(L, index);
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
        td_lua_drop_results(future->object.state, future->worker, keep->id);
}

const td_lua_reply td_lua_kept_reply = {TD__ENVELOPE__BODY_KEPT, decode_kept, discard_kept};

/* ---- Methods */

static td_lua_reference *self(lua_State *L)
{
    return td_lua_object_check(L, 1, &reference_class, "the object of a method");
}

int td_lua_fetch(lua_State *L, int index)
{
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_FETCH);
    Td__Fetch *body = message->envelope->fetch;
    body->handles = td_message_pointers(message, body->n_handles = 1);
    body->handles[0] = td_lua_handle(L, index, "the argument");
    td_lua_send(L, body->handles[0]->worker, &td_lua_values_reply, 0);
    return td_lua_await(L);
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
    td_lua_object_new(L, &itself_class);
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
    td_lua_send(L, reference->worker, &td_lua_kept_reply, 0);
    return td_lua_await(L);
}

static int drop(lua_State *L)
{
    const td_lua_reference *reference = self(L);
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_DROP);
    Td__Drop *body = message->envelope->drop;
    body->handles = td_message_pointers(message, body->n_handles = 1);
    body->handles[0] = td_lua_handle(L, 1, "the object of drop");
    td_lua_send(L, reference->worker, &td_lua_done_reply, 0);
    return td_lua_await(L);
}

static int reference_text(lua_State *L)
{
    lua_pushstring(L, self(L)->text);
    return 1;
}

static int index_reference(lua_State *L)
{
    const char *name = td_lua_check_text(L, 2, "a method's name");
    lua_CFunction method = TD_LUA_FIND(reference_methods, name);
    if (!method)
        td_lua_fail(L, TD_INVALID, "a reference has no '%.100s'; to_here() gives its value", name);
    lua_pushcfunction(L, method);
    return 1;
}

static const td_lua_class reference_class = {
    .name = "reference",
    .size = sizeof(td_lua_reference),
    .metamethods = (const luaL_Reg[]){{"__index", index_reference},
                                      {"__tostring", reference_text},
                                      {NULL, NULL}},
    .detach = detach,
    .release = release,
};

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
    .functions =
        (const luaL_Reg[]){{"ref", make_reference}, {"is_ref", is_reference}, {NULL, NULL}},
    .reference_methods =
        (const luaL_Reg[]){
            {"to_here", to_here},
            {"owner", owner},
            {"is_owner", is_owner},
            {"itself", itself},
            {"fork", fork_reference},
            {"drop", drop},
            {NULL, NULL},
        },
};
