/* The table of references. A holder gives a cell a key. Loop thread only. */
#pragma once

#include <uthash.h>

#include "daemon/store/cell.h"

/* What ends a holder, besides a drop. Zeroed, nothing does. */
typedef struct td_lifetime {
    td_context *context;
    td_attachments *attachments;
    int64_t expires; /* 0 for never */
} td_lifetime;

struct td_holder {
    td_store *store;
    td_cell *cell;
    uint64_t serial;
    int64_t created;
    td_lifetime lifetime;
    struct event *timer;
    td_holder *context_prev, *context_next;
    td_holder *attached_prev, *attached_next;
    UT_hash_handle hh;
    char key[];
};

td_holder *td_refs_find(const td_store *store, const char *key);

/* Fails with TD_NOT_FOUND, and a suggestion for a name. */
td_status td_refs_require(const td_store *store, const char *key, td_holder **holder,
                          td_error *err);

/* Whether there is room for `count` more holders. */
td_status td_refs_reserve(const td_store *store, size_t count, td_error *err);

/* Binds a key, replacing any earlier holder of it, and wakes those who wait for it. */
td_holder *td_refs_bind(td_store *store, const char *key, td_cell *cell, td_lifetime lifetime);

void td_holder_drop(td_holder *holder);

/* Drops a key's holder, if it has one. With `siblings`, also the later results of the same call. */
void td_refs_drop(td_store *store, const char *key, bool siblings);
