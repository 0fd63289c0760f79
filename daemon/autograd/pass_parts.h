/* What the parts of a pass share: plan.c orders its nodes, and pass.c runs them. */
#pragma once

#include <uthash.h>

#include "daemon/autograd/pass.h"

typedef struct pass_node pass_node;

/* A gradient that came before its turn. */
typedef struct early_part {
    td_tensor *gradient;
    bool present;
} early_part;

/* How far the sum is of those gradients of one input that come by way of one stream. */
typedef struct input_sum {
    uint64_t stream;
    uint32_t expected;
    uint32_t added;
    uint32_t waiting;
    early_part *early; /* by rank; NULL until needed */
    td_tensor *total;
    struct input_sum *next; /* of another stream */
} input_sum;

/* Where one result goes, and its place in that sum. */
typedef struct route {
    pass_node *target;
    input_sum *sum;
    uint32_t rank;
} route;

struct pass_node {
    td_visit visit;
    td_pass *pass;
    size_t place;       /* in the plan, from 1 */
    size_t order;       /* in which it became ready, from 1 */
    size_t missing;     /* edges that have still to deliver */
    size_t unplanned;   /* while planning: those of them whose nodes have no place yet */
    size_t depth;       /* of the tree of nodes that only this one leads to */
    uint64_t stream;    /* of a source */
    bool is_source;     /* and has not been fed */
    bool only_enlisted; /* no edge leads to it, and it has not been called up */
    bool started;
    bool derived;
    bool derives; /* counted in the node's `running` */
    bool spent;   /* it should derive, but the node has nothing left to do it with */
    input_sum *sums;
    route *routes;
    UT_hash_handle hh;
};

struct td_pass {
    td_runtime *runtime;
    void *driver;
    bool retain_graph;
    bool by_sequence;
    bool crowded; /* too many gradients wait for their turn */
    bool fed;
    size_t walks;
    pass_node *visits; /* by node, in order of discovery */
    size_t readied;
    size_t started;
    pass_node **ready; /* a binary heap; before the pass is fed, the planner's stack */
    size_t ready_count;
    size_t ready_capacity;
};

/* Gives `first` and the nodes that were discovered after it their places, and their edges ranks.
 * `met` is optional, and gets each node in that order. */
void td_pass_plan(td_pass *pass, pass_node *first, void (*met)(void *driver, td_node *node));

/* Frees what the sums of one input hold, and leaves the first zeroed. */
void td_sum_clear(input_sum *first);
