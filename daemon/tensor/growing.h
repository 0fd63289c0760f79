/* Tensors that grow along one dimension without copying. Their storage has spare rows, and a mark
 * of how many are used. Rows below the mark never change, so earlier views keep their values. Any
 * thread. */
#pragma once

#include "daemon/tensor/tensor.h"

/* A longer view of `past`, with `added` more rows for the caller alone to fill. NULL unless `past`
 * ends at the mark, and there is room. */
td_tensor *td_tensor_extend(const td_tensor *past, int dim, int64_t added);

/* For the caller of that, once it has written one or more rows. */
void td_tensor_extension_filled(const td_tensor *longer);

/* Some bytes of a contiguous tensor on the host that spans spare rows, which another thread may be
 * writing. They come in `buffer`, with zeros for those rows. Other tensors are read in place. */
const char *td_tensor_stable_bytes(const td_tensor *tensor, uint64_t offset, size_t size,
                                   char *buffer);

/* As td_tensor_new(), for a tensor of `past`'s shape with `added` more rows, all of them unwritten.
 * It gets spare rows if `past` was made so too, and is much longer than what is added, or has had
 * spare rows before. `*spare` is a view of them, or NULL. */
td_status td_tensor_new_longer(const td_tensor *past, int dim, int64_t added, td_tensor **tensor,
                               td_tensor **spare, td_error *err);

/* For a new, empty tensor: what is appended to it gets spare rows at once. Tensors with different
 * numbers get different amounts, so that those that grow together are not all copied together. */
void td_tensor_expect_growth(td_tensor *empty, size_t number);

/* Whether anything else holds the tensor, or a view of its storage. */
bool td_tensor_is_shared(const td_tensor *tensor);
