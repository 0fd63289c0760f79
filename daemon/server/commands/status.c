/* Status: what the worker is and holds. */
#include <unistd.h>

#include "common/clock.h"
#include "daemon/dist/context.h"
#include "daemon/dist/refs.h"
#include "daemon/server/commands.h"

static td_status run(void *self, td_error *err)
{
    td_request *request = self;
    const td_worker *worker = request->worker;
    Td__WorkerStatus *status = td_request_reply(request, TD__ENVELOPE__BODY_WORKER_STATUS);
    status->name = td_letter_text(request->reply, worker->name);
    status->pid = (uint32_t)getpid();
    status->version = td_letter_text(request->reply, TD_VERSION);
    status->uptime = (uint64_t)(td_now() - worker->started);
    status->refs = HASH_COUNT(worker->holders);
    status->contexts = HASH_COUNT(worker->contexts);
    status->tensor_bytes = td_runtime_tensor_bytes(worker->runtime);
    status->nodes = worker->graph.nodes;
    status->requests = td_scheduler_task_count(worker->scheduler) - 1;
    status->connections = (uint32_t)worker->connections;
    status->threads = (uint32_t)td_runtime_threads(worker->runtime);
    return TD_OK;
}

const td_command td_command_status = {
    .name = "status",
    .role = TD_ROLE_VIEWER,
    .always_served = true,
    .size = sizeof(td_request),
    .run = run,
};
