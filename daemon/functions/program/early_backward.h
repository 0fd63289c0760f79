/* The schedule 1F1B, for a model that returns its own loss. Loop thread only.
 *
 * Each micro-batch's backward pass runs during the call, outside the autograd graph, so a stage
 * holds the activations of only as many micro-batches as there are stages from it on. The stage
 * sums the gradients that reach its weights and inputs, and answers with a token: a number whose
 * gradient scales those sums. The loss's edge leads to all tokens. So the user's own backward pass
 * delivers the same gradients as it would have without all this. */
#pragma once

#include "daemon/functions/program/run.h"
#include "daemon/functions/program/transfer.h"

static inline bool td_has_early_backward(const td_graph_plan *graph, const td_request *request)
{
    return graph->wire->loss && td_request_recording(request);
}

/* ---- In a stage */

/* Its owner embeds it, zeroed. */
typedef struct td_early_backward {
    td_program_run *run;
    td_stage_transfers *transfers;
    struct td_early_part *parts;
    size_t forward, backward; /* the parts that have gone each way */
    td_tensor **gradients;    /* by number */
    td_bundle *arrived;       /* from each later stage */
    td_continuation then;
    void *self;
} td_early_backward;

void td_early_init(td_early_backward *early, td_program_run *run, td_stage_transfers *transfers);
void td_early_clear(td_early_backward *early);

/* Values travel without edges. These two add to a list whether each requires grad, and take that
 * off. */
void td_early_add_flags(const td_program_run *run, td_numbers numbers, td_bundle *values);
td_status td_early_take_flags(td_bundle *values, td_error *err);

/* A part has run forward. This takes what it recorded, before its values are freed. */
void td_early_keep_part(td_early_backward *early);

/* Whether a part is to go backward now. */
bool td_early_is_due(const td_early_backward *early, bool forward_is_done);

/* Runs the oldest part backward, and then the task's continuation `then`. */
td_status td_early_run(td_early_backward *early, td_continuation then, void *self, td_error *err);

/* Gives a tensor of the stage's answer an edge that refuses any gradient. */
td_status td_early_refuse(td_request *request, td_bundle *answer, td_value *value, td_error *err);

/* Appends the token to the answer. The bundles list the stage's weights and its whole inputs. */
td_status td_early_add_token(td_early_backward *early, const td_bundle *weights,
                             const td_bundle *inputs, td_bundle *answer, td_error *err);

/* ---- On the first worker */

/* Moves an answer's token to a list. */
td_status td_early_take_token(td_bundle *answer, td_bundle *tokens, uint64_t scope, td_error *err);

/* Gives the loss its edge. */
td_status td_early_connect_loss(td_program_run *epilogue, const td_bundle *tokens, td_error *err);
