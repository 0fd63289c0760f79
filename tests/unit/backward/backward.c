/* Backward passes on one worker, through y = x * x at x = 3, with hooks. */
#include <math.h>

#include "daemon/backward/discovery.h"
#include "daemon/backward/hook.h"
#include "daemon/rpc/contexts.h"
#include "daemon/store/gradient.h"
#include "daemon/store/op_run.h"
#include "daemon/store/tree.h"
#include "tests/unit/fixture/worker.h"

static td_test_worker w;

static struct backward_world {
    td_engine *engine;
    td_context *context;
    td_cell *x;
    td_edge y;
    bool retain_graph, detect_anomaly;
    char trace[64];
    int closures;
} g;

/* ---- The request that leads a pass from y */

typedef struct leading {
    td_request request;
    td_node *root;
    td_discovery discovery;
} leading;

static td_status execute(void *self, td_error *err)
{
    leading *l = self;
    TD_AUTO_TENSOR td_tensor *one = td_test_scalar(&w.loop, 1);
    return td_discovery_execute(&l->discovery, l->root, &one, err);
}

static td_status lead(void *self, td_error *err)
{
    leading *l = self;
    td_node_options options = {&w.store->graph,   &td_root_kind, "root",
                               g.context->serial, .next = &g.y,  .next_count = 1};
    TD_TRY(td_node_new_identity(options, &l->root, err));
    td_backward *pass = NULL;
    TD_TRY(td_backward_new(g.engine, g.context, NULL, g.retain_graph, TD_NO_DEADLINE, &pass, err));
    pass->detect_anomaly = g.detect_anomaly;
    TD_TRY(td_backward_discover(pass, l->root, err));
    return td_discovery_begin(&l->discovery, &l->request, pass, execute, err);
}

static void clear_leading(void *self)
{
    td_discovery_clear(&((leading *)self)->discovery);
    td_node_unref(((leading *)self)->root);
}

static td_status run_pass(td_error *err)
{
    td_message *request = td_message_new(w.rpc, TD__ENVELOPE__BODY_BACKWARD);
    td_message_set_context(request, g.context, false);
    return td_test_call(&w.loop, request, TD__ENVELOPE__BODY_DONE, NULL, err);
}

static void set_up(void)
{
    static const td_handler handler = {"backward", .context = TD_NEEDS_CONTEXT,
                                       .size = sizeof(leading), .run = lead,
                                       .clear = clear_leading};
    td_error err;
    td_test_worker_open(&w);
    w.handlers[TD__ENVELOPE__BODY_BACKWARD] = &handler;
    g = (struct backward_world){td_engine_new(w.rpc), .x = td_cell_new()};
    ASSERT_OK(td_context_open(w.rpc, NULL, &g.context, &err));
    TD_AUTO_TENSOR td_tensor *three = td_test_scalar(&w.loop, 3);
    td_cell_fill_leaf(g.x, three);

    td_op_run run = {.arguments.value = TD_EMPTY_LIST};
    for (int i = 0; i < 2; i++) {
        td_value *factor = td_tree_add(&run.arguments.value, NULL, (td_value){0});
        ASSERT_OK(td_cell_read(g.x, g.context, &run.arguments, factor, &err));
    }
    td_test_task t = {0};
    td_task *task = td_test_start(&t, w.store->scheduler, TD_NO_DEADLINE, NULL);
    ASSERT_OK(td_op_run_begin(&run, w.store, task, "mul", &(td_call_options){0}, &err));
    ASSERT_OK(td_test_finish(&w.loop, &t, &err));
    ASSERT_OK(td_op_run_finish(&run, &err));
    g.y = td_bundle_edge(&run.results, &run.results.value.items[0]);
    td_node_ref(g.y.node);
    td_op_run_clear(&run);
}

static void tear_down(void)
{
    td_node_unref(g.y.node);
    td_cell_unref(g.x);
    td_test_worker_stop(&w);
    ck_assert(!g.engine->passes && !g.engine->hooks && !g.engine->node_infos);
    ck_assert(g.engine->info_bytes == 0 && g.closures == 0);
    td_test_worker_close(&w);
    free(g.engine);
}

