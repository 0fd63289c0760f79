/* The Python processes, and the tasks that wait for a reservation with one. Loop thread only. */
#pragma once

#include "daemon/functions/python/child.h"
#include "daemon/rpc/request.h"

struct td_python {
    td_functions *functions;
    td_store *store;
    td_rpc *rpc;
    const td_python_settings *settings;
    td_python_log log;
    td_child *children;
    td_reservation *waiting;
    size_t waiting_count;
    struct event *tick, *child_ended, *reservations_due;
    uint64_t serial; /* the last number given to something that a process holds */

    bool serving;
    td_value catalogue;      /* the first process's answer to "start" */
    td_error *start_failure; /* of any, before the worker served */
};

/* Starts the processes. */
td_python *td_python_pool_new(td_functions *functions, const td_python_settings *settings,
                              td_python_log log);

/* Only the first cause is kept. */
void td_python_pool_fail_start(td_python *python, const td_error *cause);

/* The sole use of a child, until td_reservation_end() or the task's end. Its owner embeds it,
 * zeroed, and may set the first three fields. */
struct td_reservation {
    td_child *child;          /* the one that it needs, or NULL for any; then the one that it got */
    td_request *print_target; /* gets what is printed */
    bool unlimited;           /* a full queue does not refuse it */

    uint64_t generation; /* of that child */
    td_value answer;

    td_python *python;
    td_wait wait;
    bool queued, answered;
    td_value question;
    const char *form;
    td_reservation *prev, *next;
};

/* The task has its child by its next continuation. */
td_status td_reservation_begin(td_reservation *reservation, td_python *python, td_task *task,
                               td_error *err);

/* A map that names what the process is to do, for td_python_add() to add to. */
td_value td_python_question(const char *verb);

/* Takes the question. By its next continuation the task has an answer of that form, or has failed.
 * Once for each reservation. */
void td_reservation_ask(td_reservation *reservation, td_value question, const char *form);

void td_reservation_end(td_reservation *reservation);

/* Not while an executor may work for the task. */
void td_reservation_clear(td_reservation *reservation);

/* Has the child free or cancel what it holds under that number, when it is next idle. */
void td_python_pool_forget(td_child *child, uint64_t number);

/* ---- What a child reports */

void td_python_pool_answered(td_child *child, td_value *answer, const td_error *failure);
void td_python_pool_printed(td_child *child, const char *text);
void td_python_pool_lost(td_child *child, const td_error *cause);
