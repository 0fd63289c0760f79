/* Imports a whole export: its weights and inputs, its nodes, and its results and updates. */
#pragma once

#include "client/model/import/importer.h"
#include "client/model/import/json.h"

/* Fills the importer's graph, which has only the weights' values so far. */
void td_import_export(td_importer *im, const td_json_item *export, const td_archive *archive,
                      size_t number);
