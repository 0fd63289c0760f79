#include "tests/fuzz/workers.h"

#include <event2/event.h>
#include <ftw.h>
#include <netinet/in.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "common/net/address.h"
#include "common/provision.h"
#include "daemon/collectives/mailbox.h"
#include "daemon/functions/lua/engine.h"
#include "daemon/rpc/contexts.h"
#include "daemon/server/connection.h"
#include "daemon/server/drain.h"
#include "daemon/server/handlers.h"
#include "daemon/store/refs.h"
#include "tests/fuzz/target.h"

enum {
    QUIET_TURNS = 4 /* in which what one worker has sent reaches the other */
};

#define MUST(call) td_fuzz_require((call) == TD_OK, err.message)

static void load_config(td_config *config)
{
    static char *flags[] = {
        "tensord",
        "--rendezvous=unused",
        "--max-memory=8MiB",
        "--max-tensor-size=1MiB",
        "--max-references=64",
        "--max-contexts=4",
        "--max-nodes=128",
        "--max-tasks=48",
        "--max-requests=32",
        "--max-unread-output=512KiB",
        "--max-scripts=8",
        "--max-script-memory=1MiB",
        "--max-script-time=20ms",
        "--max-call-depth=4",
        "--max-context-idle=40ms",
    };
    td_error err;
    MUST(td_config_load(TD_COUNT(flags), flags, config, &err));
}

static void on_stop(void *self, const char *why, bool now)
{
    td_server *server = ((td_fuzz_worker *)self)->server;
    if (!server->drain)
        server->drain = td_drain_start(server);
}

static td_tls *open_tls(const td_cluster *cluster, const char *folder, const char *name)
{
    TD_AUTO_FREE char *certificate = td_format("%s/%s.pem", folder, name);
    TD_AUTO_FREE char *key = td_format("%s/%s.key", folder, name);
    td_tls *tls = NULL;
    td_error err;
    MUST(td_tls_open(cluster, certificate, key, &tls, &err));
    return tls;
}

static void start_worker(td_fuzz_cluster *self, size_t index, const char *folder, int fd)
{
    const td_config *config = &self->config;
    td_fuzz_worker *w = &self->workers[index];
    const char *name = self->cluster->workers[index].name;
    w->tls = open_tls(self->cluster, folder, name);
    td_runtime *runtime = NULL;
    w->port =
        htons((uint16_t)strtol(strrchr(self->cluster->workers[index].address, ':') + 1, NULL, 10));
    w->log = (td_log){name, TD_LOG_ERROR};
    td_error err;
    MUST(td_runtime_new(&(td_runtime_options){1, config->max_tensor_size, config->max_memory},
                        &runtime, &err));
    MUST(td_worker_new(name, config, self->base, runtime, w->tls, self->cluster, &w->worker, &err));
    MUST(td_server_new(w->worker, config, &w->log, fd, (td_server_owner){on_stop, w}, &w->server,
                       &err));
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    return remove(path);
}

static void start(td_fuzz_cluster *self)
{
    TD_AUTO_FREE char *folder = td_format("%s/tensord-fuzz-XXXXXX", getenv("TMPDIR") ?: "/tmp");
    td_fuzz_require(mkdtemp(folder), "there is a temporary folder");
    signal(SIGPIPE, SIG_IGN);
    setenv("TENSORD_SPIN", "0", 0); /* an idle executor would poll for work */
    int fds[TD_FUZZ_WORKERS];
    char texts[TD_FUZZ_WORKERS][TD_ADDRESS_SIZE], *addresses[TD_FUZZ_WORKERS];
    td_error err;
    for (size_t i = 0; i < TD_FUZZ_WORKERS; i++) {
        MUST(td_address_listen("127.0.0.1:0", &fds[i], &err));
        MUST(td_address_of(fds[i], addresses[i] = texts[i], &err));
    }
    MUST(td_provision(folder, addresses, TD_FUZZ_WORKERS, &err));
    TD_AUTO_FREE char *file = td_format("%s/" TD_CLUSTER_FILE, folder);
    MUST(td_cluster_read(file, &self->cluster, &err));
    load_config(&self->config);
    self->base = event_base_new();
    self->admin = open_tls(self->cluster, folder, "admin");
    for (size_t i = 0; i < TD_FUZZ_WORKERS; i++)
        start_worker(self, i, folder, fds[i]);
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    td_fuzz_reset(self);
}

td_fuzz_cluster *td_fuzz_workers(void)
{
    static td_fuzz_cluster cluster;
    if (!cluster.base)
        start(&cluster);
    return &cluster;
}

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name */
int __wrap_connect(int fd, const struct sockaddr_in *place, socklen_t size);

/* A socket pair stands in for TCP, at half its cost, and uses up no ports. */
int __wrap_connect(int fd, const struct sockaddr_in *place, socklen_t size)
{
    td_fuzz_worker *w = td_fuzz_workers()->workers;
    w += place->sin_port == w[1].port;
    int fds[2];
    td_fuzz_require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0 &&
                        dup2(fds[0], fd) == fd && close(fds[0]) == 0,
                    "a socket pair");
    td_connection_accept(w->server, fds[1]);
    return 0;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

void td_fuzz_wait(td_fuzz_cluster *self)
{
    event_base_loop(self->base, EVLOOP_ONCE);
}

void td_fuzz_turn(td_fuzz_cluster *self)
{
    event_base_loop(self->base, EVLOOP_ONCE | EVLOOP_NONBLOCK);
}

/* Says whether there was nothing to end. */
static bool end_everything(td_worker *worker)
{
    bool was_empty =
        td_worker_is_idle(worker) && !worker->store->contexts && !worker->store->holders;
    td_error cause;
    td_error_set(&cause, TD_FAILED, "the input is over");
    td_scheduler_cancel_all(worker->store->scheduler, &cause);
    for (td_context *context = worker->store->contexts; context; context = context->hh.next)
        td_context_close(worker->rpc, context, &cause);
    while (worker->store->holders)
        td_holder_drop(worker->store->holders);
    td_functions_clear(&worker->functions);
    return was_empty;
}

void td_fuzz_reset(td_fuzz_cluster *self)
{
    for (int quiet = 0; quiet < QUIET_TURNS; td_fuzz_turn(self)) {
        bool empty = true;
        for (size_t i = 0; i < TD_FUZZ_WORKERS; i++)
            empty &= end_everything(self->workers[i].worker);
        quiet = empty ? quiet + 1 : 0;
    }
    for (size_t i = 0; i < TD_FUZZ_WORKERS; i++) {
        td_worker *worker = self->workers[i].worker;
        if (worker->server->drain)
            td_drain_free(TD_TAKE(worker->server->drain));
        worker->rpc->draining = false;
        td_mailboxes_free(&worker->collectives);
        worker->store->ids = (td_id_source){.prefix = {'7', (char)('a' + i)}};
        td_fuzz_require(worker->store->graph.nodes == 0, "no node is left");
        td_fuzz_require(td_runtime_tensor_bytes(worker->store->runtime) == 0, "no tensor is left");
        td_fuzz_require(!worker->engine->hooks && !worker->engine->node_infos &&
                            !worker->engine->info_bytes,
                        "no hook or metadata is left");
        td_fuzz_require(!worker->collectives.mailboxes && !worker->wait_queues &&
                            !worker->store->awaited && !worker->stepping,
                        "nothing waits");
    }
}
