/* HoldPrints: flow control for what user functions print. */
#include "daemon/server/handlers.h"

static td_status hold_prints(void *self, td_error *err)
{
    const td_request *request = self;
    const Td__HoldPrints *body = request->message->envelope->hold_prints;
    td_caller *caller = request->caller;
    td_request *printing = caller && caller->find ? caller->find(caller, body->id) : NULL;
    if (printing)
        printing->prints_held = body->held;
    return TD_OK;
}

const td_handler td_handler_hold_prints = {
    .name = "print",
    .role = TD_ROLE_CLIENT,
    .always_served = true,
    .run = hold_prints,
};
