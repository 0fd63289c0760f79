/* DescribeNodes, SetNode and Prioritize. */
#include <inttypes.h>

#include "daemon/autograd/priority.h"
#include "daemon/backward/hook.h"
#include "daemon/rpc/send_recv.h"
#include "daemon/rpc/values.h"
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/fields.h"
#include "daemon/server/handlers/support/target.h"
#include "daemon/store/gradient.h"

/* A page ends once it is this heavy. The largest node then still fits the envelope. */
enum {
    PAGE_WEIGHT = 128 << 10,
    VALUE_WEIGHT = 16,
    MAX_STARTS = 1024,
    MAX_EDGES = 4096, /* that are shown of one node; so are these */
    MAX_INPUTS = 1024,
    MAX_PARTNERS = 1024,
};

typedef struct nodes_request {
    td_request request;
    td_target *targets;
    size_t count;
} nodes_request;

static td_status find(nodes_request *c, Td__Handle *const *handles, size_t count,
                      td_continuation then, td_error *err)
{
    c->targets = TD_NEW_ARRAY(td_target, count);
    c->count = count;
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_target_find(&c->targets[i], &c->request, handles[i], err));
    return td_request_then(&c->request, then);
}

static void clear(void *self)
{
    nodes_request *c = self;
    for (size_t i = 0; i < c->count; i++)
        td_target_clear(&c->targets[i]);
    free(c->targets);
}

/* ---- Describing */

static void write_inputs(td_message *reply, const td_node *node)
{
    size_t count = td_field_list(reply, "inputs", TD_MIN(node->input_count, MAX_INPUTS))->list;
    for (const td_tensor_type *type = node->inputs; count > 0; count--, type++) {
        td_field_map(reply, NULL, 3);
        td_field_text(reply, "dtype", td_dtype_name(type->dtype));
        td_field_list(reply, "shape", (size_t)type->rank);
        for (int d = 0; d < type->rank; d++)
            td_field_integer(reply, NULL, type->shape[d]);
        td_field_text(reply, "device", td_device_text(type->device).text);
    }
}

static void write_links(td_message *reply, const td_node *node)
{
    size_t count =
        td_field_list(reply, "next_functions", TD_MIN(node->next_count, MAX_EDGES))->list;
    for (size_t i = 0; i < count; i++) {
        td_field_map(reply, NULL, 2);
        td_field_node(reply, "node", node->next[i].node);
        td_field_integer(reply, "input_nr", node->next[i].input);
    }
    td_partners partners = td_node_partners(node);
    count = td_field_list(reply, "partners", TD_MIN(partners.count, (size_t)MAX_PARTNERS))->list;
    for (size_t i = 0; i < count; i++)
        td_field_id(reply, NULL, partners.items[i].peer, partners.items[i].message_id);
    bool is_recv = partners.count == 1 && !partners.items[0].enlists;
    td_field_text(reply, "message", is_recv ? partners.items[0].message_id : td_node_message(node));
    td_field_boolean(reply, "truncated",
                     node->input_count > MAX_INPUTS || node->next_count > MAX_EDGES ||
                         partners.count > MAX_PARTNERS);
}

static int64_t count_hooks(const td_hook *hook)
{
    int64_t count = 0;
    for (; hook; hook = hook->next)
        count++;
    return count;
}

static td_status write_node(td_message *reply, const td_node_info *info, td_error *err)
{
    td_node *node = info->node;
    const td_cell *leaf = td_node_leaf(node);
    td_field_map(reply, NULL, 14 + (node->module != NULL));
    td_field_node(reply, "id", node);
    td_field_text(reply, "worker", reply->rpc->store->name);
    td_field_text(reply, "name", td_node_title(node).text);
    td_field_text(reply, "op", td_node_op(node));
    if (node->module)
        td_field_text(reply, "module", node->module);
    td_field_integer(reply, "sequence_nr", (int64_t)TD_MIN(node->sequence, (uint64_t)INT64_MAX));
    td_field_boolean(reply, "requires_grad", true);
    td_field_leaf(reply, "variable", leaf);
    td_field_integer(reply, "hooks", count_hooks(info->hooks) + count_hooks(td_leaf_hooks(leaf)));
    write_inputs(reply, node);
    write_links(reply, node);
    return td_values_write(reply, &(td_bundle){0}, &info->metadata, "metadata", err);
}

