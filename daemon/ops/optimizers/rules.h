/* What the optimizers' files share: hyperparameters, state, and the work of one update. */
#pragma once

#include "daemon/ops/cpu/isa.h"
#include "daemon/ops/optimizer.h"
#include "daemon/ops/optimizers/formulas.h"

typedef enum td_setting_domain {
    TD_DOMAIN_FLAG,
    TD_DOMAIN_NOT_NEGATIVE,
    TD_DOMAIN_FRACTION,
    TD_DOMAIN_BETAS,
    TD_DOMAIN_ETAS,
    TD_DOMAIN_BOUNDS,
} td_setting_domain;

typedef struct td_hyperparameter {
    const char *key;
    td_setting setting;
    td_setting_domain domain;
    double fallback[2];
} td_hyperparameter;

/* A tensor of state, with the parameter's shape. */
typedef struct td_moment {
    const char *name;     /* as in PyTorch's state_dict */
    td_setting only_with; /* if set, it is used only while this is not 0 */
    td_setting initial;
} td_moment;

enum {
    TD_MAX_HYPERPARAMETERS = 6,
};

typedef struct td_update_rule {
    const char *name;
    td_update_formula formula;
    td_hyperparameter hyperparameters[TD_MAX_HYPERPARAMETERS];
    td_moment moments[TD_MAX_MOMENTS];
    /* Unless NULL: turns the settings into those of step number `step`, counted from 1. `fresh`
     * says that the first moment is new. */
    void (*adjust)(td_settings *settings, int64_t step, bool fresh);
} td_update_rule;

td_status td_update_rule_find(const char *name, const td_update_rule **rule, td_error *err);

struct td_optimizer {
    td_runtime *runtime;
    const td_update_rule *rule;
    td_settings settings;
};

struct td_optimizer_state {
    const td_update_rule *rule;
    int64_t steps;
    /* As the rule names them, or NULL while unused. They are contiguous, float32 for half types,
     * and, unlike other tensors, changed in place. */
    td_tensor *moments[TD_MAX_MOMENTS];
};

/* What a device's kernel gets. */
typedef struct td_update_work {
    td_update_formula formula;
    td_settings settings;
    const td_tensor *parameter, *gradient;
    td_tensor *moments[TD_MAX_MOMENTS]; /* NULL where this step does not use one */
    td_tensor *result;
} td_update_work;

typedef void td_update_kernel(td_runtime *runtime, const td_update_work *work);
TD_SIMD_DECLARE(td_update_kernel, td_cpu_update);
