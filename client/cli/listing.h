/* What the workers hold, which they tell a page at a time. */
#pragma once

#include "client/cli/grid.h"
#include "client/cli/job.h"

typedef struct td_lister {
    tensord_future *(*ask)(tensord_client *client, const char *worker, const char *after,
                           const tensord_options *options);
    void (*add_row)(void *grid, const char *worker, const tensord_value *item);
    const td_grid_column *columns;
    /* Instead of `ask`: about the job's first reference, or NULL, and in the job's context. */
    tensord_future *(*ask_about)(tensord_client *client, const char *worker, tensord_ref *ref,
                                 const char *after, const tensord_options *options);
} td_lister;

extern const td_lister td_reference_lister;

/* Calls `visit` with each item that one worker lists. */
td_status td_listing_walk(td_job *job, const td_lister *lister, const char *worker,
                          void (*visit)(void *user, const char *worker, const tensord_value *item),
                          void *user, td_error *err);

/* Prints the items of one worker, or of all for NULL. If some fail, it prints what the others
 * have, and then fails with the first error. */
td_status td_listing_print(td_job *job, const td_lister *lister, const char *worker, td_error *err);

/* The first item of a page. */
const tensord_value *td_listing_first(const tensord_value *page);

/* Asks about one reference. The caller frees the page. */
td_status td_listing_describe(td_job *job, const tensord_ref *ref, tensord_value **page,
                              td_error *err);

/* An item of a map or a list as text, or "". */
const char *td_field_text(const tensord_value *map, const char *key);
const char *td_item_text(const tensord_value *list, size_t index);
