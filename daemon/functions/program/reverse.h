/* Differentiates what an interpreter has recorded, without the autograd graph. Any thread. */
#pragma once

#include "daemon/functions/program/interpreter.h"

/* Given the gradient of each result, or NULL, gives that of each source, in a zeroed array. The
 * caller owns what is put there, also after a failure. A block is computed again for this. */
td_status td_recorded_derive(const td_recorded *recorded, td_tensor *const *given,
                             td_tensor **gradients, td_error *err);

/* Takes the last of a list, and passes the gradients of its results on to its sources. `gradients`
 * are by number, and NULL stands for none. */
td_status td_recorded_reverse(td_recorded **list, td_tensor **gradients, td_error *err);

/* `*sum` is NULL or an owned reference. */
td_status td_gradient_add(td_runtime *runtime, td_tensor **sum, td_tensor *gradient, td_error *err);

/* Unrefs each, and frees the array, which may be NULL. */
void td_tensors_free(td_tensor **tensors, size_t count);
