#include "daemon/dist/keepalive.h"

#include "common/net/link.h"
#include "daemon/dist/timer.h"

#define INTERVAL TD_SECOND

static void on_loop_turned(evutil_socket_t fd, short events, void *self)
{
    ((td_worker *)self)->keepalive.due = 0;
}

void td_keepalive(td_worker *worker)
{
    td_keepalive_state *keepalive = &worker->keepalive;
    if (!keepalive->turned)
        return;
    if (!keepalive->due) {
        keepalive->due = td_now() + INTERVAL;
        evtimer_add(keepalive->turned, &(struct timeval){0});
    }
    if (td_now() < keepalive->due)
        return;
    for (size_t i = 0; i < worker->cluster->count; i++) {
        if (worker->links[i])
            td_link_keepalive(worker->links[i]);
    }
    if (keepalive->to_callers)
        keepalive->to_callers(worker->server);
    keepalive->due = td_now() + INTERVAL;
}

static void on_long_walk(td_graph *graph)
{
    td_keepalive(TD_CONTAINER(graph, td_worker, graph));
}

void td_keepalive_init(td_worker *worker)
{
    worker->keepalive.turned = td_timer_start(worker->base, 0, on_loop_turned, worker);
    worker->graph.keepalive = on_long_walk;
}

void td_keepalive_clear(td_worker *worker)
{
    event_free(TD_TAKE(worker->keepalive.turned));
}
