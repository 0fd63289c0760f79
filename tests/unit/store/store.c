/* The store: references and their lifetimes, lookups, cells and the table of contexts. */
#include "daemon/store/context.h"
#include "daemon/store/gradient.h"
#include "daemon/store/lookup.h"
#include "daemon/store/op_run.h"
#include "daemon/store/refs.h"
#include "daemon/store/tree.h"
#include "tests/unit/fixture/loop.h"

static struct store_world {
    td_test_loop loop;
    td_store *store;
    td_extension extension;
    int extensions_freed;
    size_t nodes_at_end;
} w;

static void set_up(void)
{
    td_error err;
    w = (struct store_world){0};
    td_test_loop_open(&w.loop, 1);
    td_store_limits limits = {.references = 4, .contexts = 2, .nodes = 10, TD_SECOND};
    ASSERT_OK(td_store_new("w0", w.loop.base, w.loop.runtime, limits, &w.store, &err));
}

static void tear_down(void)
{
    while (w.store->holders)
        td_holder_drop(w.store->holders);
    ck_assert(!w.store->awaited && !w.store->contexts && !w.store->graph.nodes);
    td_store_free(w.store);
    td_test_loop_close(&w.loop);
}

/* A pending cell, borrowed from its holder. */
static td_cell *bind_cell(const char *key, td_lifetime lifetime)
{
    td_cell *cell = td_cell_new();
    td_refs_bind(w.store, key, cell, lifetime);
    td_cell_unref(cell);
    return cell;
}

static td_cell *fill(td_cell *cell, double value)
{
    TD_AUTO_TENSOR td_tensor *tensor = td_test_scalar(&w.loop, value);
    td_cell_fill_leaf(cell, tensor);
    return cell;
}

static td_cell *bind_leaf(const char *key, double value)
{
    return fill(bind_cell(key, (td_lifetime){0}), value);
}

static void note_extension(td_extension *extension)
{
    w.extensions_freed++;
}

START_TEST(a_cell_and_its_extension_last_until_the_last_fork_goes)
{
    td_cell *cell = bind_leaf("1a", 1);
    w.extension.free = note_extension;
    cell->extension = &w.extension;
    td_refs_bind(w.store, "x", cell, (td_lifetime){0});
    ck_assert_uint_eq(cell->holders, 2);
    ck_assert_str_eq(cell->known_as->key, "x");

    td_refs_drop(w.store, "1a", false);
    td_refs_bind(w.store, "x", cell, (td_lifetime){0}); /* it replaces the last holder */
    ck_assert_uint_eq(cell->holders, 1);
    cell->stamp = 9;
    td_cell_replace(cell, td_test_scalar(&w.loop, 2));
    ck_assert_uint_eq(cell->stamp, 0);
    ck_assert_double_eq(td_test_number(td_cell_tensor(td_refs_find(w.store, "x")->cell)), 2);
    ck_assert_int_eq(w.extensions_freed, 0);

    bind_cell("x", (td_lifetime){0});
    ck_assert_int_eq(w.extensions_freed, 1);
    ck_assert_uint_eq(td_runtime_tensor_bytes(w.loop.runtime), 0);
}
END_TEST

START_TEST(the_table_has_a_limit_and_drops_the_results_of_one_call)
{
    td_error err;
    td_holder *holder = NULL;
    char keys[3][TD_KEY_SIZE];
    for (size_t i = 0; i < TD_COUNT(keys); i++) {
        td_result_key("1a", i, keys[i]);
        bind_leaf(keys[i], 1);
    }
    ASSERT_OK(td_refs_reserve(w.store, 1, &err));
    ASSERT_FAILS(td_refs_reserve(w.store, 2, &err), TD_LIMIT, "max-references");
    bind_leaf("weights", 1);
    td_refs_drop(w.store, "1a", true);
    ck_assert_uint_eq(HASH_COUNT(w.store->holders), 1);
    ASSERT_FAILS(td_refs_require(w.store, "weigths", &holder, &err), TD_NOT_FOUND, "weights");
}
END_TEST

START_TEST(a_lifetime_belongs_to_the_holder_and_not_to_its_key)
{
    td_attachments attachments = {0};
    bind_cell("replaced", (td_lifetime){.attachments = &attachments, .expires = td_now()});
    bind_cell("replaced", (td_lifetime){0});
    ck_assert_ptr_null(attachments.holders);
    td_cell *cell =
        bind_cell("brief", (td_lifetime){.attachments = &attachments, .expires = td_now() + 2000});
    td_refs_bind(w.store, "fork", cell, (td_lifetime){0});
    ck_assert_str_eq(attachments.holders->key, "brief");
    RUN_UNTIL(&w.loop, !td_refs_find(w.store, "brief"));
    ck_assert_ptr_null(attachments.holders);
    ck_assert(td_refs_find(w.store, "replaced") && td_refs_find(w.store, "fork"));
}
END_TEST

