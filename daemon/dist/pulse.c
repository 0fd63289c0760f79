#include "daemon/dist/pulse.h"

#include "common/net/link.h"
#include "daemon/dist/timer.h"

#define INTERVAL TD_SECOND

static void on_loop_turned(evutil_socket_t fd, short events, void *self)
{
    ((td_worker *)self)->pulse.due = 0;
}

void td_pulse(td_worker *worker)
{
    td_pulse_state *pulse = &worker->pulse;
    if (!pulse->turned)
        return;
    if (!pulse->due) {
        pulse->due = td_now() + INTERVAL;
        evtimer_add(pulse->turned, &(struct timeval){0});
    }
    if (td_now() < pulse->due)
        return;
    for (size_t i = 0; i < worker->cluster->count; i++) {
        if (worker->links[i])
            td_link_pulse(worker->links[i]);
    }
    if (pulse->to_callers)
        pulse->to_callers(worker->server);
    pulse->due = td_now() + INTERVAL;
}

static void on_long_walk(td_graph *graph)
{
    td_pulse(TD_CONTAINER(graph, td_worker, graph));
}

void td_pulse_init(td_worker *worker)
{
    worker->pulse.turned = td_timer_start(worker->base, 0, on_loop_turned, worker);
    worker->graph.pulse = on_long_walk;
}

void td_pulse_clear(td_worker *worker)
{
    event_free(TD_TAKE(worker->pulse.turned));
}
