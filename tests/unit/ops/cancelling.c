/* Ops in a job that is cancelled: they stop, fail, and leave nothing behind. */
#include <semaphore.h>
#include <time.h>

#include "daemon/ops/registry.h"
#include "tests/unit/ops/calls.h"
#include "tests/unit/ops/long_calls.h"
#include "tests/unit/ops/words.h"

enum {
    DEADLINE_SECONDS = 30,
    UNDER_WAY_MS = 50, /* of processor time, by when a call is in its long loop */
    LEAST_POLLS = 14,  /* in a million elements */
};

/* A call on an executor. */
typedef struct trial {
    td_work_item job;
    char *op;
    arguments arguments;
    atomic_bool cancelled;
    atomic_int_fast64_t polls;
    int64_t last_poll; /* that cancels it, if not 0 */
    int64_t forward_polls;
    sem_t done;
    td_status status;
    td_error err;
} trial;

static trial *current;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
bool __real_td_runtime_cancelled(const td_runtime *runtime);
bool __wrap_td_runtime_cancelled(const td_runtime *runtime);

bool __wrap_td_runtime_cancelled(const td_runtime *runtime)
{
    if (current && ++current->polls == current->last_poll)
        current->cancelled = true;
    return __real_td_runtime_cancelled(runtime);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void start_runtime(void)
{
    td_error err;
    td_runtime_options options = {2, UINT64_C(1) << 60, UINT64_C(1) << 33};
    ASSERT_OK(td_runtime_new(&options, &test_runtime, &err));
}

static void stop_runtime(void)
{
    td_runtime_free(test_runtime);
}

/* Each result is its own gradient. */
static void forward_and_backward(trial *t)
{
    td_value results = {0};
    td_tape *tape = NULL;
    t->status = arguments_call(&t->arguments, test_runtime, t->op, &results, &tape, &t->err);
    t->forward_polls = t->polls;
    if (tape) {
        TD_AUTO_FREE td_tensor **seeds = TD_NEW_ARRAY(td_tensor *, results.count);
        td_tensor *gradients[MAX_VARIABLES] = {0};
        for (size_t i = 0; i < results.count; i++)
            seeds[i] = results.items[i].tensor;
        t->status = td_tape_backward(tape, seeds, gradients, &t->err);
        for (size_t i = 0; i < MAX_VARIABLES && t->status == TD_OK; i++)
            td_tensor_unref(gradients[i]);
    }
    td_tape_free(tape);
    td_value_clear(&results);
}

static td_arg arg_of(const td_value *value)
{
    switch (value->kind) {
    case TD_VALUE_BOOL:
        return td_bool(value->boolean);
    case TD_VALUE_INT:
        return td_int(value->integer);
    case TD_VALUE_FLOAT:
        return td_float(value->real);
    case TD_VALUE_LITERAL:
        return td_ints((size_t)value->tensor->count, value->tensor->data);
    case TD_VALUE_TENSOR:
        return td_tensor_arg(value->tensor);
    case TD_VALUE_STRING:
        return td_string_arg(value->string);
    default:
        return TD_NONE;
    }
}

static void apply_private(trial *t)
{
    const td_value *list = &t->arguments.list;
    td_arg args[TD_MAX_PARAMETERS];
    for (size_t i = 0; i < list->count; i++)
        args[i] = arg_of(&list->items[i]);
    td_scope s;
    td_scope_open(&s, test_runtime, &t->err);
    td_apply_all(&s, t->op, list->count, args);
    t->status = td_scope_close(&s);
}

static void run_trial(td_work_item *job)
{
    trial *t = TD_CONTAINER(job, trial, job);
    bool public = td_entry_is_public(td_registry_find(td_registry_of(test_runtime), t->op));
    (public ? forward_and_backward : apply_private)(t);
    sem_post(&t->done);
}

/* A `last_poll` below 0 cancels it before it starts. */
static void start(trial *t, const char *call, int64_t last_poll)
{
    *t = (trial){{run_trial, .cancelled = &t->cancelled},
                 .op = td_format("%.*s", (int)strcspn(call, " "), call),
                 .arguments = {TD_FLOAT32},
                 .cancelled = last_poll < 0,
                 .last_poll = last_poll};
    arguments_read(&t->arguments, test_runtime, call + strlen(t->op));
    sem_init(&t->done, 0, 0);
    current = t;
    td_runtime_submit(test_runtime, &t->job);
}

/* Waits for it. It must have failed if it was cancelled, and only then. */
static void finish(trial *t, const char *call)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += DEADLINE_SECONDS;
    ck_assert_msg(sem_timedwait(&t->done, &deadline) == 0, "%s: does not stop", call);
    current = NULL;
    bool stopped = t->status == TD_FAILED && strstr(t->err.message, "cancelled");
    ck_assert_msg(t->cancelled ? stopped : t->status == TD_OK, "%s: after %d polls: %s", call,
                  (int)t->polls, t->status == TD_OK ? "succeeds" : t->err.message);
    sem_destroy(&t->done);
    free(t->op);
    td_value_clear(&t->arguments.list);
    ck_assert_msg(td_runtime_tensor_bytes(test_runtime) == 0, "%s: leaks tensor bytes", call);
}

