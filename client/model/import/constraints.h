/* What an export demands of its inputs' sizes, as `$require` instructions: fixed, equal and derived
 * sizes, ranges, and guards. */
#pragma once

#include "client/model/import/json.h"
#include "client/model/import/variables.h"

/* An input that is a tensor or a number. */
typedef struct td_exported_input {
    const char *name;
    td_term term;             /* with its variable */
    const td_json_item *meta; /* a TensorMeta or a size */
} td_exported_input;

/* Gives each symbol in an input's TensorMeta or size a bit, if any is left. */
void td_constraints_number_symbols(td_importer *im, const td_json_item *meta);

/* Also gives the symbols their terms. */
void td_constraints_require_sizes(td_importer *im, const td_json_item *ranges,
                                  const td_exported_input *inputs, size_t count);
