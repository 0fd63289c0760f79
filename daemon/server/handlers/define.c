/* Define and Undefine: a worker's Lua functions. */
#include "daemon/server/handlers.h"

static td_status define(void *self, td_error *err)
{
    const td_request *request = self;
    const Td__Define *body = request->message->envelope->define;
    return td_lua_define(td_worker_of(request)->lua, body->name, body->source, err);
}

static td_status undefine(void *self, td_error *err)
{
    const td_request *request = self;
    return td_functions_remove(&td_worker_of(request)->functions,
                               request->message->envelope->undefine->name, err);
}

const td_handler td_handler_define = {
    .name = "define",
    .role = TD_ROLE_CLIENT,
    .run = define,
};

const td_handler td_handler_undefine = {
    .name = "undefine",
    .role = TD_ROLE_CLIENT,
    .always_served = true,
    .run = undefine,
};
