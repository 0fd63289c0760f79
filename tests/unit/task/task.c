/* Tasks: their continuations, waits, deadlines, offloads, turns and recordings. */
#include <semaphore.h>
#include <unistd.h>

#include "daemon/task/span.h"
#include "tests/unit/fixture/loop.h"

static struct task_world {
    td_test_loop loop;
    td_scheduler *scheduler;
    char trace[16];
    int count;
    td_test_task child;
    sem_t began, release;
    pthread_t thread;
    size_t events;
    bool has_room;
} w;

static void set_up(void)
{
    td_error err;
    w = (struct task_world){0};
    td_test_loop_open(&w.loop, 1);
    sem_init(&w.began, 0, 0);
    sem_init(&w.release, 0, 0);
    ASSERT_OK(td_scheduler_new(w.loop.base, w.loop.runtime, "w0", &w.scheduler, &err));
}

static void tear_down(void)
{
    ck_assert_uint_eq(td_scheduler_task_count(w.scheduler), 0);
    td_scheduler_free(w.scheduler);
    td_test_loop_close(&w.loop);
}

static td_task *start(td_test_task *task, td_continuation first)
{
    return td_test_start(task, w.scheduler, TD_NO_DEADLINE, first);
}

static void note(char letter)
{
    w.trace[strlen(w.trace)] = letter;
}

static td_status note_origin(void *task, td_error *err)
{
    note(((td_task *)task)->origin.name[0]);
    return TD_OK;
}

static td_status note_run(void *task, td_error *err)
{
    note('r');
    return TD_OK;
}

static void note_cancel(td_wait *wait)
{
    note(wait->task ? '?' : 'c');
}

static td_status count_down(void *task, td_error *err)
{
    return --w.count ? td_task_then(task, count_down, task) : TD_OK;
}

START_TEST(a_long_chain_runs_from_the_loop_and_needs_no_stack)
{
    td_error err;
    td_test_task t = {0};
    w.count = 300000;
    td_task_wake(start(&t, count_down));
    ck_assert_int_eq(w.count, 300000);
    ASSERT_OK(td_test_finish(&w.loop, &t, &err));
    ck_assert_int_eq(w.count, 0);
}
END_TEST

START_TEST(a_continuation_follows_all_waits_but_those_in_the_background)
{
    td_error err;
    td_test_task t = {0};
    td_wait waits[] = {{note_cancel}, {note_cancel}, {note_cancel, .background = true}};
    start(&t, note_run);
    for (size_t i = 0; i < TD_COUNT(waits); i++)
        td_wait_begin(&waits[i], &t.task);
    td_wait_end(&waits[0]);
    td_wait_end(&waits[0]);
    td_task_wake(&t.task);
    td_test_settle(w.scheduler);
    ck_assert_str_eq(w.trace, "");
    td_wait_end(&waits[1]);
    ASSERT_OK(td_test_finish(&w.loop, &t, &err));
    ck_assert_str_eq(w.trace, "rc");
}
END_TEST

START_TEST(the_first_failure_counts_and_says_where_unless_it_is_relayed)
{
    td_error err;
    td_test_task own = {0}, relayed = {0};
    td_queue queue = {0};
    td_queue_wait(&queue, start(&own, note_run), NULL);
    td_queue_wait(&queue, start(&relayed, note_run), NULL);
    td_task_fail(&own.task, &td_test_failure);
    td_queue_wake(&queue, &(td_error){TD_LIMIT, "w1: add: full"});
    ck_assert_int_eq(td_test_finish(&w.loop, &own, &err), TD_DENIED);
    ck_assert_str_eq(err.message, "w0: test: on purpose");
    ck_assert_int_eq(td_test_finish(&w.loop, &relayed, &err), TD_LIMIT);
    ck_assert_str_eq(err.message, "w1: add: full");
    ck_assert_str_eq(w.trace, "");
}
END_TEST

START_TEST(a_deadline_cancels_the_waits_and_names_their_subjects)
{
    for (int all = 0; all < 2; all++) {
        td_error err;
        td_test_task t = {.task.names_all = all};
        td_queue queue = {0};
        int64_t deadline = td_now() + 2000;
        td_test_start(&t, w.scheduler, deadline, note_run);
        td_queue_wait(&queue, &t.task, "w1");
        td_queue_wait(&queue, &t.task, "w2, w1");
        ck_assert_int_eq(td_test_finish(&w.loop, &t, &err), TD_TIMEOUT);
        ck_assert_str_eq(err.message, all ? "w0: test: timed out waiting for w1, w2"
                                          : "w0: test: timed out waiting for w1");
        ck_assert_int_ge(td_now(), deadline);
        ck_assert_ptr_null(queue.places);
    }
}
END_TEST

