/* Messages, a worker's calls to itself, and contexts. */
#include "daemon/rpc/contexts.h"
#include "daemon/rpc/send_recv.h"
#include "daemon/rpc/values.h"
#include "daemon/store/gradient.h"
#include "daemon/store/refs.h"
#include "daemon/store/tree.h"
#include "tests/unit/fixture/worker.h"

static td_test_worker w;

static struct rpc_counts {
    int runs, endings, clearings, news, answers;
    td_queue parked; /* the requests that have run, until the test wakes them */
    td_status served, answered;
} seen;

static td_status reply(void *request, td_error *err)
{
    return td_request_reply_value(request, td_tree_integer(42), err);
}

static td_status park(void *self, td_error *err)
{
    td_request *request = self;
    seen.runs++;
    td_request_acknowledge(request);
    td_queue_wait(&seen.parked, &request->task, "the test");
    return td_request_then(request, reply);
}

static void count_ending(void *request, td_error *failure)
{
    seen.endings++;
    seen.served = failure ? failure->status : TD_OK;
}

static void count_clearing(void *request)
{
    seen.clearings++;
}

static td_handler handler;

static void set_up(void)
{
    td_test_worker_open(&w);
    seen = (struct rpc_counts){0};
    handler = (td_handler){.name = "park",
                           .context = TD_MAY_HAVE_CONTEXT,
                           .size = sizeof(td_request),
                           .run = park,
                           .ended = count_ending,
                           .clear = count_clearing};
    w.handlers[TD__ENVELOPE__BODY_STATUS] = &handler;
}

static void tear_down(void)
{
    td_test_worker_stop(&w);
    ck_assert_int_eq(seen.endings, seen.clearings);
    td_test_worker_close(&w);
}

START_TEST(values_come_out_of_a_message_as_they_went_in)
{
    td_error err;
    TD_AUTO_BUNDLE td_bundle sent = {TD_EMPTY_LIST}, got = {0};
    td_tensor *tensor = td_test_scalar(&w.loop, 2);
    td_value map = TD_EMPTY_MAP;
    td_tree_add(&map, "empty", TD_EMPTY_LIST);
    td_tree_add(&map, "tensor", (td_value){TD_VALUE_TENSOR, .tensor = tensor});
    td_tree_add(&map, "", td_tree_text("é"));
    td_value items[] = {map,
                        {0},
                        td_tree_boolean(true),
                        td_tree_integer(INT64_MIN),
                        {TD_VALUE_FLOAT, .real = 0.1},
                        {TD_VALUE_REFERENCE, .string = td_strdup("w1:x")},
                        {TD_VALUE_LITERAL, .tensor = td_tensor_ref(tensor)}};
    for (size_t i = 0; i < TD_COUNT(items); i++)
        td_tree_add(&sent.value, NULL, items[i]);
    TD_AUTO_MESSAGE td_message *message = NULL;
    ASSERT_OK(td_values_response(w.rpc, &sent, &message, &err));
    ASSERT_OK(td_values_read_response(message, &got, &err));

    const td_value *read = got.value.items;
    ck_assert_uint_eq(got.value.count, TD_COUNT(items));
    for (size_t i = 0; i < TD_COUNT(items); i++)
        ck_assert_int_eq(read[i].kind, items[i].kind);
    ck_assert_uint_eq(td_tree_get(read, "empty", TD_VALUE_LIST)->count, 0);
    ck_assert_ptr_eq(td_tree_get(read, "tensor", TD_VALUE_TENSOR)->tensor, tensor);
    ck_assert_str_eq(td_tree_get_text(read, ""), "é");
    ck_assert(read[2].boolean && read[3].integer == INT64_MIN && read[4].real == 0.1);
    ck_assert_str_eq(read[5].string, "w1:x");
}
END_TEST

/* Reads `count` values of that kind with that number, and then a null. */
static td_status read_repeated(Td__Value__KindCase kind, uint32_t number, int count, td_error *err)
{
    TD_AUTO_MESSAGE td_message *message = td_message_new(w.rpc, TD__ENVELOPE__BODY_VALUES);
    for (int i = 0; i < count; i++) {
        Td__Value *value = td_message_add_value(message);
        value->kind_case = kind;
        value->list = number;
    }
    td_message_add_value(message);
    TD_AUTO_BUNDLE td_bundle bundle = {0};
    return td_values_read(&(td_value_source){message, message->values, message->value_count},
                          &bundle, err);
}

