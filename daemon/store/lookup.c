#include "daemon/store/lookup.h"

#include <stdio.h>
#include <utlist.h>

#include "daemon/store/refs.h"

typedef struct td_lookup lookup;

typedef struct td_awaited {
    lookup *lookups;
    UT_hash_handle hh;
    char key[];
} awaited;

/* It waits first in an awaited key's list, and then in a pending cell's. */
struct td_lookup {
    td_wait wait;
    td_store *store;
    td_lookup_until until;
    td_cell **cell;
    awaited *key;
    lookup *prev, *next;
    char subject[TD_WORKER_SIZE + TD_KEY_SIZE];
};

static void leave_list(lookup *l)
{
    awaited *key = TD_TAKE(l->key);
    if (!key) {
        DL_DELETE((*l->cell)->lookups, l);
        return;
    }
    DL_DELETE(key->lookups, l);
    if (!key->lookups) {
        HASH_DEL(l->store->awaited, key);
        free(key);
    }
}

static void cancel(td_wait *wait)
{
    lookup *l = TD_CONTAINER(wait, lookup, wait);
    leave_list(l);
    free(l);
}

static void relay_failure(td_task *task, const td_cell *cell)
{
    td_error failure;
    td_error_set(&failure, cell->status, "%s", cell->message);
    td_task_relay(task, &failure);
}

/* Its cell is known, and it is in no list. */
static void advance(lookup *l)
{
    td_cell *cell = *l->cell;
    if (l->until == TD_UNTIL_READY && cell->state == TD_CELL_PENDING) {
        DL_APPEND(cell->lookups, l);
        return;
    }
    if (l->until == TD_UNTIL_READY && cell->state == TD_CELL_FAILED)
        relay_failure(l->wait.task, cell);
    td_wait_end(&l->wait);
    free(l);
}

static awaited *find_awaited(const td_store *store, const char *key)
{
    awaited *found = NULL;
    HASH_FIND_STR(store->awaited, key, found);
    return found;
}

static void await_key(lookup *l, const char *key)
{
    l->key = find_awaited(l->store, key);
    if (!l->key) {
        size_t length = strlen(key);
        l->key = td_allocate(1, sizeof(awaited) + length + 1);
        memcpy(l->key->key, key, length + 1);
        HASH_ADD_KEYPTR(hh, l->store->awaited, l->key->key, length, l->key);
    }
    DL_APPEND(l->key->lookups, l);
}

td_status td_lookup(td_store *store, td_task *task, const Td__Handle *handle, td_lookup_until until,
                    td_cell **cell, td_error *err)
{
    if (!handle)
        return td_fail(err, TD_INVALID, "the request names no reference");
    if (!td_is_this_worker(store, handle->worker)) {
        TD_TRY(td_worker_check(handle->worker, err));
        return td_fail(err, TD_INVALID, "the reference belongs to %s", handle->worker);
    }
    td_holder *holder = td_refs_find(store, handle->key);
    if (!holder && !(handle->pending && td_key_is_id(handle->key)))
        return td_refs_require(store, handle->key, &holder, err);
    if (holder) {
        *cell = td_cell_ref(holder->cell);
        if (until == TD_UNTIL_BOUND || holder->cell->state == TD_CELL_READY)
            return TD_OK;
    }

    lookup *l = TD_NEW(lookup);
    l->wait = (td_wait){.cancel = cancel, .subject = l->subject};
    l->store = store;
    l->until = until;
    l->cell = cell;
    snprintf(l->subject, sizeof l->subject, "%s:%s", store->name, handle->key);
    td_wait_begin(&l->wait, task);
    if (holder)
        advance(l);
    else
        await_key(l, handle->key);
    return TD_OK;
}

td_status td_lookup_all(td_store *store, td_task *task, Td__Handle *const *handles, size_t count,
                        td_lookup_until until, td_cell ***cells, td_error *err)
{
    *cells = TD_NEW_ARRAY(td_cell *, count);
    for (size_t i = 0; i < count; i++)
        TD_TRY(td_lookup(store, task, handles[i], until, &(*cells)[i], err));
    return TD_OK;
}

void td_lookups_bound(td_store *store, const char *key, td_cell *cell)
{
    for (awaited *found = NULL; (found = find_awaited(store, key));) {
        lookup *l = found->lookups;
        leave_list(l);
        *l->cell = td_cell_ref(cell);
        advance(l);
    }
}

void td_lookups_fail(td_store *store, const char *key, const td_error *failure)
{
    const awaited *found = find_awaited(store, key);
    for (const lookup *l = found ? found->lookups : NULL; l; l = l->next)
        td_task_relay(l->wait.task, failure);
}

void td_lookups_settled(td_cell *cell)
{
    lookup *lookups = TD_TAKE(cell->lookups), *l = NULL, *following = NULL;
    DL_FOREACH_SAFE(lookups, l, following)
        advance(l);
}
