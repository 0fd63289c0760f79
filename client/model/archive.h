/* Reads the .pt2 archives of torch.export.save(): each one's graph as JSON text, and one table of
 * the weights of all. Nothing is unpickled. Messages start with the file's name. */
#pragma once

#include "client/model/model.h"

typedef struct td_archive td_archive;

/* Opens one export for each graph of `model->program`, which must exist and have no weights yet,
 * and fills its `weights` with their keys, dtypes and shapes. Tied weights become one, and so do
 * those that the exports share. The caller frees `*archive` even after a failure. */
td_status td_archive_open(td_model *model, const char *const *paths, size_t count,
                          td_archive **archive, td_error *err);
void td_archive_free(td_archive *archive); /* takes NULL */

/* The text of models/model.json. It ends in its only NUL, and lives as long as the archive. Its
 * schema's major version has been checked. */
const char *td_archive_graph(const td_archive *archive, size_t graph);

/* How many pieces of memory the tensors of the export's example inputs have, or SIZE_MAX if the
 * archive does not show it. */
size_t td_archive_example_storages(const td_archive *archive, size_t graph);

/* Finds a weight by the `parameter_name`, `buffer_name` or `tensor_constant_name` of a graph's
 * signature. `*weight` is its index in the program, so its value is one more. */
bool td_archive_find(const td_archive *archive, size_t graph, const char *name, uint32_t *weight);