START_TEST(malformed_values_are_refused)
{
    td_error err;
    ASSERT_OK(read_repeated(TD__VALUE__KIND_LIST, 1, TD_MAX_VALUE_DEPTH, &err));
    ASSERT_FAILS(read_repeated(TD__VALUE__KIND_LIST, 1, TD_MAX_VALUE_DEPTH + 1, &err), TD_LIMIT,
                 "nested");
    ASSERT_FAILS(read_repeated(TD__VALUE__KIND_MAP, 2, 1, &err), TD_INVALID, "2 items");
    ASSERT_FAILS(read_repeated(TD__VALUE__KIND_TENSOR, 0, 1, &err), TD_INVALID, "names tensor 0");
    ASSERT_FAILS(read_repeated(TD__VALUE__KIND_STORED, 0, 1, &err), TD_INVALID, "reference");
}
END_TEST

typedef struct asking {
    td_test_task test;
    td_peer_call call;
} asking;

static void count_answer(td_peer_call *call, const td_error *failure)
{
    seen.answers++;
    seen.answered = failure ? failure->status : TD_OK;
    if (failure)
        td_peer_call_fail_task(call, failure);
}

static void count_news(td_peer_call *call, const Td__Envelope *news)
{
    seen.news++;
}

static td_message *request_in(td_context *context)
{
    td_message *message = td_message_new(w.rpc, TD__ENVELOPE__BODY_STATUS);
    td_message_set_context(message, context, false);
    return message;
}

/* `a` is zeroed, but for the call's deadline. */
static void ask(asking *a, td_context *context, Td__Envelope__BodyCase expected)
{
    td_error err;
    td_task *task = td_test_start(&a->test, w.store->scheduler, TD_NO_DEADLINE, NULL);
    a->call.done = count_answer;
    a->call.progress = count_news;
    ASSERT_OK(td_peer_call_start(&a->call, task, "w0", request_in(context), expected, &err));
}

/* Waits until the call and its request are both over. */
static td_status await(asking *a, td_error *err)
{
    td_status status = td_test_finish(&w.loop, &a->test, err);
    td_test_settle(w.store->scheduler);
    td_peer_call_clear(&a->call);
    ck_assert_int_eq(seen.answers, 1);
    ck_assert_int_eq(seen.endings, 1);
    ck_assert_int_eq(seen.clearings, 1);
    return status;
}

START_TEST(a_call_gets_news_and_then_one_answer)
{
    td_error err;
    asking a = {0};
    ask(&a, NULL, TD__ENVELOPE__BODY_VALUES);
    ck_assert_int_eq(seen.runs, 0);
    td_test_settle(w.store->scheduler);
    ck_assert(seen.news == 1 && seen.answers == 0);
    td_queue_wake(&seen.parked, NULL);
    RUN_UNTIL(&w.loop, seen.answers);
    ck_assert_int_eq(a.call.response->envelope->values->values[0]->integer, 42);
    ASSERT_OK(await(&a, &err));
}
END_TEST

START_TEST(a_response_of_another_type_is_a_failure)
{
    td_error err;
    asking a = {0};
    ask(&a, NULL, TD__ENVELOPE__BODY_DONE);
    td_test_settle(w.store->scheduler);
    td_queue_wake(&seen.parked, NULL);
    ASSERT_FAILS(await(&a, &err), TD_FAILED, "wrong type");
}
END_TEST

START_TEST(a_cancelled_call_is_answered_once_and_ends_its_request)
{
    for (int has_run = 0; has_run < 2; has_run++) {
        td_error err;
        asking a = {0};
        seen = (struct rpc_counts){0};
        ask(&a, NULL, TD__ENVELOPE__BODY_VALUES);
        RUN_UNTIL(&w.loop, seen.runs == has_run);
        td_task_cancel(&a.test.task, &td_test_failure);
        ASSERT_FAILS(await(&a, &err), TD_DENIED, "on purpose");
        ck_assert(seen.runs == has_run && seen.served == TD_FAILED && seen.answered == TD_FAILED);
    }
}
END_TEST

START_TEST(the_deadline_of_a_call_is_that_of_its_request)
{
    td_error err;
    asking a = {.call.deadline = td_now() + 1000};
    ask(&a, NULL, TD__ENVELOPE__BODY_VALUES);
    ck_assert_int_eq(await(&a, &err), TD_TIMEOUT);
    ck_assert_msg(strstr(err.message, "w0: park: timed out") == err.message, "%s", err.message);
}
END_TEST

