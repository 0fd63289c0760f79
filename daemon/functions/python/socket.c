#include "daemon/functions/python/socket.h"

#include <errno.h>
#include <event2/event.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/text.h"

enum {
    VALUE = 0,
    PRINTED = 9,
    WOKEN = 10,
    MAX_HEADER = 16 << 20,
    MAX_TEXT = 64 << 10,
    BURST = 1 << 20, /* the bytes that one direction may move before the loop goes on */
    DISCARDED_BYTES = 16 << 10,
};

typedef struct prefix {
    uint32_t type;
    uint32_t header;
    uint64_t payload;
} prefix;

/* A frame on its way: first `bytes`, and then the elements of each tensor. */
typedef struct frame {
    td_buffer bytes;
    td_value value;
    td_tensor_list tensors;
    size_t tensor;
    uint64_t offset; /* within that tensor */
} frame;

struct td_python_socket {
    td_runtime *runtime;
    const td_python_socket_events *events;
    void *owner;
    int fd;
    struct event *readable, *writable;
    bool asked;
    frame outgoing, incoming;
    prefix arriving;
    bool in_payload;
    td_error *refusal; /* why the payload that is arriving is thrown away */
};

static void frame_clear(frame *f)
{
    td_buffer_clear(&f->bytes);
    td_value_clear(&f->value);
    td_tensor_list_clear(&f->tensors);
    *f = (frame){0};
}

static uint8_t *next_elements(const frame *f, size_t *size)
{
    const td_tensor *tensor = f->tensors.items[f->tensor];
    *size = TD_MIN(td_tensor_bytes(tensor) - f->offset, BURST);
    return (uint8_t *)tensor->data + f->offset;
}

static void pass_elements(frame *f, size_t size)
{
    f->offset += size;
    if (f->offset == td_tensor_bytes(f->tensors.items[f->tensor])) {
        f->tensor++;
        f->offset = 0;
    }
}

static bool is_sending(const td_python_socket *sock)
{
    const frame *f = &sock->outgoing;
    return td_buffer_size(&f->bytes) || f->tensor < f->tensors.count;
}

static bool must_wait(void)
{
    return errno == EAGAIN || errno == EINTR;
}

/* A failure to send shows on the reading side, as the end of the socket. */
static void on_writable(evutil_socket_t fd, short events, void *self)
{
    td_python_socket *sock = self;
    frame *f = &sock->outgoing;
    for (size_t moved = 0; is_sending(sock);) {
        size_t size = td_buffer_size(&f->bytes);
        bool in_header = size > 0;
        const uint8_t *data = in_header ? td_buffer_data(&f->bytes) : next_elements(f, &size);
        ssize_t sent = moved < BURST ? send(fd, data, size, MSG_NOSIGNAL | MSG_DONTWAIT) : 0;
        if (sent < 0 && !must_wait())
            break;
        if (sent <= 0) {
            event_add(sock->writable, NULL);
            return;
        }
        moved += (size_t)sent;
        if (in_header)
            td_buffer_consume(&f->bytes, (size_t)sent);
        else
            pass_elements(f, (size_t)sent);
    }
    frame_clear(f);
}

void td_python_socket_ask(td_python_socket *sock, td_value question)
{
    frame *f = &sock->outgoing;
    prefix head = {VALUE};
    f->value = question;
    td_buffer_append(&f->bytes, &head, sizeof head);
    td_python_encode(&f->value, &f->bytes, &f->tensors);
    head.header = (uint32_t)(td_buffer_size(&f->bytes) - sizeof head);
    head.payload = f->tensors.bytes;
    memcpy(td_buffer_data(&f->bytes), &head, sizeof head);
    sock->asked = true;
    on_writable(sock->fd, EV_WRITE, sock);
}

/* ---- Receiving */

static size_t header_missing(const td_python_socket *sock)
{
    return sizeof(prefix) + sock->arriving.header - td_buffer_size(&sock->incoming.bytes);
}

static bool is_whole(const td_python_socket *sock)
{
    return sock->in_payload && sock->arriving.payload == 0;
}

static td_status read_prefix(td_python_socket *sock, td_error *err)
{
    prefix *head = &sock->arriving;
    memcpy(head, td_buffer_data(&sock->incoming.bytes), sizeof *head);
    bool fits = head->type == VALUE ? head->header <= MAX_HEADER
                                    : head->header <= MAX_TEXT && head->payload == 0;
    bool is_due = head->type == WOKEN || (sock->asked && !is_sending(sock));
    if (!is_due || head->type > WOKEN || !fits)
        return td_python_protocol_error(err);
    return TD_OK;
}

