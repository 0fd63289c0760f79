#include "daemon/functions/python/pool.h"

#include <signal.h>
#include <string.h>
#include <utlist.h>

#include "daemon/dist/printing.h"
#include "daemon/dist/timer.h"
#include "daemon/ops/basic.h"

#define TICK (TD_SECOND / 20)

/* ---- Giving turns */

static void reconsider(td_python *python)
{
    event_active(python->turns_due, EV_TIMEOUT, 0);
}

static void dequeue(td_turn *turn)
{
    DL_DELETE(turn->python->waiting, turn);
    turn->python->waiting_count--;
    turn->queued = false;
}

static void occupy(td_child *child)
{
    if (child->forgotten.count) {
        td_value question = td_python_question("forget");
        td_python_add(&question, "numbers", td_python_take(&child->forgotten));
        td_child_ask(child, question, "");
        return;
    }
    td_turn *turn = child->python->waiting;
    while (turn && turn->child && turn->child != child)
        turn = turn->next;
    if (!turn)
        return;
    dequeue(turn);
    child->turn = turn;
    turn->child = child;
    turn->generation = child->generation;
    turn->wait.subject = "the Python function";
    td_task_wake(turn->wait.task);
}

static void give_turns(evutil_socket_t fd, short events, void *self)
{
    td_python *python = self;
    for (size_t i = 0; i < python->settings->processes; i++) {
        td_child *child = &python->children[i];
        if (child->state == TD_CHILD_IDLE && !child->turn)
            occupy(child);
    }
}

static void leave(td_wait *wait)
{
    td_turn *turn = TD_CONTAINER(wait, td_turn, wait);
    if (turn->queued) {
        dequeue(turn);
    } else if (turn->child->turn == turn) {
        turn->child->turn = NULL;
        td_child_desert(turn->child);
        reconsider(turn->python);
    }
}

td_status td_turn_begin(td_turn *turn, td_python *python, td_task *task, td_error *err)
{
    if (!turn->unlimited && python->waiting_count >= python->settings->max_queue)
        return td_fail(err, TD_LIMIT, "%zu calls are waiting for Python (max-python-queue)",
                       python->waiting_count);
    turn->python = python;
    turn->wait = (td_wait){leave, "a free Python process", .background = true};
    turn->queued = true;
    DL_APPEND(python->waiting, turn);
    python->waiting_count++;
    td_wait_begin(&turn->wait, task);
    td_task_sleep(task);
    give_turns(-1, 0, python);
    return TD_OK;
}

void td_turn_end(td_turn *turn)
{
    td_wait_end(&turn->wait);
    leave(&turn->wait);
}

void td_turn_clear(td_turn *turn)
{
    td_value_clear(&turn->question);
    td_value_clear(&turn->answer);
}

void td_python_pool_forget(td_child *child, uint64_t number)
{
    td_python_add(&child->forgotten, NULL, td_python_number(number));
    reconsider(child->python);
}

/* ---- Asking */

td_value td_python_question(const char *verb)
{
    td_value question = {0};
    td_python_add(&question, "verb", td_tree_text(verb));
    return question;
}

static bool is_packed(const td_value *value)
{
    if (value->kind == TD_VALUE_TENSOR)
        return value->tensor->device.type == TD_CPU && td_tensor_is_contiguous(value->tensor);
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++) {
        if (!is_packed(&value->items[i]))
            return false;
    }
    return true;
}

static td_status pack(td_runtime *runtime, td_value *value, td_error *err)
{
    if (value->kind == TD_VALUE_TENSOR) {
        td_tensor *packed = NULL;
        TD_TRY(td_basic_pack(runtime, value->tensor, &packed, err));
        td_tensor_unref(value->tensor);
        value->tensor = packed;
    }
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        TD_TRY(pack(runtime, &value->items[i], err));
    return TD_OK;
}

static td_status pack_question(void *self, td_error *err)
{
    td_turn *turn = self;
    return pack(turn->python->worker->runtime, &turn->question, err);
}

/* A child that is not idle is ending, and its loss will fail the task. */
static void send_question(void *self)
{
    td_turn *turn = self;
    td_child *child = turn->child;
    if (child->turn == turn && child->state == TD_CHILD_IDLE && !td_task_is_over(turn->wait.task))
        td_child_ask(child, td_python_take(&turn->question), turn->form);
}

