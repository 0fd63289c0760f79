#include "client/cli/batch/purity.h"

#include <stdio.h>
#include <uthash.h>

#include "common/memory.h"
#include "common/names.h"

/* The key is "WORKER:OP". "WORKER:" alone says that the worker has answered. */
typedef struct td_pure_op {
    char *key;
    UT_hash_handle hh;
} pure_op;

static bool has(const td_purity *purity, const char *worker, const char *name)
{
    char key[TD_WORKER_SIZE + 128];
    pure_op *found = NULL;
    if ((size_t)snprintf(key, sizeof key, "%s:%s", worker, name) < sizeof key)
        HASH_FIND_STR(purity->ops, key, found);
    return found;
}

static void add(td_purity *purity, const char *name)
{
    pure_op *op = TD_NEW(pure_op);
    op->key = td_format("%s:%s", purity->asked, name);
    HASH_ADD_KEYPTR(hh, purity->ops, op->key, strlen(op->key), op);
}

bool td_purity_is_op(const td_purity *purity, const char *worker, const char *name)
{
    return strncmp(name, "op.", 3) == 0 || has(purity, worker, name);
}

void td_purity_ask(td_purity *purity, tensord_client *client, const char *worker)
{
    if (has(purity, worker, ""))
        return;
    purity->asked = td_strdup(worker);
    purity->question = tensord_list_ops_async(client, worker, NULL, NULL);
}

static void forget_question(td_purity *purity)
{
    if (purity->question)
        tensord_future_abandon(purity->question);
    tensord_future_free(TD_TAKE(purity->question));
    free(TD_TAKE(purity->asked));
}

static bool is_function(const tensord_value *item)
{
    const char *language = tensord_value_text(tensord_value_find(item, "language"));
    return language && *language;
}

static const char *name_of(const tensord_value *item)
{
    return tensord_value_text(tensord_value_find(item, "name"));
}

static bool is_shadowed(const tensord_value *items, size_t first_function, const char *name)
{
    for (size_t i = first_function; i < tensord_value_count(items); i++) {
        const tensord_value *item = tensord_value_item(items, i);
        if (is_function(item) && strcmp(name_of(item), name) == 0)
            return true;
    }
    return false;
}

void td_purity_learn(td_purity *purity)
{
    const tensord_value *answer = purity->question ? tensord_future_result(purity->question) : NULL;
    const tensord_value *items = tensord_value_find(answer, "items");
    size_t count = tensord_value_count(items), first = 0;
    while (first < count && !is_function(tensord_value_item(items, first)))
        first++;
    for (size_t i = 0; i < count; i++) {
        const tensord_value *item = tensord_value_item(items, i);
        if (!is_function(item) && !is_shadowed(items, first, name_of(item)))
            add(purity, name_of(item));
    }
    if (answer)
        add(purity, "");
    forget_question(purity);
}

void td_purity_clear(td_purity *purity)
{
    forget_question(purity);
    pure_op *op = purity->ops;
    HASH_CLEAR(hh, purity->ops);
    while (op) {
        pure_op *following = op->hh.next;
        free(op->key);
        free(op);
        op = following;
    }
}
