#include "client/model/import/operators.h"

#include <string.h>

#include "client/model/import/casts.h"
#include "client/model/import/complex.h"
#include "client/model/import/sizes.h"
#include "common/memory.h"

void td_define_refused(td_graph_names *names, const td_graph_argument *outputs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        td_graph_define(names, outputs[i].name, td_import_new_value(names->im));
}

/* ATen's arguments go by name, and those of Python's functions by position. */
static td_term read_arguments(td_graph_names *names, const td_json_item *node)
{
    bool named = strncmp(td_json_text(node, "target"), "torch.ops.", strlen("torch.ops.")) == 0;
    const td_json_item *inputs = td_json_member(node, "inputs");
    td_term args = td_term_list(names->im, td_json_count(inputs));
    const td_json_item *input = td_json_first(inputs);
    for (size_t i = 0; i < args.count; i++, input = input->next) {
        args.items[i] = td_graph_argument_read(names, td_json_member(input, "arg"));
        const char *name = td_json_text(input, "name");
        args.items[i].key = named && *name ? name : NULL;
    }
    return args;
}

/* An instruction that no worker knows stands for a refused node, so that placing it still works. */
static void define_stand_in(td_graph_names *names, const td_json_item *node,
                            const td_graph_argument *outputs, size_t count)
{
    td_importer *im = names->im;
    const char *refusal = TD_TAKE(im->refusal);
    td_term args = read_arguments(names, node);
    td_term made = td_emit(im, "unsupported", args.items, args.count, count);
    im->refusal = refusal;
    if (made.kind == TD_TERM_NONE) {
        td_define_refused(names, outputs, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        td_graph_define(names, outputs[i].name, count == 1 ? made : made.items[i]);
}

static bool has_misstated(const td_term *terms, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if ((terms[i].variable && terms[i].variable->misstated) ||
            has_misstated(terms[i].items, terms[i].count))
            return true;
    }
    return false;
}

/* PyTorch 2.10 states an LSTM's last states with a dimension too many, and so whatever follows from
 * them, until an op is given sizes. */
static bool is_misstated(const td_aten_call *call, const td_variable *result, size_t piece)
{
    if (strcmp(call->op, "lstm") == 0)
        return piece > 0 && result->shape.rank > 3;
    return !td_word_is_among(call->op, "view reshape") && has_misstated(call->args, call->count);
}

/* Of one tensor, einsum gives a view unless it sums: each repeated label takes a dimension away. */
static bool is_einsum_view(const td_importer *im, const td_aten_call *call, size_t result_rank)
{
    td_term equation = call->args[0], tensors = call->args[1];
    if (strcmp(call->op, "einsum") != 0 || equation.kind != TD_TERM_TEXT || tensors.count != 1 ||
        !td_term_shape(im, tensors.items[0]))
        return false;
    size_t repeats = 0;
    for (size_t i = strcspn(equation.text, "-"); i-- > 0;)
        repeats += !strchr(". ", equation.text[i]) && memchr(equation.text, equation.text[i], i);
    return result_rank + repeats == td_term_shape(im, tensors.items[0])->rank;
}

static void define_result(td_graph_names *names, td_aten_call *call, const char *name,
                          td_term result, size_t piece)
{
    td_importer *im = names->im;
    const td_variable *first = call->args[0].variable;
    if (result.variable && result.kind == TD_TERM_VALUE) {
        td_graph_alias(names, name, result.variable);
        return;
    }
    td_variable *variable = td_graph_define(names, name, result);
    variable->misstated = is_misstated(call, variable, piece);
    if (variable->misstated && result.kind == TD_TERM_VALUE)
        names->im->graph->values[result.value].misstated = true;
    if (call->kind == TD_ATEN_RESHAPE
            ? first && td_exported_reshape_is_view(im, first->meta, variable->meta)
            : call->kind >= TD_ATEN_VIEW)
        td_variable_make_view(im, variable, call, piece);
    else if (is_einsum_view(im, call, variable->shape.rank))
        td_variable_make_view(im, variable, td_pool_copy(&im->pool, call, sizeof(*call)), piece);
}

static void define_results(td_graph_names *names, td_aten_call *call, td_term results,
                           const td_graph_argument *outputs)
{
    td_importer *im = names->im;
    bool several = results.kind == TD_TERM_LIST;
    if (call->kind >= TD_ATEN_VIEW)
        call = td_pool_copy(&im->pool, call, sizeof(*call));
    for (size_t i = 0; i < call->result_count; i++) {
        td_term result = several && i < results.count ? results.items[i]
                         : !several && i == 0         ? results
                                                      : TD_NO_TERM;
        if (result.kind != TD_TERM_NONE)
            define_result(names, call, outputs[i].name, result, i);
        else
            td_graph_define(names, outputs[i].name, td_import_new_value(im))->missing =
                td_import_text(im, "a use of result %zu of %s", i + 1, call->op);
    }
}

static void apply_writes(td_importer *im, const td_aten_call *call)
{
    td_import_region region = im->region;
    im->region.no_grad = true;
    for (size_t i = 0; i < call->write_count; i++)
        td_variable_write(im, call->writes[i].variable, call->writes[i].term);
    im->region = region;
}

static void expect_results(td_graph_names *names, td_aten_call *call,
                           const td_graph_argument *outputs, size_t count)
{
    bool is_tensor = false;
    const td_json_item *meta = count ? td_graph_meta(names, outputs[0].name, &is_tensor) : NULL;
    call->result_count = count;
    if (is_tensor) {
        call->result_meta = meta;
        call->result_dtype = td_exported_dtype(names->im, td_json_member(meta, "dtype"));
    }
}

/* Takes `out` from the arguments. PyTorch would resize one of other sizes than the result's. */
static td_variable *take_out(td_importer *im, const td_aten_call *call, td_term args)
{
    for (td_term *arg = args.items; arg < args.items + args.count; arg++) {
        if (!arg->key || strcmp(arg->key, "out") != 0 || !arg->variable)
            continue;
        td_exported_layout had = td_exported_layout_of(im, arg->variable->meta);
        td_exported_layout gets = td_exported_layout_of(im, call->result_meta);
        if (had.rank != gets.rank || memcmp(had.sizes, gets.sizes, sizeof(had.sizes)) != 0)
            td_import_refuse(im, "an out of other sizes than the result");
        arg->key = "";
        return arg->variable;
    }
    return NULL;
}

/* An export turns `self.buffer = x` into a copy at the graph's end, which only its name tells from
 * the model's own. */
static bool is_assignment(const td_variable *self, const char *name)
{
    return self->is_weight && name && strncmp(name, "copy__default", strlen("copy__default")) == 0;
}

void td_import_operator(td_graph_names *names, const td_json_item *node,
                        const td_graph_argument *outputs, size_t count)
{
    td_importer *im = names->im;
    td_aten_call call;
    td_term results = TD_NO_TERM;
    td_variable *out = NULL;
    if (td_aten_find(im, td_json_text(node, "target"), &call)) {
        td_term args = read_arguments(names, node);
        expect_results(names, &call, outputs, count);
        td_complex_prepare(im, &call, args);
        out = call.has_out ? take_out(im, &call, args) : NULL;
        td_aten_bind(im, &call, args.items, args.count);
        td_cast_arguments(im, &call);
        results = td_cast_result(im, &call, td_aten_expand(im, &call));
        apply_writes(im, &call);
    } else {
        td_import_refuse(im, "%s", "");
    }
    bool writes = call.in_place || call.has_out;
    td_variable *self = call.has_out ? out : call.args[0].variable;
    if (writes && (!self || count != 1 || results.kind != TD_TERM_VALUE))
        td_import_refuse(im, "a write to what is not one tensor");
    if (call.rebinds && call.kind != TD_ATEN_DETACH && self && self->is_weight)
        td_import_refuse(im, "a change to the shape or the strides of a weight");
    if (td_import_stopped(im)) {
        define_stand_in(names, node, outputs, count);
    } else if (call.rebinds && call.kind == TD_ATEN_DETACH && self && !self->parent && count == 1) {
        td_variable_detach(im, self, results);
        td_graph_alias(names, outputs[0].name, self);
    } else if (writes && self && is_assignment(self, outputs[0].name)) {
        td_aten_compose(im,
                        "require(numel(a) == numel(b), 'a buffer cannot be assigned a tensor of "
                        "another size')",
                        TD_TERMS(call.args[0], call.args[1]));
        self->assigned = td_graph_define(names, outputs[0].name, results);
    } else if (writes && self) {
        if (results.variable != self)
            td_variable_write(im, self, results);
        td_graph_alias(names, outputs[0].name, self);
    } else {
        define_results(names, &call, results, outputs);
    }
}
