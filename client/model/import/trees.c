#include "client/model/import/trees.h"

#include <inttypes.h>
#include <string.h>

#include "client/model/import/json.h"

enum {
    MAX_DEPTH = TD_MAX_VALUE_DEPTH / 2
};

typedef struct tree_builder {
    td_importer *im;
    const td_json_item *named_tuples;
    td_term leaves;
    size_t used;
} tree_builder;

/* A dict's and a ModelOutput's context is the list of keys, and a dataclass's starts with it. */
static const td_json_item *keys_of(tree_builder *b, const td_json_item *spec)
{
    const td_json_item *context = td_json_member(spec, "context");
    td_error ignored;
    if (td_json_is(context, TD_JSON_TEXT) &&
        td_json_parse(&b->im->pool, context->text, &context, &ignored) != TD_OK)
        return NULL;
    if (td_json_is(context, TD_JSON_OBJECT))
        return td_json_member(context, "dict_context");
    return td_json_is(td_json_first(context), TD_JSON_LIST) ? context->first : context;
}

static const td_json_item *fields_of(tree_builder *b, const td_json_item *spec)
{
    TD_JSON_EACH(tuple, b->named_tuples)
    {
        if (td_import_spend(b->im, 1) && tuple->key &&
            strcmp(tuple->key, td_json_text(spec, "context")) == 0)
            return td_json_member(tuple, "field_names");
    }
    return NULL;
}

static const char *key_text(td_importer *im, const td_json_item *key)
{
    if (key->kind == TD_JSON_INT)
        return td_import_text(im, "%" PRId64, key->integer);
    if (key->kind != TD_JSON_TEXT || !*key->text)
        td_import_refuse(im, "a key that is not a name or an integer");
    return key->kind == TD_JSON_TEXT ? key->text : "";
}

static td_term build(tree_builder *b, const td_json_item *spec, size_t depth)
{
    const char *type = td_json_text(spec, "type");
    if (depth > MAX_DEPTH)
        td_import_fail(b->im, TD_LIMIT, "inputs or results are nested over %d deep", MAX_DEPTH);
    if (!*type)
        return b->used++ < b->leaves.count ? b->leaves.items[b->used - 1] : TD_NO_TERM;
    const td_json_item *children = td_json_member(spec, "children_spec");
    td_term tree = td_term_list(b->im, td_json_count(children));
    bool is_tuple = strcmp(type, "collections.namedtuple") == 0;
    const td_json_item *keys = is_tuple ? fields_of(b, spec) : keys_of(b, spec);
    if (!td_json_is(keys, TD_JSON_LIST) || keys->count != tree.count)
        keys = NULL;
    if (keys && !is_tuple)
        tree.kind = TD_TERM_MAP;
    const td_json_item *child = td_json_first(children), *key = td_json_first(keys);
    for (size_t i = 0; i < tree.count; i++, child = child->next, key = key ? key->next : NULL) {
        tree.items[i] = build(b, child, depth + 1);
        tree.items[i].key = key ? key_text(b->im, key) : NULL;
    }
    return tree;
}

td_term td_tree_build(td_importer *im, const char *spec, const td_json_item *named_tuples,
                      td_term leaves)
{
    const td_json_item *parsed = NULL;
    td_error ignored;
    if (td_json_parse(&im->pool, spec, &parsed, &ignored) != TD_OK || !td_json_at(parsed, 1)) {
        td_import_fail(im, TD_INVALID, "the tree of its inputs or results cannot be read");
        return TD_NO_TERM;
    }
    tree_builder b = {.im = im, .named_tuples = named_tuples, .leaves = leaves};
    td_term tree = build(&b, td_json_at(parsed, 1), 0);
    if (b.used != leaves.count)
        td_import_fail(im, TD_INVALID, "a tree of %zu items does not fit its %zu inputs or results",
                       b.used, leaves.count);
    return tree;
}
