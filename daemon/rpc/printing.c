#include "daemon/rpc/printing.h"

#include "daemon/task/timer.h"

enum {
    MAX_UNREAD = 1 << 20
};

/* It exists from the first time that the callee is held back. */
struct td_print_relay {
    td_peer_call *call;
    td_request *const *request;
    struct event *timer; /* while the callee is held */
};

void td_request_print(td_request *request, const char *text)
{
    TD_AUTO_MESSAGE td_message *partial = td_message_new(request->rpc, TD__ENVELOPE__BODY_VALUES);
    Td__Value *value = td_message_add_value(partial);
    value->kind_case = TD__VALUE__KIND_TEXT;
    value->text = (char *)text;
    partial->envelope->values->values = partial->values;
    partial->envelope->values->n_values = 1;
    td_request_inform(request, partial->envelope);
}

bool td_request_is_congested(const td_request *request)
{
    const td_caller *caller = request->caller;
    return caller &&
           (request->prints_held || (caller->unread && caller->unread(caller) > MAX_UNREAD));
}

static void hold(td_peer_call *call, bool held)
{
    if (call->served) {
        call->served->prints_held = held;
    } else if (call->link) {
        td_message *message = td_message_new(call->request->rpc, TD__ENVELOPE__BODY_HOLD_PRINTS);
        message->envelope->hold_prints->id = call->request->envelope->id;
        message->envelope->hold_prints->held = held;
        td_peer_call_notify(td_link_name(call->link), message);
    }
}

static void look_again(evutil_socket_t fd, short events, void *self)
{
    td_print_relay *relay = self;
    event_free(TD_TAKE(relay->timer));
    if (*relay->request && td_request_is_congested(*relay->request))
        relay->timer =
            td_timer_start((*relay->request)->store->base, TD_CONGESTION_PAUSE, look_again, relay);
    else
        hold(relay->call, false);
}

void td_print_relay_pass(td_print_relay **relay, td_peer_call *call, td_request *const *request,
                         const Td__Envelope *partial)
{
    if (!*request || partial->body_case != TD__ENVELOPE__BODY_VALUES)
        return;
    for (size_t i = 0; i < partial->values->n_values; i++) {
        if (partial->values->values[i]->kind_case == TD__VALUE__KIND_TEXT)
            td_request_print(*request, partial->values->values[i]->text);
    }
    if (!td_request_is_congested(*request) || (*relay && (*relay)->timer))
        return;
    if (!*relay)
        *relay = TD_NEW(td_print_relay);
    **relay = (td_print_relay){call, request};
    (*relay)->timer =
        td_timer_start((*request)->store->base, TD_CONGESTION_PAUSE, look_again, *relay);
    hold(call, true);
}

void td_print_relay_free(td_print_relay *relay)
{
    if (relay && relay->timer)
        event_free(relay->timer);
    free(relay);
}