void td_turn_ask(td_turn *turn, td_value question, const char *form)
{
    turn->form = form;
    turn->question = question;
    td_task_sleep(turn->wait.task);
    if (is_packed(&question))
        send_question(turn);
    else
        td_task_offload(turn->wait.task, pack_question, send_question, turn);
}

/* ---- What children report */

void td_python_pool_answered(td_child *child, td_value *answer, const td_error *failure)
{
    td_python *python = child->python;
    td_turn *turn = child->turn;
    if (!turn) {
        if (!child->has_started && !python->serving && python->catalogue.kind == TD_VALUE_NONE)
            python->catalogue = td_python_take(answer);
        reconsider(python);
    } else if (failure) {
        td_task_fail(turn->wait.task, failure);
    } else {
        turn->answer = td_python_take(answer);
        turn->answered = true;
        td_task_wake(turn->wait.task);
    }
}

static td_request *audience_of(const td_child *child)
{
    return child->turn && child->line ? child->turn->audience : NULL;
}

void td_python_pool_printed(td_child *child, const char *text)
{
    td_request *audience = audience_of(child);
    if (audience) {
        td_request_print(audience, text);
        td_python_line_hold(child->line, td_request_is_congested(audience));
    }
}

/* So that no call waits for a process that may never come. */
static void fail_stranded(const td_child *child, const td_error *cause)
{
    const td_python *python = child->python;
    bool others = false;
    for (size_t i = 0; i < python->settings->processes; i++)
        others |= python->children[i].has_started;
    td_error failure = *cause;
    td_error_prefix(&failure, "cannot replace the Python process");
    failure.status = TD_FAILED;
    for (td_turn *turn = python->waiting; turn; turn = turn->next) {
        if (turn->child ? turn->child == child : !others)
            td_task_fail(turn->wait.task, &failure);
    }
}

void td_python_pool_lost(td_child *child, const td_error *cause)
{
    td_python *python = child->python;
    td_turn *turn = TD_TAKE(child->turn);
    if (turn && !turn->answered)
        td_task_fail(turn->wait.task, cause);
    if (python->serving) {
        TD_AUTO_FREE char *text =
            td_format("%.*s; starting another", (int)strcspn(cause->message, "\n"), cause->message);
        python->log.warn(python->log.owner, text);
        if (!child->has_started)
            fail_stranded(child, cause);
    } else {
        td_python_pool_fail_start(python, cause);
    }
}

void td_python_pool_fail_start(td_python *python, const td_error *cause)
{
    if (python->start_failure)
        return;
    python->start_failure = TD_NEW(td_error);
    *python->start_failure = *cause;
}

/* ---- The pool */

static void watch(evutil_socket_t fd, short events, void *self)
{
    td_python *python = self;
    for (size_t i = 0; i < python->settings->processes; i++) {
        td_child *child = &python->children[i];
        td_child_watch(child);
        if (audience_of(child) && !td_request_is_congested(audience_of(child)))
            td_python_line_hold(child->line, false);
    }
}

td_python *td_python_pool_new(td_worker *worker, const td_python_settings *settings,
                              td_python_log log)
{
    td_python *python = TD_NEW(td_python);
    *python = (td_python){worker, settings, log, TD_NEW_ARRAY(td_child, settings->processes)};
    python->tick = event_new(worker->base, -1, EV_PERSIST, watch, python);
    python->child_ended = evsignal_new(worker->base, SIGCHLD, watch, python);
    python->turns_due = evtimer_new(worker->base, give_turns, python);
    struct timeval tick = td_timeval(TICK);
    if (!python->tick || !python->child_ended || !python->turns_due ||
        event_add(python->tick, &tick) != 0 || event_add(python->child_ended, NULL) != 0)
        abort();
    for (size_t i = 0; i < settings->processes; i++)
        python->children[i].python = python;
    watch(-1, 0, python);
    return python;
}

void td_python_free(td_python *python)
{
    if (!python)
        return;
    for (size_t i = 0; i < python->settings->processes; i++)
        td_child_dismiss(&python->children[i]);
    for (size_t i = 0; i < python->settings->processes; i++)
        td_child_clear(&python->children[i]);
    event_free(python->tick);
    event_free(python->child_ended);
    event_free(python->turns_due);
    td_value_clear(&python->catalogue);
    free(python->start_failure);
    free(python->children);
    free(python);
}
