/* The backward pass over one tape: it runs the derivatives of the recorded ops in reverse. */
#include <string.h>

#include "daemon/ops/compose.h"
#include "daemon/ops/tape.h"

typedef struct td_tape_edge {
    bool wanted;
    td_tensor *gradient;
} td_tape_edge;

bool td_wants_item(const td_gradients *g, size_t parameter, size_t item)
{
    size_t edge = g->first_edge[parameter] + item;
    return edge < g->first_edge[parameter + 1] && g->edges[edge].wanted;
}

void td_give_item(td_gradients *g, size_t parameter, size_t item, td_tensor *gradient)
{
    if (td_wants_item(g, parameter, item))
        g->edges[g->first_edge[parameter] + item].gradient = gradient;
}

/* Gives a gradient the shape, dtype and device of its tensor. */
static td_tensor *conform(td_scope *s, td_tensor *gradient, td_tensor *like)
{
    if (!td_tensor_same_shape(gradient, like)) {
        td_shape shape = td_broadcast(s, 2, (td_tensor *[]){gradient, like});
        gradient = td_expand(s, gradient, shape.rank, shape.sizes);
        gradient = td_sum_to(s, gradient, like->rank, like->shape);
    }
    return td_move(s, gradient, like->dtype, like->device);
}

/* `*total` is NULL or an owned reference. */
static void accumulate(td_scope *s, td_tensor **total, td_tensor *gradient)
{
    td_tensor *sum = *total ? td_add(s, *total, gradient) : gradient;
    if (td_failed(s))
        return;
    td_tensor_unref(*total);
    *total = td_tensor_ref(sum);
}

static void differentiate(td_scope *s, const td_tape *tape, const td_tape_entry *r,
                          td_tensor **gradients)
{
    td_tensor **arrived = &gradients[r->first_result];
    bool reached = false;
    for (size_t i = 0; i < r->app.result_count; i++)
        if (arrived[i])
            reached = td_scope_take(s, arrived[i]) != NULL;
    if (!reached)
        return;

    const uint32_t *slots = r->sources.slots;
    size_t edge_count = r->sources.first[TD_MAX_PARAMETERS];
    td_tape_edge *edges = td_scope_allocate(s, edge_count, sizeof *edges);
    for (size_t i = 0; i < edge_count; i++)
        edges[i] = (td_tape_edge){slots[i] != 0};
    r->app.op->backward(s, &r->app, &(td_gradients){arrived, edges, r->sources.first});
    for (size_t i = 0; i < edge_count && !td_failed(s); i++)
        if (edges[i].gradient)
            accumulate(s, &gradients[slots[i]],
                       conform(s, edges[i].gradient, tape->slots[slots[i]].meta));
    memset((void *)arrived, 0, r->app.result_count * sizeof(td_tensor *));
}

static void seed(td_scope *s, const td_tape *tape, td_tensor *const *given, td_tensor **gradients)
{
    for (size_t i = 0; i < tape->result_count; i++) {
        if (!given[i] || !tape->results[i])
            continue;
        td_tensor *result = tape->slots[tape->results[i]].meta;
        if (TD_CHECK(s, td_tensor_same_shape(given[i], result),
                     "the gradient has shape %s, but the result has shape %s", TD_SHAPE(given[i]),
                     TD_SHAPE(result)))
            accumulate(s, &gradients[tape->results[i]], conform(s, given[i], result));
    }
}

td_status td_tape_backward(const td_tape *tape, td_tensor *const *result_gradients,
                           td_tensor **input_gradients, td_error *err)
{
    td_scope s;
    td_scope_init(&s, tape->runtime, tape->registry, err);
    td_tensor **gradients = td_scope_allocate(&s, tape->slot_count, sizeof(td_tensor *));
    memset((void *)gradients, 0, tape->slot_count * sizeof(td_tensor *));
    td_mark mark = td_scope_mark(&s);
    seed(&s, tape, result_gradients, gradients);
    for (size_t i = tape->record_count; i-- > 0 && !td_failed(&s);) {
        td_scope_release(&s, mark, 0, NULL);
        differentiate(&s, tape, &tape->records[i], gradients);
    }
    for (size_t i = 1; i < tape->slot_count; i++) {
        if (gradients[i] && tape->slots[i].variable)
            accumulate(&s, &input_gradients[tape->slots[i].variable - 1], gradients[i]);
        td_tensor_unref(gradients[i]);
    }
    if (td_scope_close(&s) == TD_OK)
        return TD_OK;
    for (size_t i = 1; i < tape->slot_count; i++)
        if (tape->slots[i].variable)
            td_tensor_unref(TD_TAKE(input_gradients[tape->slots[i].variable - 1]));
    return td_error_prefix(err, "%s: backward", tape->name);
}
