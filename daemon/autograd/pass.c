#include "daemon/autograd/pass.h"

#include "daemon/autograd/pass_parts.h"
#include "daemon/ops/basic.h"

enum {
    SMALL_SUM = 1 << 15, /* elements */
    /* So many early gradients of one input, of so many bytes, end the order by sequence number. */
    CROWD = 4,
    CROWD_BYTES = 4 << 20,
};

td_pass *td_pass_new(td_runtime *runtime, bool retain_graph, void *driver)
{
    td_pass *pass = TD_NEW(td_pass);
    *pass = (td_pass){.runtime = runtime, .driver = driver, .retain_graph = retain_graph};
    return pass;
}

static pass_node *pass_node_new(td_pass *pass, td_node *node)
{
    size_t inputs = node->input_count, edges = node->next_count;
    pass_node *v = td_allocate(1, sizeof(pass_node) + inputs * sizeof(input_sum) +
                                      edges * sizeof(route) + (inputs + edges) * sizeof(void *));
    v->sums = (input_sum *)(v + 1);
    v->routes = (route *)(v->sums + inputs);
    td_tensor **gradients = (td_tensor **)(v->routes + edges);
    v->visit = (td_visit){td_node_ref(node), gradients, gradients + inputs, pass->driver};
    v->pass = pass;
    HASH_ADD_PTR(pass->visits, visit.node, v);
    return v;
}

static void pass_node_free(td_pass *pass, pass_node *v)
{
    td_node *node = v->visit.node;
    td_graph_tick(node->graph);
    HASH_DEL(pass->visits, v);
    /* Another pass may be inside the same node, so the last one out releases it. */
    if (v->derives && --node->running == 0 && node->spent)
        node->kind->release(node);
    for (uint32_t i = 0; i < node->input_count; i++) {
        td_tensor_unref(v->visit.gradients[i]);
        td_tensor_unref(v->visit.kept ? v->visit.kept[i] : NULL);
        td_sum_clear(&v->sums[i]);
    }
    for (uint32_t i = 0; i < node->next_count; i++)
        td_tensor_unref(v->visit.results[i]);
    td_node_unref(node);
    free(v->visit.kept);
    free(v);
}

void td_pass_free(td_pass *pass)
{
    pass_node *v = NULL, *following = NULL;
    HASH_ITER(hh, pass->visits, v, following)
        pass_node_free(pass, v);
    free(pass->ready);
    free(pass);
}

static pass_node *find(const td_pass *pass, const td_node *node)
{
    pass_node *v = NULL;
    HASH_FIND_PTR(pass->visits, &node, v);
    return v;
}

/* New nodes go to the end of the table, which is therefore the queue of this breadth-first walk. */
static void walk(td_pass *pass, pass_node *first)
{
    for (pass_node *v = first; v; v = v->hh.next) {
        td_node *node = v->visit.node;
        td_graph_tick(node->graph);
        for (uint32_t i = 0; i < node->next_count; i++) {
            pass_node *target = find(pass, node->next[i].node);
            if (!target)
                target = pass_node_new(pass, node->next[i].node);
            target->missing++;
            target->only_enlisted = false;
            v->routes[i].target = target;
        }
    }
}

td_status td_pass_enlist(td_pass *pass, td_node *node, void (*met)(void *driver, td_node *node),
                         td_error *err)
{
    if (pass->fed)
        return td_fail(err, TD_INVALID, "the pass has already begun");
    if (!find(pass, node)) {
        pass_node *v = pass_node_new(pass, node);
        v->only_enlisted = true;
        walk(pass, v);
        td_pass_plan(pass, v, met);
        pass->walks++;
    }
    return TD_OK;
}

td_status td_pass_discover(td_pass *pass, td_node *source, uint64_t stream,
                           void (*met)(void *driver, td_node *node), td_error *err)
{
    if (find(pass, source))
        return td_fail(err, TD_INVALID, "the pass reached a %s node twice", source->name);
    TD_TRY(td_pass_enlist(pass, source, met, err));
    pass_node *v = find(pass, source);
    v->only_enlisted = false;
    v->is_source = true;
    v->stream = stream;
    return TD_OK;
}

void td_pass_follow_sequence(td_pass *pass)
{
    pass->by_sequence = true;
}

/* The plans of several sources, one after another, may put a node before one that leads to it. */
static void begin(td_pass *pass)
{
    if (!pass->fed && pass->walks > 1)
        td_pass_plan(pass, pass->visits, NULL);
    pass->fed = true;
}

