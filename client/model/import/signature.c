#include "client/model/import/signature.h"

#include <string.h>

#include "client/model/import/constraints.h"
#include "client/model/import/guards.h"
#include "client/model/import/nodes.h"
#include "client/model/import/refusals.h"
#include "client/model/import/sizes.h"
#include "client/model/import/trees.h"
#include "client/model/import/twins.h"
#include "common/memory.h"

typedef struct export_reader {
    td_importer *im;
    const td_archive *archive;
    size_t number;
    const td_json_item *graph, *specs, *call, *named_tuples;
    td_graph_names names;
    td_variable **weights; /* NULL for one that this graph does not have */
    td_exported_input *inputs;
    size_t input_count;
    td_term leaves; /* the inputs and the constants among them */
} export_reader;

/* The weight that a spec of an input or an output names, or NULL. */
static td_variable **weight_of(export_reader *r, const td_json_item *spec)
{
    static const char *const keys[] = {"parameter_name", "buffer_name", "tensor_constant_name"};
    for (size_t i = 0; i < TD_COUNT(keys); i++) {
        const char *name = td_json_text(spec, keys[i]);
        uint32_t weight;
        if (*name && td_archive_find(r->archive, r->number, name, &weight))
            return &r->weights[weight];
        if (*name)
            td_import_fail(r->im, TD_INVALID, "the archive has no weight %s", name);
    }
    return NULL;
}

static void define_weight(export_reader *r, td_variable **weight, const char *name)
{
    size_t index = (size_t)(weight - r->weights);
    r->im->has_gradient[index + 1] = r->im->model->program->weights[index]->trainable;
    if (*weight)
        td_graph_alias(&r->names, name, *weight);
    else
        *weight = td_graph_define(&r->names, name, TD_VALUE_TERM((uint32_t)index + 1));
    (*weight)->is_weight = true;
    if (!(*weight)->meta)
        td_import_fail(r->im, TD_INVALID, "weight %s is not a tensor", name ? name : "");
}

static const char *number_type(const td_json_item *size)
{
    const td_json_item *hint =
        td_json_case(td_json_member(td_json_member(size, "as_expr"), "hint"));
    return td_json_is(hint, TD_JSON_REAL)   ? "float"
           : td_json_is(hint, TD_JSON_BOOL) ? "truth"
                                            : "int";
}

static td_term define_input(export_reader *r, const char *name)
{
    td_importer *im = r->im;
    bool is_tensor;
    const td_json_item *meta = td_graph_meta(&r->names, name, &is_tensor);
    if (!meta)
        td_import_fail(im, TD_INVALID, "nothing describes the input %s", name);
    if (td_exported_is_complex(meta))
        td_import_refuse(im, "complex numbers");
    td_constraints_number_symbols(im, meta);
    td_term term = td_import_new_value(im);
    im->has_gradient[term.value] = true;
    term.variable = td_graph_define(&r->names, name, term);
    r->inputs[r->input_count++] = (td_exported_input){name, term, meta};

    Td__Input *input = TD_MODEL_NEW(im->model, Td__Input, td__input);
    input->value = term.value;
    input->dtype =
        td_pool_text(&im->model->pool,
                     is_tensor ? td_dtype_name(term.variable->shape.dtype) : number_type(meta));
    input->rank = (uint32_t)term.variable->shape.rank;
    TD_MODEL_ADD(im->model, im->graph->graph, inputs, input);
    return term;
}

