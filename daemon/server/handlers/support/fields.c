#include "daemon/server/handlers/support/fields.h"

#include <stdio.h>

#include "daemon/store/refs.h"

td_message *td_fields_begin(td_request *request)
{
    td_request_reply(request, TD__ENVELOPE__BODY_VALUES);
    return request->reply;
}

td_status td_fields_end(td_message *reply)
{
    reply->envelope->values->values = reply->values;
    reply->envelope->values->n_values = reply->value_count;
    return TD_OK;
}

static Td__Value *add(td_message *reply, const char *key, Td__Value__KindCase kind)
{
    Td__Value *value = td_message_add_value(reply);
    if (key)
        value->key = (char *)key;
    value->kind_case = kind;
    return value;
}

void td_field_boolean(td_message *reply, const char *key, bool value)
{
    add(reply, key, TD__VALUE__KIND_BOOLEAN)->boolean = value;
}

void td_field_integer(td_message *reply, const char *key, int64_t value)
{
    add(reply, key, TD__VALUE__KIND_INTEGER)->integer = value;
}

void td_field_text(td_message *reply, const char *key, const char *text)
{
    Td__Value *value = add(reply, key, text ? TD__VALUE__KIND_TEXT : TD__VALUE__KIND__NOT_SET);
    if (text)
        value->text = td_message_text(reply, text);
}

void td_field_id(td_message *reply, const char *key, const char *worker, const char *id)
{
    char text[TD_WORKER_SIZE + TD_KEY_SIZE];
    snprintf(text, sizeof text, "%s:%s", worker, id ? id : "");
    td_field_text(reply, key, id ? text : NULL);
}

void td_field_node(td_message *reply, const char *key, td_node *node)
{
    td_field_id(reply, key, reply->rpc->store->name,
                node ? td_node_info_of(((td_worker *)reply->rpc->service.self)->engine, node)->id
                     : NULL);
}

void td_field_leaf(td_message *reply, const char *key, const td_cell *leaf)
{
    td_field_id(reply, key, reply->rpc->store->name,
                leaf && leaf->known_as ? leaf->known_as->key : NULL);
}

Td__Value *td_field_list(td_message *reply, const char *key, size_t count)
{
    Td__Value *value = add(reply, key, TD__VALUE__KIND_LIST);
    value->list = (uint32_t)count;
    return value;
}

void td_field_map(td_message *reply, const char *key, size_t count)
{
    add(reply, key, TD__VALUE__KIND_MAP)->map = (uint32_t)count;
}
