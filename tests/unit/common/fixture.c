#include "tests/unit/common/fixture.h"

#include <arpa/inet.h>
#include <ftw.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "common/net/certificate.h"
#include "common/net/channel_parts.h"

static void enter_folder(void)
{
    const char *parent = getenv("TMPDIR");
    TD_AUTO_FREE char *folder = td_format("%s/tensord-test-XXXXXX", parent ? parent : "/tmp");
    ck_assert_ptr_nonnull(mkdtemp(folder));
    ck_assert_int_eq(chdir(folder), 0);
    td_error err;
    ASSERT_OK(td_certificate_create_ca("ca.pem", "ca.key", &err));
    /* As in a program that uses the library. */
    signal(SIGPIPE, SIG_DFL);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    return remove(path);
}

static void remove_folder(void)
{
    TD_AUTO_FREE char *folder = getcwd(NULL, 0);
    ck_assert(folder && strstr(folder, "/tensord-test-"));
    ck_assert_int_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

TCase *case_in_folder(Suite *suite)
{
    TCase *tests = tcase_create("all");
    tcase_add_checked_fixture(tests, enter_folder, remove_folder);
    suite_add_tcase(suite, tests);
    return tests;
}

void write_file(const char *path, const void *content, size_t size)
{
    FILE *file = fopen(path, "wb");
    ck_assert_ptr_nonnull(file);
    ck_assert_uint_eq(fwrite(content, 1, size, file), size);
    ck_assert_int_eq(fclose(file), 0);
}

void issue(const char *name, td_role role)
{
    td_identity identity = {.role = role};
    snprintf(identity.name, sizeof identity.name, "%s", name);
    TD_AUTO_FREE char *certificate = td_format("%s.pem", name);
    TD_AUTO_FREE char *key = td_format("%s.key", name);
    td_error err;
    ASSERT_OK(td_certificate_issue("ca.pem", "ca.key", &identity, certificate, key, &err));
}

td_tls *load_tls(const char *name)
{
    TD_AUTO_FREE char *certificate = td_format("%s.pem", name);
    TD_AUTO_FREE char *key = td_format("%s.key", name);
    td_tls *tls = NULL;
    td_error err;
    ASSERT_OK(td_tls_new("ca.pem", certificate, key, &tls, &err));
    return tls;
}

/* ---- Payloads */

static uint8_t pattern(size_t i)
{
    return (uint8_t)(i ^ (i >> 8) ^ (i >> 16));
}

static td_status bytes_span(td_payload *payload, uint64_t offset, void **data, size_t *size,
                            td_error *err)
{
    bytes *self = TD_CONTAINER(payload, bytes, payload);
    if (self->done || *size == 0 || offset + *size > payload->size)
        ck_abort_msg("a span is late, empty or out of range");
    if (self->fail_at && offset >= self->fail_at)
        return td_fail(err, TD_LIMIT, "the disk is full");
    if (self->piece)
        *size = TD_MIN(*size, self->piece);
    *data = self->memory + offset;
    return TD_OK;
}

static td_status bytes_filled(td_payload *payload, size_t size, td_error *err)
{
    TD_CONTAINER(payload, bytes, payload)->filled += size;
    return TD_OK;
}

static void bytes_done(td_payload *payload, const td_error *failure)
{
    bytes *self = TD_CONTAINER(payload, bytes, payload);
    self->done++;
    if (failure)
        self->failure = *failure;
}

bytes *bytes_to_receive(size_t size)
{
    bytes *self = TD_NEW(bytes);
    self->payload = (td_payload){size, bytes_span, bytes_filled, bytes_done};
    self->memory = td_allocate(size, 1);
    return self;
}

bytes *bytes_to_send(size_t size)
{
    bytes *self = bytes_to_receive(size);
    for (size_t i = 0; i < size; i++)
        self->memory[i] = pattern(i);
    return self;
}

bool bytes_arrived(const bytes *self)
{
    bool good = self->done == 1 && !self->failure.status && self->filled == self->payload.size;
    for (size_t i = 0; good && i < self->payload.size; i++)
        good = self->memory[i] == pattern(i);
    return good;
}

void bytes_free(bytes *self)
{
    if (!self)
        return;
    if (self->done != 1)
        ck_abort_msg("a payload was done %d times", self->done);
    free(self->memory);
    free(self);
}

Td__Envelope *letter_init(letter *self, uint64_t id, size_t size)
{
    *self = (letter){
        TD__ENVELOPE__INIT, TD__EMPTY__INIT, TD__TENSOR__INIT, {&self->tensor}, (int64_t)size};
    self->tensor.dtype = TD__DTYPE__UINT8;
    self->tensor.n_shape = 1;
    self->tensor.shape = &self->size;
    self->envelope.id = id;
    self->envelope.n_tensors = size > 0;
    self->envelope.tensors = self->tensors;
    self->envelope.body_case = TD__ENVELOPE__BODY_STATUS;
    self->envelope.status = &self->empty;
    return &self->envelope;
}

/* ---- Ends */

static void on_opened(void *owner)
{
    ((end *)owner)->opened = true;
}

static void on_received(void *owner, td_frame *frame)
{
    end *self = owner;
    if (self->count == MAX_MESSAGES)
        ck_abort_msg("too many messages");
    self->messages[self->count] = frame;
    if (frame->envelope->n_tensors > 0 && !self->discards) {
        self->payloads[self->count] = bytes_to_receive(frame->payload_size);
        td_channel_receive(self->channel, &self->payloads[self->count]->payload);
    }
    self->count++;
    if (self->frees_at_message)
        td_channel_free(TD_TAKE(self->channel));
}

static void on_closed(void *owner, const td_error *reason, bool orderly)
{
    end *self = owner;
    ck_assert(!self->closed);
    self->closed = true;
    self->orderly = orderly;
    self->reason = *reason;
    td_channel_free(TD_TAKE(self->channel));
}

static td_channel_options options_for(world *self, end *owner, td_tls *tls)
{
    static const td_channel_handlers handlers = {on_opened, on_received, on_closed};
    return (td_channel_options){self->base,           tls, &handlers, owner, 60 * TD_SECOND,
                                self->silence_timeout};
}

void end_reset(end *self)
{
    td_channel_free(self->channel);
    for (size_t i = 0; i < self->count; i++) {
        td_frame_free(self->messages[i]);
        bytes_free(self->payloads[i]);
    }
    memset(self, 0, sizeof *self);
}

static void on_connection(evutil_socket_t listener, short what, void *argument)
{
    world *self = argument;
    bool discards = self->worker.discards;
    end_reset(&self->worker);
    self->worker.discards = discards;
    self->connections++;
    td_channel_options options = options_for(self, &self->worker, self->worker_tls);
    self->worker.channel = td_channel_accept(&options, accept(listener, NULL, NULL));
    if (!self->hello_protocol)
        return;
    Td__Hello hello = TD__HELLO__INIT;
    hello.protocol = self->hello_protocol;
    hello.max_requests = self->max_requests;
    Td__Envelope envelope = TD__ENVELOPE__INIT;
    envelope.body_case = TD__ENVELOPE__BODY_HELLO;
    envelope.hello = &hello;
    td_error err;
    ASSERT_OK(td_channel_send(self->worker.channel, &envelope, NULL, &err));
}

world *world_new(void)
{
    world *self = TD_NEW(world);
    issue("w0", TD_ROLE_WORKER);
    issue("alice", TD_ROLE_CLIENT);
    self->worker_tls = load_tls("w0");
    self->caller_tls = load_tls("alice");
    self->silence_timeout = 60 * TD_SECOND;
    self->base = event_base_new();
    td_error err;
    ASSERT_OK(td_address_listen("127.0.0.1:0", &self->listener, &err));
    ASSERT_OK(td_address_of(self->listener, self->address, &err));
    self->accepting =
        event_new(self->base, self->listener, EV_READ | EV_PERSIST, on_connection, self);
    event_add(self->accepting, NULL);
    return self;
}

void world_free(world *self)
{
    end_reset(&self->caller);
    end_reset(&self->worker);
    event_free(self->accepting);
    close(self->listener);
    event_base_free(self->base);
    td_tls_free(self->worker_tls);
    td_tls_free(self->caller_tls);
    free(self);
}

void world_dial(world *self, const char *name)
{
    td_channel_options options = options_for(self, &self->caller, self->caller_tls);
    self->caller.channel = td_channel_dial(&options, self->address, name);
}

void world_connect(world *self)
{
    world_dial(self, "w0");
    RUN_UNTIL(self, self->caller.opened && self->worker.opened);
}

void send_letter(end *from, uint64_t id, bytes *payload)
{
    letter out;
    td_error err;
    if (td_channel_send(from->channel, letter_init(&out, id, payload ? payload->payload.size : 0),
                        payload ? &payload->payload : NULL, &err) != TD_OK)
        ck_abort_msg("%s", err.message);
}

void send_raw(end *from, const void *raw, size_t size)
{
    td_buffer_append(&from->channel->out.frames, raw, size);
    td_channel_wake(from->channel);
}

void send_frame(end *from, const Td__Envelope *envelope, uint32_t size)
{
    size_t packed_size = td__envelope__get_packed_size(envelope);
    uint32_t lengths[] = {htonl((uint32_t)packed_size), htonl(size)};
    TD_AUTO_FREE uint8_t *rest = td_allocate(packed_size + size, 1);
    td__envelope__pack(envelope, rest);
    send_raw(from, lengths, sizeof lengths);
    send_raw(from, rest, packed_size + size);
}

void freeze(end *self)
{
    td_channel_flush(self->channel);
    event_del(&self->channel->readable);
    event_del(&self->channel->heartbeat.timer);
}

static void on_alarm(evutil_socket_t fd, short what, void *argument)
{
}

void turn(world *self, int64_t deadline)
{
    struct event alarm;
    struct timeval delay = td_timeval(td_time_remaining(deadline));
    event_assign(&alarm, self->base, -1, 0, on_alarm, NULL);
    event_add(&alarm, &delay);
    event_base_loop(self->base, EVLOOP_ONCE);
    event_del(&alarm);
}

void run_for(world *self, int64_t duration)
{
    for (int64_t deadline = td_now() + duration; td_now() < deadline;)
        turn(self, deadline);
}
