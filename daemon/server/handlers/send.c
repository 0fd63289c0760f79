/* Send and Receive: messages between two members of a group.
 *
 * The sender's worker passes a message on as `deliver`, which waits at the destination until a
 * Receive takes it. It passes on one at a time for each destination and tag, since a small one
 * could otherwise overtake a large one. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/collectives/group.h"
#include "daemon/rpc/gather.h"
#include "daemon/rpc/values.h"
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/keep.h"
#include "daemon/server/handlers/support/wait_queue.h"
#include "daemon/store/context.h"

typedef struct queue_key {
    char text[TD_GROUP_ID_SIZE + 80];
} queue_key;

static queue_key key_of(const char *queue, const Td__Member *member, uint32_t rank, int64_t tag)
{
    queue_key key;
    snprintf(key.text, sizeof key.text, "%s %u %" PRId64 " %s", queue, rank, tag,
             member ? member->id : "");
    return key;
}

/* ---- On the sender's worker */

typedef struct send_request {
    td_request request;
    td_waiter waiter;
    queue_key key;
    td_group *group;
    td_gather gather;
    td_bundle values;
    td_peer_call call;
} send_request;

static void queue_send(void *self)
{
    send_request *c = self;
    const Td__Send *body = c->request.message->envelope->send;
    char queue[32];
    snprintf(queue, sizeof queue, "send %u", body->member ? body->member->rank : 0);
    c->key = key_of(queue, body->member, body->destination, body->tag);
    td_wait_queue_join(&c->waiter, &c->request, c->key.text);
}

static td_status pass_on(void *self, td_error *err)
{
    send_request *c = self;
    td_request *request = &c->request;
    const Td__Send *send = request->message->envelope->send;
    const char *destination = c->group->names[send->destination];
    if (td_wait_queue_first(request, c->key.text) != &c->waiter) {
        request->task.subject = destination;
        td_task_sleep(&request->task);
        return td_request_then(request, pass_on);
    }
    TD_AUTO_MESSAGE td_message *message =
        td_owner_batch_message(request, TD__ENVELOPE__BODY_DELIVER);
    for (size_t i = 0; i < c->values.value.count; i++)
        TD_TRY(td_values_write(message, &c->values, &c->values.value.items[i], NULL, err));
    Td__Send *body = message->envelope->deliver;
    body->member = send->member;
    body->destination = send->destination;
    body->tag = send->tag;
    body->values = message->values;
    body->n_values = message->value_count;
    return td_peer_call_start(&c->call, &request->task, destination, TD_TAKE(message),
                              TD__ENVELOPE__BODY_DONE, err);
}

static td_status read_values(void *self, td_error *err)
{
    send_request *c = self;
    TD_TRY(td_gather_read(&c->gather, &c->values, err));
    return pass_on(c, err);
}

static td_status run_send(void *self, td_error *err)
{
    send_request *c = self;
    const Td__Send *body = c->request.message->envelope->send;
    TD_TRY(td_group_new(c->request.rpc, body->member, &c->group, err));
    TD_TRY(td_group_check_rank(c->group, "destination", body->destination, err));
    TD_TRY(td_gather_begin(&c->gather, &c->request, body->values, body->n_values, err));
    return td_request_then(&c->request, read_values);
}

static void end_send(void *self, td_error *failure)
{
    send_request *c = self;
    td_wait_queue_leave(&c->waiter);
    const td_waiter *next = td_wait_queue_first(&c->request, c->key.text);
    if (next)
        td_task_wake(&next->request->task);
}

static void clear_send(void *self)
{
    send_request *c = self;
    td_peer_call_clear(&c->call);
    td_bundle_clear(&c->values);
    td_gather_clear(&c->gather);
    td_group_unref(c->group);
}

const td_handler td_handler_send = {
    .name = "send",
    .role = TD_ROLE_CLIENT,
    .context = TD_MAY_HAVE_CONTEXT,
    .size = sizeof(send_request),
    .arrived = queue_send,
    .run = run_send,
    .ended = end_send,
    .clear = clear_send,
};

/* ---- On the destination's worker. Whichever of the two requests comes second finds the other. */

typedef struct meeting_request {
    td_request request;
    td_waiter waiter;
    td_group *group;
    td_message *delivery; /* that a Receive has taken */
    td_peer_call *watches;
} meeting_request;

static bool matches(const td_request *receive, const td_request *deliver)
{
    const Td__Receive *wanted = receive->message->envelope->receive;
    return !td_task_is_over(&receive->task) && !td_task_is_over(&deliver->task) &&
           (wanted->from_case != TD__RECEIVE__FROM_SOURCE ||
            wanted->source == deliver->message->envelope->deliver->member->rank);
}

/* Hands the message over if the other request is there, and otherwise waits for that. */
static bool match_or_wait(meeting_request *c, const Td__Member *member, uint32_t rank, int64_t tag)
{
    bool receives = c->request.handler == &td_handler_receive;
    queue_key others = key_of(receives ? "deliver" : "receive", member, rank, tag);
    for (td_waiter *p = td_wait_queue_first(&c->request, others.text); p; p = p->next) {
        meeting_request *other = (meeting_request *)p->request;
        meeting_request *receive = receives ? c : other, *deliver = receives ? other : c;
        if (matches(&receive->request, &deliver->request)) {
            receive->delivery = td_message_ref(deliver->request.message);
            td_wait_queue_leave(p);
            td_task_wake(&other->request.task);
            return true;
        }
    }
    queue_key own = key_of(receives ? "receive" : "deliver", member, rank, tag);
    td_wait_queue_join(&c->waiter, &c->request, own.text);
    td_task_sleep(&c->request.task);
    return false;
}

