/* The table of functions, and the calls and limits of those in Lua. */
#include "daemon/functions/lua/engine.h"
#include "daemon/store/tree.h"
#include "tests/unit/fixture/worker.h"

static td_test_worker w;

static struct functions_world {
    td_functions functions;
    td_lua *lua;
    int freed;
} g;

/* ---- A request that calls a function of the table with a tensor of 3 and the integer 4 */

typedef struct invoking {
    td_request request;
    td_invocation invocation;
} invoking;

static td_status reply(void *self, td_error *err)
{
    invoking *c = self;
    return td_request_reply_values(&c->request, &c->invocation.results, err);
}

static td_status invoke(void *self, td_error *err)
{
    invoking *c = self;
    const Td__Call *call = c->request.message->envelope->call;
    c->invocation = (td_invocation){
        &c->request, {TD_EMPTY_LIST}, .then = reply, .self = c, .depth = call->depth};
    td_value *arguments = &c->invocation.arguments.value;
    td_tree_add(arguments, NULL, (td_value){TD_VALUE_TENSOR, .tensor = td_test_scalar(&w.loop, 3)});
    td_tree_add(arguments, NULL, td_tree_integer(4));
    return td_invocation_begin(&c->invocation, td_functions_find(&g.functions, call->function),
                               err);
}

static void clear_invoking(void *self)
{
    td_invocation_clear(&((invoking *)self)->invocation);
}

static void set_up(void)
{
    static const td_handler handler = {"call", .size = sizeof(invoking), .run = invoke,
                                       .clear = clear_invoking};
    td_test_worker_open(&w);
    w.handlers[TD__ENVELOPE__BODY_CALL] = &handler;
    g = (struct functions_world){{w.store, w.rpc, td_engine_new(w.rpc)}};
}

static void tear_down(void)
{
    td_test_worker_stop(&w);
    td_functions_clear(&g.functions);
    td_lua_free(g.lua);
    td_test_worker_close(&w);
    free(g.functions.engine);
}

static td_message *call_of(char *name)
{
    td_message *message = td_message_new(w.rpc, TD__ENVELOPE__BODY_CALL);
    message->envelope->call->function = name;
    return message;
}

static void count_free(td_function *function)
{
    g.freed++;
}

START_TEST(the_table_replaces_functions_but_not_ops_or_those_of_the_operator)
{
    static const td_function_kind kind = {"test", .free = count_free};
    td_error err;
    td_function first = {1, &kind, "f"}, second = {1, &kind, "f"}, op = {1, &kind, "op.add"};
    ASSERT_FAILS(td_functions_add(&g.functions, &op, &err), TD_INVALID, "built-in");
    ASSERT_OK(td_functions_add(&g.functions, &first, &err));
    td_function_unref(&first);
    ASSERT_OK(td_functions_add(&g.functions, &second, &err));
    ck_assert_int_eq(g.freed, 1);
    ck_assert_ptr_eq(td_functions_find(&g.functions, "f"), &second);

    second.installed = true;
    td_function third = {1, &kind, "f"};
    ASSERT_FAILS(td_functions_add(&g.functions, &third, &err), TD_DENIED, "operator");
    ASSERT_FAILS(td_functions_remove(&g.functions, "f", &err), TD_DENIED, "operator");
    ASSERT_FAILS(td_functions_remove(&g.functions, "g", &err), TD_NOT_FOUND, "'g'");
    td_functions_clear(&g.functions);
    ck_assert_uint_eq(second.references, 1);
}
END_TEST

static const td_lua_limits usual = {
    .scripts = 4, .memory = 1 << 20, .time = 3600 * TD_SECOND, .size = 200, .depth = 3};

/* Defines "f", and calls it. It must give one integer. */
static td_status run_script(const char *source, int64_t *result, td_error *err)
{
    TD_TRY(td_lua_define(g.lua, "f", source, err));
    TD_AUTO_MESSAGE td_message *response = NULL;
    TD_TRY(td_test_call(&w.loop, call_of("f"), TD__ENVELOPE__BODY_VALUES, &response, err));
    const Td__Values *values = response->envelope->values;
    ck_assert(values->n_values == 1 && values->values[0]->kind_case == TD__VALUE__KIND_INTEGER);
    *result = values->values[0]->integer;
    return TD_OK;
}

