/* Relays what user functions print to the first caller. Loop thread only. */
#pragma once

#include "daemon/rpc/peer_call.h"

enum {
    TD_CONGESTION_PAUSE = 10000 /* microseconds between looks at a congested request */
};

/* Sends the caller a piece of UTF-8, if it is still there. */
void td_request_print(td_request *request, const char *text);

/* Whether so much is unread, here or further up, that the function should wait before it prints. */
bool td_request_is_congested(const td_request *request);

typedef struct td_print_relay td_print_relay;

/* For a peer call's `progress`: passes what the callee printed to `*request`, unless that is NULL,
 * and holds the callee back while the request is congested. `*relay` starts as NULL. */
void td_print_relay_pass(td_print_relay **relay, td_peer_call *call, td_request *const *request,
                         const Td__Envelope *partial);

/* No later than the call's end. Accepts NULL. */
void td_print_relay_free(td_print_relay *relay);
