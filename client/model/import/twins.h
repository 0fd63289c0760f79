/* An export that was given one tensor for two inputs, as in `labels=input_ids`, reads only one of
 * them. It is right only for calls in which they are equal, and does not say so. */
#pragma once

#include "client/model/archive.h"
#include "client/model/import/constraints.h"

/* Call it when the graph has all its instructions and results. */
void td_twins_require_equal(td_importer *im, const td_archive *archive, size_t number,
                            const td_exported_input *inputs, size_t count);
