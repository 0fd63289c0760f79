/* The named values of an export's graph. A tensor there can be written to, also through a view,
 * while a program's values never change. So a variable holds its present value. A write is carried
 * up to the tensor that owns the elements, and the other views are made again when they are read.
 */
#pragma once

#include "client/model/import/rows.h"

typedef struct td_variable {
    td_term term;
    const td_json_item *meta; /* of a tensor */
    td_model_value shape;
    const char *missing; /* why it has no value, if a row leaves out this result */
    bool misstated;      /* the export may give it other sizes than it has */
    bool is_weight;
    struct td_variable *assigned; /* to a buffer's attribute, which leaves the old tensor alone */

    struct td_variable *owner; /* of the elements; itself unless it is a view */
    size_t writes;             /* the owner's so far, or those that a view's term includes */

    /* How a view is made. */
    struct td_variable *parent;
    const td_aten_call *view;
    size_t piece; /* among the call's results */
    bool no_grad;
} td_variable;

/* One that owns its elements. */
td_variable *td_variable_new(td_importer *im, td_term term, const td_json_item *meta,
                             td_model_value shape);

/* Makes a new variable a view, as one result of a call that lasts as long as the importer. */
void td_variable_make_view(td_importer *im, td_variable *variable, const td_aten_call *call,
                           size_t piece);

td_term td_variable_read(td_importer *im, td_variable *variable);

/* `term` is the variable without its gradient. The views that exist keep theirs. */
void td_variable_detach(td_importer *im, td_variable *variable, td_term term);

/* `term` has the variable's dtype and sizes. Under no_grad, gradients flow as they did before. */
void td_variable_write(td_importer *im, td_variable *variable, td_term term);
