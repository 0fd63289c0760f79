/* All the state of one worker. Loop thread only. */
#pragma once

#include "common/cluster.h"
#include "common/net/tls.h"
#include "daemon/autograd/node.h"
#include "daemon/dist/stats.h"
#include "daemon/dist/tasks/task.h"
#include "daemon/tensor/budget.h"
#include "proto/tensord.pb-c.h"

typedef struct td_handler td_handler;
typedef struct td_context td_context;
typedef struct td_holder td_holder;
typedef struct td_idle_watch td_idle_watch;
struct td_server;

typedef struct td_worker_limits {
    uint64_t references;
    uint64_t contexts;
    uint64_t nodes;
    uint64_t tasks;
    uint64_t context_idle; /* microseconds */
} td_worker_limits;

/* See keepalive.h. */
typedef struct td_keepalive_state {
    struct event *turned;
    int64_t due; /* 0 if the loop has turned since the last call */
    void (*to_callers)(struct td_server *server);
} td_keepalive_state;

/* All of it is borrowed, and must outlive the worker. */
typedef struct td_worker_options {
    const char *name;
    struct event_base *base;
    td_runtime *runtime;
    td_tls *tls;
    const td_cluster *cluster;
    td_worker_limits limits;
    /* The handler table, for the requests that the worker sends to itself. */
    const td_handler *(*find_handler)(Td__Envelope__BodyCase body);
} td_worker_options;

typedef struct td_worker {
    const char *name;
    struct event_base *base;
    td_runtime *runtime;
    td_tls *tls;
    const td_cluster *cluster;
    td_worker_limits limits;
    const td_handler *(*find_handler)(Td__Envelope__BodyCase body);

    td_scheduler *scheduler;
    struct td_profiler *profiler;
    td_graph graph;
    td_id_source ids;
    uint64_t serial;               /* the last number given to a holder or a context */
    td_holder *holders;            /* by key, oldest first */
    struct td_awaited *awaited;    /* keys that were used before they were made */
    td_context *contexts;          /* by id, oldest first */
    struct td_link **links;        /* to each worker of the cluster; NULL until needed */
    struct td_former *former;      /* see membership.h */
    struct td_function *functions; /* by name; the layer above keeps them */
    struct td_lua *lua;            /* the same */
    bool stepping;                 /* one step at a time updates parameters */
    td_queue waiting_to_step;
    size_t steps_led;             /* that this worker has sent out to owners, as a context's home */
    bool steps_held;              /* by a checkpoint: it may lead no new ones */
    td_queue steps_changed;       /* woken when either of those becomes 0 */
    struct td_state *state;       /* NULL without a state directory; the server keeps it */
    struct td_mailbox *mailboxes; /* of collectives, by id and rank */
    size_t failed_mailboxes;
    struct td_nccl *nccl;              /* borrowed; NULL unless it has opted in */
    struct td_wait_queue *wait_queues; /* of requests that wait for each other, by key */
    struct td_node_info *node_infos;   /* by id */
    struct td_hook *hooks;             /* by id, oldest first */
    size_t info_bytes;                 /* bytes of metadata and hooks */
    td_idle_watch *idle_watch;
    td_keepalive_state keepalive;
    struct td_server *server; /* the layer above sets it */
    bool draining;            /* it refuses new work */
    bool stopping;            /* it has cancelled all work */
    int64_t started;
    int64_t started_at; /* by the wall clock */
    td_stats stats;
    size_t connections; /* that the server has accepted and greeted */
} td_worker;

/* What ends with a connection. Zeroed, it is empty. */
typedef struct td_attachments {
    td_holder *holders;
    td_context *contexts;
} td_attachments;

/* Drops the references and closes the contexts. */
void td_attachments_release(td_attachments *attachments);

td_status td_worker_new(const td_worker_options *options, td_worker **worker, td_error *err);

/* Cancels all work. The loop must then run until the worker is idle, before it is freed. */
void td_worker_stop(td_worker *worker);
bool td_worker_is_idle(const td_worker *worker);
void td_worker_free(td_worker *worker);

/* Fails with TD_LIMIT if the worker is too full for that use. */
static inline td_status td_worker_admit(const td_worker *worker, td_memory_use use, td_error *err)
{
    return td_budget_admit(td_runtime_budget(worker->runtime), use, 0, err);
}

/* Whether a handle's or a request's worker, which may be empty, is this one. */
bool td_worker_is(const td_worker *worker, const char *name);
