/* The engine, on graphs of nodes that scale a scalar and note when they ran. */
#include "daemon/autograd/pass.h"
#include "tests/unit/main.h"

typedef struct world {
    td_runtime *runtime;
    td_graph graph;
    char trace[16];
    td_visit *held; /* a node that has started, and that the test resumes */
    int releases;
    int keepalives;
    double leaf;
    bool leaf_has_gradient;
    bool by_sequence;
} world;

typedef struct scaling {
    world *world;
    double factor;
} scaling;

static td_tensor *scalar(world *w, double value)
{
    td_error err;
    td_tensor *tensor = NULL;
    ASSERT_OK(td_tensor_new(w->runtime, TD_FLOAT64, 0, NULL, TD_HOST, &tensor, &err));
    *(double *)tensor->data = value;
    return tensor;
}

static td_status scale(const td_node *node, td_tensor *const *gradients, td_tensor **results,
                       td_error *err)
{
    const scaling *s = node->data;
    size_t length = strlen(s->world->trace);
    if (length + 1 < sizeof s->world->trace)
        s->world->trace[length] = node->name[0];
    for (uint32_t i = 0; i < node->next_count; i++)
        results[i] = scalar(s->world, s->factor * *(double *)gradients[0]->data);
    return TD_OK;
}

static void count_release(td_node *node)
{
    ((scaling *)node->data)->world->releases++;
}

static void free_scaling(td_node *node)
{
    free(node->data);
}

static td_status hold(td_visit *visit, td_error *err)
{
    ((world *)visit->driver)->held = visit;
    return TD_OK;
}

static const td_node_kind scaling_kind = {scale, .release = count_release, .free = free_scaling};
static const td_node_kind holding_kind = {.start = hold, .free = free_scaling};

/* Takes the references to the `next` nodes. */
static td_node *node_of(world *w, const td_node_kind *kind, const char *name, double factor,
                        size_t count, td_node *const *next)
{
    td_error err;
    td_edge edges[4] = {0};
    for (size_t i = 0; i < count; i++)
        edges[i].node = next[i];
    td_node *node = NULL;
    ASSERT_OK(
        td_node_new(&(td_node_options){&w->graph, kind, name, 1, 1, edges, count}, &node, &err));
    node->inputs[0].dtype = TD_FLOAT64;
    node->data = TD_NEW(scaling);
    *(scaling *)node->data = (scaling){w, factor};
    for (size_t i = 0; i < count; i++)
        td_node_unref(next[i]);
    return node;
}

static td_node *leaf_of(world *w)
{
    return node_of(w, &holding_kind, "leaf", 1, 0, NULL);
}

static td_node *scaling_of(world *w, const char *name, double factor, td_node *next)
{
    return node_of(w, &scaling_kind, name, factor, 1, &next);
}

static void ignore(void *driver, td_node *node)
{
}

static td_pass *begin(world *w, td_node *root, bool retain, bool has_gradient)
{
    td_error err;
    td_pass *pass = td_pass_new(w->runtime, retain, w);
    TD_AUTO_TENSOR td_tensor *one = has_gradient ? scalar(w, 1) : NULL;
    ASSERT_OK(td_pass_discover(pass, root, 0, ignore, &err));
    if (w->by_sequence)
        td_pass_follow_sequence(pass);
    ASSERT_OK(td_pass_feed(pass, root, &one, 1, &err));
    return pass;
}

/* Runs all that is ready. A leaf finishes at once; another holding node stays in `held`. */
static td_status drain(world *w, td_pass *pass, td_error *err)
{
    for (td_visit *visit = NULL; (visit = td_pass_take(pass));) {
        if (!td_visit_must_start(visit)) {
            TD_TRY(td_visit_compute(visit, err));
            td_pass_finish(pass, visit);
            continue;
        }
        TD_TRY(td_visit_start(visit, err));
        if (visit->node->next_count == 0) {
            w->leaf_has_gradient = visit->gradients[0];
            w->leaf = visit->gradients[0] ? *(double *)visit->gradients[0]->data : 0;
            td_pass_resume(pass, visit);
        }
    }
    return TD_OK;
}

static td_status run(world *w, td_node *root, bool retain, td_error *err)
{
    td_pass *pass = begin(w, root, retain, true);
    memset(w->trace, 0, sizeof w->trace);
    td_status status = drain(w, pass, err);
    ck_assert(status != TD_OK || td_pass_unfinished(pass) == 0);
    td_pass_free(pass);
    return status;
}

