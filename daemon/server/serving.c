/* A connection's requests, from their arrival to their answers. */
#include "daemon/server/connection_parts.h"

#include <inttypes.h>
#include <uthash.h>

#include "common/clock.h"
#include "daemon/dist/cargo.h"
#include "daemon/dist/profile/span.h"
#include "daemon/server/commands.h"
#include "daemon/server/drain.h"
#include "daemon/server/monitoring/metrics.h"

/* A request from when its envelope arrives until its answer has left. */
typedef struct td_ticket {
    uint64_t id;
    unsigned type;
    int64_t arrived;
    td_connection *connection;
    td_request *request; /* NULL once it has been answered */
    td_letter *reply;
    uint64_t owned; /* the reply's bytes that count as unread output */
    bool is_stop;   /* it has succeeded, and is answered as the worker exits */
    td_wait upload;
    td_cargo cargo; /* first the request's bytes, then the reply's */
    UT_hash_handle hh;
} ticket;

static void send_error(td_connection *connection, uint64_t id, const td_error *failure,
                       ProtobufCBinaryData events)
{
    Td__Error error = td_error_to_wire(failure);
    Td__Envelope envelope = TD__ENVELOPE__INIT;
    envelope.reply_to = id;
    envelope.body_case = TD__ENVELOPE__BODY_ERROR;
    envelope.error = &error;
    envelope.profile_events = events;
    td_error ignored;
    td_channel_send(connection->channel, &envelope, NULL, &ignored);
}

static void refuse(td_connection *connection, uint64_t id, const char *label, td_error *cause)
{
    td_error_prefix(cause, "%s: %s", connection->server->worker->name, label);
    send_error(connection, id, cause, (ProtobufCBinaryData){0});
}

static void free_ticket(ticket *t)
{
    HASH_DEL(t->connection->tickets, t);
    t->connection->unread -= t->owned;
    td_letter_unref(t->reply);
    free(t);
}

/* Other workers always read, or else they are lost within seconds. */
static td_status check_unread(const td_connection *connection, td_error *err)
{
    uint64_t most = connection->server->config->max_unread_output;
    uint64_t waiting = connection->unread + td_channel_queued(connection->channel);
    if (waiting > most && connection->caller.identity.role != TD_ROLE_WORKER)
        return td_fail(err, TD_LIMIT,
                       "the caller has left more than %" PRIu64
                       " bytes of answers unread (max-unread-output)",
                       most);
    return TD_OK;
}

/* ---- Answering */

static void on_reply_sent(td_payload *payload, const td_error *failure)
{
    free_ticket(TD_CONTAINER(payload, ticket, cargo.payload));
}

/* Such a reply must leave, or nobody would know of the references to drop them. */
static bool gives_references(const Td__Envelope *reply)
{
    size_t count = reply->body_case == TD__ENVELOPE__BODY_VALUES ? reply->values->n_values : 0;
    while (count && reply->values->values[count - 1]->kind_case != TD__VALUE__KIND_REFERENCE)
        count--;
    return count > 0;
}

static td_status send_reply(ticket *t, const td_request *request, td_error *err)
{
    td_letter *reply = request->reply;
    td_channel *channel = t->connection->channel;
    Td__Empty empty = TD__EMPTY__INIT;
    Td__Envelope done = TD__ENVELOPE__INIT;
    done.body_case = TD__ENVELOPE__BODY_DONE;
    done.done = &empty;
    Td__Envelope *envelope = reply ? reply->envelope : &done;
    envelope->reply_to = t->id;
    envelope->profile_events = request->events;
    td_payload *payload = reply ? td_cargo_init(&t->cargo, reply, on_reply_sent) : NULL;
    if (payload && !gives_references(envelope) && check_unread(t->connection, err) != TD_OK) {
        free_ticket(t);
        return TD_LIMIT;
    }
    if (payload) {
        t->reply = td_letter_ref(reply);
        /* A stored tensor takes no more memory for being on its way. */
        t->owned = request->command == &td_command_fetch ? 0 : payload->size;
        t->connection->unread += t->owned;
    } else {
        free_ticket(t);
    }
    return td_channel_send(channel, envelope, payload, err);
}

