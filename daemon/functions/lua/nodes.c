/* td.node, x.grad_fn, td.prioritize and the methods of nodes. */
#include "daemon/functions/lua/nodes.h"

#include <stdio.h>

#include "daemon/backward/node_info.h"

td_lua_id *td_lua_push_id(lua_State *L, const td_lua_class *class, const char *text)
{
    td_lua_id *id = td_lua_object_new(L, class);
    const char *key = NULL;
    td_error err;
    if (!text || td_reference_split(text, id->worker, &key, &err) != TD_OK || !td_key_is_id(key) ||
        strlen(key) >= sizeof id->key)
        td_lua_fail(L, TD_INVALID, "'%.100s' is not a %s's id", text ? text : "", class->name);
    snprintf(id->key, sizeof id->key, "%s", key);
    return id;
}

static const td_lua_id *id_test(lua_State *L, int index)
{
    const td_lua_id *id = td_lua_object_test(L, index, &td_lua_node_class);
    return id ? id : td_lua_object_test(L, index, &td_lua_hook_class);
}

static int id_text(lua_State *L)
{
    const td_lua_id *id = id_test(L, 1);
    if (!id)
        td_lua_fail_type(L, 1, "the object", "a node or a hook");
    lua_pushfstring(L, "%s:%s", id->worker, id->key);
    return 1;
}

static int id_equals(lua_State *L)
{
    const td_lua_id *a = id_test(L, 1), *b = id_test(L, 2);
    lua_pushboolean(L, a && b && strcmp(a->key, b->key) == 0 && strcmp(a->worker, b->worker) == 0);
    return 1;
}

const luaL_Reg td_lua_id_metamethods[] = {
    {"__tostring", id_text}, {"__eq", id_equals}, {NULL, NULL}};

Td__Handle *td_lua_target(lua_State *L, int index, td_message *message)
{
    const td_lua_id *node = td_lua_object_test(L, index, &td_lua_node_class);
    if (!node)
        return td_lua_handle(L, index, "the target");
    Td__Handle *handle = TD_MESSAGE_PART(message, Td__Handle, td__handle);
    handle->worker = td_message_text(message, node->worker);
    handle->key = td_message_text(message, node->key);
    return handle;
}

/* The node keeps what it was reached from, at index 1, and that keeps the graph. */
static void push_node(lua_State *L, const char *text)
{
    td_lua_push_id(L, &td_lua_node_class, text);
    if (td_lua_object_test(L, 1, &td_lua_node_class))
        lua_getiuservalue(L, 1, 1);
    else
        lua_pushvalue(L, 1);
    lua_setiuservalue(L, -2, 1);
}

/* ---- Looking */

static int info(lua_State *L)
{
    td_lua_require_context(L, "a node");
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_DESCRIBE_NODES);
    Td__DescribeNodes *body = message->envelope->describe_nodes;
    body->nodes = td_message_pointers(message, 1);
    body->nodes[0] = td_lua_target(L, 1, message);
    body->n_nodes = body->limit = 1;
    return td_lua_request(L, body->nodes[0]->worker, &td_lua_values_reply);
}

/* The stack has the object and its description. */
static int push_field(lua_State *L, int code, lua_KContext index)
{
    static const char *const keys[] = {"name", "sequence_nr",    "metadata", "requires_grad",
                                       "id",   "next_functions", "partners"};
    luaL_checktype(L, 2, LUA_TTABLE);
    lua_getfield(L, 2, keys[index]);
    bool pairs = strcmp(keys[index], "next_functions") == 0;
    if (strcmp(keys[index], "id") == 0)
        push_node(L, lua_tostring(L, 3));
    if (!pairs && strcmp(keys[index], "partners") != 0)
        return 1;
    luaL_checktype(L, 3, LUA_TTABLE);
    for (lua_Integer i = 1; lua_rawgeti(L, 3, i) != LUA_TNIL; i++, lua_settop(L, 3)) {
        if (pairs)
            lua_getfield(L, 4, "node");
        push_node(L, lua_tostring(L, -1));
        if (pairs)
            lua_setfield(L, 4, "node");
        else
            lua_rawseti(L, 3, i);
    }
    lua_settop(L, 3);
    return 1;
}

