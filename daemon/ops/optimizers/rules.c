/* Each optimizer's hyperparameters, defaults and state, as in torch.optim. */
#include "daemon/ops/optimizers/rules.h"

#include <math.h>
#include <string.h>

#include "common/suggest.h"

/* The first gradient becomes the momentum buffer as it is. */
static void adjust_sgd(td_settings *settings, int64_t step, bool fresh)
{
    if (fresh)
        settings->at[TD_SET_DAMPENING] = 0;
}

static void correct_bias(td_settings *settings, int64_t step, bool fresh)
{
    double *at = settings->at;
    at[TD_SET_LR] /= 1 - pow(at[TD_SET_BETA1], (double)step);
    at[TD_SET_CORRECTION] = sqrt(1 - pow(at[TD_SET_BETA2], (double)step));
}

static void adjust_adamw(td_settings *settings, int64_t step, bool fresh)
{
    settings->at[TD_SET_DECOUPLED] = settings->at[TD_SET_LR] * settings->at[TD_SET_WEIGHT_DECAY];
    settings->at[TD_SET_WEIGHT_DECAY] = 0;
    correct_bias(settings, step, fresh);
}

static void adjust_adam(td_settings *settings, int64_t step, bool fresh)
{
    (settings->at[TD_SET_DECOUPLED] != 0 ? adjust_adamw : correct_bias)(settings, step, fresh);
}

static void adjust_adagrad(td_settings *settings, int64_t step, bool fresh)
{
    settings->at[TD_SET_LR] /= 1 + (double)(step - 1) * settings->at[TD_SET_LR_DECAY];
}

/* clang-format off */
#define AMOUNT(key, setting, fallback) {key, TD_SET_##setting, TD_DOMAIN_NOT_NEGATIVE, {fallback}}
#define FRACTION(key, setting, fallback) {key, TD_SET_##setting, TD_DOMAIN_FRACTION, {fallback}}
#define FLAG(key, setting) {key, TD_SET_##setting, TD_DOMAIN_FLAG}
#define LR(fallback) AMOUNT("lr", LR, fallback)
#define EPS(fallback) AMOUNT("eps", EPS, fallback)
#define WEIGHT_DECAY(fallback) AMOUNT("weight_decay", WEIGHT_DECAY, fallback)
#define MOMENTUM AMOUNT("momentum", MOMENTUM, 0)
#define BETAS {"betas", TD_SET_BETA1, TD_DOMAIN_BETAS, {0.9, 0.999}}
#define ADAM_MOMENTS {{"exp_avg"}, {"exp_avg_sq"}, {"max_exp_avg_sq", TD_SET_AMSGRAD}}
/* clang-format on */

static const td_update_rule rules[] = {
    {"sgd",
     TD_UPDATE_sgd,
     {LR(1e-3), MOMENTUM, FRACTION("dampening", DAMPENING, 0), WEIGHT_DECAY(0),
      FLAG("nesterov", NESTEROV)},
     {{"momentum_buffer", TD_SET_MOMENTUM}},
     adjust_sgd},
    {"adam",
     TD_UPDATE_adam,
     {LR(1e-3), BETAS, EPS(1e-8), WEIGHT_DECAY(0), FLAG("amsgrad", AMSGRAD),
      FLAG("decoupled_weight_decay", DECOUPLED)},
     ADAM_MOMENTS,
     adjust_adam},
    {"adamw",
     TD_UPDATE_adam,
     {LR(1e-3), BETAS, EPS(1e-8), WEIGHT_DECAY(1e-2), FLAG("amsgrad", AMSGRAD)},
     ADAM_MOMENTS,
     adjust_adamw},
    {"adagrad",
     TD_UPDATE_adagrad,
     {LR(1e-2), AMOUNT("lr_decay", LR_DECAY, 0), WEIGHT_DECAY(0),
      AMOUNT("initial_accumulator_value", INITIAL_SUM, 0), EPS(1e-10)},
     {{"sum", .initial = TD_SET_INITIAL_SUM}},
     adjust_adagrad},
    {"adadelta",
     TD_UPDATE_adadelta,
     {LR(1), FRACTION("rho", SMOOTHING, 0.9), EPS(1e-6), WEIGHT_DECAY(0)},
     {{"square_avg"}, {"acc_delta"}}},
    {"adamax",
     TD_UPDATE_adamax,
     {LR(2e-3), BETAS, EPS(1e-8), WEIGHT_DECAY(0)},
     {{"exp_avg"}, {"exp_inf"}},
     correct_bias},
    {"rmsprop",
     TD_UPDATE_rmsprop,
     {LR(1e-2), FRACTION("alpha", SMOOTHING, 0.99), EPS(1e-8), WEIGHT_DECAY(0), MOMENTUM,
      FLAG("centered", CENTERED)},
     {{"square_avg"}, {"grad_avg", TD_SET_CENTERED}, {"momentum_buffer", TD_SET_MOMENTUM}}},
    {"rprop",
     TD_UPDATE_rprop,
     {LR(1e-2),
      {"etas", TD_SET_ETA_MINUS, TD_DOMAIN_ETAS, {0.5, 1.2}},
      {"step_sizes", TD_SET_MIN_STEP, TD_DOMAIN_BOUNDS, {1e-6, 50}}},
     {{"prev"}, {"step_size", .initial = TD_SET_LR}}},
};

td_status td_update_rule_find(const char *name, const td_update_rule **rule, td_error *err)
{
    td_suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < TD_COUNT(rules); i++) {
        if (strcmp(name, rules[i].name) == 0) {
            *rule = &rules[i];
            return TD_OK;
        }
    }
    for (size_t i = 0; i < TD_COUNT(rules); i++)
        td_suggestion_offer(&suggestion, rules[i].name);
    return td_fail(err, TD_NOT_FOUND, "unknown optimizer '%.80s'%s", name,
                   td_suggestion_hint(&suggestion));
}