START_TEST(a_committed_task_outlasts_its_deadline_and_its_group)
{
    td_error err;
    td_test_task committed = {.task.committed = true}, plain = {0}, watcher = {0};
    td_task_group group = {0};
    td_task_group_add(&group, td_test_start(&committed, w.scheduler, td_now(), note_run));
    td_task_group_add(&group, start(&plain, note_run));
    td_queue_wait(&group.emptied, start(&watcher, NULL), NULL);
    td_task_sleep(&committed.task);
    td_task_group_cancel(&group, &td_test_failure);
    ASSERT_FAILS(td_test_finish(&w.loop, &plain, &err), TD_DENIED, "on purpose");
    td_test_settle(w.scheduler);
    ck_assert(!watcher.freed);
    td_task_alarm(&committed.task, 10000);
    ASSERT_OK(td_test_finish(&w.loop, &committed, &err));
    ASSERT_OK(td_test_finish(&w.loop, &watcher, &err));
    ck_assert_str_eq(w.trace, "r");
}
END_TEST

static td_status fail_work(void *self, td_error *err)
{
    w.thread = pthread_self();
    return td_fail(err, TD_INVALID, "bad work");
}

START_TEST(only_small_work_runs_on_the_loop)
{
    td_error err;
    td_test_task t = {0};
    start(&t, note_run);
    ASSERT_FAILS(td_task_compute(&t.task, true, fail_work, NULL, &err), TD_INVALID, "bad work");
    ck_assert(pthread_equal(w.thread, pthread_self()));
    ASSERT_OK(td_task_compute(&t.task, false, fail_work, NULL, &err));
    ASSERT_FAILS(td_test_finish(&w.loop, &t, &err), TD_INVALID, "w0: test: bad work");
    ck_assert(!pthread_equal(w.thread, pthread_self()));
    ck_assert_str_eq(w.trace, "");
}
END_TEST

static td_status hold_executor(void *self, td_error *err)
{
    sem_post(&w.began);
    sem_wait(&w.release);
    note(td_runtime_cancelled(w.loop.runtime) ? 'c' : 'h');
    return TD_OK;
}

static void count_after(void *self)
{
    w.count++;
}

START_TEST(a_cancelled_task_ends_at_once_but_is_freed_after_its_offloads)
{
    td_error err;
    td_test_task t = {0};
    td_task_offload(start(&t, NULL), hold_executor, count_after, NULL);
    td_task_offload(&t.task, note_run, count_after, NULL);
    sem_wait(&w.began);
    size_t running = 0, queued = 0;
    TD_AUTO_FREE td_running_work *work = td_scheduler_running_work(w.scheduler, &running, &queued);
    ck_assert(running == 1 && queued == 1 && work->task == &t.task);

    td_scheduler_cancel_all(w.scheduler, &td_test_failure);
    td_test_settle(w.scheduler);
    ck_assert(t.endings == 1 && !t.freed);
    sem_post(&w.release);
    ASSERT_FAILS(td_test_finish(&w.loop, &t, &err), TD_DENIED, "on purpose");
    ck_assert_str_eq(w.trace, "c");
    ck_assert_int_eq(w.count, 2);
}
END_TEST

/* It takes longer than a time slice. */
static td_status use_turn(void *task, td_error *err)
{
    usleep(2000);
    return note_origin(task, err);
}

START_TEST(origins_take_turns_on_the_loop_and_on_the_executors)
{
    td_error err;
    td_test_task holder = {0}, tasks[5] = {0};
    td_task_offload(start(&holder, NULL), hold_executor, NULL, NULL);
    sem_wait(&w.began);
    for (size_t i = 0; i < TD_COUNT(tasks); i++) {
        tasks[i].task.origin = i < 3 ? (td_origin){1, "a"} : (td_origin){2, "b"};
        td_task_offload(start(&tasks[i], NULL), note_origin, NULL, &tasks[i]);
    }
    sem_post(&w.release);
    RUN_UNTIL(&w.loop, td_scheduler_task_count(w.scheduler) == 0);
    ck_assert_str_eq(w.trace, "hababa");

    memset(w.trace, 0, sizeof w.trace);
    for (size_t i = 0; i < TD_COUNT(tasks); i++) {
        tasks[i] = (td_test_task){.task.origin = tasks[i].task.origin};
        start(&tasks[i], use_turn);
    }
    ASSERT_OK(td_test_finish(&w.loop, &tasks[2], &err));
    /* Who begins depends on who ran last. */
    ck_assert_msg(!strcmp(w.trace, "ababa") || !strcmp(w.trace, "babaa"), "%s", w.trace);
}
END_TEST

