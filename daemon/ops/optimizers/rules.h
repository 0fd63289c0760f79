/* What the optimizers' files share: hyperparameters, state, and the work of one update. */
#pragma once

#include "daemon/ops/cpu/isa.h"
#include "daemon/ops/optimizer.h"

/* Positions in an array of doubles, where a flag is 0 or 1. The two of a pair are neighbours. */
typedef enum td_setting {
    TD_NO_SETTING, /* its value is 0 */
    TD_SET_LR,
    TD_SET_LR_DECAY,
    TD_SET_EPS,
    TD_SET_WEIGHT_DECAY,
    TD_SET_DECOUPLED, /* a flag; once adjusted, the part of the parameter that decays */
    TD_SET_MAXIMIZE,
    TD_SET_MOMENTUM,
    TD_SET_DAMPENING,
    TD_SET_NESTEROV,
    TD_SET_BETA1,
    TD_SET_BETA2,
    TD_SET_AMSGRAD,
    TD_SET_INITIAL_SUM,
    TD_SET_SMOOTHING, /* adadelta's rho, and rmsprop's alpha */
    TD_SET_CENTERED,
    TD_SET_ETA_MINUS,
    TD_SET_ETA_PLUS,
    TD_SET_MIN_STEP,
    TD_SET_MAX_STEP,
    TD_SET_DIFFERENTIABLE,
    TD_SET_IGNORED,    /* PyTorch's choices among its implementations */
    TD_SET_CORRECTION, /* not the user's: the root of adam's second bias correction */
    TD_SETTING_END,
} td_setting;

typedef struct td_settings {
    double at[TD_SETTING_END];
} td_settings;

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

/* The formulas in formulas.inc. */
#define TD_EACH_UPDATE(X) X(sgd) X(adam) X(adagrad) X(adadelta) X(adamax) X(rmsprop) X(rprop)

typedef enum td_update_formula {
#define TD_UPDATE_NUMBER(name) TD_UPDATE_##name,
    TD_EACH_UPDATE(TD_UPDATE_NUMBER)
#undef TD_UPDATE_NUMBER
} td_update_formula;

enum {
    TD_MAX_MOMENTS = 3,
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
