/* What an export says of its values: dtypes, and sizes and strides as expressions over symbols. */
#pragma once

#include "client/model/import/importer.h"
#include "client/model/import/json.h"

/* A dynamic size, such as "s77". */
typedef struct td_size_symbol {
    const char *name;
    uint64_t bit;
    int64_t example;
    int64_t least, most;
    td_term term;       /* null until an input defines it */
    const char *source; /* "dimension 0 of input x" */
} td_size_symbol;

td_size_symbol *td_size_symbol_named(td_importer *im, const char *name);

/* Each `size` below is a SymInt, a SymFloat or a SymBool of the schema. */

/* The next symbol in a size's expression, or NULL. `*cursor` starts as NULL. */
td_size_symbol *td_size_next_symbol(td_importer *im, const td_json_item *size, const char **cursor);

bool td_size_is_symbol(const td_json_item *size);

/* Computes it from the symbols' terms. Refuses if one has none. */
td_term td_size_evaluate(td_importer *im, const td_json_item *size);

/* Its value at the export's example inputs. A size that depends on data gets a made-up one. */
int64_t td_size_example(td_importer *im, const td_json_item *size);

bool td_exported_is_complex(const td_json_item *meta);

/* Refuses a dtype that we lack. A complex one gives that of its parts: see complex.h. */
td_dtype td_exported_dtype(td_importer *im, const td_json_item *number);

/* From a TensorMeta, and from a size. */
td_model_value td_exported_tensor(td_importer *im, const td_json_item *meta);
td_model_value td_exported_number(td_importer *im, const td_json_item *size);

/* Where PyTorch keeps a tensor's elements, at the example inputs. */
typedef struct td_exported_layout {
    size_t rank;
    int64_t sizes[TD_MAX_RANK], strides[TD_MAX_RANK];
} td_exported_layout;

td_exported_layout td_exported_layout_of(td_importer *im, const td_json_item *meta);

/* Whether PyTorch reshapes one tensor to the other's sizes without a copy. */
bool td_exported_reshape_is_view(td_importer *im, const td_json_item *from, const td_json_item *to);
