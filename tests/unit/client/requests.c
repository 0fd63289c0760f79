/* Each request, against real daemons. */

#include "tests/unit/client/fixture.h"

static const char *text_at(const tensord_value *map, const char *key)
{
    return tensord_value_text(tensord_value_find(map, key));
}

static const tensord_value *only_item(const tensord_value *page)
{
    const tensord_value *items = tensord_value_find(page, "items");
    ck_assert_uint_eq(tensord_value_count(items), 1);
    return tensord_value_item(items, 0);
}

START_TEST(a_call_returns_its_result_or_the_workers_error)
{
    cluster *workers = cluster_of_daemons();
    tensord_error error;
    tensord_value *result = NULL;
    tensord_args *args = tensord_args_new();
    tensord_args_tensor(args, NULL, FLOATS(1, 2));
    tensord_args_tensor(args, NULL, FLOATS(10, 20));
    tensord_args_integer(args, "alpha", 2);
    EXPECT_OK(tensord_call(workers->client, "w0", "add", args, NULL, &result, &error));
    expect_result(result, FLOATS(21, 42));
    EXPECT_FAILURE(tensord_call(workers->client, "w1", "addd", args, NULL, &result, &error),
                   TENSORD_NOT_FOUND, "w1: ");
    ck_assert_ptr_null(result);
    ck_assert_int_eq(tensord_call(workers->client, "w1", "relu", args, NULL, NULL, NULL),
                     TENSORD_INVALID);
    tensord_args_free(args);
    cluster_free(workers);
}
END_TEST

START_TEST(a_training_step_crosses_workers)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error;
    char context[TENSORD_CONTEXT_SIZE];
    const tensord_options *inside = TENSORD_OPTIONS(.context = context);
    tensord_ref *x =
        put_on(client, "w0", FLOATS(3, 4), TENSORD_OPTIONS(.flags = TENSORD_REQUIRES_GRAD));
    EXPECT_OK(tensord_context_open(client, "w1", NULL, context, &error));
    tensord_ref *y = remote_of(client, "w1", "mul", x, x, inside);

    tensord_args *args = tensord_args_new();
    tensord_args_tensor(args, NULL, FLOATS(0.25F, 0.25F));
    EXPECT_OK(tensord_backward(client, y, args,
                               TENSORD_OPTIONS(.context = context, .flags = TENSORD_RETAIN_GRAPH),
                               &error));
    EXPECT_OK(tensord_backward(client, y, args, inside, &error));
    tensord_value *gradient = NULL;
    EXPECT_OK(tensord_gradient(client, x, inside, &gradient, &error));
    expect_result(gradient, FLOATS(3, 4));
    double norm = 0;
    EXPECT_OK(tensord_clip_gradients(client, &x, 1, 100, 2, inside, &norm, &error));
    ck_assert_double_eq_tol(norm, 5, 1e-6);

    tensord_args_clear(args);
    tensord_args_real(args, "lr", 0.5);
    EXPECT_OK(tensord_step(client, "sgd", &x, 1, args, inside, &error));
    expect_stored(client, x, FLOATS(1.5F, 2));
    EXPECT_FAILURE(tensord_step(client, "sgd", &x, 1, args, NULL, &error), TENSORD_INVALID,
                   "step: it needs an autograd context");

    EXPECT_OK(tensord_context_close(client, context, NULL, &error));
    ck_assert_int_eq(tensord_gradient(client, x, inside, NULL, &error), TENSORD_NOT_FOUND);
    tensord_args_free(args);
    RELEASE(x, y); /* the context has freed y already, which must not spoil the drop of x */
    cluster_free(workers);
}
END_TEST

START_TEST(from_makes_one_worker_call_another)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_ref *x = put_on(client, "w0", FLOATS(1, 2), NULL);
    tensord_ref *y = remote_of(client, "w1", "add", x, x, TENSORD_OPTIONS(.from = "w0"));
    ck_assert_str_eq(tensord_ref_worker(y), "w0");
    expect_stored(client, y, FLOATS(2, 4));
    RELEASE(x, y);
    cluster_free(workers);
}
END_TEST

START_TEST(several_results_get_a_handle_each)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error;
    tensord_ref *refs[3];
    tensord_args *args = tensord_args_new();
    tensord_args_tensor(args, NULL, FLOATS(5, 7, 6));
    tensord_args_integer(args, NULL, 0);
    EXPECT_OK(tensord_remote(client, "w0", "max", args, NULL, refs, 2, &error));
    expect_stored(client, refs[0], FLOATS(7));
    RELEASE(refs[0], refs[1]);

    ck_assert_int_eq(tensord_remote(client, "w0", "max", args, NULL, refs, 3, &error),
                     TENSORD_INVALID);
    ck_assert(!refs[0] && !refs[1] && !refs[2]);

    tensord_value *kept = NULL;
    EXPECT_OK(tensord_future_finish(tensord_remote_async(client, "w0", "max", args, NULL, NULL, 0),
                                    &kept, &error));
    ck_assert_uint_eq(tensord_value_count(kept), 2);
    expect_stored(client, tensord_value_ref(tensord_value_item(kept, 0)), FLOATS(7));
    tensord_value_free(kept);

    const tensord_options *named =
        TENSORD_OPTIONS(.names = (const char *[]){"top"}, .name_count = 1);
    EXPECT_OK(tensord_remote(client, "w0", "max", args, named, refs, 2, &error));
    ck_assert_str_eq(tensord_ref_text(refs[1]), "w0:top.1");
    EXPECT_OK(tensord_drop(client, refs, 2, NULL, &error));
    RELEASE(refs[0], refs[1]);
    tensord_args_free(args);
    cluster_free(workers);
}
END_TEST

