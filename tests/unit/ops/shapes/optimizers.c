#include <math.h>

#include "daemon/ops/optimizers/rules.h"
#include "tests/unit/ops/shapes/cases.h"
#include "tests/unit/ops/words.h"

typedef struct trainee {
    td_tensor *value;
    td_optimizer_state *state;
} trainee;

static void trainee_clear(trainee *t)
{
    td_tensor_unref(t->value);
    td_optimizer_state_free(t->state);
}

static td_tensor *tensor(const char *word)
{
    arguments a = {TD_FLOAT32};
    arguments_read(&a, test_runtime, word);
    td_tensor *made = td_tensor_ref(a.list.items[0].tensor);
    td_value_clear(&a.list);
    return made;
}

/* `text` is the optimizer's name and its settings. Takes the gradient. */
static td_status try_step(trainee *t, const char *text, td_tensor *gradient, td_error *err)
{
    TD_AUTO_TENSOR td_tensor *taken = gradient;
    TD_AUTO_FREE char *name = td_format("%.*s", (int)strcspn(text, " "), text);
    arguments a = {TD_FLOAT32};
    arguments_read(&a, test_runtime, text + strlen(name));
    td_optimizer *optimizer = NULL;
    td_update *update = NULL;
    td_status status = td_optimizer_new(test_runtime, name, &a.list, &optimizer, err);
    if (status == TD_OK)
        status = td_update_new(optimizer, t->value, taken, t->state, &update, err);
    if (status == TD_OK) {
        td_tensor_unref(t->value);
        t->value = td_update_apply(update, &t->state);
    }
    td_update_free(update);
    td_optimizer_free(optimizer);
    td_value_clear(&a.list);
    return status;
}

static void step(trainee *t, const char *text, const char *gradient)
{
    td_error err;
    ASSERT_OK(try_step(t, text, tensor(gradient), &err));
}

/* What torch.optim makes of [1,-2] with the four gradients below. */
static const struct {
    const char *text;
    double wanted[2];
} runs[] = {
    {"sgd", {0.99775, -2.001}},
    {"sgd lr=0.1 momentum=0.9 dampening=0.5 weight_decay=0.1",
     {-0.0736558862500002, -1.7522086525}},
    {"sgd lr=0.1 momentum=0.8 nesterov=true maximize=true", {1.91508, -2.0632}},
    {"adam", {0.997417875166256, -1.99860358526766}},
    {"adam lr=0.1 betas=[0.4,0.5] amsgrad=true weight_decay=0.1 eps=0.01",
     {0.85212180651081, -1.7715486512789}},
    {"adam lr=0.1 weight_decay=0.5 decoupled_weight_decay=true",
     {0.580949158082084, -1.50076922380419}},
    {"adamw lr=0.1", {0.73830490885964, -1.85260212897889}},
    {"adagrad", {0.992289237824375, -1.98978444370065}},
    {"adagrad lr=0.1 lr_decay=0.5 initial_accumulator_value=2 weight_decay=0.1",
     {0.910112075773002, -1.93694972404155}},
    {"adadelta", {0.998016522602115, -1.99805958776474}},
    {"adadelta rho=0.5 eps=0.01 weight_decay=0.1", {0.927966365173915, -1.75509748601855}},
    {"adamax", {0.995961990572052, -1.99807935136719}},
    {"adamax lr=0.1 betas=[0.8,0.6] maximize=true", {1.29028030651429, -2.09802745487921}},
    {"rmsprop", {0.923313285232442, -1.897879627046}},
    {"rmsprop alpha=0.8 momentum=0.5 centered=true", {0.958007487298124, -1.93933764342461}},
    {"rprop", {0.984, -1.978}},
    {"rprop lr=0.1 etas=[0.3,2.0] step_sizes=[0.05,0.15]", {0.8, -1.75}},
    {"nadam", {0.998086706055545, -1.99788142769291}},
    {"nadam lr=0.1 momentum_decay=0.5 weight_decay=0.5 decoupled_weight_decay=true",
     {0.732362574412096, -1.53668408808888}},
    {"radam lr=0.1 weight_decay=0.1", {0.362961078217476, -1.80221562813446}},
    {"adafactor", {0.992013630010694, -1.97711320933295}},
    {"adafactor lr=0.6 beta2_decay=-0.5 eps=[0.9,2] d=1.1 weight_decay=0.1 maximize=true",
     {0.0665581345859202, -2.26898192740197}},
};