#define FIELD_METHOD(name, index)                \
    static int name(lua_State *L)                \
    {                                            \
        lua_settop(L, 1);                        \
        lua_pushcfunction(L, info);              \
        lua_pushvalue(L, 1);                     \
        lua_callk(L, 1, 1, (index), push_field); \
        return push_field(L, LUA_OK, (index));   \
    }

FIELD_METHOD(get_name, 0)
FIELD_METHOD(get_sequence_nr, 1)
FIELD_METHOD(get_metadata, 2)
FIELD_METHOD(get_requires_grad, 3)
FIELD_METHOD(node_of, 4)
FIELD_METHOD(get_next_functions, 5)
FIELD_METHOD(get_partners, 6)

/* td.node(tensor, reference or id) */
static int node(lua_State *L)
{
    if (lua_type(L, 1) != LUA_TSTRING)
        return node_of(L);
    push_node(L, td_lua_check_text(L, 1, "the id"));
    return 1;
}

/* As in PyTorch, it is nil for a leaf. */
static int grad_fn(lua_State *L)
{
    const td_lua_tensor *x = td_lua_check_tensor(L, 1, "the object of grad_fn");
    td_node *found = x->leaf ? NULL : td_lua_tensor_edge(L, x, td_lua_context(L)).node;
    td_store *store = td_lua_store(L);
    if (found)
        push_node(L, lua_pushfstring(L, "%s:%s", store->name,
                                     td_node_info_of(td_lua_engine(L), found)->id));
    else
        lua_pushnil(L);
    return 1;
}

/* ---- Changing */

static td_message *begin_change(lua_State *L)
{
    td_lua_require_context(L, "a node");
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_SET_NODE);
    message->envelope->set_node->node = td_lua_target(L, 1, message);
    return message;
}

static int set_sequence_nr(lua_State *L)
{
    int whole = 0;
    lua_Integer number = lua_tointegerx(L, 2, &whole);
    if (!whole || lua_type(L, 2) != LUA_TNUMBER)
        td_lua_fail(L, TD_INVALID, "the sequence number must be a whole number");
    td_message *message = begin_change(L);
    message->envelope->set_node->order_case = TD__SET_NODE__ORDER_SEQUENCE_NR;
    message->envelope->set_node->sequence_nr = number;
    return td_lua_request(L, message->envelope->set_node->node->worker, &td_lua_done_reply);
}

/* node:set_metadata(key, value), where nil removes the key */
static int set_metadata(lua_State *L)
{
    const char *key = td_lua_check_text(L, 2, "the key");
    lua_settop(L, 3);
    td_message *message = begin_change(L);
    td_bundle *change = td_lua_scratch(L);
    td_lua_read(L, 3, 3, TD_LUA_VALUES, NULL, change);
    change->value.items[0].key = td_strdup(key);
    td_lua_add_values(L, change, &message->envelope->set_node->metadata,
                      &message->envelope->set_node->n_metadata);
    return td_lua_request(L, message->envelope->set_node->node->worker, &td_lua_done_reply);
}

static int prioritize(lua_State *L)
{
    td_lua_require_context(L, "prioritize");
    td_message *message = td_lua_message(L, TD__ENVELOPE__BODY_PRIORITIZE);
    message->envelope->prioritize = td_lua_target(L, 1, message);
    return td_lua_request(L, message->envelope->prioritize->worker, &td_lua_values_reply);
}

const td_lua_class td_lua_node_class = {
    .name = "node",
    .size = sizeof(td_lua_id),
    .methods = TD_LUA_FUNCTIONS(
        {"info", info}, {"name", get_name}, {"requires_grad", get_requires_grad},
        {"next_functions", get_next_functions}, {"partners", get_partners},
        {"sequence_nr", get_sequence_nr}, {"set_sequence_nr", set_sequence_nr},
        {"metadata", get_metadata}, {"set_metadata", set_metadata},
        {"register_prehook", td_lua_register_prehook}, {"register_hook", td_lua_register_posthook}),
    .metamethods = td_lua_id_metamethods,
};

const td_lua_module td_lua_module_nodes = {
    .functions = TD_LUA_FUNCTIONS({"node", node}, {"prioritize", prioritize}),
    .tensor_properties = TD_LUA_FUNCTIONS({"grad_fn", grad_fn}),
};
