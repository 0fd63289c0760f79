/* Stop: what SIGTERM does, for an admin on another host. */
#include "daemon/server/commands.h"
#include "daemon/server/server.h"

static td_status run(void *self, td_error *err)
{
    const td_request *request = self;
    const td_server *server = request->worker->server;
    TD_AUTO_FREE char *why = td_format("a request from %s", request->caller->identity.name);
    server->owner.stop(server->owner.self, why, request->letter->envelope->stop->now);
    return TD_OK;
}

const td_command td_command_stop = {
    .name = "stop",
    .role = TD_ROLE_ADMIN,
    .always_served = true,
    .size = sizeof(td_request),
    .run = run,
};