static void define_inputs(export_reader *r)
{
    td_importer *im = r->im;
    size_t count;
    const td_graph_argument *given =
        td_graph_arguments(im, td_json_member(r->graph, "inputs"), &count);
    const td_json_item *specs = td_json_member(r->specs, "input_specs"),
                       *spec = td_json_first(specs);
    if (td_json_count(specs) != count)
        td_import_fail(im, TD_INVALID, "its signature does not have all of its inputs");
    r->inputs = TD_POOL_ARRAY(&im->pool, td_exported_input, count);
    r->leaves = (td_term){.kind = TD_TERM_LIST, .items = TD_POOL_ARRAY(&im->pool, td_term, count)};
    for (size_t i = 0; i < count && im->status == TD_OK; i++, spec = spec->next) {
        const td_json_item *kind = td_json_case(spec);
        const char *name = given[i].name;
        td_variable **weight = weight_of(r, kind);
        if (weight) {
            define_weight(r, weight, name);
        } else if (kind && td_word_is_among(kind->key, "user_input constant_input")) {
            r->leaves.items[r->leaves.count++] = name ? define_input(r, name) : given[i].constant;
        } else {
            td_import_refuse(im, "it is a %s", kind ? kind->key : "kind that is unknown");
            td_graph_define(&r->names, name, td_import_new_value(im));
        }
        td_refusal_list(im, td_import_text(im, "input %s", name ? name : "without a name"));
    }
}

/* Names each input by its place, such as d['p'][0]. The inputs are in the order of the leaves. */
static void name_inputs(export_reader *r, td_term tree, const char *path, size_t *named)
{
    if (tree.kind == TD_TERM_VALUE) {
        r->inputs[*named].name = path;
        r->im->graph->graph->inputs[(*named)++]->name = td_pool_text(&r->im->model->pool, path);
    }
    for (size_t i = 0; i < tree.count && td_import_spend(r->im, 8); i++)
        name_inputs(r, tree.items[i],
                    tree.kind == TD_TERM_MAP
                        ? td_import_text(r->im, "%s['%s']", path, tree.items[i].key)
                        : td_import_text(r->im, "%s[%zu]", path, i),
                    named);
}

/* The export's tree is a pair: the arguments by position, and those by keyword. */
static td_term read_parameters(export_reader *r)
{
    td_importer *im = r->im;
    td_term tree = td_tree_build(im, td_json_text(r->call, "in_spec"), r->named_tuples, r->leaves);
    if (tree.count != 2 || tree.items[0].kind != TD_TERM_LIST ||
        tree.items[1].kind != TD_TERM_MAP) {
        td_import_fail(im, TD_INVALID, "its inputs are not arguments and keywords");
        return TD_NO_TERM;
    }
    td_term placed = tree.items[0], keyed = tree.items[1];
    td_term parameters = td_term_list(im, placed.count + keyed.count);
    const td_json_item *name = td_json_first(td_json_member(r->call, "forward_arg_names"));
    size_t named = 0;
    for (size_t i = 0; i < parameters.count; i++, name = name ? name->next : NULL) {
        td_term *parameter = &parameters.items[i];
        *parameter = i < placed.count ? placed.items[i] : keyed.items[i - placed.count];
        if (i < placed.count)
            parameter->key =
                td_json_is(name, TD_JSON_TEXT) ? name->text : td_import_text(im, "args_%zu", i);
        name_inputs(r, *parameter, parameter->key, &named);
    }
    Td__Graph *graph = im->graph->graph;
    td_import_operands(im, parameters.items, parameters.count, &graph->parameters,
                       &graph->n_parameters);
    td_refusal_list(im, "the inputs");
    return parameters;
}

/* The results and updates may not be weights themselves. */
static td_term final_term(export_reader *r, td_variable *variable)
{
    td_term term = td_variable_read(r->im, variable);
    if (term.kind == TD_TERM_VALUE && term.value <= r->im->model->program->n_weights) {
        term = td_emit(r->im, "$same", TD_TERMS(term), 1);
        td_term_describe(r->im, term, variable->shape);
    }
    return term;
}

static void add_update(export_reader *r, td_variable **weight, td_term term)
{
    if (term.kind != TD_TERM_VALUE) {
        td_import_refuse(r->im, "a buffer's new value is not a tensor");
        return;
    }
    Td__Update *update = TD_MODEL_NEW(r->im->model, Td__Update, td__update);
    update->weight = (uint32_t)(weight - r->weights) + 1;
    update->value = term.value;
    TD_MODEL_ADD(r->im->model, r->im->stage, updates, update);
}

/* A graph writes to its weights, or, if it was functionalized, gives their new values as outputs.
 */
