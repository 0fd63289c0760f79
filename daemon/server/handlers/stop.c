/* Stop: for an admin on another host. With `force` it does what SIGTERM does. */
#include "daemon/server/handlers.h"
#include "daemon/server/server.h"

static td_status run(void *self, td_error *err)
{
    const td_request *request = self;
    td_server *server = td_worker_of(request)->server;
    server->must_stop |= request->message->envelope->stop->force;
    TD_AUTO_FREE char *why = td_format("a request from %s", request->caller->identity.name);
    server->owner.stop(server->owner.self, why, request->message->envelope->stop->now);
    return TD_OK;
}

const td_handler td_handler_stop = {
    .name = "stop",
    .role = TD_ROLE_ADMIN,
    .always_served = true,
    .run = run,
};
