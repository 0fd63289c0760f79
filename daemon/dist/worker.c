#include "daemon/dist/worker.h"

#include <string.h>

#include "common/clock.h"
#include "common/net/link.h"
#include "daemon/dist/collectives/mailbox.h"
#include "daemon/dist/context.h"
#include "daemon/dist/idle.h"
#include "daemon/dist/keepalive.h"
#include "daemon/dist/membership.h"
#include "daemon/dist/profile/recording.h"
#include "daemon/dist/references/refs.h"

void td_attachments_release(td_attachments *attachments)
{
    while (attachments->holders)
        td_holder_drop(attachments->holders);
    while (attachments->contexts)
        td_context_close(attachments->contexts, NULL);
}

td_status td_worker_new(const td_worker_options *options, td_worker **worker, td_error *err)
{
    td_scheduler *scheduler = NULL;
    TD_TRY(td_scheduler_new(options->base, options->runtime, options->name, &scheduler, err));
    td_worker *made = TD_NEW(td_worker);
    *made = (td_worker){
        .name = options->name,
        .base = options->base,
        .runtime = options->runtime,
        .tls = options->tls,
        .cluster = options->cluster,
        .limits = options->limits,
        .find_handler = options->find_handler,
        .scheduler = scheduler,
        .graph = {.max_nodes = options->limits.nodes},
        .links = TD_NEW_ARRAY(td_link *, options->cluster->count),
        .started = td_now(),
        .started_at = td_wall_time(),
    };
    td_id_source_init(&made->ids);
    made->profiler = td_profiler_new(made);
    made->idle_watch = td_idle_watch_new(made);
    td_keepalive_init(made);
    *worker = made;
    return TD_OK;
}

void td_worker_stop(td_worker *worker)
{
    td_error reason;
    td_error_set(&reason, TD_UNREACHABLE, "the worker is stopping");
    worker->stopping = true;
    td_budget_exempt_tensors(td_runtime_budget(worker->runtime), 1); /* for the last save */
    td_scheduler_cancel_all(worker->scheduler, &reason);
    for (td_context *context = worker->contexts; context; context = context->hh.next)
        td_context_close(context, &reason);
}

bool td_worker_is_idle(const td_worker *worker)
{
    return td_scheduler_task_count(worker->scheduler) == 0;
}

void td_worker_free(td_worker *worker)
{
    td_keepalive_clear(worker);
    td_idle_watch_free(worker->idle_watch);
    for (size_t i = 0; i < worker->cluster->count; i++) {
        if (worker->links[i])
            td_link_free(worker->links[i]);
    }
    td_membership_free(worker);
    while (worker->holders)
        td_holder_drop(worker->holders);
    td_mailboxes_free(worker);
    td_stats_clear(&worker->stats);
    td_profiler_free(worker->profiler);
    td_scheduler_free(worker->scheduler);
    free(worker->links);
    free(worker);
}

bool td_worker_is(const td_worker *worker, const char *name)
{
    return !*name || strcmp(name, worker->name) == 0;
}