static double gradient_of_x(void)
{
    const td_gradient *gradient = td_gradient_find(g.context, g.x);
    ck_assert_ptr_nonnull(gradient);
    return td_test_number(gradient->sum);
}

/* ---- Hooks that note their letter and their first gradient, and scale all their gradients */

typedef struct scaling_hook {
    char letter;
    double factor;
    td_hook *removes; /* optional */
    bool gives_text;

    td_test_task test;
    td_task *waiter;
    td_bundle results;
    td_closure_done *done;
    void *self;
} scaling_hook;

static td_status give_results(void *test, td_error *err)
{
    scaling_hook *hook = TD_CONTAINER(test, scaling_hook, test);
    if (hook->done(hook->self, &hook->results, err) != TD_OK)
        td_task_fail(hook->waiter, err);
    td_bundle_clear(&hook->results);
    return TD_OK;
}

static void run_hook(void *closure, td_task *waiter, td_context *context, td_bundle *arguments,
                     td_closure_done *done, void *self)
{
    scaling_hook *hook = closure;
    const td_value *first = arguments->value.items;
    const td_value *gradients = first->kind == TD_VALUE_LIST ? first->items : first;
    size_t used = strlen(g.trace);
    snprintf(g.trace + used, sizeof g.trace - used, "%c%g ", hook->letter,
             td_test_number(gradients->tensor));
    if (hook->removes)
        td_hook_remove(TD_TAKE(hook->removes));

    *hook = (scaling_hook){hook->letter,
                           hook->factor,
                           .gives_text = hook->gives_text,
                           .waiter = waiter,
                           {TD_EMPTY_LIST},
                           done,
                           self};
    for (size_t i = 0; i < (gradients == first ? 1 : first->count); i++) {
        double scaled = hook->factor * td_test_number(gradients[i].tensor);
        td_tree_add(&hook->results.value, NULL,
                    hook->gives_text
                        ? td_tree_text("text")
                        : (td_value){TD_VALUE_TENSOR, .tensor = td_test_scalar(&w.loop, scaled)});
    }
    td_bundle_clear(arguments);
    td_test_start(&hook->test, w.store->scheduler, TD_NO_DEADLINE, give_results);
}

static void free_hook(void *closure)
{
    g.closures--;
    free(closure);
}

static td_hook *add_hook(td_cell *leaf, td_hook_kind kind, char letter, double factor)
{
    static const td_closure_kind closures = {run_hook, free_hook};
    td_error err;
    scaling_hook *closure = TD_NEW(scaling_hook);
    *closure = (scaling_hook){letter, factor};
    g.closures++;
    td_hook_action action = {"scale", .closure_kind = &closures, .closure = closure};
    td_hook_target target = {leaf, leaf ? (td_edge){0} : g.y};
    td_hook *hook = NULL;
    ASSERT_OK(td_hook_add(g.engine, target, kind, &action, &hook, &err));
    return hook;
}

START_TEST(gradients_add_up_until_a_pass_frees_the_graph)
{
    td_error err;
    g.retain_graph = true;
    ASSERT_OK(run_pass(&err));
    ck_assert_double_eq(gradient_of_x(), 6);
    g.retain_graph = false;
    ASSERT_OK(run_pass(&err));
    ck_assert_double_eq(gradient_of_x(), 12);
    ASSERT_FAILS(run_pass(&err), TD_INVALID, "retain");
    ck_assert_double_eq(gradient_of_x(), 12);
}
END_TEST

