/* Probe: whether this worker reaches another one of its own cluster file. */
#include "daemon/rpc/peer_call.h"
#include "daemon/server/handlers.h"

typedef struct probe {
    td_request request;
    td_peer_call call;
} probe;

static td_status run(void *self, td_error *err)
{
    probe *p = self;
    const char *peer = p->request.message->envelope->probe->worker;
    TD_TRY(td_worker_check(peer, err));
    return td_peer_call_start(&p->call, &p->request.task, peer,
                              td_message_new(p->request.rpc, TD__ENVELOPE__BODY_STATUS),
                              TD__ENVELOPE__BODY_WORKER_STATUS, err);
}

static void clear(void *self)
{
    td_peer_call_clear(&((probe *)self)->call);
}

const td_handler td_handler_probe = {
    .name = "probe",
    .role = TD_ROLE_VIEWER,
    .size = sizeof(probe),
    .run = run,
    .clear = clear,
};
