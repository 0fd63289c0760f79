/* Reading and checking an optimizer's hyperparameters. */
#include <math.h>
#include <string.h>

#include "common/suggest.h"
#include "daemon/ops/cpu/elements.h"
#include "daemon/ops/optimizers/rules.h"

static const td_hyperparameter shared[] = {
    {"maximize", TD_SET_MAXIMIZE, TD_DOMAIN_FLAG},
    {"master_weights", TD_SET_MASTER_WEIGHTS, TD_DOMAIN_FLAG},
    {"differentiable", TD_SET_DIFFERENTIABLE, TD_DOMAIN_FLAG},
    {"foreach", TD_SET_IGNORED, TD_DOMAIN_FLAG},
    {"fused", TD_SET_IGNORED, TD_DOMAIN_FLAG},
    {"capturable", TD_SET_IGNORED, TD_DOMAIN_FLAG},
};

static const struct {
    size_t numbers;
    const char *words;
} domains[] = {
    [TD_DOMAIN_FLAG] = {1, "true or false"},
    [TD_DOMAIN_NOT_NEGATIVE] = {1, "a number that is at least 0"},
    [TD_DOMAIN_FRACTION] = {1, "a number from 0 to 1"},
    [TD_DOMAIN_BETAS] = {2, "two numbers that are at least 0 and below 1"},
    [TD_DOMAIN_ETAS] = {2, "two numbers [a,b] with 0 < a < 1 < b"},
    [TD_DOMAIN_BOUNDS] = {2, "two numbers [a,b] with 0 <= a <= b"},
    [TD_DOMAIN_NOT_POSITIVE] = {1, "a number that is at most 0"},
    [TD_DOMAIN_AT_LEAST_ONE] = {1, "a number that is at least 1"},
    [TD_DOMAIN_EPSILONS] = {2, "two numbers that are at least 0, of which the first may be null"},
    [TD_DOMAIN_COEFFICIENTS] = {3, "three finite numbers"},
    [TD_DOMAIN_ITERATIONS] = {1, "a whole number from 0 to 99"},
    [TD_DOMAIN_LR_FUNCTION] = {1, "original, match_rms_adamw or null"},
};

/* NaN is in no domain. */
static bool in_domain(td_setting_domain domain, const double *x)
{
    switch (domain) {
    case TD_DOMAIN_FLAG:
        return x[0] == 0 || x[0] == 1;
    case TD_DOMAIN_NOT_NEGATIVE:
        return x[0] >= 0;
    case TD_DOMAIN_FRACTION:
        return x[0] >= 0 && x[0] <= 1;
    case TD_DOMAIN_BETAS:
        return x[0] >= 0 && x[0] < 1 && x[1] >= 0 && x[1] < 1;
    case TD_DOMAIN_ETAS:
        return x[0] > 0 && x[0] < 1 && x[1] > 1;
    case TD_DOMAIN_BOUNDS:
        return x[0] >= 0 && x[0] <= x[1];
    case TD_DOMAIN_NOT_POSITIVE:
        return x[0] <= 0;
    case TD_DOMAIN_AT_LEAST_ONE:
        return x[0] >= 1;
    case TD_DOMAIN_EPSILONS:
        return x[0] >= 0 && x[1] >= 0;
    case TD_DOMAIN_COEFFICIENTS:
        return isfinite(x[0]) && isfinite(x[1]) && isfinite(x[2]);
    case TD_DOMAIN_ITERATIONS:
        return x[0] >= 0 && x[0] < 100 && x[0] == floor(x[0]);
    case TD_DOMAIN_LR_FUNCTION:
        break;
    }
    return false;
}

static bool read_number(const td_value *value, double *number)
{
    if (value->kind == TD_VALUE_FLOAT)
        *number = value->real;
    else if (value->kind == TD_VALUE_INT)
        *number = (double)value->integer;
    else
        return false;
    return true;
}

static bool read_numbers(const td_value *value, size_t count, double *numbers)
{
    if (value->kind == TD_VALUE_LITERAL || value->kind == TD_VALUE_TENSOR) {
        const td_tensor *tensor = value->tensor;
        if (tensor->count != (int64_t)count || tensor->rank > 1 || tensor->device.type != TD_CPU ||
            td_dtype_has_blocks(tensor->dtype))
            return false;
        td_convert(tensor->count, numbers, TD_FLOAT64, 1, tensor->data, tensor->dtype,
                   tensor->rank ? tensor->strides[0] : 1);
        return true;
    }
    if (count == 1)
        return read_number(value, numbers);
    bool fits = value->kind == TD_VALUE_LIST && value->count == count;
    for (size_t i = 0; fits && i < count; i++)
        fits = read_number(&value->items[i], &numbers[i]);
    return fits;
}

static bool is_word(const td_value *value, const char *word)
{
    return value->kind == TD_VALUE_STRING && strcmp(value->string, word) == 0;
}

