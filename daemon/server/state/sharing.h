/* Which of a checkpoint's tensors are saved as views of the same stored elements. Any thread. */
#pragma once

#include "daemon/tensor/tensor.h"

typedef struct td_alias {
    td_tensor *tensor; /* with size 1 in the dimensions that are broadcast */
    bool is_named;     /* other programs would look for it under a key of its own */

    /* For a view: the one that stores the elements, and the place of its first among them. */
    struct td_alias *keeper;
    int64_t offset;
    td_tensor *block; /* of a keeper: those elements, contiguous */
} td_alias;

/* Fills in the last three. Tensors become views where their copies would be larger than the memory
 * that they lie in, so what is stored is never more than that. The caller releases the blocks. */
td_status td_aliases_find(td_alias *aliases, size_t count, td_error *err);
