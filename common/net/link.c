#include "common/net/link.h"

#include <event2/event.h>
#include <event2/event_struct.h>
#include <uthash.h>
#include <utlist.h>

#include "common/clock.h"
#include "common/memory.h"

/* How long the worker has to answer a missed deadline itself. */
#define GRACE (TD_SECOND / 2)
/* After a longer pause, the link checks that the connection is still there before it sends. */
#define PAUSE (TD_SECOND / 200)

/* Stands between the channel and the owner's payload, so that the link sees it end. */
typedef struct relay {
    td_payload outer;
    td_payload *inner; /* NULL when there is none, or once it is done */
    struct td_flight *flight;
    bool faulted; /* the owner's own callback failed */
} relay;

/* A request, until it is both settled for its owner and answered by the worker. */
typedef struct td_flight {
    td_link *link;
    uint64_t id;
    int64_t deadline;
    td_exchange *exchange;
    uint8_t *packed; /* the envelope, while the request is queued */
    size_t packed_size;
    bool unanswered; /* sent, and counts toward the worker's limit */
    bool cancelled;
    bool in_grace;
    unsigned pins; /* calls on the stack that use the flight after a callback */
    relay request, reply;
    td_message *response; /* while its payload arrives */
    td_error *failure;    /* to deliver from the loop */
    struct event timer;
    struct td_flight *prev, *next;
    UT_hash_handle hh;
} flight;

typedef enum link_state {
    DOWN,
    CONNECTING,
    READY,
    STALE, /* the worker has hung up, and the loop has yet to say so */
} link_state;

struct td_link {
    td_link_options options; /* owns its strings */
    td_channel *channel;
    link_state state;
    bool freeing;
    flight *flights; /* by id, oldest first */
    flight *queue;
    uint64_t last_id;
    uint32_t unanswered;
    uint32_t max_requests;
    int64_t last_send;
};

static void dial(td_link *link);

/* ---- The end of a flight */

static void unpin(flight *self)
{
    if (--self->pins > 0 || self->exchange || self->unanswered || self->packed)
        return;
    td_link *link = self->link;
    HASH_DEL(link->flights, self);
    event_del(&self->timer);
    td_message_free(self->response);
    free(self->failure);
    free(self);
    if (!link->flights && link->channel)
        td_channel_watch(link->channel, false);
}

static uint8_t *dequeue(flight *self)
{
    if (self->packed)
        DL_DELETE(self->link->queue, self);
    return TD_TAKE(self->packed);
}

static void mark_answered(flight *self)
{
    self->link->unanswered -= self->unanswered;
    self->unanswered = false;
}

static void send_cancel(flight *self)
{
    if (!self->unanswered || self->cancelled || !self->link->channel)
        return;
    self->cancelled = true;
    Td__Cancel cancel = TD__CANCEL__INIT;
    cancel.id = self->id;
    Td__Envelope envelope = TD__ENVELOPE__INIT;
    envelope.body_case = TD__ENVELOPE__BODY_CANCEL;
    envelope.cancel = &cancel;
    td_error err;
    td_channel_send(self->link->channel, &envelope, NULL, &err);
}

static void stop_relay(td_link *link, relay *self, const td_error *reason)
{
    if (!self->inner)
        return;
    td_payload *inner = TD_TAKE(self->inner);
    if (self->outer.transfer)
        td_channel_abandon(link->channel, &self->outer, reason);
    inner->done(inner, reason);
}

/* Ends a flight for its owner, with `failure` or else its response. */
static void settle(flight *self, const td_error *failure)
{
    td_error early;
    if (!failure && self->request.inner)
        td_error_set(&early, TD_FAILED, "the worker answered before the upload was over");
    self->pins++;
    event_del(&self->timer);
    free(dequeue(self));
    send_cancel(self);
    stop_relay(self->link, &self->request, failure ? failure : &early);
    stop_relay(self->link, &self->reply, failure ? failure : &early);
    td_exchange *exchange = TD_TAKE(self->exchange);
    if (exchange) {
        exchange->flight = NULL;
        exchange->answered = failure && !self->failure && self->response &&
                             self->response->envelope->body_case == TD__ENVELOPE__BODY_ERROR;
        exchange->done(exchange, failure ? NULL : TD_TAKE(self->response), failure);
    }
    unpin(self);
}

