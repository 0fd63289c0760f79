/* DescribeWorker: what must agree between workers, as this one has it in use. */
#include "common/clock.h"
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/running.h"

static td_status run(void *self, td_error *err)
{
    td_request *request = self;
    const td_rpc *rpc = request->rpc;
    Td__WorkerDescription *description =
        td_request_reply(request, TD__ENVELOPE__BODY_WORKER_DESCRIPTION);
    td_message *reply = request->reply;
    td_certificate_facts certificate = td_tls_describe(rpc->tls);
    description->version = td_message_text(reply, TD_VERSION);
    description->time = td_wall_time();
    description->certificate_serial = td_message_text(reply, certificate.serial);
    description->certificate_expiry = certificate.not_after;
    description->revocations = td_tls_revocations(rpc->tls).count;
    description->stopping = rpc->draining;
    td_list_running(reply, &description->running, &description->n_running);
    description->n_workers = rpc->cluster->count;
    description->workers = td_message_pointers(reply, description->n_workers);
    for (size_t i = 0; i < description->n_workers; i++) {
        Td__ClusterEntry *entry = description->workers[i] =
            TD_MESSAGE_PART(reply, Td__ClusterEntry, td__cluster_entry);
        entry->name = td_message_text(reply, rpc->cluster->workers[i].name);
        entry->address = td_message_text(reply, rpc->cluster->workers[i].address);
    }
    return TD_OK;
}

const td_handler td_handler_describe_worker = {
    .name = "describe",
    .role = TD_ROLE_VIEWER,
    .always_served = true,
    .run = run,
};
