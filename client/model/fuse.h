/* Rewrites a graph of one stage into fewer instructions, whose values and gradients differ only by
 * rounding. docs/programs.md lists the rewrites. */
#pragma once

#include "client/model/model.h"

/* Each of the submodules `kept` still begins with an instruction of its own afterwards. */
void td_graph_fuse(td_model *model, td_model_graph *graph, size_t kept_count,
                   const char *const *kept);