static void answer(td_caller *caller, td_request *request, const td_error *failure)
{
    td_connection *connection = TD_CONTAINER(caller, td_connection, caller);
    ticket *t = request->caller_data;
    uint64_t id = t->id;
    td_error err;
    unsigned type = t->type;
    int64_t arrived = t->arrived;
    t->request = NULL;
    if (failure) {
        free_ticket(t);
        send_error(connection, id, failure, request->events);
    } else if (request->command == &td_command_stop) {
        t->is_stop = true;
    } else if (send_reply(t, request, &err) != TD_OK) {
        refuse(connection, id, request->task.label, &err);
        failure = &err;
    }
    td_metrics_count_answer(request->worker, type, failure, arrived);
}

static void inform(td_caller *caller, td_request *request, Td__Envelope *news)
{
    td_error ignored;
    news->reply_to = ((ticket *)request->caller_data)->id;
    news->partial = true;
    td_channel_send(TD_CONTAINER(caller, td_connection, caller)->channel, news, NULL, &ignored);
}

static uint64_t unread(const td_caller *caller)
{
    return td_channel_backlog(TD_CONTAINER(caller, td_connection, caller)->channel);
}

/* ---- Receiving */

static void on_uploaded(td_payload *payload, const td_error *failure)
{
    ticket *t = TD_CONTAINER(payload, ticket, cargo.payload);
    if (failure)
        td_task_fail(&t->request->task, failure);
    else
        td_span_end(&t->request->task, payload);
    if (!failure)
        td_letter_unpack(t->request->letter, &t->request->task, NULL, NULL);
    td_wait_end(&t->upload);
}

static void cancel_upload(td_wait *wait)
{
    ticket *t = TD_CONTAINER(wait, ticket, upload);
    td_channel_abandon(t->connection->channel, &t->cargo.payload, t->request->task.failure);
}

static ticket *find_ticket(const td_connection *connection, uint64_t id)
{
    ticket *t = NULL;
    HASH_FIND(hh, connection->tickets, &id, sizeof id, t);
    return t;
}

static td_request *find_request(const td_caller *caller, uint64_t id)
{
    const ticket *t = find_ticket(TD_CONTAINER(caller, td_connection, caller), id);
    return t ? t->request : NULL;
}

static td_status admit(const td_connection *connection, const td_command *command,
                       const Td__Envelope *envelope, td_error *err)
{
    const td_drain *drain = connection->server->drain;
    const td_identity *peer = &connection->caller.identity;
    uint64_t most = connection->server->config->max_requests;
    if (!command)
        return td_fail(err, TD_UNSUPPORTED, "this type of request is unsupported in version %s",
                       TD_VERSION);
    if (peer->role < command->role)
        return td_fail(err, TD_DENIED, "this takes the role %s, and %s has the role %s",
                       td_role_name(command->role), peer->name, td_role_name(peer->role));
    if (HASH_COUNT(connection->tickets) >= most)
        return td_fail(err, TD_LIMIT,
                       "the connection has %" PRIu64 " requests in flight (max-requests)", most);
    if (drain && !td_drain_admits(drain, command, envelope, peer->role))
        return td_fail(err, TD_UNREACHABLE, "the worker is stopping");
    const td_worker *worker = connection->server->worker;
    td_budget_set_connections(td_runtime_budget(worker->runtime),
                              worker->connections + connection->server->shaking_count);
    TD_TRY(td_request_admit(worker, command, envelope, err));
    return command->always_served ? TD_OK : check_unread(connection, err);
}

