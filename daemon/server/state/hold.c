#include "daemon/server/state/hold.h"

#include <string.h>
#include <unistd.h>

/* The tag's pending file, if that is the save that all workers have. Otherwise NULL. */
static char *pending_if_whole(const td_hold *hold)
{
    TD_AUTO_FREE char *path = td_store_tag_path(&hold->state->store, hold->tag, true);
    TD_CLEANUP(td_save_label_clear) td_save_label label = {0};
    td_error ignored;
    bool is_whole = td_save_peek(path, &label, &ignored) == TD_OK && !strcmp(label.id, hold->whole);
    return is_whole ? TD_TAKE(path) : NULL;
}

static td_status check_room(const td_store *store, const char *tag, td_error *err)
{
    TD_AUTO_FREE char **tags = NULL;
    size_t count = 0, others = 0;
    TD_TRY(td_store_tags(store, &tags, &count, err));
    for (size_t i = 0; i < count; i++) {
        others += strcmp(tags[i], tag) != 0;
        free(tags[i]);
    }
    if (others >= TD_MAX_TAGS)
        return td_fail(err, TD_LIMIT, "the worker has %d tags; remove some", TD_MAX_TAGS);
    return TD_OK;
}

td_status td_hold_save(void *self, td_error *err)
{
    td_hold *hold = self;
    const td_store *store = &hold->state->store;
    TD_AUTO_FREE char *own = td_store_tag_path(store, hold->tag, false);
    TD_AUTO_FREE char *pending = td_store_tag_path(store, hold->tag, true);
    if (*hold->tag) {
        TD_TRY(check_room(store, hold->tag, err));
        /* The last round broke off after all had written, so that save is the one to fall back to.
         */
        TD_AUTO_FREE char *unconfirmed = pending_if_whole(hold);
        if (unconfirmed)
            TD_TRY(td_store_replace(store, unconfirmed, own, err));
    }
    TD_TRY(td_store_begin_draft(store, err));
    TD_TRY(td_save_write(hold->state->worker->runtime, store->draft, &hold->label, &hold->image,
                         &hold->abandoned, err));
    hold->readiness = TD_SAVE_READY;
    return *hold->tag ? td_store_replace(store, store->draft, pending, err) : TD_OK;
}

td_status td_hold_load(void *self, td_error *err)
{
    td_hold *hold = self;
    const td_store *store = &hold->state->store;
    TD_AUTO_FREE char *path = pending_if_whole(hold);
    if (!path)
        path = td_store_tag_path(store, hold->tag, false);
    TD_TRY(td_save_read(hold->state->worker->runtime, path, &hold->label, &hold->image,
                        &hold->abandoned, err));
    if (strcmp(hold->label.id, hold->whole) != 0)
        return td_fail(err, TD_INVALID, "%s was replaced meanwhile", path);
    return td_store_draft_from(store, path, err);
}

td_status td_hold_commit(void *self, td_error *err)
{
    const td_hold *hold = self;
    const td_store *store = &hold->state->store;
    if (hold->readiness == TD_SAVE_READY && *hold->tag) {
        TD_AUTO_FREE char *own = td_store_tag_path(store, hold->tag, false);
        TD_AUTO_FREE char *pending = td_store_tag_path(store, hold->tag, true);
        TD_TRY(td_store_replace(store, pending, own, err));
        TD_TRY(td_store_draft_from(store, own, err));
    }
    return td_store_replace(store, store->draft, store->latest, err);
}

td_status td_hold_abort(void *self, td_error *err)
{
    const td_hold *hold = self;
    const td_store *store = &hold->state->store;
    unlink(store->draft);
    if (hold->readiness == TD_SAVE_READY && *hold->tag)
        return td_store_remove(store, hold->tag, false, err);
    return TD_OK;
}

td_status td_hold_remove(void *self, td_error *err)
{
    const td_hold *hold = self;
    return td_store_remove(&hold->state->store, hold->tag, true, err);
}
