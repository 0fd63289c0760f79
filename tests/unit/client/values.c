/* Arguments, options and results, against the scripted worker. */
#include <math.h>
#include <stdio.h>

#include "tests/unit/client/fixture.h"

static tensord_status call(const cluster *workers, const char *function, const tensord_args *args,
                           tensord_value **result, tensord_error *error)
{
    return tensord_call(workers->client, "scripted", function, args, NULL, result, error);
}

static void expect_every_kind(const tensord_value *all)
{
    ck_assert_uint_eq(tensord_value_count(all), 7);
    ck_assert_int_eq(tensord_value_kind(tensord_value_item(all, 0)), TENSORD_KIND_NULL);
    ck_assert(tensord_value_boolean(tensord_value_item(all, 1)));
    ck_assert_int_eq(tensord_value_integer(tensord_value_item(all, 2)), INT64_MIN);
    ck_assert(signbit(tensord_value_real(tensord_value_item(all, 3))));
    ck_assert_str_eq(tensord_value_text(tensord_value_item(all, 4)), "größe");
    ck_assert_str_eq(tensord_ref_text(tensord_value_ref(tensord_value_item(all, 5))), "w1:a.b");
    ck_assert_ptr_null(tensord_value_item(all, 7));

    const tensord_value *map = tensord_value_item(all, 6);
    ck_assert_int_eq(tensord_value_kind(map), TENSORD_KIND_MAP);
    ck_assert_ptr_null(tensord_value_find(map, "other"));
    const tensord_value *list = tensord_value_find(map, "tensors");
    ck_assert_str_eq(tensord_value_key(list), "tensors");
    ck_assert_uint_eq(tensord_value_count(list), 3);
    const tensord_tensor *empty = tensord_value_tensor(tensord_value_item(list, 1));
    ck_assert(empty->rank == 2 && empty->shape[1] == 5 && empty->bytes == 0 && empty->data);
    const tensord_tensor *last = tensord_value_tensor(tensord_value_item(list, 2));
    ck_assert_str_eq(last->device, "cpu");
    ck_assert_float_eq(((const float *)last->data)[1], 4);
    ck_assert_ptr_null(tensord_value_text(list));
}

START_TEST(every_kind_of_value_makes_the_round_trip_twice)
{
    cluster *workers = cluster_of_scripted_worker();
    tensord_error error;
    tensord_ref *ref = NULL;
    EXPECT_OK(tensord_ref_parse(workers->client, "w1:a.b", &ref, &error));
    tensord_args *args = tensord_args_new();
    tensord_args_null(args, NULL);
    tensord_args_boolean(args, NULL, true);
    tensord_args_integer(args, NULL, INT64_MIN);
    tensord_args_real(args, NULL, -0.0);
    tensord_args_text(args, NULL, "größe");
    tensord_args_reference(args, NULL, ref);
    tensord_args_map(args, NULL);
    tensord_args_list(args, "tensors");
    tensord_args_tensor(args, NULL, FLOATS(1, 2));
    tensord_args_tensor(args, NULL, &(tensord_input){TENSORD_INT8, 2, (int64_t[]){0, 5}});
    tensord_args_literal(args, NULL, FLOATS(3, 4));
    tensord_args_end(args);
    tensord_args_end(args);
    tensord_ref_release(ref);

    tensord_value *first = NULL, *second = NULL;
    EXPECT_OK(call(workers, "echo", args, &first, &error));
    expect_every_kind(first);
    tensord_args_clear(args);
    tensord_args_value(args, NULL, first);
    EXPECT_OK(call(workers, "echo", args, &second, &error));
    expect_every_kind(tensord_value_item(second, 0));
    tensord_args_free(args);
    tensord_value_free(first);
    tensord_value_free(second);
    cluster_free(workers);
}
END_TEST

