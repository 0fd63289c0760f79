/* The types and constants of the optimizers' formulas, for every device. */
#pragma once

#include <float.h>

#include "common/portable.h"

/* Positions in an array of doubles, where a flag is 0 or 1. The numbers of a list are neighbours.
 */
typedef enum td_setting {
    TD_NO_SETTING, /* its value is 0 */
    TD_SET_LR,
    TD_SET_LR_DECAY,
    TD_SET_EPS,     /* for adafactor, negative for null */
    TD_SET_MIN_RMS, /* adafactor's second eps */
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
    TD_SET_MOMENTUM_DECAY,
    TD_SET_BETA2_DECAY,
    TD_SET_CLIP, /* adafactor's d */
    TD_SET_NS_A,
    TD_SET_NS_B,
    TD_SET_NS_C,
    TD_SET_NS_STEPS,
    TD_SET_MATCH_ADAMW, /* a flag, for muon's adjust_lr_fn */
    TD_SET_MASTER_WEIGHTS,
    TD_SET_DIFFERENTIABLE,
    TD_SET_IGNORED, /* PyTorch's choices among its implementations */
    /* The rest are not the user's. */
    TD_SET_CORRECTION,  /* the root of adam's second bias correction */
    TD_SET_MU_PRODUCT,  /* nadam's state of that name */
    TD_SET_GRADIENT_LR, /* nadam's rate for the gradient; TD_SET_LR is that for its average */
    TD_SET_RECTIFIED,   /* a flag: radam has enough steps to trust its variance */
    TD_SETTING_END,
} td_setting;

typedef struct td_settings {
    double at[TD_SETTING_END];
} td_settings;

/* The formulas in formulas.inc. */
#define TD_EACH_UPDATE(X) \
    X(sgd) X(adam) X(nadam) X(radam) X(adagrad) X(adadelta) X(adamax) X(rmsprop) X(rprop)

typedef enum td_update_formula {
#define TD_UPDATE_NUMBER(name) TD_UPDATE_##name,
    TD_EACH_UPDATE(TD_UPDATE_NUMBER)
#undef TD_UPDATE_NUMBER
} td_update_formula;

enum {
    TD_MAX_MOMENTS = 3
};