static td_term read_outputs(export_reader *r, td_variable **outputs, size_t count)
{
    td_importer *im = r->im;
    size_t weight_count = im->model->program->n_weights, given = 0;
    td_variable **updated = TD_POOL_ARRAY(&im->pool, td_variable *, weight_count);
    const td_json_item *specs = td_json_member(r->specs, "output_specs"),
                       *spec = td_json_first(specs);
    if (td_json_count(specs) != count)
        td_import_fail(im, TD_INVALID, "its signature does not have all of its outputs");
    td_term leaves = td_term_list(im, count);
    for (size_t i = 0; i < leaves.count; i++, spec = spec->next) {
        const td_json_item *kind = td_json_case(spec);
        const char *type = kind ? kind->key : "unknown";
        td_variable **weight = weight_of(r, kind);
        if (!weight && td_exported_is_complex(outputs[i]->meta))
            td_import_refuse(im, "complex numbers");
        if (td_word_is_among(type, "user_output loss_output"))
            leaves.items[given++] = final_term(r, outputs[i]);
        else if (weight && td_word_is_among(type, "buffer_mutation parameter_mutation"))
            updated[weight - r->weights] = outputs[i];
        else if (strcmp(type, "user_input_mutation") != 0)
            td_import_refuse(im, "an output of the kind %s", type);
    }
    for (size_t i = 0; i < weight_count; i++) {
        td_variable *weight = r->weights[i], *value = updated[i];
        if (!value && weight)
            value = weight->assigned ? weight->assigned : weight->writes ? weight : NULL;
        if (value)
            add_update(r, &r->weights[i], final_term(r, value));
    }
    leaves.count = given;
    return leaves;
}

static void give_results(export_reader *r, td_term leaves)
{
    td_importer *im = r->im;
    td_term tree = td_tree_build(im, td_json_text(r->call, "out_spec"), r->named_tuples, leaves);
    bool several = tree.kind == TD_TERM_LIST;
    for (size_t i = 0; several && i < tree.count; i++)
        tree.items[i].key = NULL;
    Td__Graph *graph = im->graph->graph;
    td_import_operands(im, several ? tree.items : &tree, several ? tree.count : 1, &graph->results,
                       &graph->n_results);
    td_refusal_list(im, "the results");
}

static void warn_of_written_inputs(const export_reader *r)
{
    for (size_t i = 0; i < r->input_count && r->number == 0 && r->im->status == TD_OK; i++) {
        if (r->inputs[i].term.variable->writes) {
            td_model_warn(r->im->model,
                          "the model writes to its input %s, but the caller's tensor will stay as "
                          "it is; return the new value, or keep it in a buffer",
                          r->inputs[i].name);
            return;
        }
    }
}

void td_import_export(td_importer *im, const td_json_item *export, const td_archive *archive,
                      size_t number)
{
    const td_json_item *module = td_json_member(export, "graph_module");
    export_reader r = {
        .im = im,
        .archive = archive,
        .number = number,
        .graph = td_json_member(module, "graph"),
        .specs = td_json_member(module, "signature"),
        .call =
            td_json_member(td_json_first(td_json_member(module, "module_call_graph")), "signature"),
        .named_tuples = td_json_member(module, "treespec_namedtuple_fields"),
        .weights = TD_POOL_ARRAY(&im->pool, td_variable *, im->model->program->n_weights),
    };
    r.names = td_graph_names_of(im, r.graph);
    define_inputs(&r);
    td_term parameters = read_parameters(&r);
    td_constraints_require_sizes(im, td_json_member(export, "range_constraints"), r.inputs,
                                 r.input_count);
    td_guards_require(im, td_json_member(export, "guards_code"), parameters, r.leaves);
    size_t count;
    td_variable **outputs = td_import_nodes(&r.names, r.graph, &count);
    give_results(&r, read_outputs(&r, outputs, count));
    td_twins_require_equal(im, archive, number, r.inputs, r.input_count);
    warn_of_written_inputs(&r);
    td_graph_names_clear(&r.names);
}