/* Reads the valid values that are not just numbers. A null leaves the default in `x`. */
static bool read_other(const td_hyperparameter *wanted, const td_value *value, double *x)
{
    switch (wanted->domain) {
    case TD_DOMAIN_FLAG:
        if (value->kind == TD_VALUE_BOOL)
            *x = value->boolean;
        return value->kind == TD_VALUE_BOOL ||
               (value->kind == TD_VALUE_NONE && wanted->setting == TD_SET_IGNORED);
    case TD_DOMAIN_EPSILONS:
        return value->kind == TD_VALUE_LIST && value->count == 2 &&
               value->items[0].kind == TD_VALUE_NONE && read_number(&value->items[1], &x[1]) &&
               x[1] >= 0;
    case TD_DOMAIN_LR_FUNCTION:
        *x = is_word(value, "match_rms_adamw");
        return *x != 0 || is_word(value, "original") || value->kind == TD_VALUE_NONE;
    default:
        return false;
    }
}

static td_status read_setting(const td_hyperparameter *wanted, const td_value *value,
                              td_settings *settings, td_error *err)
{
    double *x = &settings->at[wanted->setting];
    size_t count = domains[wanted->domain].numbers;
    const char *key = wanted->key, *words = domains[wanted->domain].words;
    if (read_other(wanted, value, x))
        return TD_OK;
    if (value->kind == TD_VALUE_STRING)
        return td_fail(err, TD_INVALID, "%s must be %s, not '%.80s'", key, words, value->string);
    if (!read_numbers(value, count, x))
        return td_fail(err, TD_INVALID, "%s must be %s", key, words);
    if (in_domain(wanted->domain, x))
        return TD_OK;
    if (count == 3)
        return td_fail(err, TD_INVALID, "%s must be %s", key, words);
    if (count == 2)
        return td_fail(err, TD_INVALID, "%s must be %s, not [%.9g,%.9g]", key, words, x[0], x[1]);
    return td_fail(err, TD_INVALID, "%s must be %s, not %.9g", key, words, x[0]);
}

/* The rule's own hyperparameters, then those that every rule has, then NULL. */
static const td_hyperparameter *hyperparameter_at(const td_update_rule *rule, size_t index)
{
    size_t own = 0;
    while (own < TD_MAX_HYPERPARAMETERS && rule->hyperparameters[own].key)
        own++;
    if (index < own)
        return &rule->hyperparameters[index];
    return index - own < TD_COUNT(shared) ? &shared[index - own] : NULL;
}

/* `seen` has a bit for each hyperparameter that was given before. */
static td_status read_keyword(td_optimizer *optimizer, const td_value *value, unsigned *seen,
                              td_error *err)
{
    if (!value->key)
        return td_fail(err, TD_INVALID, "each hyperparameter needs its key, as in lr=0.1");
    const td_hyperparameter *known;
    for (size_t i = 0; (known = hyperparameter_at(optimizer->rule, i)); i++) {
        if (strcmp(known->key, value->key) != 0)
            continue;
        if (*seen & (1U << i))
            return td_fail(err, TD_INVALID, "%s is given twice", known->key);
        *seen |= 1U << i;
        return read_setting(known, value, &optimizer->settings, err);
    }
    td_suggestion suggestion = {.typed = value->key};
    for (size_t i = 0; (known = hyperparameter_at(optimizer->rule, i)); i++)
        td_suggestion_offer(&suggestion, known->key);
    return td_fail(err, TD_INVALID, "unknown hyperparameter '%.80s'%s", value->key,
                   td_suggestion_hint(&suggestion));
}

static td_status read_settings(td_optimizer *optimizer, const td_value *settings, td_error *err)
{
    double *at = optimizer->settings.at;
    const td_hyperparameter *known;
    for (size_t i = 0; (known = hyperparameter_at(optimizer->rule, i)); i++)
        memcpy(&at[known->setting], known->fallback, domains[known->domain].numbers * sizeof *at);

    unsigned seen = 0;
    for (size_t i = 0; i < settings->count; i++)
        TD_TRY(read_keyword(optimizer, &settings->items[i], &seen, err));

    if (at[TD_SET_DIFFERENTIABLE] != 0)
        return td_fail(err, TD_UNSUPPORTED, "differentiable=true is not supported");
    bool is_sgd = strcmp(optimizer->rule->name, "sgd") == 0;
    if (is_sgd && at[TD_SET_NESTEROV] != 0 &&
        (at[TD_SET_MOMENTUM] == 0 || at[TD_SET_DAMPENING] != 0))
        return td_fail(err, TD_INVALID,
                       "nesterov needs momentum and no dampening, not momentum=%.9g dampening=%.9g",
                       at[TD_SET_MOMENTUM], at[TD_SET_DAMPENING]);
    return TD_OK;
}

td_status td_optimizer_new(td_runtime *runtime, const char *name, const td_value *settings,
                           td_optimizer **optimizer, td_error *err)
{
    TD_AUTO_FREE td_optimizer *made = TD_NEW(td_optimizer);
    made->runtime = runtime;
    TD_TRY(td_update_rule_find(name, &made->rule, err));
    if (read_settings(made, settings, err) != TD_OK)
        return td_error_prefix(err, "%s", made->rule->name);
    *optimizer = TD_TAKE(made);
    return TD_OK;
}

void td_optimizer_free(td_optimizer *optimizer)
{
    free(optimizer);
}
