/* The handler table, the settings, and a whole worker that does not listen. */
#include <unistd.h>

#include "daemon/server/handlers.h"
#include "tests/unit/fixture/worker.h"

static td_config config;

static void set_up(void)
{
    config = (td_config){0};
}

static void tear_down(void)
{
    td_config_clear(&config);
}

/* As the Envelope in tensord.proto numbers its bodies. */
enum {
    FIRST_REQUEST = 64,
    FIRST_PEER_REQUEST = 128,
};

START_TEST(each_request_has_a_handler_and_no_client_may_send_those_between_workers)
{
    const ProtobufCMessageDescriptor *envelope = &td__envelope__descriptor;
    size_t requests = 0;
    for (const ProtobufCFieldDescriptor *field = envelope->fields;
         field < envelope->fields + envelope->n_fields; field++) {
        const td_handler *handler = td_handler_find((Td__Envelope__BodyCase)field->id);
        bool is_request = field->id >= FIRST_REQUEST || field->id == TD__ENVELOPE__BODY_CALL;
        ck_assert_msg((handler != NULL) == is_request, "%s", field->name);
        if (!handler)
            continue;
        requests++;
        bool has_room = handler->size == 0 || handler->size >= sizeof(td_request);
        ck_assert_msg(handler->name && handler->run && has_room, "%s", field->name);
        ck_assert_msg((handler->role == TD_ROLE_WORKER) == (field->id >= FIRST_PEER_REQUEST), "%s",
                      field->name);
    }
    ck_assert_uint_gt(requests, 0);
    ck_assert_int_eq(td_handler_find(TD__ENVELOPE__BODY_STOP)->role, TD_ROLE_ADMIN);
}
END_TEST

/* The flags end with NULL. */
static td_status load(char **flags, td_error *err)
{
    int count = 0;
    while (flags[count])
        count++;
    td_config_clear(&config);
    return td_config_load(count, flags, &config, err);
}
#define LOAD(...) load((char *[]){"tensord", __VA_ARGS__, NULL}, &err)

START_TEST(flags_win_over_the_file_whose_paths_are_relative_to_it)
{
    td_error err;
    const char *folder = getenv("TMPDIR") ?: "/tmp";
    TD_AUTO_FREE char *path = td_format("%s/tensord-unit-XXXXXX", folder);
    int fd = mkstemp(path);
    dprintf(fd, "[worker]\ncluster = c.conf\ncertificate = /w0.pem\nkey = w0.key\n"
                "threads = 3\nmax-memory = 1.5 GiB\nmax-tensor-size = 2GB\n");
    close(fd);
    td_status status =
        LOAD("--threads=5", "--config", path, "--key", "other.key", "--stop-timeout=250ms");
    unlink(path);
    ASSERT_OK(status);
    TD_AUTO_FREE char *cluster = td_format("%s/c.conf", folder);
    ck_assert_str_eq(config.cluster, cluster);
    ck_assert_str_eq(config.certificate, "/w0.pem");
    ck_assert_str_eq(config.key, "other.key");
    ck_assert_uint_eq(config.threads, 5);
    ck_assert_uint_eq(config.max_memory, UINT64_C(3) << 29);
    ck_assert_uint_eq(config.max_unread_output, UINT64_C(3) << 27);
    ck_assert_uint_eq(config.max_tensor_size, 2000000000);
    ck_assert_uint_eq(config.stop_timeout, 250000);
    ck_assert_uint_eq(config.handshake_timeout, 10 * TD_SECOND);
}
END_TEST