static uint64_t priority(const pass_node *v)
{
    uint64_t sequence = v->visit.node->sequence;
    return v->pass->by_sequence || sequence == UINT64_MAX ? sequence : UINT64_MAX - v->place;
}

static bool runs_before(const pass_node *a, const pass_node *b)
{
    uint64_t first = priority(a), second = priority(b);
    return first != second ? first > second : a->order < b->order;
}

static void push_ready(td_pass *pass, pass_node *v)
{
    if (!v->order)
        v->order = ++pass->readied;
    TD_RESERVE(pass->ready, pass->ready_capacity, pass->ready_count + 1);
    size_t place = pass->ready_count++;
    for (; place > 0 && runs_before(v, pass->ready[(place - 1) / 2]); place = (place - 1) / 2)
        pass->ready[place] = pass->ready[(place - 1) / 2];
    pass->ready[place] = v;
}

static pass_node *pop_ready(td_pass *pass)
{
    pass_node **heap = pass->ready, *first = heap[0], *moved = heap[--pass->ready_count];
    size_t place = 0;
    for (size_t child = 1; child < pass->ready_count; child = 2 * place + 1) {
        if (child + 1 < pass->ready_count && runs_before(heap[child + 1], heap[child]))
            child++;
        if (!runs_before(heap[child], moved))
            break;
        heap[place] = heap[child];
        place = child;
    }
    heap[place] = moved;
    return first;
}

td_status td_pass_feed(td_pass *pass, td_node *source, td_tensor *const *gradients, size_t count,
                       td_error *err)
{
    pass_node *v = find(pass, source);
    if (!v || !v->is_source)
        return td_fail(err, TD_INVALID, "the pass does not expect these gradients");
    if (count != source->input_count)
        return td_fail(err, TD_INVALID, "%zu gradients came for %u tensors", count,
                       source->input_count);
    for (size_t i = 0; i < count; i++) {
        if (gradients[i])
            TD_TRY(td_tensor_type_check(&source->inputs[i], gradients[i], err));
    }
    for (size_t i = 0; i < count; i++)
        v->visit.gradients[i] = td_tensor_ref(gradients[i]);
    begin(pass);
    v->is_source = false;
    push_ready(pass, v);
    return TD_OK;
}

void td_pass_call_up(td_pass *pass, td_node *node)
{
    pass_node *v = find(pass, node);
    begin(pass);
    if (v && v->only_enlisted) {
        v->only_enlisted = false;
        push_ready(pass, v);
    }
}

static bool has_gradient(const pass_node *v)
{
    for (uint32_t i = 0; i < v->visit.node->input_count; i++) {
        if (v->visit.gradients[i])
            return true;
    }
    return false;
}

td_visit *td_pass_take(td_pass *pass)
{
    if (pass->ready_count == 0)
        return NULL;
    if (pass->by_sequence && pass->crowded) {
        size_t count = pass->ready_count;
        pass->by_sequence = false;
        for (pass->ready_count = 0; pass->ready_count < count;)
            push_ready(pass, pass->ready[pass->ready_count]);
    }
    pass_node *v = pop_ready(pass);
    td_node *node = v->visit.node;
    if (node->kind->derive && has_gradient(v)) {
        v->spent = node->spent;
        v->derives = !node->spent;
        node->running += v->derives;
        node->spent |= node->kind->release && !pass->retain_graph;
    }
    return &v->visit;
}

bool td_visit_must_start(const td_visit *visit)
{
    return td_node_starts(visit->node) && !((const pass_node *)visit)->started;
}

td_status td_visit_start(td_visit *visit, td_error *err)
{
    pass_node *v = (pass_node *)visit;
    v->started = true;
    v->pass->started++;
    return visit->node->kind->start ? visit->node->kind->start(visit, err) : TD_OK;
}

void td_pass_resume(td_pass *pass, td_visit *visit)
{
    pass->started--;
    push_ready(pass, (pass_node *)visit);
}

/* Takes `part`. */
static td_status add_part(td_runtime *runtime, td_tensor **sum, td_tensor *part, td_error *err)
{
    TD_AUTO_TENSOR td_tensor *taken = part;
    if (!*sum)
        *sum = TD_TAKE(taken);
    if (!taken)
        return TD_OK;
    TD_AUTO_TENSOR td_tensor *before = TD_TAKE(*sum);
    return td_basic_add(runtime, before, taken, sum, err);
}

