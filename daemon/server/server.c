#include "daemon/server/server.h"

#include <errno.h>
#include <event2/listener.h>
#include <inttypes.h>
#include <string.h>
#include <sys/socket.h>

#include "common/net/address.h"
#include "common/net/link.h"
#include "daemon/server/drain.h"
#include "daemon/server/machine.h"
#include "daemon/server/serving.h"
#include "daemon/task/timer.h"

#define ACCEPT_PAUSE (TD_SECOND / 4)

enum {
    ACCEPTS_PER_TURN = 4,
    MIN_SHAKING = 256,
    OWN_FILES = 64, /* the loop's, the GPUs', those of checkpoints and of metrics */
    FILES_PER_PYTHON = 4,
};

static void resume_accepting(evutil_socket_t fd, short events, void *self);

static void pause_accepting(td_server *server, uint64_t duration)
{
    evconnlistener_disable(server->listener);
    if (server->pause)
        event_free(server->pause);
    server->pause = td_timer_start(server->store->base, duration, resume_accepting, server);
}

/* Whoever opens sockets and never finishes a handshake cannot keep others out: the oldest makes
 * room. It first gets a fair time, in which the newcomers wait in the kernel's queue, so that a
 * flood cannot push out a caller that is in earnest either. */
static bool make_room(td_server *server)
{
    if (server->shaking_count <= server->max_shaking)
        return true;
    uint64_t fair = TD_MIN(TD_MAX(server->max_shaking, 100), 1000) * (TD_SECOND / 1000);
    uint64_t age = (uint64_t)(td_now() - server->shaking->accepted);
    if (age >= fair)
        td_connection_close(server->shaking, NULL);
    else
        pause_accepting(server, TD_MIN(fair - age, TD_SECOND / 100));
    return age >= fair;
}

static void resume_accepting(evutil_socket_t fd, short events, void *self)
{
    td_server *server = self;
    event_free(TD_TAKE(server->pause));
    if (make_room(server))
        evconnlistener_enable(server->listener);
}

static void on_accepted(struct evconnlistener *listener, evutil_socket_t fd,
                        struct sockaddr *address, int length, void *self)
{
    td_server *server = self;
    td_connection_accept(server, fd);
    /* Handshakes are costly, so the open connections get a turn after every few. */
    if (make_room(server) && ++server->accepted % ACCEPTS_PER_TURN == 0)
        pause_accepting(server, 0);
}

/* Out of file descriptors, most likely. The socket stays readable, so trying again would spin. */
static void on_accept_failed(struct evconnlistener *listener, void *self)
{
    td_server *server = self;
    td_log_write(server->log, TD_LOG_WARNING, "cannot accept a connection: %s", strerror(errno));
    pause_accepting(server, ACCEPT_PAUSE);
}

/* Callers must leave the files with which to refuse them, and to reach the other workers. */
static void share_files(td_server *server)
{
    const td_config *config = server->config;
    uint64_t files = td_machine_files();
    uint64_t own =
        OWN_FILES + 2 * server->rpc->cluster->count + FILES_PER_PYTHON * config->python.processes;
    uint64_t left = files > own + 8 ? files - own : 8;
    uint64_t least_shaking = TD_MIN(left / 4, (uint64_t)MIN_SHAKING);
    server->max_connections = TD_MIN(config->max_connections, left - least_shaking);
    server->max_shaking =
        TD_MIN(TD_MAX(config->max_connections, MIN_SHAKING), left - server->max_connections);
    if (server->max_connections < config->max_connections)
        td_log_write(server->log, TD_LOG_WARNING,
                     "max-connections is lowered to %zu, since only %" PRIu64
                     " files may be open; raise that to %" PRIu64 " (ulimit -n, or LimitNOFILE)",
                     server->max_connections, files, own + config->max_connections + MIN_SHAKING);
}

td_status td_server_new(td_worker *worker, const td_config *config, const td_log *log, int fd,
                        td_server_owner owner, td_server **server, td_error *err)
{
    TD_TRY(td_address_adopt(fd, err));
    td_server *made = TD_NEW(td_server);
    *made = (td_server){worker, config, log, td_wall_time(), owner, worker->store, worker->rpc};
    made->listener = evconnlistener_new(worker->store->base, on_accepted, made,
                                        LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
    if (!made->listener) {
        free(made);
        return td_fail(err, TD_FAILED, "cannot listen: %s", strerror(errno));
    }
    evconnlistener_set_error_cb(made->listener, on_accept_failed);
    share_files(made);
    worker->server = made;
    *server = made;
    return TD_OK;
}

void td_server_resume(td_server *server, const td_error *failure)
{
    td_drain_free(TD_TAKE(server->drain));
    server->rpc->draining = false;
    for (td_connection *connection = server->open; connection; connection = connection->next)
        td_serving_answer_stops(connection, failure);
}

void td_server_stop(td_server *server)
{
    td_error reason;
    td_error_set(&reason, TD_UNREACHABLE, TD_STOPPING_MESSAGE);
    evconnlistener_free(TD_TAKE(server->listener));
    if (server->pause)
        event_free(TD_TAKE(server->pause));
    if (server->drain)
        td_drain_free(TD_TAKE(server->drain));
    td_expiry_free(TD_TAKE(server->expiry));
    while (server->shaking)
        td_connection_close(server->shaking, NULL);
    while (server->open)
        td_connection_disconnect(server->open, &reason);
}

void td_server_free(td_server *server, const td_error *outcome)
{
    while (server->parting)
        td_connection_part(server->parting, outcome);
    free(server);
}
