#include "client/model/import/nodes.h"

#include <string.h>

#include "client/model/import/numbers.h"
#include "client/model/import/operators.h"
#include "client/model/import/refusals.h"
#include "common/memory.h"

#define HIGHER_ORDER "torch.ops.higher_order."

/* The length of a field, within which brackets may hold commas. */
static size_t field_length(const char *at)
{
    size_t length = 0;
    for (int depth = 0; at[length] && (at[length] != ',' || depth > 0); length++)
        depth += (strchr("([", at[length]) != NULL) - (strchr(")]", at[length]) != NULL);
    return length;
}

/* A stack is "KEY,PATH,CLASS;..." with the innermost module last. Nodes that the exporter added
 * have a placeholder in all three fields, and stay in the module before them. */
static void enter_module(td_importer *im, const td_json_item *node)
{
    const char *stack = td_json_text(td_json_member(node, "metadata"), "nn_module_stack");
    const char *last = strrchr(stack, ';');
    const char *at = last ? last + 1 : stack;
    at += field_length(at);
    if (*at++ != ',' || strstr(at, "_empty_nn_module_stack") == at)
        return;
    const char *path = td_import_text(im, "%.*s", (int)TD_MIN(field_length(at), 1024), at);
    uint32_t **number = (uint32_t **)td_name_slot(im, &im->modules, path);
    Td__Program *program = im->model->program;
    if (!*number) {
        *number = TD_POOL_NEW(&im->pool, uint32_t);
        **number = *path ? (uint32_t)program->n_modules : 0;
        if (*path)
            TD_MODEL_ADD(im->model, program, modules, td_pool_text(&im->model->pool, path));
    }
    im->region.module = **number;
}

/* The arguments of a higher-order op: some settings, its subgraphs, and then their inputs. */
typedef struct higher_order_call {
    td_term settings[4];
    const td_json_item *graphs[2];
    td_variable **inputs;
    size_t input_count;
} higher_order_call;

static higher_order_call read_call(td_graph_names *names, const td_json_item *node,
                                   size_t setting_count, size_t graph_count)
{
    td_importer *im = names->im;
    higher_order_call call = {0};
    td_term rest = td_term_list(im, td_json_count(td_json_member(node, "inputs")));
    size_t place = 0, count = 0;
    TD_JSON_EACH(input, rest.count ? td_json_member(node, "inputs") : NULL)
    {
        const td_json_item *argument = td_json_member(input, "arg");
        if (place < setting_count)
            call.settings[place] = td_graph_argument_read(names, argument);
        else if (place < setting_count + graph_count)
            call.graphs[place - setting_count] =
                td_json_member(td_json_member(argument, "as_graph"), "graph");
        else
            rest.items[count++] = td_graph_argument_read(names, argument);
        place++;
    }
    if (!call.graphs[0] || !call.graphs[graph_count - 1])
        td_import_fail(im, TD_INVALID, "%s lacks a subgraph", td_json_text(node, "target"));
    rest.count = count;
    if (count == 1 && rest.items[0].kind == TD_TERM_LIST)
        rest = rest.items[0];
    call.inputs = TD_POOL_ARRAY(&im->pool, td_variable *, rest.count);
    for (const td_term *term = rest.items; term < rest.items + rest.count; term++)
        call.inputs[call.input_count++] =
            term->variable ? term->variable : td_variable_new(im, *term, NULL, (td_model_value){0});
    return call;
}

/* Gives `count` variables, or NULL after a failure. */
static td_variable **import_subgraph(td_importer *im, const td_json_item *graph,
                                     td_variable **inputs, size_t input_count, size_t count)
{
    TD_CLEANUP(td_graph_names_clear) td_graph_names names = td_graph_names_of(im, graph);
    size_t found;
    const td_graph_argument *parameters =
        td_graph_arguments(im, td_json_member(graph, "inputs"), &found);
    if (found != input_count)
        td_import_fail(im, TD_INVALID, "a subgraph takes %zu inputs, not %zu", found, input_count);
    for (size_t i = 0; i < found && im->status == TD_OK; i++)
        td_graph_alias(&names, parameters[i].name, inputs[i]);
    td_variable **outputs = td_import_nodes(&names, graph, &found);
    if (found < count)
        td_import_fail(im, TD_INVALID, "a subgraph gives %zu outputs, not %zu", found, count);
    return im->status == TD_OK ? outputs : NULL;
}