/* Once every stream's sum is whole, they make the input's gradient. */
static td_status join_streams(pass_node *target, uint32_t input, td_error *err)
{
    for (const input_sum *sum = &target->sums[input]; sum; sum = sum->next) {
        if (sum->added < sum->expected)
            return TD_OK;
    }
    for (input_sum *sum = &target->sums[input]; sum; sum = sum->next)
        TD_TRY(add_part(target->pass->runtime, &target->visit.gradients[input], TD_TAKE(sum->total),
                        err));
    return TD_OK;
}

static td_status deliver(pass_node *v, uint32_t edge, td_error *err)
{
    route to = v->routes[edge];
    input_sum *sum = to.sum;
    td_tensor *part = TD_TAKE(v->visit.results[edge]);
    if (to.rank != sum->added) {
        if (!sum->early)
            sum->early = TD_NEW_ARRAY(early_part, sum->expected);
        sum->early[to.rank] = (early_part){part, true};
        if (++sum->waiting >= CROWD && part && sum->waiting * td_tensor_bytes(part) >= CROWD_BYTES)
            v->pass->crowded = true;
        return TD_OK;
    }
    TD_TRY(add_part(v->pass->runtime, &sum->total, part, err));
    for (; ++sum->added < sum->expected && sum->early && sum->early[sum->added].present;
         sum->waiting--)
        TD_TRY(
            add_part(v->pass->runtime, &sum->total, TD_TAKE(sum->early[sum->added].gradient), err));
    return join_streams(to.target, v->visit.node->next[edge].input, err);
}

void td_visit_keep_gradients(td_visit *visit)
{
    if (visit->kept)
        return;
    visit->kept = TD_NEW_ARRAY(td_tensor *, visit->node->input_count);
    for (uint32_t i = 0; i < visit->node->input_count; i++)
        visit->kept[i] = td_tensor_ref(visit->gradients[i]);
}

bool td_visit_must_derive(const td_visit *visit)
{
    const pass_node *v = (const pass_node *)visit;
    return v->derives && !v->derived;
}

td_status td_visit_derive(td_visit *visit, td_error *err)
{
    pass_node *v = (pass_node *)visit;
    const td_node *node = visit->node;
    if (v->spent)
        return td_fail(err, TD_INVALID,
                       "an earlier pass freed what %s saved; give that pass --retain-graph",
                       node->name);
    v->derived = true;
    if (v->derives && has_gradient(v))
        return node->kind->derive(node, visit->gradients, visit->results, err);
    bool passes_through = !node->kind->derive && !td_node_starts(node);
    for (uint32_t i = 0; passes_through && i < node->next_count; i++)
        visit->results[i] = TD_TAKE(visit->gradients[i]);
    return TD_OK;
}

td_status td_visit_compute(td_visit *visit, td_error *err)
{
    pass_node *v = (pass_node *)visit;
    if (!v->derived)
        TD_TRY(td_visit_derive(visit, err));
    for (uint32_t i = 0; i < visit->node->next_count; i++)
        TD_TRY(deliver(v, i, err));
    return TD_OK;
}

bool td_visit_is_small(const td_visit *visit, int size_factor)
{
    const pass_node *v = (const pass_node *)visit;
    const td_node *node = visit->node;
    if (td_visit_must_derive(visit) &&
        !(node->kind->is_small && node->kind->is_small(node, size_factor)))
        return false;
    double added = 0;
    for (uint32_t i = 0; i < node->next_count; i++) {
        const input_sum *sum = &v->routes[i].target->sums[node->next[i].input];
        const td_tensor_type *type = td_edge_type(node->next[i]);
        double count = v->routes[i].sum->waiting + (v->routes[i].rank > 0);
        while ((sum = sum->next))
            count++;
        if (count > 0 && type->device.type != TD_CPU)
            return false;
        for (int d = 0; d < type->rank; d++)
            count *= (double)type->shape[d];
        added += count;
    }
    return added <= (double)SMALL_SUM * size_factor;
}

void td_pass_finish(td_pass *pass, td_visit *visit)
{
    pass_node *v = (pass_node *)visit;
    for (uint32_t i = 0; i < visit->node->next_count; i++) {
        if (--v->routes[i].target->missing == 0)
            push_ready(pass, v->routes[i].target);
    }
    pass_node_free(pass, v);
}

size_t td_pass_unfinished(const td_pass *pass)
{
    return HASH_COUNT(pass->visits);
}

size_t td_pass_started(const td_pass *pass)
{
    return pass->started;
}
