/* Each optimizer's hyperparameters, defaults and state, as in torch.optim. */
#include "daemon/ops/optimizers/rules.h"

#include <math.h>
#include <string.h>

#include "common/suggest.h"
#include "daemon/ops/rules.h"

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

/* If the settings ask for it, makes the decay shrink the parameter instead of joining its gradient.
 */
static void decouple(double *at)
{
    if (at[TD_SET_DECOUPLED] == 0)
        return;
    at[TD_SET_DECOUPLED] = at[TD_SET_LR] * at[TD_SET_WEIGHT_DECAY];
    at[TD_SET_WEIGHT_DECAY] = 0;
}

static void adjust_adam(td_settings *settings, int64_t step, bool fresh)
{
    decouple(settings->at);
    correct_bias(settings, step, fresh);
}

static void adjust_adamw(td_settings *settings, int64_t step, bool fresh)
{
    settings->at[TD_SET_DECOUPLED] = 1;
    adjust_adam(settings, step, fresh);
}

static double nadam_momentum(const double *at, double step)
{
    return at[TD_SET_BETA1] * (1 - 0.5 * pow(0.96, step * at[TD_SET_MOMENTUM_DECAY]));
}

static void adjust_nadam(td_settings *settings, int64_t step, bool fresh)
{
    double *at = settings->at;
    decouple(at);
    double mu = nadam_momentum(at, (double)step), next = nadam_momentum(at, (double)step + 1);
    /* PyTorch keeps the product in float32, whatever the parameter's dtype. */
    double product = at[TD_SET_MU_PRODUCT] = (float)at[TD_SET_MU_PRODUCT] * (float)mu;
    at[TD_SET_GRADIENT_LR] = at[TD_SET_LR] * (1 - mu) / (1 - product);
    at[TD_SET_LR] *= next / (1 - product * next);
    at[TD_SET_CORRECTION] = sqrt(1 - pow(at[TD_SET_BETA2], (double)step));
}

/* `length` is that of the simple moving average which the variance resembles by now. */
static void adjust_radam(td_settings *settings, int64_t step, bool fresh)
{
    double *at = settings->at;
    adjust_adam(settings, step, fresh);
    double power = pow(at[TD_SET_BETA2], (double)step), limit = 2 / (1 - at[TD_SET_BETA2]) - 1;
    double length = limit - 2 * (double)step * power / (1 - power);
    at[TD_SET_RECTIFIED] = length > 5;
    if (length > 5)
        at[TD_SET_LR] *= at[TD_SET_CORRECTION] * sqrt((length - 4) * (length - 2) * limit /
                                                      ((limit - 4) * (limit - 2) * length));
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
    {"nadam",
     TD_UPDATE_nadam,
     {LR(2e-3), BETAS, EPS(1e-8), WEIGHT_DECAY(0), AMOUNT("momentum_decay", MOMENTUM_DECAY, 4e-3),
      FLAG("decoupled_weight_decay", DECOUPLED)},
     {{"exp_avg"}, {"exp_avg_sq"}, {"mu_product", .kind = TD_MOMENT_MU_PRODUCT}},
     adjust_nadam},
    {"radam",
     TD_UPDATE_radam,
     {LR(1e-3), BETAS, EPS(1e-8), WEIGHT_DECAY(0), FLAG("decoupled_weight_decay", DECOUPLED)},
     {{"exp_avg"}, {"exp_avg_sq"}},
     adjust_radam},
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
    {"adafactor",
     .hyperparameters = {LR(1e-2),
                         {"beta2_decay", TD_SET_BETA2_DECAY, TD_DOMAIN_NOT_POSITIVE, {-0.8}},
                         {"eps", TD_SET_EPS, TD_DOMAIN_EPSILONS, {-1, 1e-3}},
                         {"d", TD_SET_CLIP, TD_DOMAIN_AT_LEAST_ONE, {1}},
                         WEIGHT_DECAY(0)},
     .moments = {{"row_var", .kind = TD_MOMENT_ROWS},
                 {"col_var", .kind = TD_MOMENT_COLUMNS},
                 {"variance", .kind = TD_MOMENT_UNFACTORED}},
     .compose = td_adafactor_update},
    {"muon",
     .hyperparameters =
         {LR(1e-3),
          WEIGHT_DECAY(0.1),
          AMOUNT("momentum", MOMENTUM, 0.95),
          {"nesterov", TD_SET_NESTEROV, TD_DOMAIN_FLAG, {1}},
          {"ns_coefficients", TD_SET_NS_A, TD_DOMAIN_COEFFICIENTS, {3.4445, -4.775, 2.0315}},
          EPS(1e-7),
          {"ns_steps", TD_SET_NS_STEPS, TD_DOMAIN_ITERATIONS, {5}},
          {"adjust_lr_fn", TD_SET_MATCH_ADAMW, TD_DOMAIN_LR_FUNCTION}},
     .moments = {{"momentum_buffer"}}, .compose = td_muon_update, .needs_matrix = true},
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

const td_moment *td_moment_at(const td_update_rule *rule, size_t index)
{
    static const td_moment master = {"master_weights", TD_SET_MASTER_WEIGHTS,
                                     .kind = TD_MOMENT_MASTER};
    return index == TD_MASTER ? &master : &rule->moments[index];
}

bool td_moment_form_of(const td_moment *moment, const td_tensor *parameter, td_moment_form *form)
{
    int rank = parameter->rank;
    *form = (td_moment_form){td_compute_dtype(parameter->dtype), parameter->device, rank};
    memcpy(form->shape, parameter->shape, (size_t)rank * sizeof *form->shape);
    switch (moment->kind) {
    case TD_MOMENT_ELEMENTS:
        return moment->name != NULL;
    case TD_MOMENT_UNFACTORED:
        return rank < 2;
    case TD_MOMENT_ROWS:
    case TD_MOMENT_COLUMNS:
        if (rank >= 2)
            form->shape[rank - (moment->kind == TD_MOMENT_ROWS ? 1 : 2)] = 1;
        return rank >= 2;
    case TD_MOMENT_MASTER:
        return form->dtype != parameter->dtype;
    case TD_MOMENT_MU_PRODUCT:
        *form = (td_moment_form){TD_FLOAT32, TD_HOST};
        return true;
    }
    return false;
}