/* For failures that are found where the owner's callback must not run. */
static void fail_later(flight *self, const td_error *failure)
{
    free(dequeue(self));
    if (self->failure)
        return;
    self->failure = TD_NEW(td_error);
    *self->failure = *failure;
    event_active(&self->timer, EV_TIMEOUT, 0);
}

static void fail_later_with_name(flight *self, td_error *err)
{
    td_error_prefix(err, "%s", self->link->options.name);
    fail_later(self, err);
}

static void set_timer(flight *self, uint64_t duration)
{
    struct timeval delay = td_timeval(duration);
    event_add(&self->timer, &delay);
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    flight *self = argument;
    if (self->failure) {
        settle(self, self->failure);
    } else if (td_now() < self->deadline) {
        set_timer(self, td_time_remaining(self->deadline));
    } else if (!self->in_grace && !self->packed) {
        /* Counted from now, since an answer may have waited while the loop did not run. */
        self->in_grace = true;
        set_timer(self, GRACE);
    } else {
        td_error err;
        td_error_set(&err, TD_TIMEOUT, "%s: timed out %s", self->link->options.name,
                     !self->packed                ? "waiting for the answer"
                     : self->link->state == READY ? "behind other requests"
                                                  : "connecting");
        settle(self, &err);
    }
}

/* ---- Payloads */

static td_status relay_span(td_payload *outer, uint64_t offset, void **data, size_t *size,
                            td_error *err)
{
    relay *self = TD_CONTAINER(outer, relay, outer);
    td_status status = self->inner->span(self->inner, offset, data, size, err);
    self->faulted = status != TD_OK;
    return status;
}

static td_status relay_filled(td_payload *outer, size_t size, td_error *err)
{
    relay *self = TD_CONTAINER(outer, relay, outer);
    td_status status = self->inner->filled ? self->inner->filled(self->inner, size, err) : TD_OK;
    self->faulted = status != TD_OK;
    return status;
}

static void relay_done(td_payload *outer, const td_error *failure)
{
    relay *self = TD_CONTAINER(outer, relay, outer);
    flight *owner = self->flight;
    td_payload *inner = TD_TAKE(self->inner);
    if (!inner)
        return;
    bool is_reply = self == &owner->reply;
    /* When the worker or the connection ends an upload, the response or the loss says why. */
    if (failure && self->faulted) {
        fail_later(owner, failure);
    } else if (failure && is_reply) {
        td_error err = *failure;
        fail_later_with_name(owner, &err);
    }
    owner->pins++;
    inner->done(inner, failure);
    if (is_reply && !failure)
        settle(owner, owner->failure);
    unpin(owner);
}

static void relay_init(relay *self, flight *owner, td_payload *inner, uint64_t size)
{
    *self = (relay){{size, relay_span, relay_filled, relay_done}, inner, owner};
}

/* ---- Sending */

static void transmit(flight *self, Td__Envelope *envelope)
{
    td_link *link = self->link;
    td_error err;
    envelope->timeout = td_time_remaining(self->deadline);
    self->unanswered = true;
    link->unanswered++;
    self->pins++;
    td_payload *payload = self->request.inner ? &self->request.outer : NULL;
    if (td_channel_send(link->channel, envelope, payload, &err) != TD_OK) {
        mark_answered(self);
        fail_later_with_name(self, &err);
    }
    unpin(self);
}

static void refuse_when_full(flight *self)
{
    td_error err;
    td_error_set(&err, TD_LIMIT, "the connection is at its limit of %u requests in flight",
                 self->link->max_requests);
    fail_later_with_name(self, &err);
}

