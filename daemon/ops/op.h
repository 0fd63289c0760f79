/* The descriptor of an op. docs/extending.md shows how to write one. */
#pragma once

#include "daemon/ops/scope.h"

enum {
    TD_MAX_PARAMETERS = 14,
    TD_MAX_RESULTS = 1 << 16,
};

typedef struct td_op td_op;

/* One application of an op. */
typedef struct td_application {
    const td_op *op;
    /* One for each parameter, of its type. A rule may replace any (a dim made positive, an input
     * converted), and the kernel and the derivative then see the replacement. */
    td_arg *args;
    size_t arg_count;
    td_device device; /* of the tensor arguments; else the `Device` argument; else the host */
    td_tensor **results;
    size_t result_count, result_capacity;
} td_application;

/* Adds a result to an application that has several, and returns it. */
td_tensor *td_yield(td_scope *s, td_application *app, td_tensor *result);

/* What a derivative gets and gives. */
typedef struct td_gradients {
    /* Of each result. At least one is not NULL, so with one result `of[0]` is always there. */
    td_tensor *const *of;
    struct td_tape_edge *edges; /* private */
    const size_t *first_edge;
} td_gradients;

/* Whether the argument, or that item of a list of tensors, needs a gradient. */
bool td_wants_item(const td_gradients *g, size_t parameter, size_t item);
#define td_wants(g, parameter) td_wants_item((g), (parameter), 0)

/* Hands over a gradient, once. It is then summed over broadcast dimensions, and converted to the
 * dtype and device that the argument had. One that is not wanted is ignored. */
void td_give_item(td_gradients *g, size_t parameter, size_t item, td_tensor *gradient);

/* Evaluates `gradient` only if it is wanted. */
#define td_give(g, parameter, gradient) \
    (td_wants((g), (parameter)) ? td_give_item((g), (parameter), 0, (gradient)) : (void)0)

/* Returns the op's result. With several, it yields each and returns NULL. */
typedef td_tensor *td_rule(td_scope *s, td_application *app);
typedef void td_kernel(td_scope *s, td_application *app);
typedef void td_derivative(td_scope *s, const td_application *app, td_gradients *g);

/* An upper bound on the elements that a call touches, from arguments not yet checked. */
typedef int64_t td_work(const td_application *app);
td_work td_work_none;      /* views */
td_work td_work_inputs;    /* the tensor arguments' elements, added up */
td_work td_work_broadcast; /* those of the shape that they broadcast to */

/* For a kernel that looks at the device itself. */
#define TD_EVERYWHERE(kernel)                     \
    {                                             \
        [TD_CPU] = (kernel), [TD_CUDA] = (kernel) \
    }

#define TD_SAVE(parameter) (1U << (parameter))
#define TD_SAVE_RESULTS (1U << TD_MAX_PARAMETERS)

struct td_op {
    const char *name;    /* neighbouring rows with one name are overloads */
    const char *schema;  /* "(Tensor input, int dim=-1) -> Tensor"; see schema.h */
    const char *summary; /* one sentence, on the first overload; without it only ops can call it */

    /* A composition calls other ops, and has their derivatives and devices. */
    td_rule *compose;
    bool mixes_devices; /* its tensors need not be on one device */
    bool constant;      /* a composition whose results never have a gradient */

    /* It takes dtypes that have blocks, and checks them itself. Other ops refuse those. */
    bool takes_blocks;

    /* A primitive has a rule, which checks the arguments and makes the results, and a kernel for
     * each device, which fills them. Ops that these call are not recorded. A view has no kernel.
     * No kernel runs if the rule made results and all of them are empty. */
    td_rule *infer;
    td_kernel *kernel[TD_DEVICE_TYPE_END];
    bool reads_numbers; /* a GPU's kernel takes 0-d tensors on the host as they are */
    td_derivative *backward;
    /* The tensors whose elements the derivative reads: always, or only when that argument needs a
     * gradient. Of the others it sees only the shape, dtype and device. */
    unsigned saves, saves_for[3];

    td_work *work;    /* NULL if a call is never small enough for the event loop */
    const void *data; /* for functions that several ops share */

    /* Calls for the test harness, between semicolons: "f[2,3] 1; f[4] dim=0". */
    const char *samples;
    bool random; /* its values may differ between dtypes */
};

typedef struct td_op_table {
    const char *group;
    const td_op *ops;
    size_t count;
} td_op_table;

/* Exports a file's array of descriptors. `name` also needs its line in tables.def. */
#define TD_OP_TABLE(name, group, ops)         \
    extern const td_op_table td_table_##name; \
    const td_op_table td_table_##name = {(group), (ops), TD_COUNT(ops)}
