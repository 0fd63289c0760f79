#include "daemon/store/refs.h"

#include <inttypes.h>
#include <utlist.h>

#include "common/suggest.h"
#include "daemon/store/context.h"
#include "daemon/store/lookup.h"
#include "daemon/task/timer.h"

enum {
    MAX_SUGGESTION_CANDIDATES = 2000
};

td_holder *td_refs_find(const td_store *store, const char *key)
{
    td_holder *holder = NULL;
    HASH_FIND_STR(store->holders, key, holder);
    return holder;
}

td_status td_refs_require(const td_store *store, const char *key, td_holder **holder, td_error *err)
{
    *holder = td_refs_find(store, key);
    if (*holder)
        return TD_OK;
    td_suggestion suggestion = {.typed = key};
    if (!td_key_is_id(key)) {
        TD_TRY(td_name_check(key, err));
        const td_holder *known = store->holders;
        for (size_t i = 0; known && i < MAX_SUGGESTION_CANDIDATES; i++, known = known->hh.next) {
            if (!td_key_is_id(known->key))
                td_suggestion_offer(&suggestion, known->key);
        }
    }
    return td_fail(err, TD_NOT_FOUND, "reference %s:%s not found%s", store->name, key,
                   td_suggestion_hint(&suggestion));
}

td_status td_refs_reserve(const td_store *store, size_t count, td_error *err)
{
    if (HASH_COUNT(store->holders) + count > store->limits.references)
        return td_fail(err, TD_LIMIT,
                       "the worker would have more than %" PRIu64 " references (max-references)",
                       store->limits.references);
    return TD_OK;
}

static void expire(evutil_socket_t fd, short events, void *holder)
{
    td_holder_drop(holder);
}

td_holder *td_refs_bind(td_store *store, const char *key, td_cell *cell, td_lifetime lifetime)
{
    size_t length = strlen(key);
    td_holder *holder = td_allocate(1, sizeof(td_holder) + length + 1);
    holder->store = store;
    holder->cell = td_cell_ref(cell);
    holder->serial = ++store->serial;
    holder->created = td_now();
    holder->lifetime = lifetime;
    memcpy(holder->key, key, length + 1);
    cell->holders++;

    td_holder *earlier = td_refs_find(store, key);
    if (earlier)
        td_holder_drop(earlier);
    HASH_ADD_KEYPTR(hh, store->holders, holder->key, length, holder);
    if (!cell->known_as || (td_key_is_id(cell->known_as->key) && !td_key_is_id(key)))
        cell->known_as = holder;
    if (lifetime.context)
        DL_APPEND2(lifetime.context->holders, holder, context_prev, context_next);
    if (lifetime.attachments)
        DL_APPEND2(lifetime.attachments->holders, holder, attached_prev, attached_next);
    if (lifetime.expires)
        holder->timer =
            td_timer_start(store->base, td_time_remaining(lifetime.expires), expire, holder);
    td_lookups_bound(store, holder->key, cell);
    return holder;
}

void td_holder_drop(td_holder *holder)
{
    td_lifetime *lifetime = &holder->lifetime;
    td_graph_tick(&holder->store->graph);
    HASH_DEL(holder->store->holders, holder);
    if (lifetime->context)
        DL_DELETE2(lifetime->context->holders, holder, context_prev, context_next);
    if (lifetime->attachments)
        DL_DELETE2(lifetime->attachments->holders, holder, attached_prev, attached_next);
    if (holder->timer)
        event_free(holder->timer);
    holder->cell->holders--;
    if (holder->cell->known_as == holder)
        holder->cell->known_as = NULL;
    td_cell_unref(holder->cell);
    td_budget_note_release(td_runtime_budget(holder->store->runtime));
    free(holder);
}

void td_refs_drop(td_store *store, const char *key, bool siblings)
{
    td_holder *holder = td_refs_find(store, key);
    for (size_t i = 1; holder; i++) {
        td_holder_drop(holder);
        if (!siblings || !td_key_is_id(key))
            break;
        char sibling[TD_KEY_SIZE];
        td_result_key(key, i, sibling);
        holder = td_refs_find(store, sibling);
    }
}
