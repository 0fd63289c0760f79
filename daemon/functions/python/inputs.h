/* Keeps the autograd edges of earlier Python calls' arguments. Loop thread only.
 *
 * A PyTorch call may keep a tensor that a later call uses. The later call's gradient then reaches
 * the earlier one's arguments, so its node needs their edges too. They are held until the context
 * closes, or the process says that no tensor depends on those arguments any more. */
#pragma once

#include "daemon/autograd/bundle.h"
#include "daemon/store/store.h"

/* A table by the calls' numbers. NULL is the empty one. */
typedef struct td_inputs td_inputs;

/* Holds the first `count` edges of a call's arguments. */
void td_inputs_hold(td_inputs **table, uint64_t number, td_context *context,
                    const td_bundle *arguments, size_t count);

/* Frees those in a list of numbers. It ignores a number that it does not have. */
void td_inputs_release(td_inputs **table, const td_value *numbers);
void td_inputs_clear(td_inputs **table);

/* Adds an edge to `arguments` for each of `links`, which is a call's number with one of its
 * variables, or the name of a parameter. `variables` gets the new variable of each, or 0 for one
 * that has no edge in this context. */
td_status td_inputs_link(td_inputs *table, td_context *context, const td_value *links,
                         td_bundle *arguments, td_value *variables, td_error *err);