static world world_new(void)
{
    td_error err;
    world w = {.graph = {.max_nodes = 2000000}};
    ASSERT_OK(td_runtime_new(&(td_runtime_options){1, 1 << 20, 1 << 30}, &w.runtime, &err));
    return w;
}

static void world_check(world *w)
{
    ck_assert_uint_eq(w->graph.nodes, 0);
    ck_assert_uint_eq(td_runtime_tensor_bytes(w->runtime), 0);
    td_runtime_free(w->runtime);
}
#define WORLD(w) TD_CLEANUP(world_check) world w = world_new()

START_TEST(the_highest_sequence_number_runs_first_but_the_sum_keeps_its_order)
{
    WORLD(w);
    td_error err;
    TD_AUTO_NODE td_node *leaf = leaf_of(&w);
    td_node *branches[] = {scaling_of(&w, "a", 1e16, td_node_ref(leaf)),
                           scaling_of(&w, "b", 1, td_node_ref(leaf)),
                           scaling_of(&w, "c", -1e16, td_node_ref(leaf))};
    TD_AUTO_NODE td_node *root = node_of(&w, &scaling_kind, "root", 1, 3, branches);
    ASSERT_OK(run(&w, root, true, &err));
    ck_assert_str_eq(w.trace, "rcba");
    ck_assert_double_eq(w.leaf, 0); /* (-1e16 + 1) + 1e16 */

    w.by_sequence = true;
    branches[0]->sequence = 100; /* in this order of arrival, the sum would be 1 */
    ASSERT_OK(run(&w, root, true, &err));
    ck_assert_str_eq(w.trace, "racb");
    ck_assert_double_eq(w.leaf, 0);
}
END_TEST

START_TEST(the_plan_takes_short_branches_first_and_each_to_its_end)
{
    WORLD(w);
    td_error err;
    TD_AUTO_NODE td_node *leaf = leaf_of(&w);
    td_node *branches[] = {
        scaling_of(&w, "a", 1, td_node_ref(leaf)),
        scaling_of(&w, "b", 1, scaling_of(&w, "c", 2, td_node_ref(leaf))),
        scaling_of(&w, "d", 1, scaling_of(&w, "e", 4, td_node_ref(leaf))),
    };
    TD_AUTO_NODE td_node *root = node_of(&w, &scaling_kind, "root", 1, 3, branches);
    ASSERT_OK(run(&w, root, true, &err));
    ck_assert_str_eq(w.trace, "radebc");
    ck_assert_double_eq(w.leaf, 7);
}
END_TEST

START_TEST(other_branches_run_while_a_node_is_out)
{
    WORLD(w);
    td_error err;
    TD_AUTO_NODE td_node *leaf = leaf_of(&w);
    td_node *branches[] = {scaling_of(&w, "local", 2, td_node_ref(leaf)), td_node_ref(leaf)};
    branches[1] = node_of(&w, &holding_kind, "away", 1, 1, &branches[1]);
    TD_AUTO_NODE td_node *root = node_of(&w, &scaling_kind, "root", 1, 2, branches);
    td_pass *pass = begin(&w, root, false, true);
    ASSERT_OK(drain(&w, pass, &err));
    ck_assert_str_eq(w.trace, "rl");
    ck_assert_uint_eq(td_pass_started(pass), 1);
    ck_assert(!w.leaf_has_gradient);

    w.held->results[0] = scalar(&w, 40);
    td_pass_resume(pass, w.held);
    ASSERT_OK(drain(&w, pass, &err));
    ck_assert_double_eq(w.leaf, 42);
    td_pass_free(pass);
}
END_TEST

START_TEST(no_gradient_reaches_the_leaf_and_spends_nothing)
{
    WORLD(w);
    td_error err;
    TD_AUTO_NODE td_node *root = scaling_of(&w, "a", 2, leaf_of(&w));
    td_pass *pass = begin(&w, root, false, false);
    ASSERT_OK(drain(&w, pass, &err));
    ck_assert_uint_eq(td_pass_unfinished(pass), 0);
    ck_assert(w.held && !w.leaf_has_gradient);
    td_pass_free(pass);

    ASSERT_OK(run(&w, root, false, &err));
    ck_assert_double_eq(w.leaf, 2);
    ASSERT_FAILS(run(&w, root, false, &err), TD_INVALID, "--retain-graph");
}
END_TEST

START_TEST(a_node_is_released_only_when_no_pass_is_inside_it)
{
    WORLD(w);
    td_error err;
    TD_AUTO_NODE td_node *root = scaling_of(&w, "a", 2, leaf_of(&w));
    td_pass *slow = begin(&w, root, true, true);
    td_visit *inside = td_pass_take(slow);
    ASSERT_OK(run(&w, root, false, &err));
    ck_assert_int_eq(w.releases, 0);
    ASSERT_OK(td_visit_compute(inside, &err));
    td_pass_finish(slow, inside);
    ck_assert_int_eq(w.releases, 1);
    td_pass_free(slow);
}
END_TEST