START_TEST(every_rule_gives_pytorchs_values)
{
    static const char *const gradients[] = {"float64:[3,0]", "~float64:[0.5,-1]",
                                            "float64:[-0.25,-2]", "float64:[-1,4]"};
    for (size_t i = 0; i < 2 * TD_COUNT(runs); i++) {
        trainee t = {tensor(i % 2 ? "~float32:[1,-2]" : "float64:[1,-2]")};
        for (size_t k = 0; k < TD_COUNT(gradients); k++)
            step(&t, runs[i / 2].text, gradients[k]);
        for (int k = 0; k < 2; k++) {
            double got = element_at(t.value, k), wanted = runs[i / 2].wanted[k];
            ck_assert_msg(fabs(got - wanted) < tolerance_of(t.value->dtype), "%s: %.15g, not %.15g",
                          runs[i / 2].text, got, wanted);
        }
        trainee_clear(&t);
    }
}
END_TEST

START_TEST(large_parameters_take_broadcast_gradients)
{
    /* The second is written past the cache. */
    static const char *const parameters[] = {"P[70,1001]", "P[2201,1001]", "float32:[0,1001]{}"};
    for (size_t i = 0; i < TD_COUNT(parameters); i++) {
        td_error err;
        TD_AUTO_TENSOR td_tensor *before = tensor(parameters[i]);
        TD_AUTO_TENSOR td_tensor *row = tensor("F[1001]");
        trainee t = {td_tensor_ref(before)};
        for (int k = 0; k < 2; k++) {
            td_tensor *gradient = NULL;
            ASSERT_OK(td_tensor_view(row, 2, before->shape, (int64_t[]){0, 1}, 0, &gradient, &err));
            ASSERT_OK(try_step(&t, "sgd lr=2 momentum=0.5", gradient, &err));
        }
        int64_t faults = 0;
        for (int64_t k = 0; k < before->count; k++)
            faults +=
                element_at(t.value, k) != element_at(before, k) - 5 * element_at(row, k % 1001);
        ck_assert_int_eq(faults, 0);
        trainee_clear(&t);
    }
}
END_TEST

START_TEST(half_parameters_have_float32_state)
{
    trainee t = {tensor("float16:[1,1]")};
    step(&t, "adam lr=0.25", "float16:[0,1e-4]");
    ck_assert_int_eq(t.value->dtype, TD_FLOAT16);
    ck_assert_int_eq(t.state->moments[1]->dtype, TD_FLOAT32);
    ck_assert_double_eq(element_at(t.value, 0), 1);
    ck_assert_double_eq(element_at(t.value, 1), 0.75);
    trainee_clear(&t);
}
END_TEST

START_TEST(master_weights_add_up_small_updates)
{
    /* More than a block, with a tail, and not contiguous. */
    static const char *const parameters[] = {"bfloat16:1", "float16:1"};
    for (size_t i = 0; i < TD_COUNT(parameters); i++) {
        td_error err;
        TD_AUTO_TENSOR td_tensor *one = tensor(parameters[i]);
        TD_AUTO_TENSOR td_tensor *ones = NULL;
        ASSERT_OK(td_tensor_view(one, 1, (int64_t[]){2051}, (int64_t[]){0}, 0, &ones, &err));
        trainee kept = {td_tensor_ref(ones)}, lost = {td_tensor_ref(ones)};
        for (int k = 0; k < 128; k++) {
            ASSERT_OK(try_step(&kept, "sgd lr=0.0001220703125 master_weights=true",
                               td_tensor_ref(ones), &err));
            ASSERT_OK(try_step(&lost, "sgd lr=0.0001220703125", td_tensor_ref(ones), &err));
        }
        for (int64_t k = 0; k < ones->count; k += 50) {
            ck_assert_double_eq(element_at(kept.value, k), 1 - 0x1p-6);
            ck_assert_double_eq(element_at(lost.value, k), 1);
        }
        ck_assert_ptr_null(lost.state->moments[TD_MASTER]);
        trainee_clear(&kept);
        trainee_clear(&lost);
    }
}
END_TEST

START_TEST(composed_rules_take_empty_parameters)
{
    static const char *const texts[] = {"adafactor", "muon master_weights=true"};
    for (size_t i = 0; i < TD_COUNT(texts); i++) {
        trainee t = {tensor("float16:[0,3]{}")};
        for (int k = 0; k < 2; k++)
            step(&t, texts[i], "float16:[0,3]{}");
        ck_assert_int_eq(t.value->shape[1], 3);
        ck_assert_int_eq(t.state->steps, 2);
        trainee_clear(&t);
    }
}
END_TEST

