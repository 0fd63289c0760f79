/* Orders a pass's nodes by the shape of the graph alone. Sequence numbers would not do, since
 * pipelined calls are recorded in whatever order they finish.
 *
 * The order is topological and depth first, so one micro-batch or time step is finished before the
 * next begins. Of the nodes that become ready together, the shortest branch goes first: a weight's
 * transpose, or one term of a running sum, then never waits for all the rest. Among equals the last
 * argument goes first, as it would by its sequence number. */
#include "daemon/autograd/pass_parts.h"

void td_sum_clear(input_sum *first)
{
    input_sum *sum = first;
    do {
        input_sum *following = sum->next;
        for (uint32_t rank = 0; sum->early && rank < sum->expected; rank++)
            td_tensor_unref(sum->early[rank].gradient);
        free(sum->early);
        td_tensor_unref(sum->total);
        if (sum != first)
            free(sum);
        sum = following;
    } while (sum);
    *first = (input_sum){0};
}

/* Backwards, since a node with one edge to it was discovered after the node of that edge. */
static void reset(td_pass *pass, pass_node *first)
{
    const UT_hash_table *table = pass->visits->hh.tbl;
    for (pass_node *v = ELMT_FROM_HH(table, table->tail); v != first->hh.prev; v = v->hh.prev) {
        const td_node *node = v->visit.node;
        td_graph_tick(node->graph);
        v->place = v->depth = 0;
        v->unplanned = v->missing;
        for (uint32_t i = 0; i < node->input_count; i++)
            td_sum_clear(&v->sums[i]);
        for (uint32_t i = 0; i < node->next_count; i++) {
            const pass_node *target = v->routes[i].target;
            if (target->missing == 1)
                v->depth = TD_MAX(v->depth, target->depth + 1);
        }
    }
}

/* Until a node leaves the stack, `place` is where it was pushed. */
static void push(td_pass *pass, pass_node *v)
{
    TD_RESERVE(pass->ready, pass->ready_capacity, pass->ready_count + 1);
    pass->ready[pass->ready_count++] = v;
    v->place = pass->ready_count;
}

static int deepest_first(const void *left, const void *right)
{
    const pass_node *a = *(pass_node *const *)left, *b = *(pass_node *const *)right;
    if (a->depth != b->depth)
        return a->depth > b->depth ? -1 : 1;
    return (a->place > b->place) - (a->place < b->place);
}

static input_sum *sum_of_stream(input_sum *sum, uint64_t stream)
{
    for (; sum->expected && sum->stream != stream; sum = sum->next) {
        if (!sum->next)
            sum->next = TD_NEW(input_sum);
    }
    sum->stream = stream;
    return sum;
}

static void rank_edges(td_pass *pass, pass_node *v, uint64_t stream)
{
    const td_node *node = v->visit.node;
    size_t before = pass->ready_count;
    for (uint32_t i = 0; i < node->next_count; i++) {
        pass_node *target = v->routes[i].target;
        v->routes[i].sum = sum_of_stream(&target->sums[node->next[i].input], stream);
        v->routes[i].rank = v->routes[i].sum->expected++;
        if (target->unplanned && --target->unplanned == 0)
            push(pass, target);
    }
    if (pass->ready_count - before > 1)
        qsort(pass->ready + before, pass->ready_count - before, sizeof(pass_node *), deepest_first);
}

void td_pass_plan(td_pass *pass, pass_node *first, void (*met)(void *driver, td_node *node))
{
    reset(pass, first);
    size_t places = 0;
    for (pass_node *source = first; source; source = source->hh.next) {
        if (source->missing == 0)
            push(pass, source);
        while (pass->ready_count) {
            pass_node *v = pass->ready[--pass->ready_count];
            td_graph_tick(v->visit.node->graph);
            v->place = ++places + (source->stream ? 0 : SIZE_MAX / 4);
            if (met)
                met(pass->driver, v->visit.node);
            rank_edges(pass, v, source->stream);
        }
    }
}
