/* Small files that change together. All are written beside their places first, so a full disk
 * changes none of them, and none is ever more open than its mode. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "common/error.h"

/* Zeroed, it is empty. */
typedef struct td_drafts {
    bool durable; /* wait for the disk */
    struct td_draft *items;
    size_t count;
    size_t capacity;
} td_drafts;

/* If they are durable and `path` is a link, it is the link's target that is replaced. */
td_status td_drafts_add_text(td_drafts *drafts, const char *path, const char *text, mode_t mode,
                             td_error *err);

/* Moves them into place, in the order in which they were added. */
td_status td_drafts_commit(td_drafts *drafts, td_error *err);

/* Removes those that were not committed. */
void td_drafts_clear(td_drafts *drafts);

/* Writes one file that anyone may read. A reader sees the old one or the new one, whole. */
td_status td_replace_file(const char *path, const char *text, td_error *err);
