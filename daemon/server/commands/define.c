/* Define and Undefine: a worker's Lua functions. HoldPrints: flow control for what they print. */
#include "daemon/functions/lua/engine.h"
#include "daemon/server/commands.h"

static td_status define(void *self, td_error *err)
{
    const td_request *request = self;
    const Td__Define *body = request->letter->envelope->define;
    return td_lua_define(request->worker->lua, body->name, body->source, err);
}

static td_status undefine(void *self, td_error *err)
{
    const td_request *request = self;
    return td_functions_remove(request->worker, request->letter->envelope->undefine->name, err);
}

static td_status hold_prints(void *self, td_error *err)
{
    const td_request *request = self;
    const Td__HoldPrints *body = request->letter->envelope->hold_prints;
    td_caller *caller = request->caller;
    td_request *printing = caller && caller->find ? caller->find(caller, body->id) : NULL;
    if (printing)
        printing->prints_held = body->held;
    return TD_OK;
}

const td_command td_command_define = {
    .name = "define",
    .role = TD_ROLE_CLIENT,
    .size = sizeof(td_request),
    .run = define,
};

const td_command td_command_undefine = {
    .name = "undefine",
    .role = TD_ROLE_CLIENT,
    .always_served = true,
    .size = sizeof(td_request),
    .run = undefine,
};

const td_command td_command_hold_prints = {
    .name = "print",
    .role = TD_ROLE_CLIENT,
    .always_served = true,
    .size = sizeof(td_request),
    .run = hold_prints,
};
