/* Walks the nodes of a graph, and the subgraphs of no_grad, autocast and cond. */
#pragma once

#include "client/model/import/names.h"

/* The graph's inputs must be defined. Gives the variables of its outputs. */
td_variable **td_import_nodes(td_graph_names *names, const td_json_item *graph, size_t *count);