typedef struct use {
    td_test_task test;
    Td__Handle handle;
    td_cell *cell;
} use;

static td_status begin_use(use *u, char *key, bool pending, td_lookup_until until, int64_t deadline,
                           td_error *err)
{
    *u = (use){.handle = TD__HANDLE__INIT};
    u->handle.key = key;
    u->handle.pending = pending;
    td_task *task = td_test_start(&u->test, w.store->scheduler, deadline, NULL);
    td_status status = td_lookup(w.store, task, &u->handle, until, &u->cell, err);
    td_test_settle(w.store->scheduler);
    return status;
}

static td_status end_use(use *u, td_error *err)
{
    td_status status = td_test_finish(&w.loop, &u->test, err);
    td_cell_unref(u->cell);
    return status;
}

START_TEST(a_use_that_overtakes_its_creation_waits_and_outlives_a_drop)
{
    td_error err;
    use bound, ready;
    ASSERT_OK(begin_use(&bound, "1a", true, TD_UNTIL_BOUND, TD_NO_DEADLINE, &err));
    ASSERT_OK(begin_use(&ready, "1a", true, TD_UNTIL_READY, TD_NO_DEADLINE, &err));
    ck_assert(!bound.test.freed);
    td_cell *cell = bind_cell("1a", (td_lifetime){0});
    td_refs_drop(w.store, "1a", false);
    ASSERT_OK(end_use(&bound, &err));
    td_test_settle(w.store->scheduler);
    ck_assert(!ready.test.freed);
    fill(cell, 5);
    ck_assert_double_eq(td_test_number(td_cell_tensor(ready.cell)), 5);
    ASSERT_OK(end_use(&ready, &err));
}
END_TEST

START_TEST(only_a_pending_id_is_waited_for_and_only_until_the_deadline)
{
    td_error err;
    use u;
    ASSERT_FAILS(begin_use(&u, "1a", false, TD_UNTIL_BOUND, TD_NO_DEADLINE, &err), TD_NOT_FOUND,
                 "w0:1a");
    ASSERT_FAILS(begin_use(&u, "x", true, TD_UNTIL_BOUND, TD_NO_DEADLINE, &err), TD_NOT_FOUND,
                 "w0:x");
    for (int is_bound = 0; is_bound < 2; is_bound++) {
        td_cell *cell = is_bound ? bind_cell("1a", (td_lifetime){0}) : NULL;
        ASSERT_OK(begin_use(&u, "1a", true, TD_UNTIL_READY, td_now() + 1000, &err));
        ASSERT_FAILS(end_use(&u, &err), TD_TIMEOUT, "waiting for w0:1a");
        ck_assert(cell ? !cell->lookups : !w.store->awaited);
    }
}
END_TEST

START_TEST(a_failed_creation_fails_its_uses_with_its_own_error)
{
    td_error err;
    use uses[3], bound;
    ASSERT_OK(begin_use(&uses[0], "1a", true, TD_UNTIL_BOUND, TD_NO_DEADLINE, &err));
    td_lookups_fail(w.store, "1a", &td_test_failure);
    ASSERT_OK(begin_use(&uses[1], "1b", true, TD_UNTIL_READY, TD_NO_DEADLINE, &err));
    td_cell_fail(bind_cell("1b", (td_lifetime){0}), &td_test_failure);
    ASSERT_OK(begin_use(&uses[2], "1b", false, TD_UNTIL_READY, TD_NO_DEADLINE, &err));
    for (size_t i = 0; i < TD_COUNT(uses); i++) {
        ck_assert_int_eq(end_use(&uses[i], &err), TD_DENIED);
        ck_assert_str_eq(err.message, "on purpose");
    }
    ASSERT_OK(begin_use(&bound, "1b", false, TD_UNTIL_BOUND, TD_NO_DEADLINE, &err));
    ASSERT_OK(end_use(&bound, &err));
}
END_TEST

static td_context *open_context(const char *id)
{
    td_error err;
    td_context *context = NULL;
    ASSERT_OK(td_context_add(w.store, id, "w0", &context, &err));
    context->state = TD_CONTEXT_OPEN;
    return context;
}

static void remove_context(td_context *context)
{
    context->state = TD_CONTEXT_CLOSED;
    td_context_remove(context);
}