START_TEST(values_nest_up_to_the_limit)
{
    cluster *workers = cluster_of_scripted_worker();
    tensord_error error;
    tensord_args *args = tensord_args_new();
    for (int depth = TENSORD_MAX_DEPTH; depth <= TENSORD_MAX_DEPTH + 1; depth++) {
        tensord_args_clear(args);
        for (int i = 0; i < depth; i++)
            tensord_args_list(args, NULL);
        for (int i = 0; i < depth; i++)
            tensord_args_end(args);
        ck_assert_int_eq(call(workers, "echo", args, NULL, &error),
                         depth == TENSORD_MAX_DEPTH ? TENSORD_OK : TENSORD_LIMIT);
    }
    ck_assert_str_eq(error.message, "scripted: echo: the arguments nest more than 64 deep");
    tensord_args_free(args);
    cluster_free(workers);
}
END_TEST

START_TEST(a_mistake_in_the_arguments_is_reported_by_the_request)
{
    cluster *workers = cluster_of_scripted_worker();
    tensord_error error;
    tensord_args *args = tensord_args_new();
#define EXPECT_MISTAKE(words)                                                          \
    EXPECT_FAILURE(call(workers, "echo", args, NULL, &error), TENSORD_INVALID, words); \
    tensord_args_clear(args)
    tensord_args_list(args, NULL);
    EXPECT_MISTAKE("has no end");
    tensord_args_end(args);
    EXPECT_MISTAKE("never began");
    tensord_args_map(args, NULL);
    tensord_args_null(args, NULL);
    EXPECT_MISTAKE("has no key");
    tensord_args_text(args, NULL, NULL);
    EXPECT_MISTAKE("NULL");
    tensord_args_stored(args, NULL, NULL);
    EXPECT_MISTAKE("NULL");
    tensord_args_tensor(args, NULL, &(tensord_input){(tensord_dtype)99});
    EXPECT_MISTAKE("99 is not a dtype");
    tensord_args_tensor(args, NULL, &(tensord_input){TENSORD_BOOL, 1, (int64_t[]){-1}, ""});
    EXPECT_MISTAKE("-1");
    tensord_args_tensor(args, NULL, &(tensord_input){TENSORD_BOOL});
    EXPECT_MISTAKE("neither data");
    EXPECT_OK(call(workers, "echo", args, NULL, &error));
    tensord_args_free(args);
    cluster_free(workers);
}
END_TEST

START_TEST(a_malformed_response_fails_only_its_own_request)
{
    cluster *workers = cluster_of_scripted_worker();
    tensord_error error;
    tensord_value *result = NULL;
    EXPECT_FAILURE(call(workers, "short_list", NULL, &result, &error), TENSORD_FAILED,
                   "scripted: short_list: the response is malformed");
    EXPECT_FAILURE(call(workers, "missing_tensor", NULL, &result, &error), TENSORD_FAILED,
                   "malformed");
    EXPECT_FAILURE(call(workers, "too_deep", NULL, &result, &error), TENSORD_LIMIT, "64 deep");
    EXPECT_FAILURE(call(workers, "other_type", NULL, &result, &error), TENSORD_FAILED, "of type");
    ck_assert_ptr_null(result);
    EXPECT_OK(call(workers, "echo", NULL, NULL, &error));
    cluster_free(workers);
}
END_TEST

START_TEST(options_of_another_release_are_checked)
{
    cluster *workers = cluster_of_scripted_worker();
    tensord_error error;
    struct {
        tensord_options known;
        int64_t later;
    } options = {{.size = sizeof options}};
#define CALL_WITH(given) \
    tensord_call(workers->client, "scripted", "echo", NULL, given, NULL, &error)
    EXPECT_OK(CALL_WITH(&options.known));
    options.later = 1;
    EXPECT_FAILURE(CALL_WITH(&options.known), TENSORD_UNSUPPORTED, "later library");
    EXPECT_FAILURE(CALL_WITH(TENSORD_OPTIONS(.flags = 1 << 30)), TENSORD_UNSUPPORTED, "later");
    EXPECT_FAILURE(CALL_WITH(&(tensord_options){0}), TENSORD_INVALID, "TENSORD_OPTIONS_INIT");
    EXPECT_FAILURE(CALL_WITH(TENSORD_OPTIONS(.timeout = NAN)), TENSORD_INVALID, "not a number");
    EXPECT_FAILURE(CALL_WITH(TENSORD_OPTIONS(.context = "")), TENSORD_INVALID, "context is empty");
    cluster_free(workers);
}
END_TEST

