/* One worker's part of one backward pass. It does no I/O and owns no thread; its driver does:
 *
 *     td_pass_discover() for each node that will be fed, and only then
 *     td_pass_feed() for each of them, whenever its gradients come, and meanwhile
 *     while ((visit = td_pass_take(pass)))
 *         if (td_visit_must_start(visit))
 *             td_visit_start(visit)        which leads to td_pass_resume(), now or later
 *         else
 *             td_visit_compute(visit)      on any thread, one visit at a time
 *             td_pass_finish(pass, visit)
 *
 * Discovery plans an order of the nodes from the graph's shape alone. Each input sums its gradients
 * in that order, whatever the order in which they come, so the same graph always gives the same
 * bits. Ready nodes run in that order too, so that a gradient seldom has to wait for its turn. */
#pragma once

#include "daemon/autograd/node.h"

typedef struct td_pass td_pass;

/* One run of a node in a pass. The tensors belong to the visit, and NULL stands for no gradient. */
struct td_visit {
    td_node *node;
    td_tensor **gradients; /* one for each input */
    td_tensor **results;   /* one for each next edge */
    void *driver;
    td_tensor **kept; /* see td_visit_keep_gradients() */
};

td_pass *td_pass_new(td_runtime *runtime, bool retain_graph, void *driver);
void td_pass_free(td_pass *pass);

/* Counts the dependencies of all that `source` reaches, and calls `met` with the driver for each
 * node that is new to the pass, in the planned order. No edge may lead to a source.
 *
 * Sources with the same `stream` are expected to be fed in the order of their discovery. Each
 * stream has partial sums of its own, so that none waits for another. The nodes of stream 0
 * run last: it is the root's, and the others' gradients would pile up meanwhile. */
td_status td_pass_discover(td_pass *pass, td_node *source, uint64_t stream,
                           void (*met)(void *driver, td_node *node), td_error *err);

/* Gives a source its gradients, one for each input, after checking them. */
td_status td_pass_feed(td_pass *pass, td_node *source, td_tensor *const *gradients, size_t count,
                       td_error *err);

/* For a node that must run whether or not the pass reaches it. The first is instead of discovering
 * it, though edges may lead to it. The second is instead of feeding it, and may come at any time.
 */
td_status td_pass_enlist(td_pass *pass, td_node *node, void (*met)(void *driver, td_node *node),
                         td_error *err);
void td_pass_call_up(td_pass *pass, td_node *node);

/* Makes ready nodes run by their sequence numbers, highest first, and not in the planned order.
 * The sums stay the same, so it goes back to the plan if many gradients wait. Only before the first
 * feeding. */
void td_pass_follow_sequence(td_pass *pass);

/* The ready node that is to run next, or NULL. */
td_visit *td_pass_take(td_pass *pass);

bool td_visit_must_start(const td_visit *visit);
td_status td_visit_start(td_visit *visit, td_error *err);

/* A started node has filled its results. It will be taken again, to be computed. */
void td_pass_resume(td_pass *pass, td_visit *visit);

/* Fills `kept` with the gradients, which running the node may take. Only the first call counts. */
void td_visit_keep_gradients(td_visit *visit);

/* Optional, on any thread: the first half of td_visit_compute(), after which the results may be
 * replaced. So may the gradients, before it. */
td_status td_visit_derive(td_visit *visit, td_error *err);
bool td_visit_must_derive(const td_visit *visit); /* it has a derivative that has yet to run */

/* Runs the node's derivative, and adds the results to the inputs that its edges lead to. */
td_status td_visit_compute(td_visit *visit, td_error *err);
bool td_visit_is_small(const td_visit *visit, int size_factor);

/* Frees a computed visit, and readies the nodes that waited only for it. */
void td_pass_finish(td_pass *pass, td_visit *visit);

/* The nodes that were discovered and have not finished, and those that started and have not
 * resumed. */
size_t td_pass_unfinished(const td_pass *pass);
size_t td_pass_started(const td_pass *pass);
