#include "daemon/rpc/rpc.h"

#include "common/net/link.h"
#include "daemon/rpc/contexts.h"
#include "daemon/rpc/membership.h"
#include "daemon/task/timer.h"

#define KEEPALIVE_INTERVAL TD_SECOND

static void on_loop_turned(evutil_socket_t fd, short events, void *self)
{
    ((td_rpc *)self)->keepalive_due = 0;
}

/* Runs inside work that keeps the loop for long, such as freeing millions of nodes. Once that has
 * taken a second, it sends a pong on every connection, or peers would take the worker for dead. A
 * loop that hangs sends none. It runs no callback, so it is safe anywhere. */
static void keep_alive(void *self)
{
    td_rpc *rpc = self;
    if (!rpc->keepalive_due) {
        rpc->keepalive_due = td_now() + KEEPALIVE_INTERVAL;
        evtimer_add(rpc->loop_turned, &(struct timeval){0});
    }
    if (td_now() < rpc->keepalive_due)
        return;
    for (size_t i = 0; i < rpc->cluster->count; i++) {
        if (rpc->links[i])
            td_link_keepalive(rpc->links[i]);
    }
    if (rpc->service.keepalive)
        rpc->service.keepalive(rpc->service.self);
    rpc->keepalive_due = td_now() + KEEPALIVE_INTERVAL;
}

td_rpc *td_rpc_new(td_store *store, td_tls *tls, const td_cluster *cluster, uint64_t max_tasks,
                   td_service service)
{
    td_rpc *rpc = TD_NEW(td_rpc);
    *rpc =
        (td_rpc){store, tls, cluster, max_tasks, service, TD_NEW_ARRAY(td_link *, cluster->count)};
    rpc->loop_turned = td_timer_start(store->base, 0, on_loop_turned, rpc);
    store->graph.keepalive = keep_alive;
    store->graph.owner = rpc;
    return rpc;
}

void td_rpc_stop(td_rpc *rpc)
{
    td_error reason;
    td_error_set(&reason, TD_UNREACHABLE, "the worker is stopping");
    rpc->stopping = true;
    td_budget_exempt_tensors(td_runtime_budget(rpc->store->runtime), 1); /* for the last save */
    td_scheduler_cancel_all(rpc->store->scheduler, &reason);
    for (td_context *context = rpc->store->contexts; context; context = context->hh.next)
        td_context_close(rpc, context, &reason);
}

void td_rpc_free(td_rpc *rpc)
{
    rpc->store->graph.keepalive = NULL;
    event_free(rpc->loop_turned);
    if (rpc->idle_timer)
        event_free(rpc->idle_timer);
    for (size_t i = 0; i < rpc->cluster->count; i++) {
        if (rpc->links[i])
            td_link_free(rpc->links[i]);
    }
    td_membership_free(rpc);
    free(rpc->links);
    free(rpc);
}