START_TEST(gradients_from_outside_are_checked)
{
    WORLD(w);
    td_error err;
    TD_AUTO_NODE td_node *root = scaling_of(&w, "a", 2, leaf_of(&w));
    TD_AUTO_TENSOR td_tensor *good = scalar(&w, 1);
    TD_AUTO_TENSOR td_tensor *bad = NULL;
    ASSERT_OK(td_tensor_new(w.runtime, TD_FLOAT64, 1, (int64_t[]){3}, TD_HOST, &bad, &err));
    td_pass *pass = td_pass_new(w.runtime, false, &w);
    ASSERT_FAILS(td_pass_feed(pass, root, &good, 1, &err), TD_INVALID, "does not expect");
    ASSERT_OK(td_pass_discover(pass, root, 0, ignore, &err));
    ASSERT_FAILS(td_pass_discover(pass, root, 0, ignore, &err), TD_INVALID, "twice");
    ASSERT_FAILS(td_pass_feed(pass, root, &bad, 1, &err), TD_INVALID, "shape [3]");
    ASSERT_FAILS(td_pass_feed(pass, root, &good, 0, &err), TD_INVALID, "0 gradients");
    ASSERT_OK(td_pass_feed(pass, root, &good, 1, &err));
    ASSERT_FAILS(td_pass_feed(pass, root, &good, 1, &err), TD_INVALID, "does not expect");
    td_pass_free(pass);
}
END_TEST

static void count_keepalive(void *w)
{
    ((world *)w)->keepalives++;
}

static void ignore_node(void *driver, td_node *node)
{
}

START_TEST(walking_and_freeing_a_large_graph_each_give_signs_of_life)
{
    WORLD(w);
    w.graph.keepalive = count_keepalive;
    w.graph.owner = &w;
    td_error err;
    td_node *top = leaf_of(&w);
    for (int i = 0; i < 10240; i++) {
        TD_AUTO_NODE td_node *below = TD_TAKE(top);
        td_node_options options = {&w.graph, .name = "", .next = &(td_edge){below},
                                   .next_count = 1};
        ASSERT_OK(td_node_new_identity(options, &top, &err));
    }
    td_pass *pass = td_pass_new(w.runtime, false, &w);
    ASSERT_OK(td_pass_discover(pass, top, 0, ignore_node, &err));
    ck_assert_int_eq(w.keepalives, 30); /* one walk, and two for the plan */
    td_pass_free(pass);
    ck_assert_int_eq(w.keepalives, 40);
    td_node_unref(top);
    ck_assert_int_eq(w.keepalives, 50);
}
END_TEST

START_TEST(a_chain_of_a_million_nodes_needs_no_stack)
{
    WORLD(w);
    td_error err;
    TD_AUTO_NODE td_node *top = leaf_of(&w);
    td_status status = TD_OK;
    for (int i = 0; i < 1000000 && status == TD_OK; i++) {
        TD_AUTO_NODE td_node *below = TD_TAKE(top);
        td_node_options options = {&w.graph, .name = "", .next = &(td_edge){below},
                                   .next_count = 1};
        status = td_node_new_identity(options, &top, &err);
    }
    ASSERT_OK(status);
    ASSERT_OK(run(&w, top, false, &err));
    ck_assert_double_eq(w.leaf, 1);
}
END_TEST

void td_test_suites(SRunner *runner)
{
    Suite *suite = suite_create("autograd");
    TCase *cases = tcase_create("pass");
    tcase_set_timeout(cases, 120);
    tcase_add_test(cases, the_highest_sequence_number_runs_first_but_the_sum_keeps_its_order);
    tcase_add_test(cases, the_plan_takes_short_branches_first_and_each_to_its_end);
    tcase_add_test(cases, other_branches_run_while_a_node_is_out);
    tcase_add_test(cases, no_gradient_reaches_the_leaf_and_spends_nothing);
    tcase_add_test(cases, a_node_is_released_only_when_no_pass_is_inside_it);
    tcase_add_test(cases, gradients_from_outside_are_checked);
    tcase_add_test(cases, walking_and_freeing_a_large_graph_each_give_signs_of_life);
    tcase_add_test(cases, a_chain_of_a_million_nodes_needs_no_stack);
    suite_add_tcase(suite, cases);
    srunner_add_suite(runner, suite);
}