START_TEST(settings_and_rules_may_change_between_steps)
{
    trainee t = {tensor("float64:0")};
    step(&t, "sgd lr=1", "float64:1");
    step(&t, "sgd lr=2 momentum=0.5 dampening=0.5", "float64:4");
    step(&t, "sgd lr=1", "float64:100");
    step(&t, "sgd lr=4 momentum=0.5 dampening=0.5 foreach=null fused=true", "float64:2");
    ck_assert_double_eq(element_at(t.value, 0), -1 - 2 * 4 - 100 - 4 * 3);
    ck_assert_int_eq(t.state->steps, 4);
    step(&t, "adam lr=1 eps=0", "float64:-7");
    ck_assert_double_eq_tol(element_at(t.value, 0), -120, 1e-9);
    ck_assert_int_eq(t.state->steps, 1);
    trainee_clear(&t);
}
END_TEST

START_TEST(averages_do_not_stick_at_subnormals)
{
    trainee t = {tensor("float32:0")};
    for (int i = 0; i < 100; i++)
        step(&t, "adam", i ? "float32:0" : "float32:1e-35");
    ck_assert_double_eq(element_at(t.state->moments[0], 0), 0);
    trainee_clear(&t);
}
END_TEST

START_TEST(refusals_change_nothing)
{
    static const struct {
        const char *text, *words;
        td_status status;
    } refusals[] = {
        {"adma", "unknown optimizer 'adma'; did you mean 'adam'?", TD_NOT_FOUND},
        {"sgd momentun=1", "sgd: unknown hyperparameter 'momentun'; did you mean", TD_INVALID},
        {"sgd 0.1", "needs its key", TD_INVALID},
        {"sgd lr=1 lr=2", "lr is given twice", TD_INVALID},
        {"sgd lr=nan", "lr must be a number that is at least 0, not nan", TD_INVALID},
        {"sgd lr=fast", "not 'fast'", TD_INVALID},
        {"sgd nesterov=true", "nesterov needs momentum", TD_INVALID},
        {"sgd maximize=2", "maximize must be true or false", TD_INVALID},
        {"adam betas=[0.9,1]", "not [0.9,1]", TD_INVALID},
        {"adam betas=0.9", "betas must be two numbers", TD_INVALID},
        {"rprop etas=[1.2,0.5]", "0 < a < 1 < b", TD_INVALID},
        {"adafactor beta2_decay=0.8", "at most 0, not 0.8", TD_INVALID},
        {"adafactor d=0.5", "at least 1, not 0.5", TD_INVALID},
        {"adafactor eps=[-1,0]", "the first may be null, not [-1,0]", TD_INVALID},
        {"adafactor eps=0.1", "eps must be two numbers", TD_INVALID},
        {"muon ns_steps=100", "from 0 to 99, not 100", TD_INVALID},
        {"muon ns_steps=1.5", "a whole number", TD_INVALID},
        {"muon ns_coefficients=[1,2]", "three finite numbers", TD_INVALID},
        {"muon adjust_lr_fn=adamw", "match_rms_adamw or null, not 'adamw'", TD_INVALID},
        {"muon adjust_lr_fn=1", "match_rms_adamw or null, not 1", TD_INVALID},
        {"muon", "muon: a parameter must have 2 dimensions, but one has shape [1]", TD_INVALID},
        {"adam differentiable=true", "not supported", TD_UNSUPPORTED},
    };
    td_error err;
    trainee t = {tensor("float32:[1]")};
    for (size_t i = 0; i < TD_COUNT(refusals); i++)
        ASSERT_FAILS(try_step(&t, refusals[i].text, tensor("f[1]"), &err), refusals[i].status,
                     refusals[i].words);
    ASSERT_FAILS(try_step(&t, "sgd", tensor("f[2]"), &err), TD_INVALID, "its gradient [2]");

    /* Room for the result, but not for a moment. */
    td_tensor *one = t.value;
    int64_t count = TEST_MEMORY / 6;
    ASSERT_OK(td_tensor_view(one, 1, &count, (int64_t[]){0}, 0, &t.value, &err));
    td_tensor_unref(one);
    ASSERT_FAILS(try_step(&t, "adam", td_tensor_ref(t.value), &err), TD_LIMIT, "adam: ");
    ck_assert_ptr_null(t.state);
    trainee_clear(&t);
}
END_TEST

Suite *optimizers_suite(void)
{
    return SUITE_OF("optimizers", every_rule_gives_pytorchs_values,
                    large_parameters_take_broadcast_gradients, half_parameters_have_float32_state,
                    master_weights_add_up_small_updates, composed_rules_take_empty_parameters,
                    settings_and_rules_may_change_between_steps,
                    averages_do_not_stick_at_subnormals, refusals_change_nothing);
}
