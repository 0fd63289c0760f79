/* Imports a node that calls one of ATen's ops, or does arithmetic on sizes. */
#pragma once

#include "client/model/import/names.h"

/* Defines all of `outputs`, also if the node is refused. */
void td_import_operator(td_graph_names *names, const td_json_item *node,
                        const td_graph_argument *outputs, size_t count);

/* Defines the outputs of a refused node, so that the import can go on. */
void td_define_refused(td_graph_names *names, const td_graph_argument *outputs, size_t count);
