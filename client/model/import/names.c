#include "client/model/import/names.h"

#include <string.h>

#include "client/model/import/numbers.h"
#include "client/model/import/sizes.h"
#include "common/memory.h"

typedef struct graph_name {
    const td_json_item *meta;
    bool is_tensor;
    td_variable *variable;
} graph_name;

static graph_name *entry_of(td_graph_names *names, const char *name)
{
    void **slot = td_name_slot(names->im, &names->table, name);
    if (!*slot)
        *slot = TD_POOL_NEW(&names->im->pool, graph_name);
    return *slot;
}

td_graph_names td_graph_names_of(td_importer *im, const td_json_item *graph)
{
    static const char *const tables[] = {"tensor_values", "sym_int_values", "sym_bool_values",
                                         "sym_float_values"};
    td_graph_names names = {.im = im};
    for (size_t i = 0; i < TD_COUNT(tables); i++) {
        TD_JSON_EACH(meta, td_json_member(graph, tables[i]))
        {
            if (meta->key && td_import_spend(im, 1))
                *entry_of(&names, meta->key) = (graph_name){.meta = meta, .is_tensor = i == 0};
        }
    }
    return names;
}

void td_graph_names_clear(td_graph_names *names)
{
    td_name_table_clear(&names->table);
}

static td_term constant_of(td_importer *im, const char *type, const td_json_item *item)
{
    bool real = strstr(type, "float");
    td_term term = TD_NO_TERM;
    if (td_word_is_among(type, "as_none as_device as_graph"))
        return term;
    if (strcmp(type, "as_scalar_type") == 0)
        return TD_TEXT_TERM(td_dtype_name(td_exported_dtype(im, item)));
    if (item->kind == TD_JSON_BOOL)
        return TD_BOOL_TERM(item->integer);
    if (item->kind == TD_JSON_INT)
        return real ? TD_REAL_TERM((double)item->integer) : TD_INT_TERM(item->integer);
    if (item->kind == TD_JSON_REAL)
        return TD_REAL_TERM(item->real);
    if (item->kind == TD_JSON_TEXT && strstr(type, "string"))
        return TD_TEXT_TERM(item->text);
    if (item->kind != TD_JSON_TEXT || !real ||
        !td_term_parse_number(item->text, strlen(item->text), &term))
        td_import_refuse(im, "an argument of the kind %s", type);
    return term;
}

/* Unions nest, as in {"as_sym_int": {"as_name": "n"}}. A tensor is {"name": "x"}. */
static td_graph_argument item_of(td_importer *im, const char *type, const td_json_item *item)
{
    for (const td_json_item *inner; (inner = td_json_case(item)); item = inner)
        type = inner->key;
    if (item->kind == TD_JSON_TEXT && td_word_is_among(type, "name as_name"))
        return (td_graph_argument){.name = item->text};
    return (td_graph_argument){.constant = constant_of(im, type, item)};
}

static const td_json_item *case_of(td_importer *im, const td_json_item *argument)
{
    static const td_json_item none = {.kind = TD_JSON_BOOL, .key = "as_none"};
    const td_json_item *found = td_json_case(argument);
    if (!found)
        td_import_fail(im, TD_INVALID, "an argument is not one of the schema's");
    return found ? found : &none;
}

td_graph_argument *td_graph_arguments(td_importer *im, const td_json_item *list, size_t *count)
{
    size_t total = 0;
    if (!td_json_is(list, TD_JSON_LIST))
        td_import_fail(im, TD_INVALID, "a list of inputs or outputs is missing");
    TD_JSON_EACH(argument, list)
    total += case_of(im, argument)->kind == TD_JSON_LIST ? argument->first->count : 1;
    bool fits = td_import_spend(im, total);
    td_graph_argument *items = TD_POOL_ARRAY(&im->pool, td_graph_argument, fits ? total : 0);
    *count = 0;
    TD_JSON_EACH(argument, fits ? list : NULL)
    {
        const td_json_item *found = case_of(im, argument);
        if (found->kind != TD_JSON_LIST)
            items[(*count)++] = item_of(im, found->key, found);
        TD_JSON_EACH(item, found->kind == TD_JSON_LIST ? found : NULL)
        items[(*count)++] = item_of(im, found->key, item);
    }
    return items;
}

td_variable *td_graph_variable(td_graph_names *names, td_graph_argument argument)
{
    const graph_name *entry = argument.name ? td_name_find(&names->table, argument.name) : NULL;
    if (entry && entry->variable)
        return entry->variable;
    if (argument.name)
        td_import_fail(
            names->im, TD_INVALID,
            "%s is used before anything defines it, so the graph is cyclic or incomplete",
            argument.name);
    return td_variable_new(names->im, argument.constant, NULL, (td_model_value){0});
}

static td_term read_item(td_graph_names *names, const char *type, const td_json_item *item)
{
    if (item->kind != TD_JSON_LIST) {
        td_graph_argument argument = item_of(names->im, type, item);
        return argument.name ? td_variable_read(names->im, td_graph_variable(names, argument))
                             : argument.constant;
    }
    td_term list = td_term_list(names->im, item->count);
    const td_json_item *inner = item->first;
    for (size_t i = 0; i < list.count; i++, inner = inner->next)
        list.items[i] = read_item(names, type, inner);
    return list;
}

td_term td_graph_argument_read(td_graph_names *names, const td_json_item *argument)
{
    const td_json_item *found = case_of(names->im, argument);
    return read_item(names, found->key, found);
}

const td_json_item *td_graph_meta(const td_graph_names *names, const char *name, bool *is_tensor)
{
    const graph_name *entry = name ? td_name_find(&names->table, name) : NULL;
    *is_tensor = entry && entry->is_tensor;
    return entry ? entry->meta : NULL;
}

void td_graph_alias(td_graph_names *names, const char *name, td_variable *variable)
{
    if (!name)
        return;
    graph_name *entry = entry_of(names, name);
    if (entry->variable)
        td_import_fail(names->im, TD_INVALID, "%s is defined twice", name);
    entry->variable = variable;
}

td_variable *td_graph_define(td_graph_names *names, const char *name, td_term term)
{
    bool is_tensor;
    const td_json_item *meta = td_graph_meta(names, name, &is_tensor);
    td_model_value shape = {0};
    if (meta)
        shape = (is_tensor ? td_exported_tensor : td_exported_number)(names->im, meta);
    term.key = NULL;
    term.variable = NULL;
    td_variable *variable = td_variable_new(names->im, term, is_tensor ? meta : NULL, shape);
    td_graph_alias(names, name, variable);
    return variable;
}
