/* td.checkpoint, td.list_tags and td.remove_tag. The script's worker coordinates the others. */
#include "daemon/functions/lua/api.h"

static int decode_items(lua_State *L, td_lua_future *future)
{
    td_lua_values_reply.decode(L, future);
    lua_getfield(L, -1, "items");
    lua_remove(L, -2);
    return 1;
}

static const td_lua_reply items_reply = {TD__ENVELOPE__BODY_VALUES, decode_items};

static int ask(lua_State *L, Td__Envelope__BodyCase body, const td_lua_reply *reply)
{
    const char *tag = lua_isnoneornil(L, 1) ? NULL : td_lua_check_text(L, 1, "the tag");
    if (tag && !*tag)
        td_lua_fail(L, TD_INVALID, "a tag cannot be empty");
    td_message *message = td_lua_message(L, body);
    ((Td__Tag *)td_message_body(message))->name = td_message_text(message, tag ? tag : "");
    return td_lua_request(L, td_lua_store(L)->name, reply);
}

static int checkpoint(lua_State *L)
{
    return ask(L, TD__ENVELOPE__BODY_CHECKPOINT, &items_reply);
}

static int list_tags(lua_State *L)
{
    return ask(L, TD__ENVELOPE__BODY_LIST_TAGS, &items_reply);
}

static int remove_tag(lua_State *L)
{
    return ask(L, TD__ENVELOPE__BODY_REMOVE_TAG, &td_lua_done_reply);
}

const td_lua_module td_lua_module_checkpoints = {
    .functions = TD_LUA_FUNCTIONS({"checkpoint", checkpoint}, {"list_tags", list_tags},
                                  {"remove_tag", remove_tag}),
};
