/* Finds out who uses a graph's values, and takes out the instructions that add nothing. */
#pragma once

#include "client/model/model.h"

typedef struct td_value_use {
    Td__Instruction *producer; /* NULL for an input, a weight or a part of the cache */
    size_t reads;              /* by the stage's instructions */
    bool escapes;              /* something other than those names it */
    bool begins_module;        /* its producer is the first of a submodule that must stay */
} td_value_use;

typedef struct td_rewriter {
    td_model *model;
    td_model_graph *graph;
    Td__Stage *stage;
    td_value_use *uses; /* for the first `count` values */
    size_t count;
} td_rewriter;

void td_rewriter_init(td_rewriter *r, td_model *model, td_model_graph *graph, size_t kept_count,
                      const char *const *kept);
void td_rewriter_clear(td_rewriter *r);

/* Takes out the instructions that give their argument, or repeat an earlier one's work on sizes.
 * With `shares_views`, also those that repeat a view. */
void td_remove_repeated(td_rewriter *r, bool shares_views);

/* Takes out those whose results nothing needs, and counts the reads of the others. */
void td_remove_unused(td_rewriter *r);

/* NULL unless it is a tensor whose dtype and sizes the export states. */
const td_model_value *td_stated_tensor(const td_model_graph *graph, uint32_t value);