START_TEST(a_bad_setting_is_refused_by_its_name)
{
    td_error err;
    ASSERT_FAILS(LOAD("--cluster=c", "--key=k"), TD_INVALID, "'certificate' is not set");
    ASSERT_FAILS(LOAD("--thraeds=2"), TD_INVALID, "threads");
    ASSERT_FAILS(LOAD("--threads"), TD_INVALID, "needs a value");
    char *bad[] = {"", "0", "-1", "nan", "1e30", "99999999999999999999", "2x"};
    size_t limits = 0;
    for (const char *key = NULL; (key = td_config_limit(limits)); limits++) {
        TD_AUTO_FREE char *flag = td_format("--%s", key);
        ASSERT_OK(LOAD("--rendezvous=unused", flag, "2"));
        for (size_t i = 0; i < TD_COUNT(bad); i++)
            ASSERT_FAILS(LOAD("--rendezvous=unused", flag, bad[i]), TD_INVALID, flag);
    }
    ck_assert_uint_gt(limits, 0);
}
END_TEST

static td_message *script_call(td_worker *worker, char *source)
{
    td_message *message = td_message_new(worker->rpc, TD__ENVELOPE__BODY_CALL);
    message->envelope->call->function = "script";
    message->envelope->call->source = source;
    return message;
}

/* It goes through every layer, and leaves a function and references behind. */
static char training[] = "local w = td.set('w', td.tensor(3.0), {requires_grad = true})\n"
                         "td.define('w0', 'square', function(x) return x * x end)\n"
                         "td.context(function()\n"
                         "  td.backward(td.call('w0', 'square', w))\n"
                         "  td.step('sgd', w, {lr = 0.25})\n"
                         "end)\n"
                         "return td.get('w'):item()";

START_TEST(a_worker_serves_within_its_limits_and_is_freed_with_all_that_it_holds)
{
    td_error err;
    td_test_loop loop;
    td_cluster *cluster = NULL;
    td_tls *tls = NULL;
    td_worker *worker = NULL;
    td_test_loop_open(&loop, 2);
    td_test_provision(&cluster, &tls);
    ASSERT_OK(LOAD("--rendezvous=unused", "--max-contexts=1"));
    ASSERT_OK(td_worker_new("w0", &config, loop.base, loop.runtime, tls, cluster, &worker, &err));

    td_message *response = NULL;
    ASSERT_OK(td_test_call(&loop, script_call(worker, training), TD__ENVELOPE__BODY_VALUES,
                           &response, &err));
    ck_assert_double_eq(response->envelope->values->values[0]->real, 1.5);
    td_message_unref(response);
    RUN_UNTIL(&loop, td_worker_is_idle(worker));
    for (int open = 0; open < 2; open++) {
        td_message *request = td_message_new(worker->rpc, TD__ENVELOPE__BODY_OPEN_CONTEXT);
        ck_assert_int_eq(td_test_call(&loop, request, TD__ENVELOPE__BODY_CONTEXT, NULL, &err),
                         open ? TD_LIMIT : TD_OK);
    }

    td_test_task sleeper = {0};
    td_peer_call call = {0};
    td_task *task = td_test_start(&sleeper, worker->store->scheduler, TD_NO_DEADLINE, NULL);
    ASSERT_OK(td_peer_call_start(&call, task, "", script_call(worker, "td.sleep(1000)"),
                                 TD__ENVELOPE__BODY_VALUES, &err));
    td_test_settle(worker->store->scheduler);
    td_rpc_stop(worker->rpc);
    ASSERT_FAILS(td_test_finish(&loop, &sleeper, &err), TD_UNREACHABLE, "stopping");
    td_peer_call_clear(&call);
    RUN_UNTIL(&loop, td_worker_is_idle(worker));
    ck_assert_ptr_null(worker->store->contexts);
    ck_assert_uint_gt(td_runtime_tensor_bytes(loop.runtime), 0);
    td_worker_free(worker);
    td_tls_free(tls);
    td_cluster_free(cluster);
    td_test_loop_close(&loop);
}
END_TEST

void td_test_suites(SRunner *runner)
{
    ADD_TESTS(runner, "server", set_up, tear_down,
              each_request_has_a_handler_and_no_client_may_send_those_between_workers,
              flags_win_over_the_file_whose_paths_are_relative_to_it,
              a_bad_setting_is_refused_by_its_name,
              a_worker_serves_within_its_limits_and_is_freed_with_all_that_it_holds);
}
