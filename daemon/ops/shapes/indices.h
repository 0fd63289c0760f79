/* Checking tensors of indices, and writing where they say. */
#pragma once

#include "daemon/ops/shapes/along.h"
#include "daemon/ops/shapes/shapes.h"

/* Converts int32 to int64. As in PyTorch, an index with no elements may have any dtype. */
td_tensor *td_as_index(td_scope *s, td_tensor *index);

/* The same, and counts negative indices from the end of a dimension of that size. It checks the
 * range of all. */
td_tensor *td_wrap_index(td_scope *s, td_tensor *index, int dim, int64_t size);

/* Whether `index` has the rank of `other`, and is no larger in any dimension but `except`. */
bool td_check_within(td_scope *s, const td_tensor *index, const char *what, const td_tensor *other,
                     int except);

/* `put_along` for any dtype, and a source that broadcasts to the index. */
td_tensor *td_put(td_scope *s, td_tensor *input, int64_t dim, td_tensor *index, td_tensor *source,
                  td_put_mode mode);

/* The arguments (input, dim, index, src) of a scatter, checked and ready for td_put(). */
typedef struct td_scatter {
    td_tensor *input, *index, *source;
    int dim;
} td_scatter;
td_scatter td_scatter_of(td_scope *s, const td_application *app);
