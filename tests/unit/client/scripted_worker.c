/* A worker that says what real ones cannot be made to: `scripted_worker CA CERTIFICATE KEY FD`.
 * A call's function picks the answer, and "echo" returns the arguments. */
#include <event2/event.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/net/channel.h"

enum {
    LIFETIME_SECONDS = 600,
    TOO_DEEP = 66,
};

typedef struct connection {
    td_channel *channel;
    int64_t drop_requests, dropped_handles;
} connection;

/* A call whose bytes arrive and then go back. */
typedef struct echo {
    td_payload payload;
    connection *from;
    td_frame *frame;
    bool answering;
    char bytes[];
} echo;

static void send_envelope(const connection *to, Td__Envelope *envelope, td_payload *payload)
{
    td_error err;
    if (td_channel_send(to->channel, envelope, payload, &err) != TD_OK)
        abort();
}

static void send_values(const connection *to, uint64_t id, bool partial, Td__Value *values,
                        size_t count)
{
    Td__Value *pointers[TOO_DEEP];
    for (size_t i = 0; i < count; i++)
        pointers[i] = &values[i];
    Td__Values body = TD__VALUES__INIT;
    body.n_values = count;
    body.values = pointers;
    Td__Envelope envelope = TD__ENVELOPE__INIT;
    envelope.reply_to = id;
    envelope.partial = partial;
    envelope.body_case = TD__ENVELOPE__BODY_VALUES;
    envelope.values = &body;
    send_envelope(to, &envelope, NULL);
}

static void send_done(const connection *to, uint64_t id)
{
    Td__Empty done = TD__EMPTY__INIT;
    Td__Envelope envelope = TD__ENVELOPE__INIT;
    envelope.reply_to = id;
    envelope.body_case = TD__ENVELOPE__BODY_DONE;
    envelope.done = &done;
    send_envelope(to, &envelope, NULL);
}

static td_status echo_span(td_payload *payload, uint64_t offset, void **data, size_t *size,
                           td_error *err)
{
    *data = TD_CONTAINER(payload, echo, payload)->bytes + offset;
    return TD_OK;
}

static void echo_done(td_payload *payload, const td_error *failure)
{
    echo *self = TD_CONTAINER(payload, echo, payload);
    if (failure || self->answering) {
        td_frame_free(self->frame);
        free(self);
        return;
    }
    self->answering = true;
    const Td__Envelope *request = self->frame->envelope;
    Td__Values body = TD__VALUES__INIT;
    body.n_values = request->call->n_arguments;
    body.values = request->call->arguments;
    Td__Envelope envelope = TD__ENVELOPE__INIT;
    envelope.reply_to = request->id;
    envelope.n_tensors = request->n_tensors;
    envelope.tensors = request->tensors;
    envelope.body_case = TD__ENVELOPE__BODY_VALUES;
    envelope.values = &body;
    send_envelope(self->from, &envelope, payload);
}

static void start_echo(connection *from, td_frame *frame)
{
    echo *self = td_allocate(1, sizeof *self + frame->payload_size);
    self->payload = (td_payload){frame->payload_size, .span = echo_span, .done = echo_done};
    self->from = from;
    self->frame = frame;
    if (frame->payload_size)
        td_channel_receive(from->channel, &self->payload);
    else
        echo_done(&self->payload, NULL);
}

#define VALUE(KIND, field, content)                                                  \
    ((Td__Value){PROTOBUF_C_MESSAGE_INIT(&td__value__descriptor), .key = (char *)"", \
                 .kind_case = TD__VALUE__KIND_##KIND, .field = (content)})

static void answer(const connection *to, uint64_t id, const char *function)
{
    Td__Value values[TOO_DEEP];
    size_t count = 0;
    if (strcmp(function, "print") == 0) {
        send_values(to, id, true, &VALUE(TEXT, text, (char *)"one\n"), 1);
        send_values(to, id, true, &VALUE(TEXT, text, (char *)"two\n"), 1);
    } else if (strcmp(function, "drops") == 0) {
        values[count++] = VALUE(INTEGER, integer, to->drop_requests);
        values[count++] = VALUE(INTEGER, integer, to->dropped_handles);
    } else if (strcmp(function, "short_list") == 0) {
        values[count++] = VALUE(LIST, list, UINT32_MAX);
    } else if (strcmp(function, "missing_tensor") == 0) {
        values[count++] = VALUE(TENSOR, tensor, 7);
    } else if (strcmp(function, "too_deep") == 0) {
        for (; count < TOO_DEEP; count++)
            values[count] = VALUE(LIST, list, count + 1 < TOO_DEEP);
    } else {
        send_done(to, id);
        return;
    }
    send_values(to, id, false, values, count);
}

static void on_received(void *owner, td_frame *frame)
{
    connection *from = owner;
    const Td__Envelope *envelope = frame->envelope;
    if (envelope->body_case == TD__ENVELOPE__BODY_CALL) {
        if (strcmp(envelope->call->function, "echo") == 0) {
            start_echo(from, frame);
            return;
        }
        answer(from, envelope->id, envelope->call->function);
    } else if (envelope->body_case == TD__ENVELOPE__BODY_DROP) {
        from->drop_requests++;
        from->dropped_handles += (int64_t)envelope->drop->n_handles;
        send_done(from, envelope->id);
    }
    td_frame_free(frame);
}

static void on_opened(void *owner)
{
    Td__Hello hello = TD__HELLO__INIT;
    hello.protocol = TD_PROTOCOL;
    Td__Envelope envelope = TD__ENVELOPE__INIT;
    envelope.body_case = TD__ENVELOPE__BODY_HELLO;
    envelope.hello = &hello;
    send_envelope(owner, &envelope, NULL);
}

static void on_closed(void *owner, const td_error *reason, bool orderly)
{
    connection *self = owner;
    td_channel_free(self->channel);
    free(self);
}

static void on_connection(evutil_socket_t listener, short events, void *shared)
{
    int fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK);
    if (fd < 0)
        return;
    connection *self = TD_NEW(connection);
    td_channel_options options = *(const td_channel_options *)shared;
    options.owner = self;
    self->channel = td_channel_accept(&options, fd);
}

int main(int argc, char **argv)
{
    static const td_channel_handlers handlers = {on_opened, on_received, on_closed};
    td_channel_options options = {.handlers = &handlers};
    td_error err = {.message = "usage: scripted_worker CA CERTIFICATE KEY FD"};
    if (argc != 5 || td_tls_new(argv[1], argv[2], argv[3], &options.tls, &err) != TD_OK) {
        fprintf(stderr, "%s\n", err.message);
        return EXIT_FAILURE;
    }
    alarm(LIFETIME_SECONDS);
    options.base = event_base_new();
    int listener = (int)strtol(argv[4], NULL, 10);
    event_add(event_new(options.base, listener, EV_READ | EV_PERSIST, on_connection, &options),
              NULL);
    return event_base_dispatch(options.base);
}
