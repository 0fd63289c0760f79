/* Walks an autograd graph across workers, a page at a time. */
#pragma once

#include <stdio.h>
#include <uthash.h>

#include "client/cli/job.h"

/* A node that has been described, or only pointed to. */
typedef struct td_vertex {
    bool described;
    void *shown; /* the visitor's, which the walk frees */
    UT_hash_handle hh;
    char id[];
} td_vertex;

/* Its owner fills the first three fields, and zeroes the rest. */
typedef struct td_walk td_walk;
struct td_walk {
    size_t limit; /* of nodes */
    /* Runs once for each node, the root first. `node` is as tensord_describe_nodes() gives it. */
    void (*visit)(td_walk *walk, td_vertex *vertex, const tensord_value *node);
    FILE *out;

    td_vertex *vertices; /* in the order in which they were met */
    size_t count;        /* of those described */
    bool truncated;      /* a node has more links than a worker tells */
};

td_status td_walk_run(td_walk *walk, td_job *job, tensord_ref *root, td_error *err);
void td_walk_clear(td_walk *walk);

/* Finds or adds it. */
td_vertex *td_walk_vertex(td_walk *walk, const char *id);

/* Whether the walk has had all that the root reaches. */
bool td_walk_is_complete(const td_walk *walk);

/* ---- For people. Both write one line's worth, with no control characters. */

/* "float32[2,3] float32[4]@cuda:0" */
void td_node_print_inputs(FILE *out, const tensord_value *node);

/* One item of the metadata: `layer="first"`. */
void td_node_print_note(FILE *out, const tensord_value *item);

/* ---- Styles: a visitor, and what follows the last node. */

void td_tree_visit(td_walk *walk, td_vertex *vertex, const tensord_value *node);
void td_tree_end(td_walk *walk);
void td_dot_visit(td_walk *walk, td_vertex *vertex, const tensord_value *node);
void td_dot_end(td_walk *walk);
