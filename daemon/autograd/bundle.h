/* A value together with the edges of its tensors. Loop thread only. */
#pragma once

#include "daemon/autograd/node.h"
#include "daemon/ops/value.h"

/* A tensor in `value` whose `variable` is v has `edges[v - 1]`. Zeroed, a bundle is `none`. */
typedef struct td_bundle {
    td_value value;
    td_edge *edges;
    size_t edge_count;
    size_t edge_capacity;
    size_t copied; /* how many values td_bundle_copy() has made for it */
} td_bundle;

void td_bundle_clear(td_bundle *bundle);
#define TD_AUTO_BUNDLE TD_CLEANUP(td_bundle_clear)

/* Frees the edges, so that every tensor is a constant. */
void td_bundle_detach(td_bundle *bundle);

/* A tensor value, to be put somewhere in the bundle. It gets references of its own. */
td_value td_bundle_tensor(td_bundle *bundle, td_tensor *tensor, td_edge edge);

/* A copy of `part` of another bundle, without its key, to be put somewhere in this one. Only the
 * edges that were recorded in `scope` come along; a scope of 0 has none. */
td_value td_bundle_copy(td_bundle *bundle, const td_bundle *from, const td_value *part,
                        uint64_t scope);

/* Borrowed. Its node is NULL for a constant. */
td_edge td_bundle_edge(const td_bundle *bundle, const td_value *tensor);
