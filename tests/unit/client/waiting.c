/* Futures, callbacks, interrupts and threads. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/unit/client/fixture.h"

/* A call on w0 that cannot end until w1, which has its argument, is thawed. */
typedef struct stuck {
    cluster *workers;
    tensord_client *client;
    tensord_args *args;
} stuck;

static stuck stuck_new(void)
{
    stuck self = {cluster_of_daemons(), .args = tensord_args_new()};
    self.client = self.workers->client;
    tensord_ref *x = put_on(self.client, "w1", FLOATS(-1, 1), NULL);
    tensord_args_stored(self.args, NULL, x);
    RELEASE(x);
    ck_assert_int_eq(status_of(self.client, "w0", "requests"), 0);
    freeze_worker(self.workers, W1);
    return self;
}

static tensord_future *start_stuck(const stuck *self, const tensord_options *options)
{
    return tensord_call_async(self->client, "w0", "relu", self->args, options);
}

static void stuck_free(const stuck *self)
{
    thaw_worker(self->workers, W1);
    tensord_args_free(self->args);
    cluster_free(self->workers);
}

START_TEST(a_wait_may_elapse_and_a_request_time_out)
{
    stuck call = stuck_new();
    tensord_error error;
    tensord_future *future = start_stuck(&call, NULL);
    ck_assert_int_eq(tensord_future_wait(future, 0), TENSORD_EVENT_ELAPSED);
    ck_assert_int_eq(tensord_future_wait(future, 0.02), TENSORD_EVENT_ELAPSED);
    EXPECT_FAILURE(tensord_future_status(future, &error), TENSORD_INVALID, "not done");
    ck_assert_ptr_null(tensord_future_result(future));

    tensord_client_set_timeout(call.client, 0.02);
    EXPECT_FAILURE(tensord_future_finish(start_stuck(&call, NULL), NULL, &error), TENSORD_TIMEOUT,
                   "w0: ");
    tensord_client_set_timeout(call.client, 60);

    thaw_worker(call.workers, W1);
    tensord_value *result = NULL;
    EXPECT_OK(tensord_future_finish(future, &result, &error));
    expect_result(result, FLOATS(0, 1));
    freeze_worker(call.workers, W1);
    stuck_free(&call);
}
END_TEST

START_TEST(cancel_and_abandon_end_the_work_on_the_worker)
{
    stuck call = stuck_new();
    tensord_error error;
    void (*const ends[])(tensord_future *) = {tensord_future_cancel, tensord_future_abandon};
    const char *const words[] = {"cancel", "w0: relu: abandoned"};
    for (size_t i = 0; i < 4; i++) {
        tensord_future *future = start_stuck(&call, NULL);
        if (i >= 2) /* the others never leave */
            await_status(call.client, "w0", "requests", 1);
        ends[i % 2](future);
        ends[i % 2](future);
        EXPECT_FAILURE(tensord_future_finish(future, NULL, &error), TENSORD_FAILED, words[i % 2]);
        await_status(call.client, "w0", "requests", 0);
    }
    stuck_free(&call);
}
END_TEST

static void interrupt_from_signal(int number, siginfo_t *info, void *unused)
{
    tensord_interrupt(info->si_value.sival_ptr);
}

static void *signal_once_stuck(void *owner)
{
    const stuck *call = owner;
    tensord_client *watcher = open_client(call->workers);
    await_status(watcher, "w0", "requests", 1);
    tensord_client_close(watcher);
    sigqueue(getpid(), SIGUSR1, (union sigval){.sival_ptr = call->client});
    return NULL;
}

START_TEST(an_interrupt_ends_one_wait)
{
    stuck call = stuck_new();
    tensord_error error;
    tensord_interrupt(call.client);
    ck_assert_int_eq(tensord_poll(call.client, -1, TENSORD_FOREVER), TENSORD_EVENT_INTERRUPTED);

    sigaction(SIGUSR1,
              &(struct sigaction){.sa_sigaction = interrupt_from_signal, .sa_flags = SA_SIGINFO},
              NULL);
    pthread_t thread;
    pthread_create(&thread, NULL, signal_once_stuck, &call);
    EXPECT_FAILURE(tensord_call(call.client, "w0", "relu", call.args, NULL, NULL, &error),
                   TENSORD_FAILED, "interrupted");
    pthread_join(thread, NULL);
    await_status(call.client, "w0", "requests", 0);
    stuck_free(&call);
}
END_TEST