START_TEST(a_worker_lists_what_it_has)
{
    cluster *workers = cluster_of_daemons();
    tensord_client *client = workers->client;
    tensord_error error;
    tensord_value *page = NULL;
    tensord_ref *x =
        put_on(client, "w0", FLOATS(1, 2, 3), TENSORD_OPTIONS(.dtype = TENSORD_INT16, .ttl = 500));
    EXPECT_OK(tensord_list_references(client, "w0", NULL, NULL, NULL, &page, &error));
    const tensord_value *item = only_item(page);
    ck_assert_str_eq(text_at(item, "key"), tensord_ref_key(x));
    ck_assert_str_eq(text_at(item, "state"), "ready");
    ck_assert_str_eq(text_at(item, "dtype"), "int16");
    ck_assert_int_eq(tensord_value_integer(tensord_value_find(item, "bytes")), 6);
    ck_assert_double_eq_tol(tensord_value_real(tensord_value_find(item, "ttl")), 450, 51);
    ck_assert_ptr_null(text_at(item, "context"));
    ck_assert_ptr_null(text_at(page, "next"));
    tensord_value_free(page);

    char context[TENSORD_CONTEXT_SIZE];
    EXPECT_OK(tensord_context_open(client, "w0", NULL, context, &error));
    EXPECT_OK(tensord_list_contexts(client, "w0", NULL, NULL, &page, &error));
    ck_assert_str_eq(text_at(only_item(page), "id"), context);
    ck_assert(tensord_value_boolean(tensord_value_find(only_item(page), "attached")));
    tensord_value_free(page);
    EXPECT_OK(tensord_context_close(client, context, NULL, &error));

    EXPECT_OK(tensord_list_ops(client, "w0", "relu", NULL, &page, &error));
    ck_assert_str_eq(text_at(only_item(page), "name"), "relu");
    tensord_value_free(page);
    ck_assert_int_eq(status_of(client, "w1", "pid"), workers->pids[W1]);
    RELEASE(x);
    cluster_free(workers);
}
END_TEST

START_TEST(deploy_takes_only_settings_that_it_knows)
{
    cluster *workers = cluster_of_daemons();
    tensord_error error;
    struct {
        tensord_deploy_settings known;
        int64_t later;
    } settings = {{.size = sizeof(size_t)}};
    const char *names[] = {"w0", NULL};
    tensord_value *result = NULL;
#define DEPLOY(path, count) \
    tensord_deploy(workers->client, path, names, count, &settings.known, NULL, &result, &error)
    EXPECT_FAILURE(DEPLOY("none.pt2", 1), TENSORD_INVALID, "the settings' size is");
    settings.known.size = sizeof settings;
    EXPECT_FAILURE(DEPLOY("none.pt2", 1), TENSORD_NOT_FOUND, "none.pt2: cannot open");
    EXPECT_FAILURE(DEPLOY(NULL, 1), TENSORD_INVALID, "the file's name is empty");
    EXPECT_FAILURE(DEPLOY("none.pt2", 0), TENSORD_INVALID, "no worker was given");
    EXPECT_FAILURE(DEPLOY("none.pt2", 2), TENSORD_INVALID, "a worker's name is empty");
    settings.later = 1;
    EXPECT_FAILURE(DEPLOY("none.pt2", 1), TENSORD_UNSUPPORTED, "needs a later library");
#undef DEPLOY
    ck_assert_ptr_null(result);
    cluster_free(workers);
}
END_TEST

START_TEST(the_example_runs_on_the_shared_library)
{
    cluster *workers = cluster_of_daemons();
    char output[64];
    ck_assert_int_eq(run_program(workers, EXAMPLE, output, sizeof output), 0);
    ck_assert_str_eq(output, "2 4 6\n");
    cluster_free(workers);
}
END_TEST

Suite *requests_suite(void)
{
    TCase *tests = tcase_create("requests");
    tcase_add_test(tests, a_call_returns_its_result_or_the_workers_error);
    tcase_add_test(tests, a_training_step_crosses_workers);
    tcase_add_test(tests, from_makes_one_worker_call_another);
    tcase_add_test(tests, several_results_get_a_handle_each);
    tcase_add_test(tests, a_worker_lists_what_it_has);
    tcase_add_test(tests, deploy_takes_only_settings_that_it_knows);
    tcase_add_test(tests, the_example_runs_on_the_shared_library);
    Suite *suite = suite_create("requests");
    suite_add_tcase(suite, tests);
    return suite;
}