START_TEST(hooks_fire_in_the_order_of_pytorch_and_not_in_that_of_adding)
{
    td_error err;
    add_hook(g.x, TD_HOOK_TENSOR, 'x', 0.5);
    add_hook(NULL, TD_HOOK_POST, 'o', 7);
    add_hook(NULL, TD_HOOK_PRE, 'p', 5);
    td_hook *retaining = NULL, *again = NULL;
    td_hook_action add = {"add", .is_op = true};
    td_hook_target y = {.edge = g.y};
    ASSERT_OK(td_hook_add(g.engine, y, TD_HOOK_RETAIN_GRAD, &add, &retaining, &err));
    ASSERT_OK(td_hook_add(g.engine, y, TD_HOOK_RETAIN_GRAD, &add, &again, &err));
    ck_assert_ptr_eq(again, retaining);
    add_hook(NULL, TD_HOOK_TENSOR, 'a', 2);
    add_hook(NULL, TD_HOOK_TENSOR, 'b', 3);
    ASSERT_OK(run_pass(&err));
    ck_assert_str_eq(g.trace, "a1 b2 p6 o90 x1260 ");
    ck_assert_double_eq(td_test_number(retaining->retained), 6);
    ck_assert_double_eq(gradient_of_x(), 630);
}
END_TEST

START_TEST(a_hook_that_another_removes_does_not_fire)
{
    td_error err;
    scaling_hook *first = add_hook(NULL, TD_HOOK_TENSOR, 'a', 2)->action.closure;
    first->removes = add_hook(NULL, TD_HOOK_TENSOR, 'b', 3);
    ASSERT_OK(run_pass(&err));
    ck_assert_str_eq(g.trace, "a1 ");
    ck_assert_double_eq(gradient_of_x(), 12);
    ck_assert_int_eq(g.closures, 1);
}
END_TEST

START_TEST(a_hook_that_gives_no_tensor_fails_the_pass_and_is_named)
{
    td_error err;
    td_hook *hook = add_hook(g.x, TD_HOOK_TENSOR, 'x', 1);
    ((scaling_hook *)hook->action.closure)->gives_text = true;
    ASSERT_FAILS(run_pass(&err), TD_INVALID, "not a tensor");
    ck_assert_ptr_nonnull(strstr(err.message, hook->id));
    ck_assert_ptr_null(td_gradient_find(g.context, g.x));
}
END_TEST

START_TEST(only_a_pass_that_looks_for_anomalies_blames_their_maker)
{
    td_error err;
    td_hook *hook = add_hook(NULL, TD_HOOK_POST, 'o', NAN);
    g.retain_graph = g.detect_anomaly = true;
    ASSERT_FAILS(run_pass(&err), TD_FAILED, "NaN");
    ck_assert_ptr_nonnull(strstr(err.message, hook->id));
    g.detect_anomaly = false;
    ASSERT_OK(run_pass(&err));
    ck_assert_double_nan(gradient_of_x());
}
END_TEST

START_TEST(a_node_is_found_by_its_id_in_its_own_context_alone)
{
    td_error err;
    td_context *other = NULL;
    ASSERT_OK(td_context_open(w.rpc, NULL, &other, &err));
    ck_assert_ptr_null(td_node_info_peek(g.y.node));
    td_node_info *info = td_node_info_of(g.engine, g.y.node);
    ck_assert_ptr_eq(td_node_find(g.engine, g.context, info->id), g.y.node);
    ck_assert_ptr_null(td_node_find(g.engine, other, info->id));

    td_value change = {TD_VALUE_INT, .key = "layer", .integer = 4};
    td_value changes = {TD_VALUE_LIST, .items = &change, .count = 1};
    ASSERT_OK(td_node_info_annotate(info, &changes, &err));
    ck_assert_int_eq(td_tree_find(&info->metadata, "layer")->integer, 4);
    change.kind = TD_VALUE_NONE;
    ASSERT_OK(td_node_info_annotate(info, &changes, &err));
    ck_assert_uint_eq(info->metadata.count, 0);
}
END_TEST

void td_test_suites(SRunner *runner)
{
    ADD_TESTS(runner, "backward", set_up, tear_down, gradients_add_up_until_a_pass_frees_the_graph,
              hooks_fire_in_the_order_of_pytorch_and_not_in_that_of_adding,
              a_hook_that_another_removes_does_not_fire,
              a_hook_that_gives_no_tensor_fails_the_pass_and_is_named,
              only_a_pass_that_looks_for_anomalies_blames_their_maker,
              a_node_is_found_by_its_id_in_its_own_context_alone);
}