/* Breadth first. A node that this walk has had comes again only if it is asked for. */
static td_status write_page(void *self, td_error *err)
{
    nodes_request *c = self;
    td_worker *worker = td_worker_of(&c->request);
    const Td__DescribeNodes *body = c->request.message->envelope->describe_nodes;
    size_t count = c->count, capacity = count;
    TD_AUTO_FREE td_edge *queue = TD_NEW_ARRAY(td_edge, count);
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_target_edge(&c->targets[i], &c->request, &queue[i], err));

    uint64_t walk = body->walk ? body->walk : ++worker->store->serial;
    td_message *reply = td_fields_begin(&c->request);
    size_t left = body->limit ? body->limit : SIZE_MAX, weight = 0;
    for (size_t i = 0; i < count && left > 0; i++) {
        td_node_info *info = td_node_info_of(worker->engine, queue[i].node);
        if (i >= c->count && info->walk == walk)
            continue;
        info->walk = walk;
        TD_TRY(write_node(reply, info, err));
        left--;
        weight += info->weight + strlen(info->node->name);
        if (weight + reply->value_count * VALUE_WEIGHT > PAGE_WEIGHT)
            break;
        size_t edges = TD_MIN(info->node->next_count, MAX_EDGES);
        TD_RESERVE(queue, capacity, count + edges);
        memcpy(queue + count, info->node->next, edges * sizeof *queue);
        count += edges;
    }
    return td_fields_end(reply);
}

static td_status describe(void *self, td_error *err)
{
    nodes_request *c = self;
    const Td__DescribeNodes *body = c->request.message->envelope->describe_nodes;
    if (body->n_nodes > MAX_STARTS)
        return td_fail(err, TD_LIMIT, "%zu nodes are over the limit of %d for one request",
                       body->n_nodes, MAX_STARTS);
    return find(c, body->nodes, body->n_nodes, write_page, err);
}

/* ---- Changing */

static td_status change(void *self, td_error *err)
{
    nodes_request *c = self;
    const td_message *message = c->request.message;
    const Td__SetNode *body = message->envelope->set_node;
    bool renumbers = body->order_case == TD__SET_NODE__ORDER_SEQUENCE_NR;
    if (renumbers && body->sequence_nr < 0)
        return td_fail(err, TD_INVALID, "the sequence number %" PRId64 " is negative",
                       body->sequence_nr);
    td_edge edge = {0};
    TD_TRY(td_target_edge(c->targets, &c->request, &edge, err));
    TD_AUTO_BUNDLE td_bundle changes = {0};
    TD_TRY(td_values_read(&(td_value_source){message, body->metadata, body->n_metadata}, &changes,
                          err));
    if (changes.value.count)
        TD_TRY(td_node_info_annotate(td_node_info_of(td_worker_of(&c->request)->engine, edge.node),
                                     &changes.value, err));
    if (renumbers) /* the highest is a leaf's, as it is shown */
        edge.node->sequence =
            body->sequence_nr == INT64_MAX ? UINT64_MAX : (uint64_t)body->sequence_nr;
    return TD_OK;
}

static td_status set(void *self, td_error *err)
{
    nodes_request *c = self;
    return find(c, &c->request.message->envelope->set_node->node, 1, change, err);
}

static td_status raise_remote_nodes(void *self, td_error *err)
{
    nodes_request *c = self;
    td_edge edge = {0};
    TD_TRY(td_target_edge(c->targets, &c->request, &edge, err));
    td_value count = {TD_VALUE_INT, .integer = (int64_t)td_prioritize_remote(edge.node)};
    return td_request_reply_value(&c->request, count, err);
}

static td_status prioritize(void *self, td_error *err)
{
    nodes_request *c = self;
    return find(c, &c->request.message->envelope->prioritize, 1, raise_remote_nodes, err);
}

#define NODES_HANDLER(label, first)                                           \
    {                                                                         \
        .name = (label), .role = TD_ROLE_CLIENT, .context = TD_NEEDS_CONTEXT, \
        .size = sizeof(nodes_request), .run = (first), .clear = clear         \
    }

const td_handler td_handler_describe_nodes = NODES_HANDLER("graph", describe);
const td_handler td_handler_set_node = NODES_HANDLER("node set", set);
const td_handler td_handler_prioritize = NODES_HANDLER("prioritize", prioritize);
