/* Probe: whether this worker reaches another one of its own cluster file. */
#include "daemon/dist/outcall.h"
#include "daemon/server/commands.h"

typedef struct probe {
    td_request request;
    td_outcall call;
} probe;

static td_status run(void *self, td_error *err)
{
    probe *p = self;
    const char *peer = p->request.letter->envelope->probe->worker;
    TD_TRY(td_worker_check(peer, err));
    return td_outcall_start(&p->call, &p->request.task, peer,
                            td_letter_new(p->request.worker, TD__ENVELOPE__BODY_STATUS),
                            TD__ENVELOPE__BODY_WORKER_STATUS, err);
}

static void clear(void *self)
{
    td_outcall_clear(&((probe *)self)->call);
}

const td_command td_command_probe = {
    .name = "probe",
    .role = TD_ROLE_VIEWER,
    .size = sizeof(probe),
    .run = run,
    .clear = clear,
};
