#include "daemon/functions/python/pool.h"

#include <signal.h>
#include <string.h>
#include <utlist.h>

#include "daemon/ops/basic.h"
#include "daemon/rpc/printing.h"
#include "daemon/task/timer.h"

#define TICK (TD_SECOND / 20)

/* ---- Granting reservations */

static void schedule_grants(td_python *python)
{
    event_active(python->reservations_due, EV_TIMEOUT, 0);
}

static void dequeue(td_reservation *reservation)
{
    DL_DELETE(reservation->python->waiting, reservation);
    reservation->python->waiting_count--;
    reservation->queued = false;
}

static void assign_work(td_child *child)
{
    if (child->to_free.count) {
        td_value question = td_python_question("forget");
        td_python_add(&question, "numbers", td_python_take(&child->to_free));
        td_child_ask(child, question, "");
        return;
    }
    td_reservation *reservation = child->python->waiting;
    while (reservation && reservation->child && reservation->child != child)
        reservation = reservation->next;
    if (!reservation)
        return;
    dequeue(reservation);
    child->reservation = reservation;
    reservation->child = child;
    reservation->generation = child->generation;
    reservation->wait.subject = "the Python function";
    td_task_wake(reservation->wait.task);
}

static void grant_reservations(evutil_socket_t fd, short events, void *self)
{
    td_python *python = self;
    for (size_t i = 0; i < python->settings->processes; i++) {
        td_child *child = &python->children[i];
        if (child->state == TD_CHILD_IDLE && !child->reservation)
            assign_work(child);
    }
}

static void release_child(td_wait *wait)
{
    td_reservation *reservation = TD_CONTAINER(wait, td_reservation, wait);
    if (reservation->queued) {
        dequeue(reservation);
    } else if (reservation->child->reservation == reservation) {
        reservation->child->reservation = NULL;
        td_child_abandon(reservation->child);
        schedule_grants(reservation->python);
    }
}

td_status td_reservation_begin(td_reservation *reservation, td_python *python, td_task *task,
                               td_error *err)
{
    if (!reservation->unlimited && python->waiting_count >= python->settings->max_queue)
        return td_fail(err, TD_LIMIT, "%zu calls are waiting for Python (max-python-queue)",
                       python->waiting_count);
    reservation->python = python;
    reservation->wait = (td_wait){release_child, "a free Python process", .background = true};
    reservation->queued = true;
    DL_APPEND(python->waiting, reservation);
    python->waiting_count++;
    td_wait_begin(&reservation->wait, task);
    td_task_sleep(task);
    grant_reservations(-1, 0, python);
    return TD_OK;
}

void td_reservation_end(td_reservation *reservation)
{
    td_wait_end(&reservation->wait);
    release_child(&reservation->wait);
}

void td_reservation_clear(td_reservation *reservation)
{
    td_value_clear(&reservation->question);
    td_value_clear(&reservation->answer);
}

void td_python_pool_forget(td_child *child, uint64_t number)
{
    td_python_add(&child->to_free, NULL, td_tree_integer(number));
    schedule_grants(child->python);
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
        return value->tensor->device.type == TD_CPU && td_tensor_is_contiguous(value->tensor) &&
               !td_dtype_has_blocks(value->tensor->dtype);
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++) {
        if (!is_packed(&value->items[i]))
            return false;
    }
    return true;
}