START_TEST(a_script_computes_with_its_arguments_and_starts_afresh)
{
    td_error err;
    int64_t result = 0;
    g.lua = td_lua_new(&g.functions, usual);
    const char *source = "local x, n = ...; runs = (runs or 0) + 1\n"
                         "return (x * x + n):long():item() * runs";
    ASSERT_OK(run_script(source, &result, &err));
    ck_assert_int_eq(result, 13);
    ck_assert_str_eq(td_lua_source(td_functions_find(&g.functions, "f")), source);
    ASSERT_OK(td_lua_define(g.lua, "g", source, &err));
    ASSERT_OK(run_script("return td.call('w0', 'g') + td.call('w0', 'g')", &result, &err));
    ck_assert_int_eq(result, 26);
}
END_TEST

START_TEST(a_mistake_names_its_line_and_replaces_no_function)
{
    td_error err;
    int64_t result = 0;
    g.lua = td_lua_new(&g.functions, usual);
    ASSERT_FAILS(run_script("\nerror('oops')", &result, &err), TD_FAILED, "f:2: oops");
    const td_function *before = td_functions_find(&g.functions, "f");
    ASSERT_FAILS(run_script("\n\nreturn +", &result, &err), TD_INVALID, "f:3:");
    ck_assert_ptr_eq(td_functions_find(&g.functions, "f"), before);
}
END_TEST

START_TEST(a_script_is_held_to_its_size_its_memory_and_its_depth)
{
    td_error err;
    int64_t result = 0;
    g.lua = td_lua_new(&g.functions, usual);
    TD_AUTO_FREE char *longest = td_format("%200s", "return 1"), *over = td_format(" %s", longest);
    ASSERT_FAILS(run_script(over, &result, &err), TD_LIMIT, "max-script-size");
    ASSERT_FAILS(run_script("local t = {} for i = 1, 1e6 do t[i] = i end return #t", &result, &err),
                 TD_LIMIT, "max-script-memory");
    ASSERT_FAILS(run_script("return td.call('w0', 'f')", &result, &err), TD_LIMIT,
                 "max-call-depth");
    ASSERT_OK(run_script(longest, &result, &err));
}
END_TEST

START_TEST(a_script_cannot_catch_the_end_of_its_time)
{
    td_error err;
    int64_t result = 0;
    td_lua_limits limits = usual;
    limits.time = 20000;
    g.lua = td_lua_new(&g.functions, limits);
    const char *source = "pcall(function() for i = 1, 1e10 do end end) return 1";
    ASSERT_FAILS(run_script(source, &result, &err), TD_LIMIT, "max-script-time");
}
END_TEST

START_TEST(a_running_script_keeps_its_function_and_its_place_until_it_is_cancelled)
{
    td_error err;
    int64_t result = 0;
    td_lua_limits limits = usual;
    limits.scripts = 1;
    g.lua = td_lua_new(&g.functions, limits);
    ASSERT_OK(td_lua_define(g.lua, "f", "td.set('began', true); td.sleep(1000)", &err));
    td_test_task sleeper = {0};
    td_peer_call call = {0};
    td_task *task = td_test_start(&sleeper, w.store->scheduler, TD_NO_DEADLINE, NULL);
    ASSERT_OK(td_peer_call_start(&call, task, "", call_of("f"), TD__ENVELOPE__BODY_VALUES, &err));
    RUN_UNTIL(&w.loop, w.store->holders);
    ASSERT_FAILS(run_script("return 1", &result, &err), TD_LIMIT, "max-scripts");

    td_task_cancel(task, &td_test_failure);
    RUN_UNTIL(&w.loop, td_scheduler_task_count(w.store->scheduler) == 0);
    td_peer_call_clear(&call);
    ASSERT_OK(run_script("return 1", &result, &err));
}
END_TEST

void td_test_suites(SRunner *runner)
{
    ADD_TESTS(runner, "functions", set_up, tear_down,
              the_table_replaces_functions_but_not_ops_or_those_of_the_operator,
              a_script_computes_with_its_arguments_and_starts_afresh,
              a_mistake_names_its_line_and_replaces_no_function,
              a_script_is_held_to_its_size_its_memory_and_its_depth,
              a_script_cannot_catch_the_end_of_its_time,
              a_running_script_keeps_its_function_and_its_place_until_it_is_cancelled);
}
