/* One worker's part of a backward pass across workers. Loop thread only.
 *
 * The worker that owns the root first finds all that the pass reaches, in rounds of Discover
 * requests; see discovery.h. Then gradients flow: each recv node that was reached sends Propagate
 * to its send node. A worker answers the Propagate that set it going only when it has nothing left
 * to do, and any other at once. So when the root's worker has nothing left, no worker has, and a
 * failure finds its way there too. */
#pragma once

#include <uthash.h>

#include "daemon/autograd/pass.h"
#include "daemon/backward/engine.h"
#include "daemon/rpc/send_recv.h"

/* It is a task in the context, and frees itself when it ends. */
typedef struct td_backward {
    td_task task;
    td_engine *engine;
    td_context *context; /* with the id, its key */
    char id[TD_ID_SIZE];
    bool retain_graph;
    bool detect_anomaly; /* its maker may set it */
    bool has_root;
    td_pass *pass;
    td_visit *visit;               /* that was taken last, until it has started or finished */
    struct td_shipment *shipments; /* in flight */
    size_t shipment_count;
    uint64_t shipped_bytes;
    struct td_engagement *engagement;
    struct td_request *listener;   /* the engaged request, which gets what hooks print */
    struct td_hook_runner *runner; /* NULL until a node has hooks */

    /* The partners of the nodes that were reached, which the pass keeps until gradients flow. */
    const td_partner **reached;
    size_t reached_count;
    size_t reached_capacity;
    size_t reported;

    UT_hash_handle hh;
} td_backward;

/* `id` is NULL on the root's worker, which picks it. */
td_status td_backward_new(td_engine *engine, td_context *context, const char *id, bool retain_graph,
                          int64_t deadline, td_backward **backward, td_error *err);
td_backward *td_backward_find(const td_engine *engine, td_context *context, const char *id);

/* Adds what `source` reaches to the pass. A source that has partners is a collective's node, and is
 * enlisted. A failure of this or of feeding also ends the pass. */
td_status td_backward_discover(td_backward *backward, td_node *source, td_error *err);

/* Gives a source its gradients. Unless the pass was already going, `task`, a request's, then waits
 * until it has nothing left to do here: each of the two fails with the other. */
td_status td_backward_feed(td_backward *backward, td_task *task, td_node *source,
                           td_tensor *const *gradients, size_t count, td_error *err);

/* The same for a node that was enlisted. */
void td_backward_call_up(td_backward *backward, td_task *task, td_node *node);

/* As td_task_compute(), for work that gets the present visit, and may derive it. */
td_status td_backward_compute(td_backward *backward, td_continuation work, td_error *err);

/* ---- For nodes that finish later */

td_backward *td_backward_of(const td_visit *visit);
td_task *td_backward_task(const td_visit *visit);
void td_backward_resume(td_visit *visit);

/* Resumes a visit that no gradient has reached, and returns whether it was one. */
bool td_backward_skip_unreached(td_visit *visit);

/* Starts a leaf's node. */
td_status td_accumulate(td_visit *visit, td_error *err);