static td_status call_at_once(td_context *context, td_error *err)
{
    handler.run = reply;
    return td_test_call(&w.loop, request_in(context), TD__ENVELOPE__BODY_VALUES, NULL, err);
}

START_TEST(a_request_is_refused_before_its_handler_runs)
{
    td_error err;
    w.rpc->max_tasks = 1; /* which the caller takes */
    ASSERT_FAILS(call_at_once(NULL, &err), TD_LIMIT, "max-tasks");
    handler.always_served = true;
    ASSERT_OK(call_at_once(NULL, &err));
    handler.context = TD_NEEDS_CONTEXT;
    ASSERT_FAILS(call_at_once(NULL, &err), TD_INVALID, "needs an autograd context");
    td_rpc_stop(w.rpc);
    ASSERT_FAILS(call_at_once(NULL, &err), TD_UNREACHABLE, "stopping");
}
END_TEST

START_TEST(closing_a_context_cancels_its_work_and_nothing_revives_it)
{
    td_error err;
    td_attachments attachments = {0};
    td_context *context = NULL;
    ASSERT_OK(td_context_open(w.rpc, &attachments, &context, &err));
    td_context_ref(context);
    td_cell *cell = td_cell_new();
    td_refs_bind(w.store, "1a", cell, (td_lifetime){.context = context});
    td_refs_bind(w.store, "1b", cell, (td_lifetime){.attachments = &attachments});
    td_cell_unref(cell);
    asking a = {0};
    ask(&a, context, TD__ENVELOPE__BODY_VALUES);
    RUN_UNTIL(&w.loop, seen.runs);

    td_attachments_release(w.rpc, &attachments);
    td_context_close(w.rpc, context, &td_test_failure); /* it is closed already */
    ASSERT_FAILS(await(&a, &err), TD_NOT_FOUND, "was closed");
    ck_assert(!w.store->contexts && !w.store->holders);
    ASSERT_FAILS(call_at_once(context, &err), TD_NOT_FOUND, "it is closed");
    td_context_unref(context);
}
END_TEST

START_TEST(a_message_pairs_a_send_node_with_a_recv_node)
{
    td_error err;
    td_context *context = NULL;
    ASSERT_OK(td_context_open(w.rpc, NULL, &context, &err));
    TD_AUTO_TENSOR td_tensor *tensor = td_test_scalar(&w.loop, 1);
    td_cell *leaf = td_cell_new();
    td_cell_fill_leaf(leaf, tensor);
    td_edge edge = {0};
    ASSERT_OK(td_gradient_edge(context, leaf, &edge, &err));
    td_cell_unref(leaf);

    TD_AUTO_MESSAGE td_message *sent = request_in(context), *received = request_in(context);
    for (int i = 0; i < 2; i++) {
        td_message_add_tensor(sent, tensor, i ? edge : (td_edge){0});
        td_message_add_tensor(received, tensor, (td_edge){0});
    }
    ASSERT_OK(td_record_send(context, "w1", sent, &err));
    char *id = received->envelope->autograd->message = sent->envelope->autograd->message;
    for (int i = 0; i < 2; i++)
        received->envelope->tensors[i]->requires_grad = sent->envelope->tensors[i]->requires_grad;
    ASSERT_OK(td_record_recv(context, "w1", received, &err));

    td_node *send = NULL;
    ASSERT_OK(td_send_find(context, id, &send, &err));
    ck_assert(send->next_count == 1 && send->next[0].node == edge.node);
    ck_assert_ptr_null(received->edges[0].node);
    td_partners partners = td_node_partners(received->edges[1].node);
    ck_assert_str_eq(partners.items->peer, "w1");
    ck_assert_str_eq(partners.items->message_id, id);
}
END_TEST

void td_test_suites(SRunner *runner)
{
    ADD_TESTS(runner, "rpc", set_up, tear_down, values_come_out_of_a_message_as_they_went_in,
              malformed_values_are_refused, a_call_gets_news_and_then_one_answer,
              a_response_of_another_type_is_a_failure,
              a_cancelled_call_is_answered_once_and_ends_its_request,
              the_deadline_of_a_call_is_that_of_its_request,
              a_request_is_refused_before_its_handler_runs,
              closing_a_context_cancels_its_work_and_nothing_revives_it,
              a_message_pairs_a_send_node_with_a_recv_node);
}