static void import_region(td_graph_names *names, const td_json_item *node, bool is_autocast,
                          const td_graph_argument *outputs, size_t count)
{
    td_importer *im = names->im;
    td_import_region outside = im->region;
    higher_order_call call = read_call(names, node, is_autocast ? 4 : 1, 1);
    td_refusal_list(im, td_json_text(node, "target"));
    if (!is_autocast)
        im->region.no_grad = !td_term_is_true(call.settings[0]);
    else if (td_terms_equal(call.settings[0], TD_TEXT_TERM("cuda")))
        im->region.cuda_autocast = td_term_is_true(call.settings[2]);
    else
        im->region.cpu_autocast = td_term_is_true(call.settings[2]);
    size_t named = count == 1 && !outputs[0].name ? 0 : count;
    td_variable **results =
        import_subgraph(im, call.graphs[0], call.inputs, call.input_count, named);
    for (size_t i = 0; results && i < named; i++)
        td_graph_alias(names, outputs[i].name, results[i]);
    outside.module = im->region.module;
    im->region = outside;
}

/* The branch gets variables of its own, since what it computes may not exist afterwards. */
static td_term import_branch(td_importer *im, const higher_order_call *call, size_t branch,
                             td_term condition, size_t count)
{
    td_variable **inputs = TD_POOL_ARRAY(&im->pool, td_variable *, call->input_count);
    for (size_t i = 0; i < call->input_count; i++) {
        const td_variable *outer = call->inputs[i];
        inputs[i] = td_variable_new(im, outer->term, outer->meta, outer->shape);
    }
    td_import_region outside = im->region;
    im->region.condition = condition.kind == TD_TERM_VALUE ? condition.value : outside.condition;
    td_variable **outputs =
        import_subgraph(im, call->graphs[branch], inputs, call->input_count, count);
    td_term results = td_term_list(im, count);
    for (size_t i = 0; outputs && i < results.count; i++)
        results.items[i] = td_variable_read(im, outputs[i]);
    im->region = outside;
    for (size_t i = 0; i < call->input_count; i++) {
        if (inputs[i]->writes)
            td_import_refuse(im, "a branch that writes to its input");
    }
    td_refusal_list(im, "higher_order.cond");
    return results;
}

static void import_cond(td_graph_names *names, const td_json_item *node,
                        const td_graph_argument *outputs, size_t count)
{
    td_importer *im = names->im;
    higher_order_call call = read_call(names, node, 1, 2);
    td_term yes = call.settings[0];
    yes = td_aten_compose(im, td_term_shape(im, yes) ? "item(a) != 0" : "a != 0", TD_TERMS(yes));
    td_term no = td_aten_compose(im, "not a", TD_TERMS(yes));
    td_refusal_list(im, "higher_order.cond");
    bool fixed = yes.kind != TD_TERM_VALUE;
    td_term first = import_branch(im, &call, fixed && !td_term_is_true(yes), yes, count);
    td_term second = fixed ? first : import_branch(im, &call, 1, no, count);
    for (size_t i = 0; i < count && im->status == TD_OK; i++)
        td_graph_define(
            names, outputs[i].name,
            fixed ? first.items[i]
                  : td_emit(im, "$choose", TD_TERMS(yes, first.items[i], second.items[i]), 1));
}

static void import_node(td_graph_names *names, const td_json_item *node)
{
    td_importer *im = names->im;
    const char *target = td_json_text(node, "target");
    size_t count;
    const td_graph_argument *outputs =
        td_graph_arguments(im, td_json_member(node, "outputs"), &count);
    if (!*target || !td_json_is(td_json_member(node, "inputs"), TD_JSON_LIST))
        td_import_fail(im, TD_INVALID, "a node has no target, or no list of inputs");
    if (!td_import_spend(im, 4))
        return;
    enter_module(im, node);
    if (strcmp(target, HIGHER_ORDER "wrap_with_set_grad_enabled") == 0)
        import_region(names, node, false, outputs, count);
    else if (strcmp(target, HIGHER_ORDER "wrap_with_autocast") == 0)
        import_region(names, node, true, outputs, count);
    else if (strcmp(target, HIGHER_ORDER "cond") == 0)
        import_cond(names, node, outputs, count);
    else
        td_import_operator(names, node, outputs, count);
    td_refusal_list(im, target);
}

td_variable **td_import_nodes(td_graph_names *names, const td_json_item *graph, size_t *count)
{
    td_importer *im = names->im;
    const td_json_item *nodes = td_json_member(graph, "nodes");
    if (!td_json_is(nodes, TD_JSON_LIST))
        td_import_fail(im, TD_INVALID, "a graph has no list of nodes");
    for (const td_json_item *node = td_json_first(nodes); node && im->status == TD_OK;
         node = node->next)
        import_node(names, node);
    const td_graph_argument *outputs =
        td_graph_arguments(im, td_json_member(graph, "outputs"), count);
    td_variable **variables = TD_POOL_ARRAY(&im->pool, td_variable *, *count);
    for (size_t i = 0; i < *count; i++)
        variables[i] = td_graph_variable(names, outputs[i]);
    return variables;
}
