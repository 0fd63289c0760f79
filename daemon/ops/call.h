/* Calling an op by name, and differentiating that call. This is all that the layers above need.
 *
 * A call or a tape may move between threads, and be freed on any of them. In a job that is
 * cancelled (td_runtime_cancelled()), running either soon fails, and gives nothing. */
#pragma once

#include "daemon/ops/value.h"
#include "daemon/tensor/runtime.h"

typedef struct td_call td_call;
typedef struct td_tape td_tape;

typedef struct td_call_options {
    /* Unless TD_NO_DTYPE: literals that become tensors convert directly to it, and it is the
     * default `dtype` of an op that creates a tensor from no other. */
    td_dtype dtype;
    /* Unless NULL: tensor arguments move there first, and it is the default `device`. */
    const char *device;
} td_call_options;

/* Finds the op, picks its overload and checks `arguments`, a list, against the schema. The call
 * keeps its own references. It is quick whatever the tensors' size. An unknown op is
 * TD_NOT_FOUND, with a suggestion. Other messages, here and below, start with "OP: ". */
td_status td_call_new(td_runtime *runtime, const char *name, const td_value *arguments,
                      const td_call_options *options, td_call **call, td_error *err);
void td_call_free(td_call *call);

/* Whether the call is surely not worth a thread hop: under `size_factor` times 20 microseconds. */
bool td_call_is_small(const td_call *call, int size_factor);

/* Runs the call, once. `results` becomes a list of tensors. If a result depends differentiably on
 * an argument whose `variable` is set, the result's `variable` is not 0 and `*tape` holds what
 * the derivative needs. Otherwise `*tape` is NULL. */
td_status td_call_run(td_call *call, td_value *results, td_tape **tape, td_error *err);

/* Given the gradient of each result (NULL for none), gives `input_gradients[v - 1]` for each
 * variable v, with that input's shape, dtype and device, or NULL where none reaches it. The
 * caller zeroes the array, and owns what is put there. A tape is not changed by this, so it can
 * run again, also on several threads at once. */
td_status td_tape_backward(const td_tape *tape, td_tensor *const *result_gradients,
                           td_tensor **input_gradients, td_error *err);
bool td_tape_is_small(const td_tape *tape, int size_factor);

/* Whether it saved the elements of any tensor. */
bool td_tape_holds_tensors(const td_tape *tape);
void td_tape_free(td_tape *tape);

/* How many results the op gives, or 0 if it is unknown or that depends on the arguments. */
size_t td_op_result_count(td_runtime *runtime, const char *name);

/* What `tensorctl ops` and the op reference show. The strings last as long as the runtime. */
typedef struct td_op_summary {
    const char *name;
    const char *group;      /* "Reductions" */
    const char *signatures; /* one line for each overload: "sum(Tensor input, ...) -> Tensor" */
    const char *summary;    /* one sentence */
    const char *devices;    /* "cpu" */
    bool differentiable;
} td_op_summary;

/* Describes the op at `index`, in order of name. Returns false past the last. */
bool td_op_describe(td_runtime *runtime, size_t index, td_op_summary *summary);