/* A value that the worker has no room for fails its call, and the process lives on. */
static td_status read_header(td_python_socket *sock, td_error *err)
{
    frame *f = &sock->incoming;
    const uint8_t *header = td_buffer_data(&f->bytes) + sizeof(prefix);
    size_t size = sock->arriving.header;
    sock->in_payload = true;
    if (sock->arriving.type != VALUE) {
        bool is_text = td_text_is_utf8(header, size);
        td_buffer_append(&f->bytes, "", 1);
        return is_text ? TD_OK : td_python_protocol_error(err);
    }
    td_status status = td_python_decode(sock->runtime, header, size, &f->value, &f->tensors, err);
    if (status == TD_OK)
        return f->tensors.bytes == sock->arriving.payload ? TD_OK : td_python_protocol_error(err);
    if (status == TD_FAILED)
        return status;
    frame_clear(f);
    sock->refusal = TD_NEW(td_error);
    *sock->refusal = *err;
    return TD_OK;
}

static td_status received(td_python_socket *sock, uint8_t *data, size_t size, td_error *err)
{
    frame *f = &sock->incoming;
    if (!sock->in_payload) {
        f->bytes.end += size;
        if (td_buffer_size(&f->bytes) == sizeof(prefix))
            TD_TRY(read_prefix(sock, err));
        return header_missing(sock) ? TD_OK : read_header(sock, err);
    }
    sock->arriving.payload -= size;
    if (sock->refusal)
        return TD_OK;
    /* Kernels rely on a bool being 0 or 1. */
    if (f->tensors.items[f->tensor]->dtype == TD_BOOL) {
        for (size_t i = 0; i < size; i++)
            data[i] = data[i] != 0;
    }
    pass_elements(f, size);
    return TD_OK;
}

static void deliver(td_python_socket *sock)
{
    TD_CLEANUP(frame_clear) frame f = sock->incoming;
    TD_AUTO_FREE td_error *refusal = TD_TAKE(sock->refusal);
    uint32_t type = sock->arriving.type;
    sock->incoming = (frame){0};
    sock->arriving = (prefix){0};
    sock->in_payload = false;
    if (type < PRINTED)
        sock->asked = false;
    if (type == VALUE) {
        sock->events->answered(sock->owner, refusal ? NULL : &f.value, refusal);
        return;
    }
    const char *text = (const char *)td_buffer_data(&f.bytes) + sizeof(prefix);
    if (type == PRINTED) {
        sock->events->printed(sock->owner, text);
        return;
    }
    if (type == WOKEN) {
        sock->events->woken(sock->owner, strtoull(text, NULL, 10));
        return;
    }
    td_error failure;
    td_error_set(&failure, (td_status)type, "%s", text);
    sock->events->answered(sock->owner, NULL, &failure);
}

static uint8_t *next_room(td_python_socket *sock, size_t *size)
{
    if (sock->in_payload && !sock->refusal)
        return next_elements(&sock->incoming, size);
    *size =
        sock->in_payload ? TD_MIN(sock->arriving.payload, DISCARDED_BYTES) : header_missing(sock);
    return td_buffer_room(&sock->incoming.bytes, *size);
}

static void on_readable(evutil_socket_t fd, short events, void *self)
{
    td_python_socket *sock = self;
    for (size_t moved = 0; !is_whole(sock);) {
        if (moved >= BURST)
            return;
        size_t size = 0;
        uint8_t *data = next_room(sock, &size);
        ssize_t got = recv(fd, data, size, MSG_DONTWAIT);
        if (got < 0 && must_wait())
            return;
        td_error err;
        if (got <= 0 || received(sock, data, (size_t)got, &err) != TD_OK) {
            sock->events->broken(sock->owner, got <= 0 ? NULL : &err);
            return;
        }
        moved += (size_t)got;
    }
    deliver(sock);
}

void td_python_socket_pause(td_python_socket *sock, bool paused)
{
    if ((paused ? event_del(sock->readable) : event_add(sock->readable, NULL)) != 0)
        abort();
}

td_python_socket *td_python_socket_new(td_store *store, int fd,
                                       const td_python_socket_events *events, void *owner)
{
    td_python_socket *sock = TD_NEW(td_python_socket);
    *sock = (td_python_socket){store->runtime, events, owner, fd};
    sock->readable = event_new(store->base, fd, EV_READ | EV_PERSIST, on_readable, sock);
    sock->writable = event_new(store->base, fd, EV_WRITE, on_writable, sock);
    if (!sock->readable || !sock->writable)
        abort();
    td_python_socket_pause(sock, false);
    return sock;
}

void td_python_socket_free(td_python_socket *sock)
{
    if (!sock)
        return;
    event_free(sock->readable);
    event_free(sock->writable);
    close(sock->fd);
    frame_clear(&sock->outgoing);
    frame_clear(&sock->incoming);
    free(sock->refusal);
    free(sock);
}
