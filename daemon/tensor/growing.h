/* Tensors that grow along one dimension without copying. Their storage has spare rows, and a mark
 * of how many are used. Rows below the mark never change, so earlier views keep their values. Any
 * thread. */
#pragma once

#include "daemon/tensor/tensor.h"

/* A longer view of `past`, with `added` more rows for the caller alone to fill. NULL unless `past`
 * ends at the mark, and there is room. */
td_tensor *td_tensor_extend(const td_tensor *past, int dim, int64_t added);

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
