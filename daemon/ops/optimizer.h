/* The update rules of torch.optim. An update has two stages, so that several parameters can be
 * stepped all or none: preparing may fail and changes nothing, and applying cannot fail. */
#pragma once

#include "daemon/ops/value.h"
#include "daemon/tensor/runtime.h"

typedef struct td_optimizer td_optimizer;             /* a rule with its hyperparameters */
typedef struct td_optimizer_state td_optimizer_state; /* one parameter's moments and step count */
typedef struct td_update td_update;

/* `settings` is a list of keyword values. Messages name a wrong optimizer, key or value. */
td_status td_optimizer_new(td_runtime *runtime, const char *name, const td_value *settings,
                           td_optimizer **optimizer, td_error *err);
void td_optimizer_free(td_optimizer *optimizer);
void td_optimizer_state_free(td_optimizer_state *state);

/* Allocates all that the update needs. `state` is the parameter's, or NULL before its first step.
 * State that another rule left is replaced when the update is applied. The optimizer and the
 * state must outlive the update. */
td_status td_update_new(const td_optimizer *optimizer, td_tensor *parameter, td_tensor *gradient,
                        const td_optimizer_state *state, td_update **update, td_error *err);

/* Returns the parameter's new value, a new tensor, and advances `*state` in place. So the job
 * that calls this must be one that is never cancelled. */
td_tensor *td_update_apply(td_update *update, td_optimizer_state **state);
void td_update_free(td_update *update);