/* A request that nobody waits for cannot be part of a cycle, and its loss would go unseen. */
static bool may_wait_for_room(const flight *self)
{
    return self->link->options.queue_when_full || !self->exchange;
}

static void send_queued(td_link *link)
{
    while (link->queue && link->state == READY && link->unanswered < link->max_requests) {
        flight *self = link->queue;
        TD_AUTO_FREE uint8_t *packed = dequeue(self);
        td_message *message;
        td_error err;
        if (td_message_decode(packed, self->packed_size, &message, &err) != TD_OK) {
            fail_later_with_name(self, &err);
            continue;
        }
        transmit(self, message->envelope);
        td_message_free(message);
    }
}

static void enqueue(flight *self, const Td__Envelope *envelope)
{
    self->packed_size = td__envelope__get_packed_size(envelope);
    self->packed = td_allocate(self->packed_size, 1);
    td__envelope__pack(envelope, self->packed);
    DL_APPEND(self->link->queue, self);
}

/* A worker that restarted while this side was idle must not cost a request. */
static void check_after_pause(td_link *link)
{
    int64_t now = td_now();
    if (link->state == READY && now - link->last_send > PAUSE && td_channel_hung_up(link->channel))
        link->state = STALE;
    link->last_send = now;
}

void td_link_send(td_link *link, Td__Envelope *envelope, td_payload *payload, int64_t deadline,
                  td_exchange *exchange)
{
    flight *self = TD_NEW(flight);
    self->link = link;
    self->id = envelope->id = ++link->last_id;
    self->deadline = deadline;
    self->exchange = exchange;
    if (exchange)
        exchange->flight = self;
    if (payload)
        relay_init(&self->request, self, payload, payload->size);
    HASH_ADD(hh, link->flights, id, sizeof self->id, self);
    event_assign(&self->timer, link->options.base, -1, 0, on_timer, self);
    if (deadline != TD_NO_DEADLINE)
        set_timer(self, td_time_remaining(deadline));

    check_after_pause(link);
    if (link->state == DOWN && !link->freeing)
        dial(link);
    if (link->channel)
        td_channel_watch(link->channel, true);
    bool full = link->state == READY && link->unanswered >= link->max_requests;
    if (full && !may_wait_for_room(self))
        refuse_when_full(self);
    else if (full || link->state != READY || link->queue)
        enqueue(self, envelope);
    else
        transmit(self, envelope);
}

void td_link_flush(td_link *link)
{
    if (link->channel)
        td_channel_flush(link->channel);
}

void td_link_cancel(td_link *link, td_exchange *exchange)
{
    flight *self = exchange->flight;
    if (!self)
        return;
    td_error err;
    td_error_set(&err, TD_FAILED, "cancelled");
    if (self->unanswered)
        send_cancel(self);
    else
        fail_later_with_name(self, &err);
}

void td_link_forget(td_link *link, td_exchange *exchange)
{
    flight *self = TD_TAKE(exchange->flight);
    if (!self)
        return;
    self->exchange = NULL;
    td_error err;
    td_error_set(&err, TD_FAILED, "cancelled");
    settle(self, &err);
}

/* ---- Receiving */

/* Takes the message. */
static void on_response(flight *self, td_message *message)
{
    td_error err;
    td_payload *payload = NULL;
    td_status status = TD_OK;
    mark_answered(self);
    self->response = message;
    self->pins++;
    if (message->envelope->body_case == TD__ENVELOPE__BODY_ERROR)
        status = td_error_from_wire(message->envelope->error, &err);
    else if (!self->failure && self->exchange && self->exchange->begin &&
             message->envelope->n_tensors > 0)
        status = self->exchange->begin(self->exchange, message, &payload, &err);

    if (payload)
        relay_init(&self->reply, self, payload, message->payload_size);
    if (payload && status == TD_OK && self->exchange)
        td_channel_receive(self->link->channel, &self->reply.outer);
    else
        settle(self, self->failure ? self->failure : status == TD_OK ? NULL : &err);
    unpin(self);
}

