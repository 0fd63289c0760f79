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
    TD_DOMAIN_NOT_POSITIVE,
    TD_DOMAIN_AT_LEAST_ONE,
    TD_DOMAIN_EPSILONS,
    TD_DOMAIN_COEFFICIENTS,
    TD_DOMAIN_ITERATIONS,
    TD_DOMAIN_LR_FUNCTION,
} td_setting_domain;

typedef struct td_hyperparameter {
    const char *key;
    td_setting setting;
    td_setting_domain domain;
    double fallback[3];
} td_hyperparameter;

/* The shape of a tensor of state, and which parameters have it. */
typedef enum td_moment_kind {
    TD_MOMENT_ELEMENTS,   /* the parameter's shape */
    TD_MOMENT_UNFACTORED, /* the same, only with fewer than two dimensions */
    TD_MOMENT_ROWS,       /* with two or more, of which the last becomes 1 */
    TD_MOMENT_COLUMNS,    /* with two or more, of which the last but one becomes 1 */
    TD_MOMENT_MASTER,     /* the parameter before rounding, only for half types */
    TD_MOMENT_MU_PRODUCT, /* one float32 on the host, which starts at 1 */
} td_moment_kind;

/* A tensor of state. */
typedef struct td_moment {
    const char *name;     /* as in PyTorch's state_dict */
    td_setting only_with; /* if set, it is used only while this is not 0 */
    td_setting initial;
    td_moment_kind kind;
} td_moment;

enum {
    TD_MAX_HYPERPARAMETERS = 8,
    TD_MASTER = TD_MAX_MOMENTS, /* in a state, the master weights follow the rule's moments */
    TD_STATE_TENSORS,
};

struct td_scope;

/* A rule that is made of ops. It returns the new parameter, and puts new tensors in the place of
 * `moments`. The parameter has elements, all tensors have the dtype to compute in, and `stored` is
 * the dtype in which the result is kept. */
typedef td_tensor *td_composed_update(struct td_scope *s, const td_settings *settings, int64_t step,
                                      td_dtype stored, td_tensor *parameter, td_tensor *gradient,
                                      td_tensor **moments);
td_composed_update td_adafactor_update, td_muon_update;

typedef struct td_update_rule {
    const char *name;
    td_update_formula formula;
    td_hyperparameter hyperparameters[TD_MAX_HYPERPARAMETERS];
    td_moment moments[TD_MAX_MOMENTS];
    /* Unless NULL: turns the settings into those of step number `step`, counted from 1. `fresh`
     * says that the first moment is new. */
    void (*adjust)(td_settings *settings, int64_t step, bool fresh);
    td_composed_update *compose; /* unless NULL, it serves instead of `formula` */
    bool needs_matrix;
} td_update_rule;

td_status td_update_rule_find(const char *name, const td_update_rule **rule, td_error *err);

/* For an index below TD_STATE_TENSORS. The name is NULL if the rule has no such tensor. */
const td_moment *td_moment_at(const td_update_rule *rule, size_t index);

typedef struct td_moment_form {
    td_dtype dtype;
    td_device device;
    int rank;
    int64_t shape[TD_MAX_RANK];
} td_moment_form;

/* False if such a parameter never has this tensor. */
bool td_moment_form_of(const td_moment *moment, const td_tensor *parameter, td_moment_form *form);

struct td_optimizer {
    td_runtime *runtime;
    const td_update_rule *rule;
    td_settings settings;
};

struct td_optimizer_state {
    const td_update_rule *rule;
    int64_t steps;
    /* As td_moment_at() names them, or NULL while unused. They are contiguous, float32 for half
     * types, and, unlike other tensors, changed in place. */
    td_tensor *moments[TD_STATE_TENSORS];
};

/* What a device's kernel gets. */
typedef struct td_update_work {
    td_update_formula formula;
    td_settings settings;
    const td_tensor *parameter, *gradient;
    td_tensor *moments[TD_MAX_MOMENTS]; /* NULL where this step does not use one */
    td_tensor *result;
    /* Unless NULL, it gets the result before rounding. Each of its elements stands for the
     * parameter's if it rounds to that, which it does unless something else wrote the parameter. */
    td_tensor *master;
} td_update_work;

typedef void td_update_kernel(td_runtime *runtime, const td_update_work *work);
TD_SIMD_DECLARE(td_update_kernel, td_cpu_update);
