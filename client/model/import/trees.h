/* The pytrees in which a model takes its arguments and gives its results. */
#pragma once

#include "client/model/import/importer.h"

/* Puts the leaves into the shape that a serialized tree spec describes. A tuple, a namedtuple and
 * a list become lists, and whatever else has keys becomes a map. The items of a namedtuple have its
 * fields, from `named_tuples`, as their keys. */
struct td_json_item;
td_term td_tree_build(td_importer *im, const char *spec, const struct td_json_item *named_tuples,
                      td_term leaves);
