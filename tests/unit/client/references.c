/* The lifetimes of handles, and pipelining. */
#include "tests/unit/client/fixture.h"

#define NAMED(name) TENSORD_OPTIONS(.names = (const char *[]){name}, .name_count = 1)

START_TEST(a_long_chain_pipelines_while_its_handles_are_released)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_ref *one = put_on(client, "w0", FLOATS(1), NULL);
    tensord_ref *sum = tensord_ref_retain(one);
    for (int i = 1; i < 3000; i++) {
        tensord_ref *next = remote_of(client, i % 3 ? "w1" : "w0", "add", sum, one, NULL);
        tensord_ref_release(sum);
        sum = next;
    }
    tensord_ref_release(one);
    expect_stored(client, sum, FLOATS(3000));
    await_status(client, "w0", "refs", 0);
    await_status(client, "w1", "refs", 1);
    RELEASE(sum);
    cluster_free(workers);
}
END_TEST

START_TEST(a_failure_reaches_every_use_with_the_same_words)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error, first;
    tensord_ref *a = put_on(client, "w0", FLOATS(1, 2), NULL);
    tensord_ref *b = put_on(client, "w0", FLOATS(1, 2, 3), NULL);
    const tensord_options *patient = TENSORD_OPTIONS(.timeout = TENSORD_FOREVER);
    tensord_ref *bad = NULL;
    tensord_future *making = start_remote(client, "w0", "add", a, b, patient, &bad);
    tensord_ref *last = tensord_ref_retain(bad);
    for (int i = 0; i < 50; i++) {
        tensord_ref *next = remote_of(client, i % 2 ? "w0" : "w1", "relu", last, NULL, patient);
        tensord_ref_release(last);
        last = next;
    }
    ck_assert_int_eq(tensord_fetch(client, &last, 1, patient, NULL, &error), TENSORD_INVALID);
    ck_assert_int_eq(tensord_future_finish(making, NULL, &first), TENSORD_INVALID);
    ck_assert_ptr_eq(strstr(first.message, "w0: add: "), first.message);
    ck_assert_str_eq(error.message, first.message);
    EXPECT_FAILURE(tensord_fetch(client, &bad, 1, NULL, NULL, &error), TENSORD_INVALID,
                   first.message);
    await_status(client, "w0", "requests", 0);
    await_status(client, "w1", "requests", 0);
    RELEASE(a, b, bad, last);
    cluster_free(workers);
}
END_TEST

START_TEST(a_request_that_cannot_start_still_gives_handles)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error;
    tensord_ref *lost = NULL;
    tensord_future_free(tensord_put_async(client, "w7", FLOATS(1), NULL, &lost));
    tensord_ref *next = remote_of(client, "w0", "relu", lost, NULL, NULL);
    EXPECT_FAILURE(tensord_fetch(client, &next, 1, NULL, NULL, &error), TENSORD_NOT_FOUND, "w7");
    RELEASE(lost, next);
    EXPECT_FAILURE(tensord_put(client, "w0", FLOATS(1), NAMED("a b"), &lost, &error),
                   TENSORD_INVALID, "w0: put: name 'a b'");
    ck_assert_ptr_null(lost);
    cluster_free(workers);
}
END_TEST

START_TEST(a_use_of_a_pending_name_sees_the_new_value)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error;
    tensord_ref *old = put_on(client, "w0", FLOATS(1), NAMED("x"));
    tensord_ref *source = put_on(client, "w1", FLOATS(2), NULL);
    freeze_worker(workers, W1);
    tensord_ref *x = remote_of(client, "w0", "relu", source, NULL, NAMED("x"));
    tensord_ref *y = remote_of(client, "w0", "add", x, x, NULL);
    tensord_future *fetching = tensord_fetch_async(client, &y, 1, NULL);
    EXPECT_FAILURE(tensord_fetch(client, &x, 1, TENSORD_OPTIONS(.timeout = 0.05), NULL, &error),
                   TENSORD_TIMEOUT, "w0: fetch: timed out");
    thaw_worker(workers, W1);
    tensord_value *result = NULL;
    EXPECT_OK(tensord_future_finish(fetching, &result, &error));
    expect_result(result, FLOATS(4));
    EXPECT_OK(tensord_drop(client, &x, 1, NULL, &error));
    RELEASE(old, source, x, y);
    cluster_free(workers);
}
END_TEST

START_TEST(deferred_calls_hold_their_arguments)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error;
    tensord_ref *x = put_on(client, "w1", FLOATS(2), NULL);
    tensord_ref *y = NULL;
    freeze_worker(workers, W1);
    const tensord_options *deferred = TENSORD_OPTIONS(.flags = TENSORD_DEFER_ERRORS);
    EXPECT_OK(
        tensord_future_finish(start_remote(client, "w0", "add", x, x, deferred, &y), NULL, &error));
    RELEASE(x);
    thaw_worker(workers, W1);
    expect_stored(client, y, FLOATS(4));
    ck_assert_int_eq(status_of(client, "w1", "refs"), 1);
    RELEASE(y);
    cluster_free(workers);
}
END_TEST