START_TEST(poll_tells_of_requests_and_of_a_descriptor)
{
    cluster *workers = cluster_of_scripted_worker();
    tensord_client *client = workers->client;
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    ck_assert_int_eq(tensord_poll(client, ends[0], 0.01), TENSORD_EVENT_ELAPSED);
    tensord_future *future = tensord_call_async(client, "scripted", "echo", NULL, NULL);
    ck_assert_int_eq(tensord_poll(client, ends[0], TENSORD_FOREVER), TENSORD_EVENT_DONE);
    ck_assert(tensord_future_done(future));
    ck_assert_int_eq(tensord_poll(client, ends[0], 0), TENSORD_EVENT_ELAPSED);
    close(ends[1]);
    ck_assert_int_eq(tensord_poll(client, ends[0], TENSORD_FOREVER), TENSORD_EVENT_READABLE);
    close(ends[0]);
    tensord_future_free(future);
    cluster_free(workers);
}
END_TEST

typedef struct relay {
    tensord_client *client;
    int finished;
} relay;

static void run_next_leg(void *user, tensord_future *future)
{
    relay *self = user;
    tensord_error error;
    ck_assert(tensord_future_done(future));
    ck_assert_int_eq(tensord_future_finish(future, NULL, NULL),
                     self->finished % 2 ? TENSORD_NOT_FOUND : TENSORD_OK);
    EXPECT_FAILURE(tensord_call(self->client, "scripted", "echo", NULL, NULL, NULL, &error),
                   TENSORD_INVALID, "a callback must not wait");
    int finished = ++self->finished;
    if (finished < 100)
        tensord_call_async(self->client, finished % 2 ? "unknown" : "scripted", "echo", NULL,
                           TENSORD_OPTIONS(.user = self, .done = run_next_leg));
    ck_assert_int_eq(self->finished, finished);
}

START_TEST(callbacks_run_once_and_may_start_requests)
{
    cluster *workers = cluster_of_scripted_worker();
    relay legs = {workers->client};
    tensord_call_async(legs.client, "scripted", "echo", NULL,
                       TENSORD_OPTIONS(.user = &legs, .done = run_next_leg));
    while (legs.finished < 100)
        ck_assert_int_eq(tensord_poll(legs.client, -1, 30), TENSORD_EVENT_DONE);
    cluster_free(workers);
    ck_assert_int_eq(legs.finished, 100);
}
END_TEST

typedef struct crowd {
    tensord_client *client;
    tensord_ref *shared;
    atomic_int next;
} crowd;

static void *work_in_crowd(void *owner)
{
    crowd *self = owner;
    float own = (float)self->next++;
    for (int i = 0; i < 60; i++) {
        tensord_ref *x = put_on(self->client, i % 2 ? "w0" : "w1", FLOATS(own), NULL);
        tensord_ref *y = remote_of(self->client, "w0", "add", x, self->shared, NULL);
        tensord_future *spare = tensord_fetch_async(self->client, &y, 1, NULL);
        RELEASE(x);
        if (i % 3 == 0)
            tensord_future_cancel(spare);
        else if (i % 3 == 1)
            tensord_future_abandon(spare);
        else
            tensord_poll(self->client, -1, 0);
        tensord_future_free(spare);
        expect_stored(self->client, y, FLOATS(own + 100));
        RELEASE(y);
    }
    return NULL;
}

START_TEST(threads_share_a_client)
{
    cluster *workers = cluster_of_daemons();
    crowd all = {workers->client, put_on(workers->client, "w1", FLOATS(100), NULL)};
    pthread_t threads[8];
    for (size_t i = 0; i < TD_COUNT(threads); i++)
        pthread_create(&threads[i], NULL, work_in_crowd, &all);
    for (size_t i = 0; i < TD_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    RELEASE(all.shared);
    cluster_free(workers);
}
END_TEST

static void *wait_until_closed(void *future)
{
    tensord_error error;
    EXPECT_FAILURE(tensord_future_finish(future, NULL, &error), TENSORD_FAILED, "client is closed");
    return NULL;
}

START_TEST(waiting_threads_hold_up_nobody_and_return_at_close)
{
    stuck call = stuck_new();
    pthread_t threads[3];
    for (size_t i = 0; i < TD_COUNT(threads); i++)
        pthread_create(&threads[i], NULL, wait_until_closed, start_stuck(&call, NULL));
    for (int i = 0; i < 50; i++)
        await_status(call.client, "w0", "requests", TD_COUNT(threads));
    tensord_client_close(TD_TAKE(call.workers->client));
    for (size_t i = 0; i < TD_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    stuck_free(&call);
}
END_TEST

Suite *waiting_suite(void)
{
    TCase *tests = tcase_create("waiting");
    tcase_add_test(tests, a_wait_may_elapse_and_a_request_time_out);
    tcase_add_test(tests, cancel_and_abandon_end_the_work_on_the_worker);
    tcase_add_test(tests, an_interrupt_ends_one_wait);
    tcase_add_test(tests, poll_tells_of_requests_and_of_a_descriptor);
    tcase_add_test(tests, callbacks_run_once_and_may_start_requests);
    tcase_add_test(tests, threads_share_a_client);
    tcase_add_test(tests, waiting_threads_hold_up_nobody_and_return_at_close);
    Suite *suite = suite_create("waiting");
    suite_add_tcase(suite, tests);
    return suite;
}
