/* What an archive knows of each of the program's weights. */
#pragma once

#include "client/formats/shards.h"
#include "client/model/archive.h"
#include "client/model/archive/export.h"

typedef struct td_weight_origin {
    const td_export *export;
    const td_export_tensor *tensor;
    td_shard_tensor supplied; /* without a reader, the bytes are the export's own */
} td_weight_origin;

struct td_archive {
    td_export exports[TD_MAX_GRAPHS];
    uint32_t *weight_of[TD_MAX_GRAPHS]; /* for each tensor of an export */
    td_weight_origin *origins;          /* for each weight */
    size_t capacity;
};

/* Removes each weight i for which `into[i]` is not i, and numbers the others again, also in the
 * imported graphs. Its keys go to that other weight, which must stay, or with TD_NO_WEIGHT nowhere.
 * No graph may read a weight that goes. td_archive_find() cannot be used afterwards. */
void td_archive_merge(td_archive *archive, td_model *model, const uint32_t *into);

/* Finds weights that are not tied, and yet may share elements in the archive. `visit` gets each
 * with one that it overlaps, and a failure of it ends the search. */
typedef td_status td_overlap_visitor(void *state, uint32_t a, uint32_t b, td_error *err);
td_status td_archive_overlaps(const td_archive *archive, const td_model *model,
                              td_overlap_visitor *visit, void *state, td_error *err);
