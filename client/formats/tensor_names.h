/* The rules for the names of a file's tensors, the same for reading and for writing. */
#pragma once

#include "common/scanner.h"

enum {
    TD_MAX_FILE_TENSORS = 1000000,
};

/* A name is UTF-8, not empty, and at most TD_MAX_NAME_BYTES long. */
td_status td_tensor_name_check(const char *name, td_error *err);

/* For qsort(), on items that start with a pointer to a name. */
int td_tensor_names_compare(const void *a, const void *b);

/* Fails if two items have the same name. Each is `size` bytes, and starts with a pointer to it. */
td_status td_tensor_names_check_distinct(const void *items, size_t count, size_t size,
                                         td_error *err);
