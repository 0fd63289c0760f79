#include "daemon/functions/python/child.h"

#include <inttypes.h>
#include <unistd.h>

#include "common/clock.h"
#include "daemon/functions/python/awaiting.h"
#include "daemon/functions/python/pool.h"
#include "daemon/functions/python/process.h"

/* Starting a process can take seconds, so one that is nearly done is worth waiting for. */
#define GRACE TD_SECOND
#define FIRST_PAUSE (TD_SECOND / 10)
#define LONGEST_PAUSE (5 * TD_SECOND)

static void enter(td_child *child, td_child_state state, uint64_t duration)
{
    child->state = state;
    child->deadline = td_deadline_after(duration);
}

static void lose(td_child *child, const td_error *cause)
{
    td_python_socket_free(TD_TAKE(child->sock));
    td_value_clear(&child->to_free);
    td_inputs_clear(&child->inputs);
    td_awaiting_fail(child, NULL, cause);
    td_python_pool_lost(child, cause);
}

static void kill_for(td_child *child, const td_error *cause)
{
    td_python_kill(child->pid);
    enter(child, TD_CHILD_KILLED, 0);
    lose(child, cause);
}

static void back_off(td_child *child)
{
    unsigned earlier = child->failures++;
    int64_t pause = earlier ? FIRST_PAUSE << TD_MIN(earlier - 1, 16) : 0;
    child->pid = 0;
    child->state = TD_CHILD_ABSENT;
    child->deadline = td_now() + TD_MIN(pause, LONGEST_PAUSE);
}

/* Every answer comes with the numbers of the calls whose arguments the process has freed. */
static td_status unwrap(td_child *child, td_value *answer, td_error *err)
{
    TD_TRY(td_python_expect(answer, "ll", err));
    td_inputs_release(&child->inputs, &answer->items[1]);
    td_value inner = td_python_take(&answer->items[0]);
    td_value_clear(answer);
    *answer = inner;
    return td_python_expect(answer, child->form, err);
}

static void on_answered(void *self, td_value *answer, const td_error *failure)
{
    td_child *child = self;
    td_error err;
    if (failure ? !child->has_started : unwrap(child, answer, &err) != TD_OK) {
        kill_for(child, failure ? failure : &err);
        return;
    }
    enter(child, TD_CHILD_IDLE, 0);
    if (child->reservation)
        child->failures = 0;
    td_python_pool_answered(child, answer, failure);
    child->has_started = true;
}

static void on_printed(void *self, const char *text)
{
    td_python_pool_printed(self, text);
}

static void on_woken(void *self, uint64_t call)
{
    td_awaiting_wake(self, call);
}

static void on_broken(void *self, const td_error *cause)
{
    td_child *child = self;
    if (cause) {
        kill_for(child, cause);
        return;
    }
    td_python_socket_free(TD_TAKE(child->sock));
    enter(child, TD_CHILD_ENDING, 5 * GRACE);
}

/* What a function needs to call workers itself. */
static void describe_client(const td_cluster *cluster, td_value *question)
{
    TD_AUTO_FREE char *library = td_python_find_library();
    bool usable = cluster->key && access(cluster->key, R_OK) == 0;
    td_python_add(question, "library", td_tree_text(library));
    td_python_add(question, "cluster", td_tree_text(cluster->path));
    td_python_add(question, "has_client_key", td_tree_integer(usable));
}

static void start(td_child *child)
{
    static const td_python_socket_events events = {on_answered, on_printed, on_woken, on_broken};
    const td_python_settings *settings = child->python->settings;
    int fd = -1;
    td_error err;
    child->has_started = false;
    if (td_python_spawn(settings->interpreter, &child->pid, &fd, &err) != TD_OK) {
        back_off(child);
        lose(child, &err);
        return;
    }
    child->generation++;
    child->sock = td_python_socket_new(child->python->store, fd, &events, child);
    td_value question = td_python_question("start");
    td_python_add(&question, "modules", td_tree_text(settings->modules));
    td_python_add(&question, "path", td_tree_text(settings->path));
    td_python_add(&question, "instances", td_tree_text(settings->instances));
    td_python_add(&question, "max_awaiting", td_tree_integer(settings->max_queue));
    describe_client(child->python->rpc->cluster, &question);
    td_child_ask(child, question, "ll");
    enter(child, TD_CHILD_STARTING, settings->start_timeout);
}

void td_child_ask(td_child *child, td_value question, const char *form)
{
    child->form = form;
    td_python_socket_ask(child->sock, question);
    enter(child, TD_CHILD_BUSY, child->python->settings->max_time);
}

void td_child_abandon(td_child *child)
{
    if (child->state != TD_CHILD_BUSY)
        return;
    td_python_socket_pause(child->sock, false);
    enter(child, TD_CHILD_ABANDONED, GRACE);
}

td_status td_child_overtime(const td_child *child, td_error *err)
{
    return td_fail(err, TD_LIMIT, "the Python call ran for more than %g s (max-python-time)",
                   (double)child->python->settings->max_time / TD_SECOND);
}

static td_status check_limits(const td_child *child, td_error *err)
{
    const td_python_settings *settings = child->python->settings;
    if (td_python_resident_bytes(child->pid) > settings->max_memory)
        return td_fail(err, TD_LIMIT,
                       "the Python process used more than %" PRIu64 " bytes (max-python-memory)",
                       settings->max_memory);
    if (td_now() < child->deadline)
        return TD_OK;
    switch (child->state) {
    case TD_CHILD_STARTING:
        return td_fail(err, TD_TIMEOUT,
                       "the Python process did not start within %g s (python-start-timeout)",
                       (double)settings->start_timeout / TD_SECOND);
    case TD_CHILD_BUSY:
        return td_child_overtime(child, err);
    case TD_CHILD_ABANDONED:
        return td_fail(err, TD_FAILED, "the Python process went on with a cancelled call");
    default:
        return td_fail(err, TD_FAILED, "the Python process closed its socket");
    }
}

void td_child_watch(td_child *child)
{
    td_error err;
    td_awaiting_watch(child);
    if (child->pid && td_python_reap(child->pid, &err)) {
        bool unexpected = child->state != TD_CHILD_KILLED;
        back_off(child);
        if (unexpected)
            lose(child, &err);
    }
    if (child->state == TD_CHILD_ABSENT) {
        const td_python *python = child->python;
        if (td_now() >= child->deadline && !python->rpc->stopping && !python->start_failure)
            start(child);
    } else if (child->state != TD_CHILD_KILLED && check_limits(child, &err) != TD_OK) {
        kill_for(child, &err);
    }
}

void td_child_stop(td_child *child)
{
    td_python_socket_free(TD_TAKE(child->sock));
    /* With no task left, one that is busy is only freeing things or cancelling calls. */
    bool can_exit = child->state == TD_CHILD_IDLE || child->state == TD_CHILD_BUSY;
    child->deadline = td_now() + (can_exit ? 2 * GRACE : 0);
}

void td_child_clear(td_child *child)
{
    td_error how;
    td_value_clear(&child->to_free);
    td_inputs_clear(&child->inputs);
    while (child->pid && !td_python_reap(child->pid, &how)) {
        if (td_now() >= child->deadline)
            td_python_kill(child->pid);
        /* One that is stuck in the kernel must not keep the worker from exiting. */
        if (td_now() >= child->deadline + 2 * GRACE)
            break;
        nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    }
}