static td_status pack(td_runtime *runtime, td_value *value, td_error *err)
{
    if (value->kind == TD_VALUE_TENSOR) {
        if (td_dtype_has_blocks(value->tensor->dtype))
            return td_fail(err, TD_UNSUPPORTED,
                           "Python functions do not take the quantized dtype %s",
                           td_dtype_name(value->tensor->dtype));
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
    td_reservation *reservation = self;
    return pack(reservation->python->store->runtime, &reservation->question, err);
}

/* A child that is not idle is ending, and its loss will fail the task. */
static void send_question(void *self)
{
    td_reservation *reservation = self;
    td_child *child = reservation->child;
    if (child->reservation == reservation && child->state == TD_CHILD_IDLE &&
        !td_task_is_over(reservation->wait.task))
        td_child_ask(child, td_python_take(&reservation->question), reservation->form);
}

void td_reservation_ask(td_reservation *reservation, td_value question, const char *form)
{
    reservation->form = form;
    reservation->question = question;
    td_task_sleep(reservation->wait.task);
    if (is_packed(&question))
        send_question(reservation);
    else
        td_task_offload(reservation->wait.task, pack_question, send_question, reservation);
}

/* ---- What children report */

void td_python_pool_answered(td_child *child, td_value *answer, const td_error *failure)
{
    td_python *python = child->python;
    td_reservation *reservation = child->reservation;
    if (!reservation) {
        if (!child->has_started && !python->serving && python->catalogue.kind == TD_VALUE_NONE)
            python->catalogue = td_python_take(answer);
        schedule_grants(python);
    } else if (failure) {
        td_task_fail(reservation->wait.task, failure);
    } else {
        reservation->answer = td_python_take(answer);
        reservation->answered = true;
        td_task_wake(reservation->wait.task);
    }
}

static td_request *print_target_of(const td_child *child)
{
    return child->reservation && child->sock ? child->reservation->print_target : NULL;
}

void td_python_pool_printed(td_child *child, const char *text)
{
    td_request *print_target = print_target_of(child);
    if (print_target) {
        td_request_print(print_target, text);
        td_python_socket_pause(child->sock, td_request_is_congested(print_target));
    }
}

/* So that no call waits for a process that may never come. */
static void fail_waiting(const td_child *child, const td_error *cause)
{
    const td_python *python = child->python;
    bool others = false;
    for (size_t i = 0; i < python->settings->processes; i++)
        others |= python->children[i].has_started;
    td_error failure = *cause;
    td_error_prefix(&failure, "cannot replace the Python process");
    failure.status = TD_FAILED;
    for (td_reservation *reservation = python->waiting; reservation;
         reservation = reservation->next) {
        if (reservation->child ? reservation->child == child : !others)
            td_task_fail(reservation->wait.task, &failure);
    }
}

void td_python_pool_lost(td_child *child, const td_error *cause)
{
    td_python *python = child->python;
    td_reservation *reservation = TD_TAKE(child->reservation);
    if (reservation && !reservation->answered)
        td_task_fail(reservation->wait.task, cause);
    if (python->serving) {
        TD_AUTO_FREE char *text =
            td_format("%.*s; starting another", (int)strcspn(cause->message, "\n"), cause->message);
        python->log.warn(python->log.owner, text);
        if (!child->has_started)
            fail_waiting(child, cause);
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
        if (print_target_of(child) && !td_request_is_congested(print_target_of(child)))
            td_python_socket_pause(child->sock, false);
    }
}

td_python *td_python_pool_new(td_functions *functions, const td_python_settings *settings,
                              td_python_log log)
{
    td_python *python = TD_NEW(td_python);
    *python = (td_python){functions,
                          functions->store,
                          functions->rpc,
                          settings,
                          log,
                          TD_NEW_ARRAY(td_child, settings->processes)};
    python->tick = event_new(functions->store->base, -1, EV_PERSIST, watch, python);
    python->child_ended = evsignal_new(functions->store->base, SIGCHLD, watch, python);
    python->reservations_due = evtimer_new(functions->store->base, grant_reservations, python);
    struct timeval tick = td_timeval(TICK);
    if (!python->tick || !python->child_ended || !python->reservations_due ||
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
        td_child_stop(&python->children[i]);
    for (size_t i = 0; i < python->settings->processes; i++)
        td_child_clear(&python->children[i]);
    event_free(python->tick);
    event_free(python->child_ended);
    event_free(python->reservations_due);
    td_value_clear(&python->catalogue);
    free(python->start_failure);
    free(python->children);
    free(python);
}
