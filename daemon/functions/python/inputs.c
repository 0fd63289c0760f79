#include "daemon/functions/python/inputs.h"

#include <utlist.h>

#include "daemon/functions/python/codec.h"
#include "daemon/store/context.h"
#include "daemon/store/gradient.h"
#include "daemon/store/refs.h"

struct td_inputs {
    uint64_t number;
    td_cell *cell; /* with edges and no value; closing the context frees the edges */
    UT_hash_handle hh;
};

/* Returns its variable. */
static size_t add_edge(td_bundle *bundle, td_edge edge)
{
    TD_RESERVE(bundle->edges, bundle->edge_capacity, bundle->edge_count + 1);
    td_node_ref(edge.node);
    bundle->edges[bundle->edge_count++] = edge;
    return bundle->edge_count;
}

void td_inputs_hold(td_inputs **table, uint64_t number, td_context *context,
                    const td_bundle *arguments, size_t count)
{
    if (!count || !td_context_scope(context))
        return;
    td_inputs *inputs = TD_NEW(td_inputs);
    *inputs = (td_inputs){number, td_cell_new()};
    for (size_t i = 0; i < count; i++)
        add_edge(&inputs->cell->content, arguments->edges[i]);
    inputs->cell->recorded_in = context;
    DL_APPEND(context->recorded, inputs->cell);
    HASH_ADD(hh, *table, number, sizeof number, inputs);
}

static td_inputs *find(td_inputs *table, const td_value *number)
{
    td_inputs *inputs = NULL;
    if (number->kind == TD_VALUE_INT)
        HASH_FIND(hh, table, &number->integer, sizeof number->integer, inputs);
    return inputs;
}

static void free_inputs(td_inputs *inputs)
{
    td_cell_unref(inputs->cell);
    free(inputs);
}

void td_inputs_release(td_inputs **table, const td_value *numbers)
{
    for (size_t i = 0; *table && i < numbers->count; i++) {
        td_inputs *inputs = find(*table, &numbers->items[i]);
        if (inputs) {
            HASH_DEL(*table, inputs);
            free_inputs(inputs);
        }
    }
}

void td_inputs_clear(td_inputs **table)
{
    TD_HASH_DRAIN(inputs, *table)
        free_inputs(inputs);
}

/* The edge is borrowed, and stays as it is if the context has none. */
static td_status find_edge(td_inputs *table, td_context *context, const td_value *link,
                           td_edge *edge, td_error *err)
{
    if (link->kind == TD_VALUE_STRING) {
        const td_holder *holder = td_refs_find(context->store, link->string);
        bool is_leaf = holder && holder->cell->leaf && td_context_scope(context);
        return is_leaf ? td_gradient_edge(context, holder->cell, edge, err) : TD_OK;
    }
    TD_TRY(td_python_expect(link, "ii", err));
    const td_inputs *inputs = find(table, &link->items[0]);
    uint64_t index = (uint64_t)link->items[1].integer - 1;
    if (inputs && inputs->cell->recorded_in == context && index < inputs->cell->content.edge_count)
        *edge = inputs->cell->content.edges[index];
    if (edge->node || !context->is_one_call)
        return TD_OK;
    /* The earlier call had a context of its own, but its arguments are leaves, and so in all. */
    bool is_held = inputs && index < inputs->cell->content.edge_count;
    td_cell *leaf = is_held ? td_node_leaf(inputs->cell->content.edges[index].node) : NULL;
    if (leaf && leaf->holders && td_context_scope(context))
        return td_gradient_edge(context, leaf, edge, err);
    return td_fail(err, TD_UNSUPPORTED,
                   "its result depends on a tensor that was kept from a call whose graph is gone; "
                   "detach() what is kept, as in truncated backpropagation through time, or hold "
                   "on to that call's result");
}

td_status td_inputs_link(td_inputs *table, td_context *context, const td_value *links,
                         td_bundle *arguments, td_value *variables, td_error *err)
{
    td_value_clear(variables);
    *variables = TD_EMPTY_LIST;
    for (size_t i = 0; i < links->count; i++) {
        td_edge edge = {0};
        TD_TRY(find_edge(table, context, &links->items[i], &edge, err));
        td_python_add(variables, NULL, td_tree_integer(edge.node ? add_edge(arguments, edge) : 0));
    }
    return TD_OK;
}
