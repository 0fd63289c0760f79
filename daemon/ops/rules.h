/* PyTorch's rules for dimensions, shapes and dtypes. On bad input each fails the scope and returns
 * something harmless. */
#pragma once

#include "daemon/ops/op.h"

/* Makes a negative dim positive. Rank 0 counts as rank 1. */
int td_dim(td_scope *s, int64_t dim, int rank);

/* A bit for each dim in a list or a single int; all of them for none or an empty list. */
unsigned td_dim_mask(td_scope *s, const td_arg *dims, int rank);

/* The position of a string among `choices`, such as "none|mean|sum". */
int td_choice(td_scope *s, const char *parameter, const char *string, const char *choices);

typedef struct td_shape {
    int rank;
    int64_t sizes[TD_MAX_RANK];
} td_shape;

/* The shape that the tensors broadcast to. NULL ones are left out. */
td_shape td_broadcast(td_scope *s, size_t count, td_tensor *const *tensors);

/* Whether the tensor broadcasts to just that shape. */
bool td_broadcasts_to(const td_tensor *tensor, int rank, const int64_t *shape);

td_dtype td_promote(td_dtype a, td_dtype b);

/* As torch.result_type: within a category, 0-d tensors yield to others, and bare numbers to
 * both. NULL ones are left out. */
td_dtype td_result_type(size_t count, td_tensor *const *tensors);

/* Each returns whether all is well. `what` names the argument in the message. */
bool td_check_floating(td_scope *s, const char *what, td_dtype dtype);
bool td_check_same_dtype(td_scope *s, const td_tensor *a, const td_tensor *b);
/* A number fits if converting it to the dtype does not overflow. */
bool td_check_fits(td_scope *s, const char *what, const td_arg *number, td_dtype dtype);

/* For a number that a kernel multiplies by. Beside integers it must be an integer. */
bool td_check_factor(td_scope *s, const char *what, const td_arg *number, td_dtype dtype);

/* The first element of a host tensor, as a number. */
td_arg td_item(const td_tensor *tensor);

/* A bare number as a tensor. */
td_tensor *td_number(td_scope *s, td_arg number);
