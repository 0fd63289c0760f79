/* Jobs and parallel loops. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "common/memory.h"
#include "daemon/tensor/runtime.h"
#include "tests/unit/main.h"

enum {
    JOBS = 40,
    ITEMS = 1000,
    GRAIN = 7,
    MOST_THREADS = 4,
};

static td_runtime *runtime_new(size_t threads)
{
    td_error err;
    td_runtime *runtime;
    ASSERT_OK(td_runtime_new(&(td_runtime_options){threads}, &runtime, &err));
    return runtime;
}

typedef struct counting {
    td_work_item job;
    td_runtime *runtime;
    atomic_int *started;
    int position;
    atomic_bool seated[MOST_THREADS];
    atomic_int visits[ITEMS], faults;
} counting;

static void visit(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    for (atomic_int *visits = context; begin < end; begin++)
        visits[begin]++;
}

static void outer_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    counting *c = context;
    c->faults += begin % GRAIN != 0 || end != TD_MIN(begin + GRAIN, ITEMS);
    c->faults += thread_index >= td_runtime_threads(c->runtime) ||
                 atomic_exchange(&c->seated[thread_index], true);
    td_parallel_for(c->runtime, end - begin, 2, visit, &c->visits[begin]);
    c->seated[thread_index] = false;
}

static void count(td_work_item *job)
{
    counting *c = TD_CONTAINER(job, counting, job);
    c->position = (*c->started)++;
    td_parallel_for(c->runtime, ITEMS, GRAIN, outer_piece, c);
}

/* Every executor is inside a nested loop at once, and so is a thread outside the pool. */
START_TEST(nested_loops_visit_each_item_once)
{
    td_runtime *runtime = runtime_new((size_t)_i);
    TD_AUTO_FREE counting *all = TD_NEW_ARRAY(counting, JOBS + 1);
    atomic_int started[2] = {0};
    for (int j = 0; j <= JOBS; j++)
        all[j] = (counting){{count}, runtime, &started[j == JOBS]};
    for (int j = 0; j < JOBS; j++)
        td_runtime_submit(runtime, &all[j].job);
    count(&all[JOBS].job);
    td_runtime_free(runtime);

    for (int j = 0; j <= JOBS; j++) {
        for (int i = 0; i < ITEMS; i++)
            all[j].faults += all[j].visits[i] != 1;
        ck_assert_int_eq(all[j].faults, 0);
        if (_i == 1 && j < JOBS)
            ck_assert_int_eq(all[j].position, j);
    }
}
END_TEST

static void meet(void *barrier, int64_t begin, int64_t end, size_t thread_index)
{
    pthread_barrier_wait(barrier);
}

/* The pieces wait for each other, so this times out unless they run at once. */
START_TEST(idle_executors_help)
{
    td_runtime *runtime = runtime_new(3);
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 3);
    td_parallel_for(runtime, 3, 1, meet, &barrier);
    ck_assert_int_eq(pthread_barrier_destroy(&barrier), 0);
    td_runtime_free(runtime);
}
END_TEST

typedef struct turn {
    td_work_item job;
    pthread_barrier_t *start;
    char *order, name;
} turn;

static void hold(td_work_item *job)
{
    pthread_barrier_wait(TD_CONTAINER(job, turn, job)->start);
}

static void sign(td_work_item *job)
{
    const turn *t = TD_CONTAINER(job, turn, job);
    t->order[strlen(t->order)] = t->name;
}

/* Each letter is a job, and each line another client. All wait while the only executor is held. */
START_TEST(clients_take_turns)
{
    static const char names[] = "abcd\nmn\nx";
    td_runtime *runtime = runtime_new(1);
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, 2);
    char order[sizeof names] = "";
    turn holder = {{hold}, &start}, turns[sizeof names];
    td_runtime_submit(runtime, &holder.job);
    for (size_t i = 0, client = 1; names[i]; i++) {
        turns[i] = (turn){{sign, client}, .order = order, .name = names[i]};
        if (names[i] == '\n')
            client++;
        else
            td_runtime_submit(runtime, &turns[i].job);
    }
    pthread_barrier_wait(&start);
    td_runtime_free(runtime);
    pthread_barrier_destroy(&start);
    ck_assert_str_eq(order, "amxbncd");
}
END_TEST

typedef struct endless {
    td_work_item job;
    td_runtime *runtime;
    pthread_barrier_t all_seated, over;
    atomic_bool cancelled;
    atomic_int begun, told, visits[ITEMS];
} endless;

static void cancel_from_piece(void *context, int64_t begin, int64_t end, size_t thread_index)
{
    endless *e = context;
    e->begun++;
    pthread_barrier_wait(&e->all_seated);
    e->cancelled = true;
    e->told += td_runtime_cancelled(e->runtime);
    td_parallel_for(e->runtime, ITEMS, 1, visit, e->visits);
}

static void run_endless(td_work_item *job)
{
    endless *e = TD_CONTAINER(job, endless, job);
    td_parallel_for(e->runtime, INT64_MAX / 2, 1, cancel_from_piece, e);
    pthread_barrier_wait(&e->over);
}

START_TEST(a_cancelled_loop_stops_on_every_thread)
{
    td_runtime *runtime = runtime_new((size_t)_i);
    endless e = {{run_endless, .cancelled = &e.cancelled}, runtime};
    pthread_barrier_init(&e.all_seated, NULL, (unsigned)_i);
    pthread_barrier_init(&e.over, NULL, 2);
    td_runtime_submit(runtime, &e.job);
    pthread_barrier_wait(&e.over);
    ck_assert(!td_runtime_cancelled(runtime));

    /* The next job is not affected. */
    atomic_int started = 0;
    counting next = {{count}, runtime, &started};
    td_runtime_submit(runtime, &next.job);
    td_runtime_free(runtime);
    pthread_barrier_destroy(&e.all_seated);
    pthread_barrier_destroy(&e.over);
    ck_assert_int_eq(e.begun, _i);
    ck_assert_int_eq(e.told, _i);
    for (int i = 0; i < ITEMS; i++)
        ck_assert(e.visits[i] == 0 && next.visits[i] == 1);
}
END_TEST

START_TEST(a_runtime_needs_a_thread)
{
    td_error err;
    td_runtime *runtime;
    ASSERT_FAILS(td_runtime_new(&(td_runtime_options){0}, &runtime, &err), TD_INVALID, "not 0");
}
END_TEST

void td_test_suites(SRunner *runner)
{
    Suite *suite = suite_create("threads");
    TCase *tests = tcase_create("threads");
    tcase_add_loop_test(tests, nested_loops_visit_each_item_once, 1, MOST_THREADS + 1);
    tcase_add_test(tests, idle_executors_help);
    tcase_add_test(tests, clients_take_turns);
    tcase_add_loop_test(tests, a_cancelled_loop_stops_on_every_thread, 1, MOST_THREADS + 1);
    tcase_add_test(tests, a_runtime_needs_a_thread);
    suite_add_tcase(suite, tests);
    srunner_add_suite(runner, suite);
}
