#include "daemon/functions/getitem.h"

#include <inttypes.h>

#include "daemon/store/context.h"
#include "daemon/store/op_run.h"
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

/* Appends a copy of a part of the arguments to the list in `to`. */
static void add_copy(td_bundle *to, const td_invocation *invocation, const td_value *part)
{
    td_tree_add(&to->value, NULL,
                td_bundle_copy(to, &invocation->arguments, part,
                               td_context_scope(td_request_recording(invocation->request))));
}

static td_status return_row(void *self, td_error *err)
{
    td_invocation *invocation = self;
    td_op_run *run = invocation->state;
    TD_TRY(td_op_run_finish(run, err));
    invocation->results = run->results;
    run->results = (td_bundle){0};
    return td_invocation_return(invocation);
}

static td_status select_row(td_invocation *invocation, td_error *err)
{
    const td_value *arguments = invocation->arguments.value.items;
    if (arguments[1].kind != TD_VALUE_INT)
        return td_fail(err, TD_INVALID, "a tensor takes an integer, and has no keys");
    td_request *request = invocation->request;
    td_op_run *run = invocation->state = TD_NEW(td_op_run);
    run->arguments.value = TD_EMPTY_LIST;
    add_copy(&run->arguments, invocation, &arguments[0]);
    td_tree_add(&run->arguments.value, NULL, td_tree_integer(0));
    td_tree_add(&run->arguments.value, NULL, td_tree_integer(arguments[1].integer));
    TD_TRY(
        td_op_run_begin(run, request->store, &request->task, "select", &invocation->options, err));
    return td_task_then(&request->task, return_row, invocation);
}

td_status td_getitem_start(td_invocation *invocation, td_error *err)
{
    const td_value *arguments = &invocation->arguments.value, *item = NULL;
    if (arguments->count == 2 && arguments->items->kind == TD_VALUE_TENSOR)
        return select_row(invocation, err);
    if (arguments->count != 2 || !td_value_has_items(arguments->items))
        return td_fail(err, TD_INVALID,
                       "this takes a list, a map or a tensor, and an index or a key");
    TD_TRY(find_item(&arguments->items[0], &arguments->items[1], &item, err));
    invocation->results.value = TD_EMPTY_LIST;
    add_copy(&invocation->results, invocation, item);
    return td_invocation_return(invocation);
}

void td_getitem_clear(td_invocation *invocation)
{
    td_op_run *run = TD_TAKE(invocation->state);
    if (run)
        td_op_run_clear(run);
    free(run);
}

td_status td_keys_start(td_invocation *invocation, td_error *err)
{
    const td_value *whole = invocation->arguments.value.items;
    if (invocation->arguments.value.count != 1 || !td_value_has_items(whole))
        return td_fail(err, TD_INVALID, "this takes a list or a map");
    invocation->results.value = TD_EMPTY_LIST;
    td_value *keys = td_tree_add(&invocation->results.value, NULL, TD_EMPTY_LIST);
    for (size_t i = 0; i < whole->count; i++)
        td_tree_add(keys, NULL,
                    whole->kind == TD_VALUE_MAP ? td_tree_text(whole->items[i].key)
                                                : td_tree_integer((int64_t)i));
    return td_invocation_return(invocation);
}
