#include "daemon/server/monitoring/monitor.h"

#include <event2/event.h>
#include <event2/http.h>
#include <string.h>

#include "common/clock.h"
#include "common/net/address.h"
#include "daemon/rpc/peer_call.h"
#include "daemon/server/monitoring/http.h"
#include "daemon/server/monitoring/metrics.h"

#define TICK TD_SECOND
#define REDIAL (5 * TD_SECOND)

/* A day. The worker's own timeouts bound all of a start or a stop but the time that the disk takes
 * for a checkpoint. One whose loop hangs never asks, and so gets only the unit's timeout. */
#define MORE_TIME "EXTEND_TIMEOUT_USEC=86400000000"

typedef enum phase {
    STARTING,
    SERVING,
    STOPPING,
} phase;

struct td_monitor {
    td_worker *worker;
    const td_config *config;
    const td_log *log;
    const td_systemd *systemd;
    phase phase;
    struct event *tick;
    td_http *http; /* NULL without a metrics port */
    int64_t next_dial;
};

/* ---- Pages */

/* NULL for a healthy worker. Other workers do not count: it may well work without them. */
static const char *ailment(const td_monitor *monitor)
{
    if (monitor->phase != SERVING || monitor->worker->rpc->draining)
        return monitor->phase == STARTING ? "starting" : "stopping";
    td_certificate_facts certificate = td_tls_describe(monitor->worker->rpc->tls);
    if (certificate.revoked)
        return "certificate revoked";
    return time(NULL) > certificate.not_after ? "certificate expired" : NULL;
}

static int write_page(void *self, const char *path, FILE *out, const char **content_type)
{
    const td_monitor *monitor = self;
    if (strcmp(path, "/metrics") == 0) {
        *content_type = "text/plain; version=0.0.4; charset=utf-8";
        td_metrics_write(out, monitor->worker, monitor->config);
        return HTTP_OK;
    }
    if (strcmp(path, "/health") == 0) {
        const char *problem = ailment(monitor);
        fprintf(out, "%s\n", problem ? problem : "ok");
        return problem ? HTTP_SERVUNAVAIL : HTTP_OK;
    }
    fputs("not found; there are /metrics and /health\n", out);
    return HTTP_NOTFOUND;
}

static td_status open_port(td_monitor *monitor, td_error *err)
{
    int fd = monitor->systemd->metrics_fd;
    if (!fd && !monitor->config->metrics_listen)
        return TD_OK;
    if (!fd)
        TD_TRY(td_address_listen(monitor->config->metrics_listen, &fd, err));
    char address[TD_ADDRESS_SIZE];
    TD_TRY(td_address_of(fd, address, err));
    TD_TRY(td_http_new(monitor->worker->store->base, fd, write_page, monitor, &monitor->http, err));
    td_log_write(monitor->log, TD_LOG_INFO, "metrics at http://%s/metrics", address);
    return TD_OK;
}

/* ---- Time */

/* Workers connect only when they need to. Once they have, heartbeats tell whether a peer is up.
 * One that was stopped is left alone, or else its socket unit would start it again. */
static void dial_peers(td_monitor *monitor)
{
    td_rpc *rpc = monitor->worker->rpc;
    monitor->next_dial = td_now() + REDIAL;
    for (size_t i = 0; i < rpc->cluster->count; i++) {
        const char *peer = rpc->cluster->workers[i].name;
        if (!td_is_this_worker(rpc->store, peer) && !td_peer_call_is_connected(rpc, peer) &&
            !td_peer_call_has_stopped(rpc, peer))
            td_peer_call_notify(peer, td_message_new(rpc, TD__ENVELOPE__BODY_STATUS));
    }
}

static void on_tick(evutil_socket_t fd, short events, void *self)
{
    td_monitor *monitor = self;
    if (monitor->phase == SERVING && monitor->systemd->watchdog)
        td_systemd_notify(monitor->systemd, "WATCHDOG=1");
    if (monitor->phase == SERVING && monitor->http && td_now() >= monitor->next_dial)
        dial_peers(monitor);
    if (monitor->http)
        td_http_sweep(monitor->http);
    td_log_catch_up(monitor->log);
}

/* ---- Phases */

td_status td_monitor_new(td_worker *worker, const td_config *config, const td_log *log,
                         const td_systemd *systemd, td_monitor **monitor, td_error *err)
{
    td_monitor *made = TD_NEW(td_monitor);
    *made = (td_monitor){worker, config, log, systemd};
    struct timeval period =
        td_timeval(systemd->watchdog ? TD_MIN(systemd->watchdog / 4 + 1, TICK) : TICK);
    made->tick = event_new(worker->store->base, -1, EV_PERSIST, on_tick, made);
    if (!made->tick || event_add(made->tick, &period) != 0)
        abort();
    if (open_port(made, err) != TD_OK) {
        td_monitor_free(made);
        return td_error_prefix(err, "metrics-listen");
    }
    td_systemd_notify(systemd, MORE_TIME "\nSTATUS=starting");
    *monitor = made;
    return TD_OK;
}

void td_monitor_serving(td_monitor *monitor)
{
    if (!monitor || monitor->phase != STARTING)
        return;
    monitor->phase = SERVING;
    /* Not before, so that a worker can start from whatever it has saved. */
    td_error err;
    if (td_budget_enforce(td_runtime_budget(monitor->worker->store->runtime), &err) != TD_OK)
        td_log_write(monitor->log, TD_LOG_WARNING, "max-memory bounds only tensors: %s",
                     err.message);
    td_systemd_notify(monitor->systemd, "READY=1\nSTATUS=serving");
}

void td_monitor_stopping(td_monitor *monitor)
{
    if (!monitor || monitor->phase == STOPPING)
        return;
    /* A sign of life that crossed SIGTERM has set the watchdog going again, so turn it off. A start
     * that failed must keep its exit code as the cause. */
    if (monitor->phase == SERVING)
        td_systemd_notify(monitor->systemd,
                          "STOPPING=1\nWATCHDOG_USEC=0\n" MORE_TIME "\nSTATUS=stopping");
    monitor->phase = STOPPING;
}

void td_monitor_free(td_monitor *monitor)
{
    if (!monitor)
        return;
    if (monitor->http)
        td_http_free(monitor->http);
    event_free(monitor->tick);
    free(monitor);
}