static td_status run_deliver(void *self, td_error *err)
{
    meeting_request *c = self;
    const Td__Send *body = c->request.message->envelope->deliver;
    if (!body->member)
        return td_fail(err, TD_INVALID, "the message has no sender");
    c->request.task.subject = "the matching recv";
    match_or_wait(c, body->member, body->destination, body->tag);
    return TD_OK;
}

static td_status reply_received(void *self, td_error *err)
{
    meeting_request *c = self;
    td_request *request = &c->request;
    const Td__Keep *keep = request->message->envelope->receive->keep;
    const Td__Send *delivery = c->delivery->envelope->deliver;
    TD_AUTO_BUNDLE td_bundle values = {0};
    TD_TRY(td_values_read(&(td_value_source){c->delivery, delivery->values, delivery->n_values},
                          &values, err));
    if (keep) {
        TD_TRY(td_keep_values(request, keep, &values, err));
        request->reply->envelope->kept->sender = delivery->member->rank;
        return TD_OK;
    }
    uint64_t scope = td_context_scope(td_request_recording(request));
    TD_AUTO_BUNDLE td_bundle list = {.value = {.kind = TD_VALUE_LIST}};
    td_value *items = list.value.items = TD_NEW_ARRAY(td_value, values.value.count + 1);
    items[list.value.count++] = (td_value){.kind = TD_VALUE_INT, .integer = delivery->member->rank};
    for (size_t i = 0; i < values.value.count; i++)
        items[list.value.count++] = td_bundle_copy(&list, &values, &values.value.items[i], scope);
    return td_request_reply_values(request, &list, err);
}

static void on_watch_ended(td_peer_call *call, const td_error *failure)
{
    const meeting_request *c = (meeting_request *)TD_CONTAINER(call->task, td_request, task);
    if (failure && failure->status == TD_UNREACHABLE && !c->delivery)
        td_peer_call_fail_task(call, failure);
}

/* A request in flight to each possible sender's worker tells at once if that one dies. */
static td_status watch_senders(meeting_request *c, td_error *err)
{
    const Td__Receive *body = c->request.message->envelope->receive;
    bool from_any = body->from_case != TD__RECEIVE__FROM_SOURCE;
    c->request.task.subject = from_any ? "any member" : c->group->names[body->source];
    c->watches = TD_NEW_ARRAY(td_peer_call, c->group->size);
    for (size_t rank = 0; rank < c->group->size; rank++) {
        if ((!from_any && rank != body->source) ||
            td_is_this_worker(c->request.store, c->group->names[rank]))
            continue;
        c->watches[rank] = (td_peer_call){.done = on_watch_ended, .background = true};
        TD_TRY(td_peer_call_start(&c->watches[rank], &c->request.task, c->group->names[rank],
                                  td_message_new(c->request.rpc, TD__ENVELOPE__BODY_LINGER),
                                  TD__ENVELOPE__BODY_DONE, err));
    }
    return TD_OK;
}

static td_status run_receive(void *self, td_error *err)
{
    meeting_request *c = self;
    const Td__Receive *body = c->request.message->envelope->receive;
    TD_TRY(td_group_new(c->request.rpc, body->member, &c->group, err));
    if (body->from_case == TD__RECEIVE__FROM_SOURCE)
        TD_TRY(td_group_check_rank(c->group, "source", body->source, err));
    if (body->keep)
        TD_TRY(td_keep_check(body->keep, err));
    td_request_then(&c->request, reply_received);
    return match_or_wait(c, body->member, body->member->rank, body->tag) ? TD_OK
                                                                         : watch_senders(c, err);
}

static void end_meeting(void *self, td_error *failure)
{
    meeting_request *c = self;
    td_wait_queue_leave(&c->waiter);
    if (c->request.handler == &td_handler_receive)
        td_keep_ended(&c->request, c->request.message->envelope->receive->keep, failure);
}

static void clear_meeting(void *self)
{
    meeting_request *c = self;
    for (size_t rank = 0; c->watches && rank < c->group->size; rank++)
        td_peer_call_clear(&c->watches[rank]);
    free(c->watches);
    td_message_unref(c->delivery);
    td_group_unref(c->group);
}

static td_status linger(void *self, td_error *err)
{
    td_task_sleep(&((td_request *)self)->task);
    return TD_OK;
}

const td_handler td_handler_deliver = {
    .name = "send",
    .role = TD_ROLE_WORKER,
    .context = TD_MAY_HAVE_CONTEXT,
    .passive = true,
    .size = sizeof(meeting_request),
    .run = run_deliver,
    .ended = end_meeting,
    .clear = clear_meeting,
};

const td_handler td_handler_receive = {
    .name = "recv",
    .role = TD_ROLE_CLIENT,
    .context = TD_MAY_HAVE_CONTEXT,
    .size = sizeof(meeting_request),
    .run = run_receive,
    .ended = end_meeting,
    .clear = clear_meeting,
};

const td_handler td_handler_linger = {
    .name = "recv",
    .role = TD_ROLE_WORKER,
    .passive = true,
    .run = linger,
};
