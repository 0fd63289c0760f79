/* The table of ATen's ops, aten.def, and the expansion of its rows into instructions. */
#pragma once

#include "client/model/import/evaluate.h"
#include "client/model/import/json.h"

typedef enum td_aten_kind {
    TD_ATEN_PLAIN,
    TD_ATEN_TEST,    /* gives bools, whatever its inputs are */
    TD_ATEN_VIEW,    /* its results share the first argument's elements */
    TD_ATEN_RESHAPE, /* a view if the strides allow it */
    TD_ATEN_DETACH,  /* a view with a gradient of its own */
} td_aten_kind;

typedef struct td_aten_row {
    td_aten_kind kind;
    const char *names, *parameters, *body;
    const char *inverse; /* of a view, if it has one */
} td_aten_row;

/* How a row for real numbers serves for complex ones. */
typedef enum td_aten_complex {
    TD_ATEN_REAL,
    TD_ATEN_LINEAR,  /* once for each part */
    TD_ATEN_PRODUCT, /* once for each pair of its two operands' parts */
} td_aten_complex;

enum {
    TD_MAX_ATEN_PARAMETERS = 12,
    TD_MAX_ATEN_WRITES = 2,
};

/* One node's use of a row. */
typedef struct td_aten_call {
    const td_aten_row *row;
    td_aten_kind kind;
    const char
        *op; /* ATen's name without an overload, or the marks of an in-place or copying form */
    bool in_place;
    bool rebinds; /* an in-place view, such as t_, whose result the graph uses from then on */
    bool has_out; /* the result is written to the argument `out` */
    td_aten_complex complex;
    /* The row's parameters in its order, each with its name as the key. */
    td_term args[TD_MAX_ATEN_PARAMETERS];
    size_t count, positional;
    size_t result_count;
    const td_json_item *result_meta; /* of the first result, if that is a tensor */
    td_dtype result_dtype;
    bool sets_dtype; /* the row or an argument does */
    /* What the row has asked to be written, once it is expanded. */
    struct {
        struct td_variable *variable;
        td_term term;
    } writes[TD_MAX_ATEN_WRITES];
    size_t write_count;
} td_aten_call;

void td_aten_index(td_importer *im);

/* Starts a call of a node's target, such as "torch.ops.aten.add_.Tensor". False if no row has it.
 */
bool td_aten_find(td_importer *im, const char *target, td_aten_call *call);

/* Takes a node's arguments, by their keys or else in order. Refuses any that the row would drop. */
void td_aten_bind(td_importer *im, td_aten_call *call, const td_term *args, size_t count);

/* Gives one result, or a list. That may be shorter than `result_count`. */
td_term td_aten_expand(td_importer *im, td_aten_call *call);

/* The call's first argument, with `new` in the place of the view. */
td_term td_aten_invert(td_importer *im, td_aten_call *call, td_term new);

/* Expands an expression like a row's, in which the terms are named a, b and c. */
td_term td_aten_compose(td_importer *im, const char *body, const td_term *terms, size_t count);