static void note_print(void *user, const char *text, size_t size)
{
    strncat(user, text, size);
}

START_TEST(printed_text_reaches_the_callback)
{
    cluster *workers = cluster_of_scripted_worker();
    tensord_error error;
    char printed[16] = "";
    EXPECT_OK(tensord_call(workers->client, "scripted", "print", NULL,
                           TENSORD_OPTIONS(.user = printed, .print = note_print), NULL, &error));
    ck_assert_str_eq(printed, "one\ntwo\n");
    cluster_free(workers);
}
END_TEST

START_TEST(released_handles_are_dropped_in_batches_before_the_next_request)
{
    cluster *workers = cluster_of_scripted_worker();
    tensord_error error;
    for (int i = 0; i < 2000; i++) {
        char text[32];
        snprintf(text, sizeof text, "scripted:x%d", i);
        tensord_ref *ref = NULL;
        EXPECT_OK(tensord_ref_parse(workers->client, text, &ref, &error));
        tensord_ref_set_owning(ref, i % 2);
        tensord_ref_release(ref);
    }
    tensord_value *drops = NULL;
    EXPECT_OK(call(workers, "drops", NULL, &drops, &error));
    ck_assert_int_le(tensord_value_integer(tensord_value_item(drops, 0)), 10);
    ck_assert_int_eq(tensord_value_integer(tensord_value_item(drops, 1)), 1000);
    tensord_value_free(drops);
    cluster_free(workers);
}
END_TEST

START_TEST(the_cluster_file_names_the_workers)
{
    cluster *workers = cluster_of_scripted_worker();
    tensord_client *client = workers->client;
    tensord_error error;
    size_t index = 0;
    ck_assert_uint_eq(tensord_worker_count(client), WORKER_COUNT);
    ck_assert_str_eq(tensord_worker_name(client, W1), "w1");
    ck_assert_ptr_null(tensord_worker_address(client, WORKER_COUNT));
    EXPECT_OK(tensord_worker_find(client, "nobody", &index, &error));
    ck_assert_uint_eq(index, NOBODY);
    EXPECT_FAILURE(tensord_call(client, "scriptd", "echo", NULL, NULL, NULL, &error),
                   TENSORD_NOT_FOUND, "did you mean 'scripted'");
    EXPECT_FAILURE(tensord_call(client, "nobody", "echo", NULL, NULL, NULL, &error),
                   TENSORD_UNREACHABLE, "nobody: ");

    unsetenv("TENSORD_CLUSTER");
    EXPECT_FAILURE(tensord_client_open(NULL, &client, &error), TENSORD_INVALID, "TENSORD_CLUSTER");
    ck_assert_ptr_null(client);
    TD_AUTO_FREE char *missing = td_format("%s/missing.conf", workers->folder);
    EXPECT_FAILURE(tensord_client_open(missing, &client, &error), TENSORD_NOT_FOUND, missing);
    cluster_free(workers);
}
END_TEST

Suite *values_suite(void)
{
    TCase *tests = tcase_create("values");
    tcase_add_test(tests, every_kind_of_value_makes_the_round_trip_twice);
    tcase_add_test(tests, values_nest_up_to_the_limit);
    tcase_add_test(tests, a_mistake_in_the_arguments_is_reported_by_the_request);
    tcase_add_test(tests, a_malformed_response_fails_only_its_own_request);
    tcase_add_test(tests, options_of_another_release_are_checked);
    tcase_add_test(tests, printed_text_reaches_the_callback);
    tcase_add_test(tests, released_handles_are_dropped_in_batches_before_the_next_request);
    tcase_add_test(tests, the_cluster_file_names_the_workers);
    Suite *suite = suite_create("values");
    suite_add_tcase(suite, tests);
    return suite;
}
