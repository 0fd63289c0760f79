#include "daemon/functions/program/arguments.h"

#include <string.h>

#include "daemon/functions/program/operands.h"
#include "daemon/store/tree.h"

/* Among the parameters, an input is a tensor without elements, whose variable is its number. */
static td_value stand_in(void *self, const Td__Operand *operand)
{
    return (td_value){TD_VALUE_TENSOR, .variable = operand->value};
}

static td_value view_parameters(const td_graph_plan *graph, td_value **space)
{
    *space = TD_NEW_ARRAY(td_value, graph->wire->n_parameters);
    return td_operands_view(graph->wire->parameters, graph->wire->n_parameters, stand_in, NULL,
                            *space);
}

static const char *name_of(const td_value *parameter)
{
    return parameter->key ? parameter->key : "_";
}

char *td_graph_signature(const td_graph_plan *graph)
{
    TD_AUTO_FREE td_value *space = NULL;
    td_value parameters = view_parameters(graph, &space);
    char *text = NULL;
    FILE *out = td_text_stream(&text, &(size_t){0});
    fputc('(', out);
    for (size_t i = 0; i < TD_MIN(parameters.count, 64U); i++)
        fprintf(out, "%s%.60s", i ? ", " : "", name_of(&parameters.items[i]));
    fputc(')', out);
    fclose(out);
    return text;
}

static bool is_same_constant(const td_value *fixed, const td_value *given)
{
    if (fixed->kind == TD_VALUE_FLOAT && given->kind == TD_VALUE_INT)
        return fixed->real == (double)given->integer;
    if (fixed->kind != given->kind)
        return false;
    return fixed->kind == TD_VALUE_BOOL     ? fixed->boolean == given->boolean
           : fixed->kind == TD_VALUE_INT    ? fixed->integer == given->integer
           : fixed->kind == TD_VALUE_FLOAT  ? fixed->real == given->real
           : fixed->kind == TD_VALUE_STRING ? strcmp(fixed->string, given->string) == 0
                                            : true;
}

typedef struct matching {
    const td_graph_plan *graph;
    const td_value **given;
    const char *parameter; /* for messages */
} matching;

/* `value` is NULL for what was left out, which only a constant may be. */
// NOLINTNEXTLINE(misc-no-recursion): operands are of bounded depth
static td_status match(const matching *m, const td_value *wanted, const td_value *value,
                       td_error *err)
{
    if (wanted->kind == TD_VALUE_TENSOR) {
        const td_value **given = &m->given[wanted->variable];
        if (!value == !*given)
            return td_fail(err, TD_INVALID, "input %s is %s",
                           m->graph->input_of[wanted->variable]->name,
                           value ? "given twice" : "missing");
        *given = value ? value : *given;
        return TD_OK;
    }
    if (!td_value_has_items(wanted)) {
        if (value && !is_same_constant(wanted, value))
            return td_fail(
                err, TD_INVALID,
                "the export has fixed %s at another value; leave it out, or export again",
                m->parameter);
        return TD_OK;
    }
    bool is_map = wanted->kind == TD_VALUE_MAP;
    if (value && (value->kind != wanted->kind || (!is_map && value->count != wanted->count)))
        return td_fail(err, TD_INVALID, "%s must be, or hold, a %s of %zu items, as in the export",
                       m->parameter, is_map ? "map" : "list", wanted->count);
    size_t found = 0;
    for (size_t i = 0; i < wanted->count; i++) {
        if (is_map && td_tree_find(wanted, wanted->items[i].key) != &wanted->items[i])
            return td_fail(err, TD_INVALID, "the program is malformed: %s has a key twice",
                           m->parameter);
        const td_value *item = !value   ? NULL
                               : is_map ? td_tree_find(value, wanted->items[i].key)
                                        : &value->items[i];
        found += item != NULL;
        TD_TRY(match(m, &wanted->items[i], item, err));
    }
    if (value && found != value->count)
        return td_fail(err, TD_INVALID, "%s has a key that the export had not", m->parameter);
    return TD_OK;
}

static size_t find_parameter(const td_value *parameters, const char *keyword)
{
    size_t place = 0;
    while (place < parameters->count && strcmp(name_of(&parameters->items[place]), keyword) != 0)
        place++;
    return place;
}

/* Whether the keyword is the path with '_' between its words: batch_ids for batch['ids']. */
static bool spells(const char *keyword, const char *path)
{
    static const char marks[] = "[]'\".";
    while (*path) {
        size_t gap = strspn(path, marks);
        path += gap;
        if (*path && *keyword++ != (gap ? '_' : *path++))
            return false;
    }
    return !*keyword;
}

/* A shell has no maps, so an input inside a list or a map may be given by a keyword of its own. */
static bool give_by_name(const Td__Graph *graph, const td_value *argument, const td_value **given)
{
    for (size_t i = 0; argument->key && i < graph->n_inputs; i++) {
        const Td__Input *input = graph->inputs[i];
        if (spells(argument->key, input->name) && !given[input->value]) {
            given[input->value] = argument;
            return true;
        }
    }
    return false;
}

td_status td_arguments_match(const td_graph_plan *graph, const td_value *arguments,
                             const td_value **given, td_error *err)
{
    TD_AUTO_FREE td_value *space = NULL;
    td_value parameters = view_parameters(graph, &space);
    TD_AUTO_FREE const td_value **placed = TD_NEW_ARRAY(const td_value *, parameters.count);
    for (size_t i = 0, position = 0; i < arguments->count; i++) {
        const char *keyword = arguments->items[i].key;
        size_t place = keyword ? find_parameter(&parameters, keyword) : position++;
        if (place == parameters.count) {
            if (give_by_name(graph->wire, &arguments->items[i], given))
                continue;
            TD_AUTO_FREE char *signature = td_graph_signature(graph);
            if (keyword)
                return td_fail(err, TD_INVALID, "the export has no input '%.200s'; it takes %s",
                               keyword, signature);
            return td_fail(err, TD_INVALID, "there are too many arguments; it takes %s", signature);
        }
        if (placed[place])
            return td_fail(err, TD_INVALID, "%s is given twice", name_of(&parameters.items[place]));
        placed[place] = &arguments->items[i];
    }
    for (size_t i = 0; i < parameters.count; i++) {
        matching m = {graph, given, name_of(&parameters.items[i])};
        TD_TRY(match(&m, &parameters.items[i], placed[i], err));
    }
    return TD_OK;
}

td_status td_input_check(const Td__Input *input, const td_value *value, td_error *err)
{
    td_value_kind number = td_number_kind(input->dtype);
    if (number && value->kind != number)
        return td_fail(err, TD_INVALID, "input %s must be %s", input->name,
                       number == TD_VALUE_INT    ? "an integer"
                       : number == TD_VALUE_BOOL ? "true or false"
                                                 : "a float");
    if (number)
        return TD_OK;
    if (value->kind != TD_VALUE_TENSOR)
        return td_fail(err, TD_INVALID, "input %s must be a tensor", input->name);
    const td_tensor *tensor = value->tensor;
    if (tensor->dtype != td_dtype_find(input->dtype))
        return td_fail(err, TD_INVALID, "input %s must be %s, not %s", input->name, input->dtype,
                       td_dtype_name(tensor->dtype));
    if ((uint32_t)tensor->rank != input->rank)
        return td_fail(err, TD_INVALID, "input %s must have %u dimensions, but has the shape %s",
                       input->name, input->rank, TD_SHAPE(tensor));
    return TD_OK;
}
