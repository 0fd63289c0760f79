#include "daemon/functions/getitem.h"

#include <inttypes.h>

#include "daemon/store/context.h"
#include "daemon/store/tree.h"

static td_status find_item(const td_value *whole, const td_value *key, const td_value **item,
                           td_error *err)
{
    int64_t count = (int64_t)whole->count;
    if (key->kind == TD_VALUE_INT) {
        if (key->integer < -count || key->integer >= count)
            return td_fail(err, TD_INVALID, "index %" PRId64 " is out of range for %zu items",
                           key->integer, whole->count);
        *item = &whole->items[key->integer < 0 ? key->integer + count : key->integer];
        return TD_OK;
    }
    if (key->kind != TD_VALUE_STRING || whole->kind != TD_VALUE_MAP)
        return td_fail(err, TD_INVALID, "a list takes an integer, and a map also a key");
    if ((*item = td_tree_find(whole, key->string)))
        return TD_OK;
    td_error_set(err, TD_NOT_FOUND, "the map has no key '%.200s'; it has", key->string);
    for (size_t i = 0; i < TD_MIN(whole->count, 16U); i++)
        td_error_set(err, TD_NOT_FOUND, "%s%s %.100s", err->message, i ? "," : "",
                     whole->items[i].key);
    return TD_NOT_FOUND;
}

static td_status start(td_invocation *invocation, td_error *err)
{
    const td_value *arguments = &invocation->arguments.value, *item = NULL;
    if (arguments->count != 2 || !td_value_has_items(arguments->items))
        return td_fail(
            err, TD_INVALID,
            "this takes a list or a map, and an index or a key; for a tensor, use select");
    TD_TRY(find_item(&arguments->items[0], &arguments->items[1], &item, err));
    td_bundle *results = &invocation->results;
    results->value = TD_EMPTY_LIST;
    td_tree_add(&results->value, NULL,
                td_bundle_copy(results, &invocation->arguments, item,
                               td_context_scope(td_request_recording(invocation->request))));
    return td_invocation_return(invocation);
}

static void free_function(td_function *function)
{
    free(function);
}

td_function *td_getitem_new(void)
{
    static const td_function_kind kind = {"built in", start, .free = free_function};
    td_function *function = TD_NEW(td_function);
    *function = (td_function){1, &kind, "getitem"};
    return function;
}
