#include "daemon/dist/backward/crossing.h"

#include <stdio.h>

#include "daemon/dist/backward/backward.h"
#include "daemon/dist/context.h"

typedef struct td_send {
    char message[TD_ID_SIZE];
    td_node *node;
    UT_hash_handle hh;
} send;

static const td_node_kind send_kind = {.title = "SendRpcBackward"};

const char *td_node_message(const td_node *node)
{
    return node->kind == &send_kind ? node->data : td_node_partners(node).message;
}

bool td_message_id_is_valid(const char *message)
{
    return td_key_is_id(message) && strlen(message) < TD_ID_SIZE;
}

char *td_send_add(td_context *context, const char *message, td_node *node)
{
    send *s = TD_NEW(send);
    snprintf(s->message, sizeof s->message, "%s", message);
    s->node = td_node_ref(node);
    HASH_ADD_STR(context->sends, message, s);
    if (node->kind->crosses)
        ((td_partners *)node->data)->message = s->message;
    return s->message;
}

td_status td_crossing_send(td_context *context, td_letter *letter, td_error *err)
{
    uint64_t scope = td_context_scope(context);
    if (!scope || !letter->count)
        return TD_OK;
    TD_AUTO_FREE td_edge *edges = TD_NEW_ARRAY(td_edge, letter->count);
    td_node_options options = {&context->worker->graph, &send_kind, "send", scope, .next = edges};
    for (size_t i = 0; i < letter->count; i++) {
        if (letter->edges[i].node && letter->edges[i].node->scope == scope) {
            edges[options.next_count++] = letter->edges[i];
            letter->envelope->tensors[i]->requires_grad = true;
        }
    }
    if (!options.next_count)
        return TD_OK;

    TD_AUTO_NODE td_node *node = NULL;
    TD_TRY(td_node_new_identity(options, &node, err));
    char message[TD_ID_SIZE];
    td_id_next(&context->worker->ids, message);
    node->data = td_send_add(context, message, node);
    td_letter_autograd(letter)->context = td_letter_text(letter, context->id);
    td_letter_autograd(letter)->message = td_letter_text(letter, message);
    return TD_OK;
}

static void free_recv(td_node *node)
{
    free(node->data);
}

td_status td_recv_new(td_context *context, const td_partner *partner, size_t input_count,
                      td_node **node, td_error *err)
{
    static const td_node_kind kind = {
        .start = td_backward_ship, .free = free_recv, .crosses = true, .title = "RecvRpcBackward"};
    td_node_options options = {&context->worker->graph, &kind, "recv", context->serial,
                               input_count};
    TD_TRY(td_node_new(&options, node, err));
    td_partners *partners = td_allocate(1, sizeof(td_partners) + sizeof(td_partner));
    *partners = (td_partners){(td_partner *)(partners + 1), 1};
    partners->items[0] = *partner;
    (*node)->data = partners;
    return TD_OK;
}

td_status td_crossing_receive(td_context *context, const char *peer, td_letter *letter,
                              td_error *err)
{
    const Td__Envelope *envelope = letter->envelope;
    if (!td_context_scope(context) || !envelope->autograd || !*envelope->autograd->message)
        return TD_OK;
    const char *message = envelope->autograd->message;
    if (!td_message_id_is_valid(message))
        return td_fail(err, TD_INVALID, "%s sent a malformed message id", peer);

    size_t input_count = 0;
    for (size_t i = 0; i < letter->count; i++) {
        if (!envelope->tensors[i]->requires_grad)
            continue;
        if (!td_dtype_is_floating(letter->tensors[i]->dtype))
            return td_fail(err, TD_INVALID, "%s sent a tensor of %s that requires grad", peer,
                           td_dtype_name(letter->tensors[i]->dtype));
        input_count++;
    }
    td_partner partner = {0};
    snprintf(partner.peer, sizeof partner.peer, "%s", peer);
    snprintf(partner.message, sizeof partner.message, "%s", message);
    TD_AUTO_NODE td_node *node = NULL;
    TD_TRY(td_recv_new(context, &partner, input_count, &node, err));
    uint32_t input = 0;
    for (size_t i = 0; i < letter->count; i++) {
        if (envelope->tensors[i]->requires_grad) {
            node->inputs[input] = td_tensor_type_of(letter->tensors[i]);
            letter->edges[i] = (td_edge){td_node_ref(node), input++};
        }
    }
    return TD_OK;
}

td_status td_send_find(const td_context *context, const char *message, td_node **node,
                       td_error *err)
{
    send *s = NULL;
    HASH_FIND_STR(context->sends, message, s);
    if (!s)
        return td_fail(err, TD_NOT_FOUND, "context %s has no such send node", context->id);
    *node = s->node;
    return TD_OK;
}

void td_sends_free(td_context *context)
{
    send *s = context->sends;
    HASH_CLEAR(hh, context->sends);
    while (s) {
        send *following = s->hh.next;
        td_node_unref(s->node);
        free(s);
        s = following;
    }
}