START_TEST(a_fair_queue_keeps_each_client_in_order)
{
    td_fair_queue queue = {0};
    td_fair_item items[6] = {0};
    const uint64_t clients[] = {7, 7, 7, 0, 9, 9};
    for (size_t i = 0; i < TD_COUNT(items); i++)
        td_fair_add(&queue, &items[i], clients[i]);
    td_fair_remove(&queue, &items[1]);
    ck_assert_ptr_null(items[1].lane);
    td_fair_end_turn(&queue, 9); /* it is not that client's turn */
    for (td_fair_item *item = NULL; (item = td_fair_first(&queue));) {
        note((char)('0' + (item - items)));
        td_fair_remove(&queue, item);
        td_fair_end_turn(&queue, clients[item - items]);
    }
    ck_assert_str_eq(w.trace, "03425");
    td_fair_free(&queue);
}
END_TEST

static td_status start_child(void *task, td_error *err)
{
    td_span_begin(start(&w.child, note_origin), &w, "test", "ends with its task");
    return TD_OK;
}

static void count_events(void *self, ProtobufCBinaryData page)
{
    ck_assert_uint_lt(page.len, TD_EVENT_PAGE + TD_MAX_EVENT_BYTES);
    uint64_t dropped = 0;
    for (ProtobufCBinaryData event; td_events_next(&page, &event, &dropped);)
        w.events++;
}

static bool has_room(void *self)
{
    return w.has_room;
}

static td_recording *record(void)
{
    Td__Profiling settings = TD__PROFILING__INIT;
    settings.id = "profile";
    td_recording *recording = td_recording_new(w.scheduler, &settings, NULL);
    recording->sink = (td_event_sink){count_events, has_room};
    return recording;
}

START_TEST(a_task_inherits_the_origin_and_the_recording_of_its_starter)
{
    td_error err;
    td_test_task t = {.task.origin = {5, "p"}};
    td_recording *recording = record();
    td_task_record(start(&t, start_child), recording);
    ASSERT_OK(td_test_finish(&w.loop, &w.child, &err));
    ck_assert_str_eq(w.trace, "p");
    count_events(NULL, td_recording_last_page(recording, true));
    ck_assert_uint_eq(w.events, 1);
    td_recording_unref(recording);
}
END_TEST

static void add_events(td_recording *recording, size_t count)
{
    Td__ProfileEvent event = TD__PROFILE_EVENT__INIT;
    event.name = "a name that is long enough for two thousand events to fill more than a page";
    for (size_t i = 0; i < count; i++)
        td_recording_add(recording, &event, NULL);
}

START_TEST(events_wait_for_room_in_the_sink_or_for_a_later_request)
{
    td_recording *recording = record();
    add_events(recording, 2000);
    ck_assert_uint_eq(w.events, 0);
    w.has_room = true;
    add_events(recording, 1);
    ck_assert_uint_gt(w.events, 0);
    ck_assert_uint_eq(td_recording_last_page(recording, false).len, 0);
    ck_assert_uint_eq(w.events, 2001);

    recording->outlives = true;
    td_recording_close(recording);
    add_events(recording, 3);
    td_recording_unref(recording);
    recording = record();
    td_recording_take_leftovers(recording);
    td_recording_last_page(recording, false);
    ck_assert_uint_eq(w.events, 2004);
    td_recording_unref(recording);
}
END_TEST

void td_test_suites(SRunner *runner)
{
    ADD_TESTS(runner, "task", set_up, tear_down, a_long_chain_runs_from_the_loop_and_needs_no_stack,
              a_continuation_follows_all_waits_but_those_in_the_background,
              the_first_failure_counts_and_says_where_unless_it_is_relayed,
              a_deadline_cancels_the_waits_and_names_their_subjects,
              a_committed_task_outlasts_its_deadline_and_its_group,
              only_small_work_runs_on_the_loop,
              a_cancelled_task_ends_at_once_but_is_freed_after_its_offloads,
              origins_take_turns_on_the_loop_and_on_the_executors,
              a_fair_queue_keeps_each_client_in_order,
              a_task_inherits_the_origin_and_the_recording_of_its_starter,
              events_wait_for_room_in_the_sink_or_for_a_later_request);
}
