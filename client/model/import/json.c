#include "client/model/import/json.h"

#include <string.h>

#include "client/formats/number.h"
#include "common/memory.h"
#include "common/scanner.h"

enum {
    MAX_DEPTH = 256,
    MAX_ITEMS = 1 << 24,
    MAX_RECORD_MEMBERS = 32,
};

typedef struct json_reading {
    td_pool *pool;
    size_t depth, items;
    td_json_item *container, **end;
} json_reading;

static td_status read_item(td_scanner *scanner, json_reading *r, td_json_item *item, td_error *err);

static td_status append(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    json_reading *r = state;
    if (key && strcmp(key, "stack_trace") == 0)
        return td_scan_skip(scanner, err);
    if (++r->items > MAX_ITEMS)
        return td_fail(err, TD_LIMIT, "the graph is over the limit of %d JSON values", MAX_ITEMS);
    td_json_item *item = TD_POOL_NEW(r->pool, td_json_item);
    item->key = key ? td_pool_text(r->pool, key) : NULL;
    *r->end = item;
    r->end = &item->next;
    r->container->count++;
    return read_item(scanner, r, item, err);
}

static td_status read_container(td_scanner *scanner, json_reading *r, td_json_item *item,
                                td_error *err)
{
    if (r->depth == MAX_DEPTH)
        return td_fail(err, TD_LIMIT, "the graph is nested more than %d levels deep", MAX_DEPTH);
    json_reading inner = {r->pool, r->depth + 1, r->items, item, &item->first};
    TD_TRY(
        (item->kind == TD_JSON_LIST ? td_scan_list : td_scan_object)(scanner, append, &inner, err));
    r->items = inner.items;
    return TD_OK;
}

static td_status read_word(td_scanner *scanner, td_json_item *item, td_error *err)
{
    size_t length = td_scan_word_length(scanner->at);
    td_number number;
    if (length == 4 && strncmp(scanner->at, "null", 4) == 0)
        item->kind = TD_JSON_NULL;
    else if (!td_number_parse(scanner->at, length, &number))
        return td_scan_expected(scanner, "a value", err);
    else if (number.kind != TD_NUMBER_FLOAT && number.exact)
        *item = (td_json_item){number.kind == TD_NUMBER_BOOL ? TD_JSON_BOOL : TD_JSON_INT,
                               .key = item->key, .integer = number.integer};
    else
        *item = (td_json_item){TD_JSON_REAL, .key = item->key, .real = number.real};
    scanner->at += length;
    return TD_OK;
}

static td_status read_item(td_scanner *scanner, json_reading *r, td_json_item *item, td_error *err)
{
    char first = td_scan_peek(scanner);
    if (first == '[' || first == '{') {
        item->kind = first == '[' ? TD_JSON_LIST : TD_JSON_OBJECT;
        return read_container(scanner, r, item, err);
    }
    if (first != '"')
        return read_word(scanner, item, err);
    TD_AUTO_FREE char *text = NULL;
    TD_TRY(td_scan_long_string(scanner, &text, err));
    item->kind = TD_JSON_TEXT;
    item->text = td_pool_text(r->pool, text);
    return TD_OK;
}

td_status td_json_parse(td_pool *pool, const char *text, const td_json_item **tree, td_error *err)
{
    td_scanner scanner = {.start = text, .at = text};
    td_json_item *root = TD_POOL_NEW(pool, td_json_item);
    *tree = root;
    TD_TRY(read_item(&scanner, &(json_reading){.pool = pool}, root, err));
    return td_scan_end(&scanner, err);
}

const td_json_item *td_json_member(const td_json_item *object, const char *key)
{
    const td_json_item *item = td_json_is(object, TD_JSON_OBJECT) ? object->first : NULL;
    for (size_t i = 0; item && i < MAX_RECORD_MEMBERS; item = item->next, i++) {
        if (strcmp(item->key, key) == 0)
            return item;
    }
    return NULL;
}

const td_json_item *td_json_at(const td_json_item *list, size_t index)
{
    const td_json_item *item = td_json_first(list);
    for (; item && index > 0; index--)
        item = item->next;
    return item;
}

const char *td_json_text(const td_json_item *object, const char *key)
{
    const td_json_item *item = td_json_member(object, key);
    return td_json_is(item, TD_JSON_TEXT) ? item->text : "";
}

const td_json_item *td_json_case(const td_json_item *object)
{
    return td_json_is(object, TD_JSON_OBJECT) && object->count == 1 ? object->first : NULL;
}
