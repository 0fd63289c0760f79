/* The guards of an export: Python expressions on its inputs' sizes that must hold in every call. */
#pragma once

#include "client/model/import/importer.h"
#include "client/model/import/json.h"

/* `parameters` is the map of forward's parameters, and `leaves` the list of all inputs in them. The
 * symbols must have their terms. Also raises `graph->least` where a guard forbids a size of 1. */
void td_guards_require(td_importer *im, const td_json_item *guards, td_term parameters,
                       td_term leaves);
