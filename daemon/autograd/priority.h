/* Raises sequence numbers, so that a worker's transfers start before its other work. Loop thread
 * only. */
#pragma once

#include "daemon/autograd/node.h"

/* Raises the sequence numbers of the nodes that cross to other workers, of those that `root`
 * reaches, and of all nodes on the way to them. They keep their order among themselves. Returns how
 * many cross. */
size_t td_prioritize_remote(td_node *root);
bool td_node_is_prioritized(const td_node *node);
