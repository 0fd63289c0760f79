#include "daemon/server/monitoring/http.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/http.h>
#include <event2/listener.h>

#include "common/clock.h"
#include "common/memory.h"
#include "common/net/address.h"

#define MAX_CONNECTION_TIME (10 * TD_SECOND)

enum {
    MAX_CONNECTIONS = 64,
    MAX_HEADER_BYTES = 8 << 10,
    MAX_INPUT_BYTES = 4 * MAX_HEADER_BYTES,
};

/* libevent 2.1 neither counts its connections nor says when one ends, and its timeout starts anew
 * with each byte. So a seat holds on to each one's stream, through which it can be ended. */
typedef struct seat {
    struct bufferevent *stream; /* NULL if it is free */
    int64_t taken;
} seat;

struct td_http {
    struct evhttp *server;
    struct evconnlistener *listener;
    td_http_page page;
    void *owner;
    seat seats[MAX_CONNECTIONS];
};

static bool has_ended(struct bufferevent *stream)
{
    bufferevent_event_cb on_event = NULL;
    bufferevent_getcb(stream, NULL, NULL, &on_event, NULL);
    return !on_event;
}

static void hang_up(struct bufferevent *stream, int options)
{
    bufferevent_trigger_event(stream, BEV_EVENT_READING | BEV_EVENT_TIMEOUT, options);
}

static void vacate(seat *s)
{
    if (!s->stream)
        return;
    if (!has_ended(s->stream))
        hang_up(s->stream, 0);
    bufferevent_decref(TD_TAKE(s->stream));
}

/* evhttp's own limits leave out a chunk's first line, and what comes after the request. */
static void on_input(struct evbuffer *input, const struct evbuffer_cb_info *change, void *stream)
{
    if (change->n_added && evbuffer_get_length(input) > MAX_INPUT_BYTES) {
        bufferevent_disable(stream, EV_READ);
        hang_up(stream, BEV_TRIG_DEFER_CALLBACKS);
    }
}

/* The oldest makes room, so whoever opens sockets and says nothing cannot keep a scraper out. */
static seat *find_seat(td_http *http)
{
    seat *oldest = http->seats;
    for (seat *s = http->seats; s < http->seats + MAX_CONNECTIONS; s++) {
        if (!s->stream || has_ended(s->stream))
            return s;
        if (s->taken < oldest->taken)
            oldest = s;
    }
    return oldest;
}

static struct bufferevent *on_accepted(struct event_base *base, void *self)
{
    seat *s = find_seat(self);
    vacate(s);
    /* The socket must last as long as the stream, whose events are registered under its number. */
    *s = (seat){bufferevent_socket_new(base, -1, BEV_OPT_CLOSE_ON_FREE), td_now()};
    if (!s->stream || !evbuffer_add_cb(bufferevent_get_input(s->stream), on_input, s->stream))
        abort();
    bufferevent_incref(s->stream);
    return s->stream;
}

/* Out of file descriptors, most likely. The next sweep tries again. */
static void on_accept_failed(struct evconnlistener *listener, void *server)
{
    evconnlistener_disable(listener);
}

static void on_request(struct evhttp_request *request, void *self)
{
    td_http *http = self;
    const char *path = evhttp_uri_get_path(evhttp_request_get_evhttp_uri(request));
    const char *type = "text/plain; charset=utf-8";
    TD_AUTO_FREE char *text = NULL;
    size_t size = 0;
    FILE *out = td_text_stream(&text, &size);
    int status = http->page(http->owner, path ? path : "", out, &type);
    fclose(out);

    struct evkeyvalq *headers = evhttp_request_get_output_headers(request);
    evhttp_add_header(headers, "Content-Type", type);
    evhttp_add_header(headers, "Connection", "close");
    if (evhttp_request_get_command(request) != EVHTTP_REQ_HEAD)
        evbuffer_add(evhttp_request_get_output_buffer(request), text, size);
    evhttp_send_reply(request, status, NULL, NULL);
}

td_status td_http_new(struct event_base *base, int fd, td_http_page page, void *owner,
                      td_http **http, td_error *err)
{
    TD_TRY(td_address_adopt(fd, err));
    td_http *made = TD_NEW(td_http);
    made->page = page;
    made->owner = owner;
    made->server = evhttp_new(base);
    made->listener =
        evconnlistener_new(base, NULL, NULL, LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!made->server || !made->listener || !evhttp_bind_listener(made->server, made->listener))
        abort();
    evconnlistener_set_error_cb(made->listener, on_accept_failed);
    evhttp_set_allowed_methods(made->server, EVHTTP_REQ_GET | EVHTTP_REQ_HEAD);
    evhttp_set_max_headers_size(made->server, MAX_HEADER_BYTES);
    evhttp_set_max_body_size(made->server, 0);
    evhttp_set_bevcb(made->server, on_accepted, made);
    evhttp_set_gencb(made->server, on_request, made);
    *http = made;
    return TD_OK;
}

void td_http_sweep(td_http *http)
{
    int64_t now = td_now();
    for (seat *s = http->seats; s < http->seats + MAX_CONNECTIONS; s++) {
        if (s->stream && (has_ended(s->stream) || now - s->taken >= MAX_CONNECTION_TIME))
            vacate(s);
    }
    evconnlistener_enable(http->listener);
}

void td_http_free(td_http *http)
{
    for (seat *s = http->seats; s < http->seats + MAX_CONNECTIONS; s++)
        vacate(s);
    evhttp_free(http->server);
    free(http);
}
