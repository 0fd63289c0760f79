/* A request that a task sends to a worker, which may be this one. Loop thread only. */
#pragma once

#include "common/net/link.h"
#include "daemon/dist/cargo.h"
#include "daemon/dist/request.h"

/* Its owner embeds it, zeroed, and may set the first five fields. */
typedef struct td_outcall td_outcall;
struct td_outcall {
    /* Runs exactly once after a start that succeeded, also when the task ends first, and may free
     * the call. Without it, a failure fails the task. */
    void (*done)(td_outcall *call, const td_error *failure);
    /* A partial response, lent for the call. */
    void (*progress)(td_outcall *call, const Td__Envelope *news);
    bool background;             /* the task's next step does not wait for it */
    td_attachments *attachments; /* for what this worker itself attaches */
    int64_t deadline;            /* 0 for the task's, which it never outlasts */

    td_letter *response; /* after success */
    bool answered;       /* the failure is the callee's own, and names it and the op */

    td_task *task;
    td_wait wait;
    td_letter *request;
    Td__Envelope__BodyCase expected;
    /* To another worker. */
    td_link *link;
    td_exchange exchange;
    td_cargo outgoing, incoming;
    /* To this one. */
    td_caller caller;
    td_request *served;
};

/* Sends a letter, which it takes in any case, with the call's deadline. A response with another
 * body than `expected` is a failure. In a context, edges cross in both directions. */
td_status td_outcall_start(td_outcall *call, td_task *task, const char *callee, td_letter *request,
                           Td__Envelope__BodyCase expected, td_error *err);

/* Fails the task with a call's failure. */
void td_outcall_fail_task(td_outcall *call, const td_error *failure);

/* Frees the letters of a call that is not in flight, and zeroes it. */
void td_outcall_clear(td_outcall *call);

/* Whether a connection to that other worker stands now. It dials none. */
bool td_outcall_is_connected(td_worker *worker, const char *callee);

/* Whether that worker has stopped on purpose, and is not known to be back. */
bool td_outcall_has_stopped(td_worker *worker, const char *callee);
void td_outcall_note_return(td_worker *worker, const char *callee);

/* Sends another worker a letter without tensors, which it takes, and ignores the outcome. */
void td_outcall_notify(const char *callee, td_letter *request);