/* Fails the flights up to `last_id`. Their callbacks may start and forget others. */
static void fail_flights(td_link *link, uint64_t last_id, const td_error *failure)
{
    flight *self = link->flights;
    while (self && self->id <= last_id) {
        self->pins++;
        mark_answered(self);
        settle(self, self->failure ? self->failure : failure);
        flight *following = self->hh.next;
        unpin(self);
        self = following;
    }
}

static void on_closed(void *owner, const td_error *reason, bool orderly)
{
    td_link *link = owner;
    bool had_hello = link->state != CONNECTING;
    /* Requests that never left get another try if the loss says nothing about the worker now. */
    bool retry = link->state == STALE || (!had_hello && reason->status == TD_UNREACHABLE &&
                                          td_channel_was_neglected(link->channel));
    uint64_t last_id = retry && link->queue ? link->queue->id - 1 : link->last_id;
    td_error failure;
    td_error_set(&failure, reason->status == TD_INVALID ? TD_UNREACHABLE : reason->status, "%s: %s",
                 link->options.name, reason->message);
    td_channel_free(TD_TAKE(link->channel));
    link->state = DOWN;
    fail_flights(link, last_id, &failure);
    if (had_hello && link->options.lost)
        link->options.lost(link->options.owner, link, &failure);
    if (link->queue && link->state == DOWN)
        dial(link);
}

static void on_hello(td_link *link, const Td__Hello *hello)
{
    if (hello->protocol != TD_PROTOCOL) {
        td_error err;
        td_error_set(&err, TD_UNSUPPORTED, "the worker speaks protocol %u, and this program %d",
                     hello->protocol, TD_PROTOCOL);
        on_closed(link, &err, false);
        return;
    }
    link->state = READY;
    link->max_requests = hello->max_requests ? hello->max_requests : UINT32_MAX;
    send_queued(link);
    flight *self;
    flight *following;
    DL_FOREACH_SAFE(link->queue, self, following) {
        if (!may_wait_for_room(self))
            refuse_when_full(self);
    }
}

static void on_received(void *owner, td_message *message)
{
    td_link *link = owner;
    const Td__Envelope *envelope = message->envelope;
    flight *self = NULL;
    HASH_FIND(hh, link->flights, &envelope->reply_to, sizeof envelope->reply_to, self);
    if (link->state == CONNECTING && envelope->body_case == TD__ENVELOPE__BODY_HELLO) {
        on_hello(link, envelope->hello);
    } else if (self && self->unanswered && !envelope->partial) {
        on_response(self, TD_TAKE(message));
        send_queued(link);
    } else if (self && self->unanswered && self->exchange && self->exchange->progress) {
        self->exchange->progress(self->exchange, message);
    }
    td_message_free(message);
}

static void dial(td_link *link)
{
    static const td_channel_handlers handlers = {.received = on_received, .closed = on_closed};
    td_channel_options options = {
        .base = link->options.base,
        .tls = link->options.tls,
        .handlers = &handlers,
        .owner = link,
        .handshake_timeout = link->options.silence_timeout,
        .silence_timeout = link->options.silence_timeout,
    };
    link->state = CONNECTING;
    link->channel = td_channel_dial(&options, link->options.address, link->options.name);
    td_channel_watch(link->channel, true);
}

td_link *td_link_new(const td_link_options *options)
{
    td_link *link = TD_NEW(td_link);
    link->options = *options;
    link->options.name = td_strdup(options->name);
    link->options.address = td_strdup(options->address);
    return link;
}

void td_link_free(td_link *link)
{
    if (!link)
        return;
    link->freeing = true;
    link->state = DOWN;
    td_channel_free(link->channel);
    link->channel = NULL;
    td_error failure;
    td_error_set(&failure, TD_UNREACHABLE, "%s: the connection was closed", link->options.name);
    fail_flights(link, UINT64_MAX, &failure);
    free((char *)link->options.name);
    free((char *)link->options.address);
    free(link);
}

const char *td_link_name(const td_link *link)
{
    return link->options.name;
}
