/* Turns the graph of a torch.export archive into instructions. */
#pragma once

#include "client/model/archive.h"

/* An op, or a use of one, that no worker can run. */
typedef struct td_unsupported_op {
    const char *op;     /* "aten.fft_rfft.default" */
    const char *reason; /* empty if the op is unknown, else such as "sparse=True" */
    size_t count;       /* of nodes */
    size_t module_count;
    const char *modules[3]; /* the paths of the first few submodules that have it */
} td_unsupported_op;

/* Zeroed, it is empty. Everything in it is in the model's pool. */
typedef struct td_unsupported {
    td_unsupported_op *ops;
    size_t count;
} td_unsupported;

/* Makes `model->graphs[g]` and `program->graphs` for each of the archive's `count` exports, and
 * `program->modules`. Each graph has one stage. With two, the second is that of train mode.
 *
 * Fails with TD_UNSUPPORTED if any op is, and then lists them all in `unsupported`, and as many as
 * fit in the message. A damaged graph is TD_INVALID, and one that is too large TD_LIMIT. With
 * unsupported ops the model can still be placed, but not run. After any other failure it is only
 * good to clear. */
td_status td_model_import(td_model *model, const td_archive *archive, size_t count,
                          td_unsupported *unsupported, td_error *err);