static void run(trial *t, const char *call, int64_t last_poll)
{
    start(t, call, last_poll);
    finish(t, call);
}

static void cancel_under_way(const char *call)
{
    trial t;
    start(&t, call, 0);
    int over = 0;
    for (clock_t begun = clock();
         !over && clock() - begun < UNDER_WAY_MS * CLOCKS_PER_SEC / 1000;) {
        nanosleep(&(struct timespec){0, 2000000}, NULL);
        sem_getvalue(&t.done, &over);
    }
    t.cancelled = true;
    finish(&t, call);
}

/* The runtime is then freed, which waits for all of its threads. */
START_TEST(a_long_call_stops)
{
    cancel_under_way(long_calls[_i]);
}
END_TEST

/* The gradient is a broadcast view, which the tape sums. */
START_TEST(a_long_derivative_stops)
{
    cancel_under_way("expand float32:[1]{*} " TERA);
}
END_TEST

START_TEST(an_undivided_loop_asks_often)
{
    const char *call = undivided_calls[_i];
    trial t;
    run(&t, call, 0);
    int64_t polls = t.polls, forward = t.forward_polls;
    ck_assert_msg(forward >= LEAST_POLLS, "%s: %d polls", call, (int)forward);
    for (int64_t fifth = 1; fifth < 5; fifth++)
        run(&t, call, polls * fifth / 5);
}
END_TEST

/* Forward and backward, at each of the places where it could learn of it. */
static void cancel_everywhere(const char *call)
{
    trial t;
    int64_t last_poll = 0;
    do
        run(&t, call, ++last_poll);
    while (t.cancelled);
}

START_TEST(every_sample_can_be_cancelled_anywhere)
{
    const td_registry *registry = td_registry_of(test_runtime);
    for (const td_op_entry *e = registry->entries; e < registry->entries + registry->count; e++) {
        for (const td_op *op = e->op; op < e->op + e->overload_count; op++) {
            TD_AUTO_FREE char *samples = td_strdup(op->samples);
            for (char *rest = samples; rest;) {
                TD_AUTO_FREE char *call = td_format("%s %s", e->name, strsep(&rest, ";"));
                cancel_everywhere(call);
            }
        }
    }
}
END_TEST

/* These have several pieces or blocks, and make counts or indices that later code goes by. */
START_TEST(nothing_left_unwritten_is_used)
{
    static const char *const calls[] = {
        "nonzero b[300000]",
        "masked_select f[2,150000] b[150000]",
        "sort f[4,40000]",
        "topk f[4,40000] 5",
        "max f[4,40000] 1",
        "randperm 70000",
        "scatter_add f[4,9] 1 i9[4,40000] f[4,40000]",
        "max_pool2d f[4,200,200] 2",
        "scaled_dot_product_attention f[130,1] f[16384,1] f[16384,1] is_causal=true",
        "scaled_dot_product_attention f[130,1] f[16384,1] f[16384,1] null 0.5 true seed=1",
        "scaled_dot_product_attention f[65,1] f[1100,1] f[1100,1] b[1100]",
    };
    for (size_t i = 0; i < TD_COUNT(calls); i++) {
        trial t;
        run(&t, calls[i], -1);
        cancel_everywhere(calls[i]);
    }
    /* The search for a bad index is left out, so none may be followed. */
    trial t;
    run(&t, "gather f[2] 0 i1000000000[65536]", -1);
}
END_TEST

static bool lists(const char *words, const char *name)
{
    TD_AUTO_FREE char *all = td_format(" %s ", words);
    TD_AUTO_FREE char *one = td_format(" %s ", name);
    return strstr(all, one) != NULL;
}

START_TEST(every_op_is_long_or_cannot_be)
{
    const td_registry *registry = td_registry_of(test_runtime);
    for (const td_op_entry *e = registry->entries; e < registry->entries + registry->count; e++) {
        bool is_long = false;
        size_t length = strlen(e->name);
        for (size_t i = 0; i < TD_COUNT(long_calls); i++)
            is_long |= strncmp(long_calls[i], e->name, length) == 0 && long_calls[i][length] == ' ';
        ck_assert_msg(is_long + lists(views, e->name) + lists(bounded_by_memory, e->name) == 1,
                      "%s must be in one list of long_calls.h", e->name);
    }
}
END_TEST

void td_test_suites(SRunner *runner)
{
    Suite *suite = suite_create("cancelling");
    TCase *tests = tcase_create("cancelling");
    tcase_add_checked_fixture(tests, start_runtime, stop_runtime);
    tcase_set_timeout(tests, 4 * DEADLINE_SECONDS);
    tcase_add_test(tests, every_op_is_long_or_cannot_be);
    tcase_add_loop_test(tests, a_long_call_stops, 0, TD_COUNT(long_calls));
    tcase_add_test(tests, a_long_derivative_stops);
    tcase_add_loop_test(tests, an_undivided_loop_asks_often, 0, TD_COUNT(undivided_calls));
    tcase_add_test(tests, every_sample_can_be_cancelled_anywhere);
    tcase_add_test(tests, nothing_left_unwritten_is_used);
    suite_add_tcase(suite, tests);
    srunner_add_suite(runner, suite);
}