static bool has_edge(td_cell *cell, td_context *context)
{
    td_error err;
    TD_AUTO_BUNDLE td_bundle read = {0};
    ASSERT_OK(td_cell_read(cell, context, &read, &read.value, &err));
    return read.value.variable;
}

static void fill_with_negation(td_cell *result, td_cell *input, td_context *context)
{
    td_error err;
    td_test_task t = {0};
    td_op_run run = {.arguments.value = TD_EMPTY_LIST};
    td_value *argument = td_tree_add(&run.arguments.value, NULL, (td_value){0});
    ASSERT_OK(td_cell_read(input, context, &run.arguments, argument, &err));
    td_task *task = td_test_start(&t, w.store->scheduler, TD_NO_DEADLINE, NULL);
    ASSERT_OK(td_op_run_begin(&run, w.store, task, "neg", &(td_call_options){0}, &err));
    ASSERT_OK(td_test_finish(&w.loop, &t, &err));
    ASSERT_OK(td_op_run_finish(&run, &err));
    td_cell_fill(result, &run.results, &run.results.value.items[0], context);
    td_op_run_clear(&run);
}

static void count_nodes(void *owner, const td_context *context)
{
    w.nodes_at_end = w.store->graph.nodes;
}

START_TEST(a_context_takes_its_edges_and_its_references_with_it)
{
    td_error err;
    td_context *context = open_context("w0@1"), *other = open_context("w0@2");
    td_cell *leaf = bind_leaf("x", 3), *named = bind_cell("y", (td_lifetime){0});
    fill_with_negation(named, leaf, context);
    td_refs_bind(w.store, "1a", named, (td_lifetime){.context = context});
    ck_assert(has_edge(named, context) && !has_edge(named, other) && !has_edge(named, NULL));
    ck_assert(has_edge(leaf, other) && !has_edge(leaf, NULL));
    ASSERT_FAILS(td_parameter_check(context, named, "y", &err), TD_INVALID, "not a leaf");
    TD_AUTO_TENSOR td_tensor *sum = td_test_scalar(&w.loop, -1);
    td_gradient_replace(context, leaf, sum);
    ck_assert(td_gradient_find(context, leaf) && !td_gradient_find(other, leaf));
    remove_context(other);

    td_test_task watcher = {0};
    td_queue_wait(&context->freed,
                  td_test_start(&watcher, w.store->scheduler, TD_NO_DEADLINE, NULL), NULL);
    w.store->context_ended = count_nodes;
    remove_context(context);
    ASSERT_OK(td_test_finish(&w.loop, &watcher, &err));
    ck_assert_uint_gt(w.nodes_at_end, 0);
    ck_assert_uint_eq(w.store->graph.nodes, 0);
    ck_assert_ptr_null(td_refs_find(w.store, "1a"));
    ck_assert_double_eq(td_test_number(td_cell_tensor(named)), -3);
}
END_TEST

START_TEST(a_missing_context_is_explained)
{
    td_error err;
    td_context *closed = open_context("w0@1"), *idle = open_context("w0@2"), *found = NULL;
    ASSERT_FAILS(td_context_add(w.store, "w0@3", "w0", &found, &err), TD_LIMIT, "max-contexts");
    ASSERT_OK(td_context_require_home(w.store, "w0@2", &found, &err));
    ck_assert_ptr_eq(found, idle);
    td_context_note_expiry(idle);
    remove_context(idle);
    remove_context(closed);
    ASSERT_FAILS(td_context_require_home(w.store, "w0@1", &found, &err), TD_NOT_FOUND, "closed");
    ASSERT_FAILS(td_context_require_home(w.store, "w0@2", &found, &err), TD_LIMIT,
                 "max-context-idle");
    ASSERT_FAILS(td_context_require_home(w.store, "w1@1", &found, &err), TD_INVALID, "is w1");
}
END_TEST

void td_test_suites(SRunner *runner)
{
    ADD_TESTS(runner, "store", set_up, tear_down,
              a_cell_and_its_extension_last_until_the_last_fork_goes,
              the_table_has_a_limit_and_drops_the_results_of_one_call,
              a_lifetime_belongs_to_the_holder_and_not_to_its_key,
              a_use_that_overtakes_its_creation_waits_and_outlives_a_drop,
              only_a_pending_id_is_waited_for_and_only_until_the_deadline,
              a_failed_creation_fails_its_uses_with_its_own_error,
              a_context_takes_its_edges_and_its_references_with_it, a_missing_context_is_explained);
}
