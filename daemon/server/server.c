#include "daemon/server/server.h"

#include <errno.h>
#include <event2/listener.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "daemon/dist/timer.h"
#include "daemon/server/connection.h"

#define ACCEPT_PAUSE (TD_SECOND / 4)

static void on_accepted(struct evconnlistener *listener, evutil_socket_t fd,
                        struct sockaddr *address, int length, void *self)
{
    td_server *server = self;
    /* Whoever opens sockets and says nothing cannot keep others out. */
    if (server->shaking_count >= TD_MAX(server->config->max_connections, 256))
        td_connection_close(server->shaking, NULL);
    td_connection_accept(server, fd);
}

static void resume_accepting(evutil_socket_t fd, short events, void *self)
{
    td_server *server = self;
    event_free(TD_TAKE(server->pause));
    evconnlistener_enable(server->listener);
}

/* Out of file descriptors, most likely. The socket stays readable, so trying again would spin. */
static void on_accept_failed(struct evconnlistener *listener, void *self)
{
    td_server *server = self;
    td_log_write(server->log, TD_LOG_WARNING, "cannot accept a connection: %s", strerror(errno));
    evconnlistener_disable(listener);
    server->pause = td_timer_start(server->worker->base, ACCEPT_PAUSE, resume_accepting, server);
}

td_status td_server_new(td_worker *worker, const td_config *config, const td_log *log, int fd,
                        td_server **server, td_error *err)
{
    int listens = 0;
    socklen_t size = sizeof listens;
    if (getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &size) != 0 || !listens ||
        evutil_make_socket_nonblocking(fd) != 0 || evutil_make_socket_closeonexec(fd) != 0)
        return td_fail(err, TD_INVALID, "file descriptor %d is not a listening socket", fd);

    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    td_server *made = TD_NEW(td_server);
    *made = (td_server){worker, config, log, now.tv_sec * TD_SECOND + now.tv_nsec / 1000};
    made->listener = evconnlistener_new(worker->base, on_accepted, made,
                                        LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!made->listener) {
        free(made);
        return td_fail(err, TD_FAILED, "cannot listen: %s", strerror(errno));
    }
    evconnlistener_set_error_cb(made->listener, on_accept_failed);
    *server = made;
    return TD_OK;
}

void td_server_free(td_server *server)
{
    td_error reason;
    td_error_set(&reason, TD_UNREACHABLE, "the worker is stopping");
    evconnlistener_free(server->listener);
    if (server->pause)
        event_free(server->pause);
    while (server->shaking)
        td_connection_close(server->shaking, NULL);
    while (server->open)
        td_connection_close(server->open, &reason);
    free(server);
}