/* Takes the message. */
static void serve(td_connection *connection, td_message *message)
{
    td_worker *worker = connection->server->worker;
    const Td__Envelope *envelope = message->envelope;
    const td_command *command = td_command_find(envelope->body_case);
    td_letter *letter = NULL;
    td_error err;
    if (admit(connection, command, envelope, &err) != TD_OK ||
        td_letter_receive(worker, message, &letter, &err) != TD_OK) {
        refuse(connection, envelope->id, command ? td_request_label(command, envelope) : "request",
               &err);
        td_metrics_count_answer(worker, envelope->body_case, &err, td_now());
        td_message_free(message);
        return;
    }
    td_letter_adopt(letter, message);

    ticket *t = TD_NEW(ticket);
    t->id = envelope->id;
    t->type = envelope->body_case;
    t->arrived = td_now();
    t->connection = connection;
    HASH_ADD(hh, connection->tickets, id, sizeof t->id, t);
    t->request = td_request_start(worker, command, letter, &connection->caller,
                                  td_deadline_after(envelope->timeout));
    t->request->caller_data = t;
    td_payload *payload = td_cargo_init(&t->cargo, letter, on_uploaded);
    if (payload) {
        t->upload = (td_wait){.cancel = cancel_upload, .subject = "the request's tensors"};
        td_wait_begin(&t->upload, &t->request->task);
        td_span *span = td_span_begin(&t->request->task, payload, "transfer", "receive");
        if (span)
            span->bytes = payload->size;
        td_channel_receive(connection->channel, payload);
    }
}

static void cancel(td_connection *connection, uint64_t id)
{
    ticket *t = find_ticket(connection, id);
    td_error cause;
    td_error_set(&cause, TD_FAILED, "cancelled");
    if (t && t->request) {
        td_task_cancel(&t->request->task, &cause);
    } else if (t && t->is_stop) {
        free_ticket(t);
        refuse(connection, id, td_command_stop.name, &cause);
    }
}

void td_serving_receive(void *owner, td_message *message)
{
    td_connection *connection = owner;
    const Td__Envelope *envelope = message->envelope;
    if (connection->parting) {
        td_message_free(message);
        return;
    }
    if (envelope->id && !find_ticket(connection, envelope->id)) {
        serve(connection, message);
        return;
    }
    /* A notice that this version does not know is ignored. */
    if (envelope->id) {
        td_error reason;
        td_error_set(&reason, TD_INVALID, "request id %" PRIu64 " is already in flight",
                     envelope->id);
        td_connection_close(connection, &reason);
    } else if (envelope->body_case == TD__ENVELOPE__BODY_CANCEL) {
        cancel(connection, envelope->cancel->id);
    }
    td_message_free(message);
}

/* ---- Beginning and ending */

void td_serving_begin(td_connection *connection, const td_identity *peer)
{
    connection->caller =
        (td_caller){answer, inform, *peer, false, &connection->attachments, unread, find_request};
}

/* Every payload must be over, so that only the tickets of unanswered requests are left. */
static void end_requests(td_connection *connection, bool keep_stops)
{
    td_error cause;
    td_error_set(&cause, TD_UNREACHABLE, "the caller has gone");
    ticket *t = NULL, *following = NULL;
    HASH_ITER(hh, connection->tickets, t, following) {
        if (t->request) {
            td_tally_request(&t->request->worker->tally, t->type, TD_TALLY_ABANDONED,
                             td_now() - t->arrived);
            td_request_abandon(t->request, &cause);
        }
        if (!t->is_stop || !keep_stops)
            free_ticket(t);
    }
    td_attachments_release(&connection->attachments);
}

void td_serving_end(td_connection *connection)
{
    end_requests(connection, false);
}

bool td_serving_keep_stops(td_connection *connection, const td_error *reason)
{
    ticket *t = connection->tickets, *following = NULL;
    while (t && !t->is_stop)
        t = t->hh.next;
    if (!t)
        return false;
    HASH_ITER(hh, connection->tickets, t, following)
        td_channel_abandon(connection->channel, &t->cargo.payload, reason);
    end_requests(connection, true);
    return true;
}

void td_serving_answer_stops(td_connection *connection, const td_error *outcome)
{
    Td__Empty empty = TD__EMPTY__INIT;
    Td__Envelope done = TD__ENVELOPE__INIT;
    done.body_case = TD__ENVELOPE__BODY_DONE;
    done.done = &empty;
    td_error ignored;
    ticket *t = NULL, *following = NULL;
    HASH_ITER(hh, connection->tickets, t, following) {
        if (!t->is_stop)
            continue;
        done.reply_to = t->id;
        if (outcome->status == TD_OK)
            td_channel_send(connection->channel, &done, NULL, &ignored);
        else
            send_error(connection, t->id, outcome, (ProtobufCBinaryData){0});
        free_ticket(t);
    }
}