START_TEST(a_deferred_call_does_not_wait_for_a_handle_that_never_comes)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error;
    tensord_ref *x = put_on(client, "w0", FLOATS(2), NULL);
    tensord_ref *bad = NULL, *y = NULL;
    tensord_future_free(start_remote(client, "w0", "nonesuch", x, x, NULL, &bad));
    const tensord_options *deferred = TENSORD_OPTIONS(.flags = TENSORD_DEFER_ERRORS);
    tensord_future *future = start_remote(client, "w0", "add", bad, x, deferred, &y);
    ck_assert_int_eq(tensord_future_finish(future, NULL, &error), TENSORD_NOT_FOUND);
    ck_assert_int_eq(status_of(client, "w0", "requests"), 0);
    RELEASE(x, bad, y);
    cluster_free(workers);
}
END_TEST

START_TEST(a_fork_keeps_the_value)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error;
    tensord_ref *x = put_on(client, "w0", FLOATS(8), NULL);
    tensord_ref *other = put_on(client, "w1", FLOATS(9), NULL);
    tensord_ref *copy = NULL;
    EXPECT_OK(tensord_fork(client, x, NULL, &copy, &error));
    EXPECT_OK(tensord_drop(client, &x, 1, NULL, &error));
    expect_stored(client, copy, FLOATS(8));
    ck_assert_int_eq(tensord_drop(client, &x, 1, NULL, &error), TENSORD_NOT_FOUND);
    EXPECT_OK(tensord_drop(client, &x, 1, TENSORD_OPTIONS(.flags = TENSORD_MISSING_OK), &error));
    EXPECT_FAILURE(tensord_fetch(client, (tensord_ref *[]){copy, other}, 2, NULL, NULL, &error),
                   TENSORD_INVALID, "on different workers");
    RELEASE(x, other, copy);
    cluster_free(workers);
}
END_TEST

START_TEST(handles_outlive_the_client_and_only_attached_references_end)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *brief = open_client(workers);
    tensord_error error;
    char context[TENSORD_CONTEXT_SIZE];
    EXPECT_OK(tensord_context_open(brief, "w0", NULL, context, &error));
    tensord_ref *attached = put_on(brief, "w0", FLOATS(1), NULL);
    tensord_ref *named = put_on(brief, "w0", FLOATS(2), NAMED("kept"));
    tensord_ref *detached =
        put_on(brief, "w0", FLOATS(3), TENSORD_OPTIONS(.flags = TENSORD_DETACHED));
    tensord_value *value = NULL;
    EXPECT_OK(tensord_fetch(brief, &attached, 1, NULL, &value, &error));
    tensord_future *unsent = tensord_fetch_async(brief, &named, 1, NULL);
    tensord_client_close(brief);

    EXPECT_FAILURE(tensord_future_finish(unsent, NULL, &error), TENSORD_FAILED, "client is closed");
    EXPECT_FAILURE(tensord_fetch(brief, &named, 1, NULL, NULL, &error), TENSORD_FAILED, "closed");
    EXPECT_FAILURE(tensord_fetch(workers->client, &named, 1, NULL, NULL, &error), TENSORD_INVALID,
                   "another client");
    expect_result(value, FLOATS(1));
    await_status(workers->client, "w0", "refs", 2);
    tensord_ref *survivors[] = {named, detached};
    for (size_t i = 0; i < TD_COUNT(survivors); i++) {
        tensord_ref *again = NULL;
        EXPECT_OK(
            tensord_ref_parse(workers->client, tensord_ref_text(survivors[i]), &again, &error));
        expect_stored(workers->client, again, FLOATS((float)i + 2));
        tensord_ref_set_owning(again, true);
        RELEASE(again);
    }
    RELEASE(attached, named, detached);
    cluster_free(workers);
}
END_TEST

START_TEST(a_lost_worker_fails_its_requests_and_is_dialled_again)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error;
    tensord_ref *x = put_on(client, "w1", FLOATS(1), NULL);
    freeze_worker(workers, W1);
    tensord_ref *y = remote_of(client, "w1", "relu", x, NULL, NULL);
    tensord_ref *z = remote_of(client, "w0", "relu", y, NULL, NULL);
    ck_assert_int_eq(status_of(client, "w0", "requests"), 1);
    restart_worker(workers, W1);
    EXPECT_FAILURE(tensord_fetch(client, &z, 1, NULL, NULL, &error), TENSORD_UNREACHABLE, "w1");
    ck_assert_int_eq(tensord_fetch(client, &y, 1, NULL, NULL, &error), TENSORD_UNREACHABLE);
    ck_assert_int_eq(tensord_fetch(client, &x, 1, NULL, NULL, &error), TENSORD_NOT_FOUND);
    tensord_ref *fresh = put_on(client, "w1", FLOATS(5), NULL);
    expect_stored(client, fresh, FLOATS(5));
    RELEASE(x, y, z, fresh);
    cluster_free(workers);
}
END_TEST

Suite *references_suite(void)
{
    TCase *tests = tcase_create("references");
    tcase_add_test(tests, a_long_chain_pipelines_while_its_handles_are_released);
    tcase_add_test(tests, a_failure_reaches_every_use_with_the_same_words);
    tcase_add_test(tests, a_request_that_cannot_start_still_gives_handles);
    tcase_add_test(tests, a_use_of_a_pending_name_sees_the_new_value);
    tcase_add_test(tests, deferred_calls_hold_their_arguments);
    tcase_add_test(tests, a_deferred_call_does_not_wait_for_a_handle_that_never_comes);
    tcase_add_test(tests, a_fork_keeps_the_value);
    tcase_add_test(tests, handles_outlive_the_client_and_only_attached_references_end);
    tcase_add_test(tests, a_lost_worker_fails_its_requests_and_is_dialled_again);
    Suite *suite = suite_create("references");
    suite_add_tcase(suite, tests);
    return suite;
}
