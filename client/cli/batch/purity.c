#include "client/cli/batch/purity.h"

#include <stdio.h>
#include <uthash.h>

#include "client/cli/listing.h"
#include "common/memory.h"
#include "common/names.h"

/* The key is "WORKER:NAME". "WORKER:" alone says that the worker has answered. */
typedef struct td_pure_op {
    char *key;
    bool is_op; /* and no function has its name */
    UT_hash_handle hh;
} pure_op;

static pure_op *find(const td_purity *purity, const char *worker, const char *name)
{
    char key[TD_WORKER_SIZE + 128];
    pure_op *found = NULL;
    if ((size_t)snprintf(key, sizeof key, "%s:%s", worker, name) < sizeof key)
        HASH_FIND_STR(purity->ops, key, found);
    return found;
}

static void note(td_purity *purity, const char *name, bool is_op)
{
    pure_op *op = find(purity, purity->asked, name);
    if (op) {
        op->is_op &= is_op;
        return;
    }
    op = TD_NEW(pure_op);
    op->key = td_format("%s:%s", purity->asked, name);
    op->is_op = is_op;
    HASH_ADD_KEYPTR(hh, purity->ops, op->key, strlen(op->key), op);
}

bool td_purity_is_op(const td_purity *purity, const char *worker, const char *name)
{
    const pure_op *op = find(purity, worker, name);
    return strncmp(name, "op.", 3) == 0 || (op && op->is_op);
}

void td_purity_ask(td_purity *purity, tensord_client *client, const char *worker)
{
    if (find(purity, worker, ""))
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

void td_purity_learn(td_purity *purity)
{
    if (!purity->question)
        return;
    const tensord_value *answer = tensord_future_result(purity->question);
    const tensord_value *items = tensord_value_find(answer, "items");
    for (size_t i = 0; i < tensord_value_count(items); i++) {
        const tensord_value *item = tensord_value_item(items, i);
        note(purity, td_field_text(item, "name"), !*td_field_text(item, "language"));
    }
    if (answer)
        note(purity, "", true);
    forget_question(purity);
}

void td_purity_clear(td_purity *purity)
{
    forget_question(purity);
    TD_HASH_DRAIN(op, purity->ops) {
        free(op->key);
        free(op);
    }
}
