#include "daemon/autograd/bundle.h"

static void free_edges(td_bundle *bundle)
{
    for (size_t i = 0; i < bundle->edge_count; i++)
        td_node_unref(bundle->edges[i].node);
    free(TD_TAKE(bundle->edges));
    bundle->edge_count = bundle->edge_capacity = 0;
}

void td_bundle_clear(td_bundle *bundle)
{
    free_edges(bundle);
    td_value_clear(&bundle->value);
    bundle->copied = 0;
}

static void make_constant(td_value *value)
{
    value->variable = 0;
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        make_constant(&value->items[i]);
}

void td_bundle_detach(td_bundle *bundle)
{
    free_edges(bundle);
    make_constant(&bundle->value);
}

td_value td_bundle_tensor(td_bundle *bundle, td_tensor *tensor, td_edge edge)
{
    td_value value = {.kind = TD_VALUE_TENSOR, .tensor = td_tensor_ref(tensor)};
    if (edge.node) {
        TD_RESERVE(bundle->edges, bundle->edge_capacity, bundle->edge_count + 1);
        bundle->edges[bundle->edge_count++] = (td_edge){td_node_ref(edge.node), edge.input};
        value.variable = (uint32_t)bundle->edge_count;
    }
    return value;
}

td_value td_bundle_copy(td_bundle *bundle, const td_bundle *from, const td_value *part,
                        uint64_t scope)
{
    bundle->copied++;
    if (part->kind == TD_VALUE_TENSOR) {
        td_edge edge = td_bundle_edge(from, part);
        bool in_scope = edge.node && edge.node->scope == scope;
        return td_bundle_tensor(bundle, part->tensor, in_scope ? edge : (td_edge){0});
    }
    if (!td_value_has_items(part)) {
        td_value bare = *part;
        bare.key = NULL;
        return td_value_copy(&bare);
    }
    td_value copy = {.kind = part->kind};
    copy.items = TD_NEW_ARRAY(td_value, part->count);
    copy.count = part->count;
    for (size_t i = 0; i < part->count; i++) {
        copy.items[i] = td_bundle_copy(bundle, from, &part->items[i], scope);
        copy.items[i].key = td_strdup(part->items[i].key);
    }
    return copy;
}

td_edge td_bundle_edge(const td_bundle *bundle, const td_value *tensor)
{
    return tensor->variable ? bundle->edges[tensor->variable - 1] : (td_edge){0};
}
