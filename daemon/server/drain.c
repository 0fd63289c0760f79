#include "daemon/server/drain.h"

#include "daemon/server/connection.h"
#include "daemon/server/handlers.h"
#include "daemon/store/context.h"
#include "daemon/task/timer.h"

#define LOOK_INTERVAL (TD_SECOND / 100)

struct td_drain {
    td_server *server;
    uint64_t first_new_task;
    int64_t deadline;
    struct event *timer;
};

bool td_drain_admits(const td_drain *drain, const td_handler *handler, const Td__Envelope *envelope,
                     td_role caller)
{
    const td_store *store = drain->server->store;
    const char *context = envelope->autograd ? envelope->autograd->context : "";
    if (handler->always_served || handler->passive)
        return true;
    if (handler->context != TD_IGNORES_CONTEXT && td_context_find(store, context))
        return true;
    /* Clients fetch outside any context, also the loss of a step that has begun. */
    if (handler == &td_handler_fetch && !*context)
        return true;
    /* Work in flight here may have called that worker, which now calls back. */
    return caller == TD_ROLE_WORKER &&
           td_scheduler_oldest_work(store->scheduler) < drain->first_new_task;
}

/* What is left to finish, in words, or NULL. */
static const char *unfinished(const td_server *server)
{
    if (td_scheduler_oldest_work(server->store->scheduler) != TD_NO_TASK)
        return "requests in flight";
    if (server->store->contexts)
        return "open contexts";
    for (const td_connection *c = server->open; c; c = c->next) {
        if (!td_channel_is_flushed(c->channel))
            return "unread answers";
    }
    return NULL;
}

static void look(evutil_socket_t fd, short events, void *self)
{
    td_drain *drain = self;
    td_server *server = drain->server;
    const char *left = unfinished(server);
    event_free(TD_TAKE(drain->timer));
    if (left && td_now() < drain->deadline) {
        drain->timer = td_timer_start(server->store->base, LOOK_INTERVAL, look, drain);
        return;
    }
    if (left)
        td_log_write(server->log, TD_LOG_WARNING, "giving up on %s after %g s (stop-timeout)", left,
                     (double)server->config->stop_timeout / TD_SECOND);
    event_base_loopbreak(server->store->base);
}

td_drain *td_drain_start(td_server *server)
{
    td_drain *drain = TD_NEW(td_drain);
    *drain = (td_drain){server, td_scheduler_next_number(server->store->scheduler),
                        td_deadline_after(server->config->stop_timeout),
                        td_timer_start(server->store->base, 0, look, drain)};
    server->rpc->draining = true;
    return drain;
}

void td_drain_free(td_drain *drain)
{
    if (drain->timer)
        event_free(drain->timer);
    free(drain);
}
