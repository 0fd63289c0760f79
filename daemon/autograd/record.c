#include "daemon/autograd/record.h"

static td_status derive(const td_node *node, td_tensor *const *gradients, td_tensor **results,
                        td_error *err)
{
    return td_tape_backward(node->data, gradients, results, err);
}

static bool is_small(const td_node *node, int size_factor)
{
    return td_tape_is_small(node->data, size_factor);
}

static void free_tape(td_node *node)
{
    if (node->data)
        td_tape_free(TD_TAKE(node->data));
}

static const td_node_kind saving_kind = {
    .derive = derive,
    .is_small = is_small,
    .release = free_tape,
    .free = free_tape,
};

/* As in PyTorch, a node that saved no tensor can run any number of times. */
static const td_node_kind reusable_kind = {
    .derive = derive,
    .is_small = is_small,
    .free = free_tape,
};

td_status td_record_tape(td_node_options options, td_tape *tape, td_node **node, td_error *err)
{
    options.kind = td_tape_holds_tensors(tape) ? &saving_kind : &reusable_kind;
    if (td_node_new(&options, node, err) != TD_OK) {
        td_tape_free(tape);
        return err->status;
    }
    (*node)->data = tape;
    return TD_OK;
}

td_status td_record_call(td_graph *graph, const char *op, const td_bundle *arguments, td_tape *tape,
                         td_bundle *results, td_error *err)
{
    if (!tape)
        return TD_OK;
    td_node_options options = {
        .graph = graph,
        .name = op,
        .scope = arguments->edges[0].node->scope,
        .input_count = results->value.count,
        .next = arguments->edges,
        .next_count = arguments->edge_count,
    };
    TD_AUTO_NODE td_node *node = NULL;
    if (td_record_tape(options, tape, &node, err) != TD_OK) {
        td_bundle_detach(results);
        return err->status;
    }
    for (uint32_t i = 0; i < node->input_count; i++) {
        td_value *result = &results->value.items[i];
        node->inputs[i] = td_tensor_type_of(result->tensor);
        if (result->variable)
            result->variable = td_bundle_tensor(results, NULL, (td_edge){node, i}).variable;
    }
    return TD_OK;
}

/* With no node, it only counts. */
static void attach(td_bundle *results, td_value *value, td_node *node, uint32_t *count)
{
    if (td_value_has_items(value)) {
        for (size_t i = 0; i < value->count; i++)
            attach(results, &value->items[i], node, count);
    } else if (value->kind == TD_VALUE_TENSOR && td_dtype_is_floating(value->tensor->dtype)) {
        if (node) {
            node->inputs[*count] = td_tensor_type_of(value->tensor);
            value->variable = td_bundle_tensor(results, NULL, (td_edge){node, *count}).variable;
        }
        ++*count;
    }
}

td_status td_record_function(td_node_options options, td_bundle *results, td_node **node,
                             td_error *err)
{
    uint32_t count = 0;
    attach(results, &results->value, NULL, &count);
    options.input_count = count;
    TD_TRY(td_node_new(&options, node, err));
    td_bundle_detach(results);
    count = 0;
    attach(results, &results->value, *node, &count);
    return TD_OK;
}
