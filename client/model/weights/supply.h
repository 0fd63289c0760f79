/* Sees that each weight has data: the archive's own, or that of other files. */
#pragma once

#include "client/model/archive/table.h"

/* Starts zeroed. */
typedef struct td_weight_files {
    td_shards *items;
    size_t count;
} td_weight_files;

/* Between the import and the placement. Each path is one that td_shards_open() takes, and a later
 * one wins. With any, all parameters must be in them. It also restores the ties that an export on
 * the meta device leaves out, and removes constants that have no data and no use.
 *
 * Fails with TD_NOT_FOUND, and names all that have no data. With `only_warn`, that is a warning.
 * The caller clears `*files` even after a failure, and not before the weights have been read. */
td_status td_weights_supply(td_model *model, td_archive *archive, const char *const *paths,
                            size_t count, bool only_warn, td_weight_files *files, td_error *err);
void td_weight_files_clear(td_weight_files *files);
