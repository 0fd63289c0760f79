/* Meet: a named barrier, or the forming of a group. All who meet get one new id. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "daemon/collectives/group.h"
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/wait_queue.h"

enum {
    MAX_COUNT = 4096
};

typedef struct meet_request {
    td_request request;
    td_waiter waiter;
    uint64_t members; /* the hash of a group's names */
    char key[TD_KEY_SIZE + 32];
    char id[TD_ID_SIZE]; /* empty until all have come */
} meet_request;

static const Td__Meet *body_of(const td_request *request)
{
    return request->message->envelope->meet;
}

static size_t size_of(const Td__Meet *body)
{
    return body->n_workers ? body->n_workers : body->count;
}

/* Seats the first who came for each rank, or simply the first who came. Returns how many. */
static size_t fill_seats(const meet_request *c, td_waiter **seats)
{
    const Td__Meet *body = body_of(&c->request);
    size_t filled = 0;
    td_waiter *waiter = td_wait_queue_first(&c->request, c->key);
    for (; waiter && filled < size_of(body); waiter = waiter->next) {
        size_t seat = body->n_workers ? body_of(waiter->request)->rank : filled;
        if (!seats[seat] && (waiter == &c->waiter || !td_task_is_over(&waiter->request->task))) {
            seats[seat] = waiter;
            filled++;
        }
    }
    return filled;
}

static td_status reply(void *self, td_error *err)
{
    meet_request *c = self;
    return td_request_reply_value(&c->request, (td_value){.kind = TD_VALUE_STRING, .string = c->id},
                                  err);
}

/* A disagreement fails all who wait. */
static td_status check_agreement(const meet_request *c, td_error *err)
{
    td_waiter *waiter = td_wait_queue_first(&c->request, c->key);
    if (!waiter)
        return TD_OK;
    const meet_request *first = (meet_request *)waiter->request;
    size_t size = size_of(body_of(&c->request)), first_size = size_of(body_of(&first->request));
    if (size != first_size)
        td_error_set(err, TD_INVALID, "those who meet disagree: some expect %zu, and others %zu",
                     first_size, size);
    else if (c->members != first->members)
        td_error_set(err, TD_INVALID, "those who meet disagree on who the members are");
    else
        return TD_OK;
    for (; waiter; waiter = td_wait_queue_first(&c->request, c->key)) {
        td_task_fail(&waiter->request->task, err);
        td_wait_queue_leave(waiter);
    }
    return TD_INVALID;
}

static td_status make_key(meet_request *c, td_error *err)
{
    const Td__Meet *body = body_of(&c->request);
    if (*body->name || !body->n_workers)
        TD_TRY(td_name_check(body->name, err));
    if (body->n_workers)
        TD_TRY(td_members_check(c->request.rpc, body->workers, body->n_workers, body->rank,
                                &c->members, err));
    else if (body->count < 1 || body->count > MAX_COUNT)
        return td_fail(err, TD_INVALID, "a barrier takes a count from 1 to %d, not %u", MAX_COUNT,
                       body->count);
    if (*body->name)
        snprintf(c->key, sizeof c->key, "%s %s", c->request.task.label, body->name);
    else
        snprintf(c->key, sizeof c->key, "members %" PRIx64, c->members);
    return TD_OK;
}

static td_status run(void *self, td_error *err)
{
    meet_request *c = self;
    size_t size = size_of(body_of(&c->request));
    if (body_of(&c->request)->n_workers)
        c->request.task.label = "group";
    TD_TRY(make_key(c, err));
    TD_TRY(check_agreement(c, err));
    td_wait_queue_join(&c->waiter, &c->request, c->key);
    td_task_sleep(&c->request.task);

    TD_AUTO_FREE td_waiter **seats = TD_NEW_ARRAY(td_waiter *, size);
    if (fill_seats(c, seats) == size) {
        char id[TD_ID_SIZE];
        td_id_next(&c->request.store->ids, id);
        for (size_t i = 0; i < size; i++) {
            memcpy(((meet_request *)seats[i]->request)->id, id, sizeof id);
            td_wait_queue_leave(seats[i]);
            td_task_wake(&seats[i]->request->task);
        }
    }
    return td_request_then(&c->request, reply);
}

static void name_the_missing(const meet_request *c, td_error *failure)
{
    const Td__Meet *body = body_of(&c->request);
    TD_AUTO_FREE td_waiter **seats = TD_NEW_ARRAY(td_waiter *, size_of(body));
    size_t filled = fill_seats(c, seats), listed = 0;
    for (size_t rank = 0; rank < body->n_workers; rank++) {
        if (!seats[rank])
            td_error_set(failure, failure->status, "%s%s%s (rank %zu)", failure->message,
                         listed++ ? ", " : " waiting for ", body->workers[rank], rank);
    }
    if (!body->n_workers)
        td_error_set(failure, failure->status, "%s: %zu of %u have come to '%s'", failure->message,
                     filled, body->count, body->name);
}

static void end(void *self, td_error *failure)
{
    meet_request *c = self;
    if (failure && failure->status == TD_TIMEOUT && c->waiter.queue)
        name_the_missing(c, failure);
    td_wait_queue_leave(&c->waiter);
}

const td_handler td_handler_meet = {
    .name = "barrier",
    .role = TD_ROLE_CLIENT,
    .size = sizeof(meet_request),
    .run = run,
    .ended = end,
};
