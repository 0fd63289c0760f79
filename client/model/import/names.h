/* The names of one graph or subgraph of an export, and the arguments that use them. */
#pragma once

#include "client/model/import/variables.h"

typedef struct td_graph_names {
    td_importer *im;
    td_name_table table;
} td_graph_names;

/* Reads what the graph says of its values. None is defined yet. */
td_graph_names td_graph_names_of(td_importer *im, const td_json_item *graph);
void td_graph_names_clear(td_graph_names *names);

/* One item of an Argument of the schema, which may be a list of them. */
typedef struct td_graph_argument {
    const char *name; /* NULL for a constant */
    td_term constant;
} td_graph_argument;

/* The items of a list of Arguments, with lists among them flattened. */
td_graph_argument *td_graph_arguments(td_importer *im, const td_json_item *list, size_t *count);

/* An Argument, with the present values of its names. */
td_term td_graph_argument_read(td_graph_names *names, const td_json_item *argument);

/* Fails for a name that is not defined yet, and then gives a harmless variable. */
td_variable *td_graph_variable(td_graph_names *names, td_graph_argument argument);

/* The TensorMeta of a name, or the size that it stands for. */
const td_json_item *td_graph_meta(const td_graph_names *names, const char *name, bool *is_tensor);

/* A constant in a name's place defines nothing. */
void td_graph_alias(td_graph_names *names, const char *name, td_variable *variable);

/* Defines a name as a new variable. */
td_variable *td_graph_define(td_graph_names *names, const char *name, td_term term);
