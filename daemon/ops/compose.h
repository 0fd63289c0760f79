/* Short forms of the ops that compositions and derivatives use most. Include this to write one. */
#pragma once

#include "daemon/ops/rules.h"

/* Either side may be a C number. */
#define td_add(s, a, b) td_do((s), "add", (a), (b))
#define td_sub(s, a, b) td_do((s), "sub", (a), (b))
#define td_mul(s, a, b) td_do((s), "mul", (a), (b))
#define td_div(s, a, b) td_do((s), "div", (a), (b))
#define td_where(s, condition, a, b) td_do((s), "where", (condition), (a), (b))

/* `dims` is an int, a list or TD_NONE. */
#define td_sum(s, x, dims, keepdim) td_do((s), "sum", (x), (dims), td_bool(keepdim))

/* These three give the tensor itself if nothing would change, and the first two NULL for NULL. */
td_tensor *td_cast(td_scope *s, td_tensor *x, td_dtype dtype);
td_tensor *td_contiguous(td_scope *s, td_tensor *x);
td_tensor *td_expand(td_scope *s, td_tensor *x, int rank, const int64_t *shape);

/* Converts and moves, or gives the tensor itself. */
td_tensor *td_move(td_scope *s, td_tensor *x, td_dtype dtype, td_device device);

/* Converts to td_compute_dtype(), so that a composition of half types rounds only once. */
td_tensor *td_widen(td_scope *s, td_tensor *x);

/* The same elements, without a gradient. */
td_tensor *td_detach(td_scope *s, td_tensor *x);

/* A new contiguous tensor, which a rule or a derivative may still write to. */
td_tensor *td_filled(td_scope *s, td_arg number, td_dtype dtype, int rank, const int64_t *shape,
                     td_device device);
#define td_full_like(s, x, number) \
    td_filled((s), TD_ARG(number), (x)->dtype, (x)->rank, (x)->shape, (x)->device)

/* Copies `source`, broadcast and converted, into a view of a tensor that is not yet shared. It
 * records nothing, and serves every device. */
void td_copy_into(td_scope *s, td_tensor *target, td_tensor *source);

/* Sums over the dimensions that broadcasting would add to a tensor of that shape. */
td_tensor *td_sum_to(td_scope *s, td_tensor *x, int rank, const int64_t *shape);
