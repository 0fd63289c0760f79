#include "daemon/collectives/derivative.h"

#include <stdio.h>

#include "daemon/backward/backward.h"
#include "daemon/ops/compose.h"
#include "daemon/store/context.h"

typedef struct recorded {
    td_partners partners;
    td_collectives *collectives;
    td_plan plan;           /* of the forward call, with no input unless the derivative needs it */
    int64_t *received_rows; /* of an all_to_all, from each rank */
    bool shares_context;
    uint64_t runs;
} recorded;

/* One run of the node. It frees itself with the pass's task. */
typedef struct backward_run {
    td_wait lifetime;
    td_collective_call call;
    td_visit *visit;
    td_runtime *runtime;
    char id[TD_COLLECTIVE_ID_SIZE];
    td_tensor *gradient; /* of the reduced inputs */
    td_tensor *inputs;   /* every member's, stacked */
    bool computing;
} backward_run;

static bool is_linear(const td_plan *plan)
{
    return !td_operation_find(plan->operation)->reduces || plan->reduction == TD_REDUCTION(SUM) ||
           plan->reduction == TD_REDUCTION(AVG);
}

/* Then a gradient of a half type is rounded only once it has been scaled. */
static bool scales_gradient(const td_plan *plan)
{
    return td_operation_find(plan->operation)->reduces && plan->reduction != TD_REDUCTION(SUM);
}

static void free_run(backward_run *run)
{
    td_tensor_unref(run->gradient);
    td_tensor_unref(run->inputs);
    free(run);
}

static void cancel_run(td_wait *wait)
{
    backward_run *run = TD_CONTAINER(wait, backward_run, lifetime);
    if (!run->computing)
        free_run(run);
}

/* The share of this member's input in a product, or in an extreme that ties divide evenly. */
static td_tensor *local_derivative(td_scope *s, const td_plan *plan, td_tensor *inputs)
{
    int64_t rank = (int64_t)plan->group->rank, after = (int64_t)plan->group->size - rank - 1;
    if (plan->reduction == TD_REDUCTION(PRODUCT)) {
        td_tensor *lower = td_widen(s, td_do(s, "narrow", inputs, 0, 0, rank));
        td_tensor *higher = td_widen(s, td_do(s, "narrow", inputs, 0, rank + 1, after));
        return td_mul(s, td_do(s, "prod", lower, 0), td_do(s, "prod", higher, 0));
    }
    const char *extreme = plan->reduction == TD_REDUCTION(MIN) ? "amin" : "amax";
    td_tensor *wins =
        td_cast(s, td_do(s, "eq", inputs, td_do(s, extreme, inputs, 0)), inputs->dtype);
    return td_div(s, td_widen(s, td_do(s, "select", wins, 0, rank)), td_sum(s, wins, 0, false));
}

static td_status finish_gradient(void *self, td_error *err)
{
    backward_run *run = self;
    const td_node *node = run->visit->node;
    const td_plan *plan = &((const recorded *)node->data)->plan;
    const td_tensor_type *type = td_edge_type(node->next[0]);
    td_arg shape = td_ints((size_t)type->rank, type->shape);
    td_scope s;
    td_scope_open(&s, run->runtime, err);
    bool scales = scales_gradient(plan);
    td_dtype dtype = scales ? td_compute_dtype(type->dtype) : type->dtype;
    td_tensor *gradient = td_move(&s, run->gradient, dtype, type->device);
    gradient = td_do(&s, "reshape", gradient, shape);
    if (run->inputs) {
        td_arg rows = TD_INTS((int64_t)plan->group->size, gradient->count);
        td_tensor *factor = local_derivative(&s, plan, td_do(&s, "reshape", run->inputs, rows));
        gradient = td_mul(&s, gradient, td_do(&s, "reshape", factor, shape));
    } else if (scales) {
        gradient = td_plan_finish(&s, plan, gradient);
    }
    return td_scope_finish(&s, td_cast(&s, gradient, type->dtype), &run->visit->results[0]);
}

static void resume(void *self)
{
    backward_run *run = self;
    if (!td_task_is_over(td_backward_task(run->visit)))
        td_backward_resume(run->visit);
    td_wait_end(&run->lifetime);
    free_run(run);
}

static void compute_and_resume(backward_run *run)
{
    td_task *task = td_backward_task(run->visit);
    run->computing = run->visit->node->next_count && !td_task_is_over(task);
    if (run->computing)
        td_task_offload(task, finish_gradient, resume, run);
    else
        resume(run);
}

static void start_collective(backward_run *run, td_plan *plan,
                             void (*done)(td_collective_call *call))
{
    run->call = (td_collective_call){.done = done, .background = true};
    plan->id = run->id;
    td_task *task = td_backward_task(run->visit);
    td_collective_start(&run->call, task, ((const recorded *)run->visit->node->data)->collectives,
                        plan);
    /* Behind the call, so that cancelling frees the run only once the call has let go of it. */
    td_wait_end(&run->lifetime);
    run->lifetime = (td_wait){.cancel = cancel_run, .background = true};
    td_wait_begin(&run->lifetime, task);
}

static void on_inputs_gathered(td_collective_call *call)
{
    backward_run *run = TD_CONTAINER(call, backward_run, call);
    run->inputs = call->result;
    compute_and_resume(run);
}

static void on_adjoint_done(td_collective_call *call)
{
    backward_run *run = TD_CONTAINER(call, backward_run, call);
    const td_plan *forward = &((const recorded *)run->visit->node->data)->plan;
    run->gradient = call->result;
    if (is_linear(forward)) {
        compute_and_resume(run);
        return;
    }
    size_t length = strlen(run->id);
    snprintf(run->id + length, sizeof run->id - length, ".i");
    td_plan plan = {forward->group, .operation = TD_OPERATION(ALL_GATHER), .input = forward->input};
    start_collective(run, &plan, on_inputs_gathered);
}

/* The others need this member's part even where no gradient has reached it. */
static td_status start(td_visit *visit, td_error *err)
{
    recorded *r = visit->node->data;
    td_runtime *runtime = td_backward_of(visit)->engine->store->runtime;
    const td_operation_traits *traits = td_operation_find(r->plan.operation);
    bool has_result = visit->node->input_count > 0;
    if (has_result && !visit->gradients[0])
        TD_TRY(td_tensor_type_zeros(runtime, &visit->node->inputs[0], &visit->gradients[0], err));

    backward_run *run = TD_NEW(backward_run);
    run->visit = visit;
    run->runtime = runtime;
    if (r->shares_context)
        snprintf(run->id, sizeof run->id, "%s.%s", r->plan.id, ((td_backward *)visit->driver)->id);
    else
        snprintf(run->id, sizeof run->id, "%s.b%zu", r->plan.id, (size_t)r->runs++);
    td_plan plan = {
        .group = r->plan.group,
        .operation = traits->adjoint,
        .root = r->plan.root,
        .input = has_result ? visit->gradients[0] : NULL,
        .splits = r->received_rows,
        .split_count = r->received_rows ? r->plan.group->size : 0,
        .uneven = traits->cuts,
        .wide_result = scales_gradient(&r->plan),
    };
    start_collective(run, &plan, on_adjoint_done);
    return TD_OK;
}

static void free_recorded(td_node *node)
{
    recorded *r = node->data;
    td_plan_clear(&r->plan);
    free(r->partners.items);
    free(r->received_rows);
    free(r);
}

/* Every member comes to the same verdict, since all have the same proposals. */
static td_status judge(const td_collective *c, bool *records, bool *shares_context, td_error *err)
{
    const td_group *group = c->plan.group;
    *records = false;
    *shares_context = true;
    for (size_t rank = 0; rank < group->size; rank++) {
        const Td__Offer *proposal = td_collective_proposal(c, rank);
        *records |= proposal->input && proposal->input->requires_grad;
        *shares_context &= strcmp(proposal->context, td_collective_proposal(c, 0)->context) == 0;
    }
    for (size_t rank = 0; *records && rank < group->size; rank++) {
        if (!td_message_id_is_valid(td_collective_proposal(c, rank)->node))
            return td_fail(err, TD_INVALID,
                           "an input requires grad, but %s (rank %zu) records no edges: give all "
                           "members a context, or none",
                           group->names[rank], rank);
        if (!*shares_context && !td_plan_has_result(&c->plan, rank))
            return td_fail(err, TD_INVALID,
                           "an input requires grad, and %s (rank %zu) gets no result to run a "
                           "backward pass from, so the members must share one context",
                           group->names[rank], rank);
    }
    return TD_OK;
}

static recorded *recorded_new(const td_collective *c, bool shares_context)
{
    const td_group *group = c->plan.group;
    recorded *r = TD_NEW(recorded);
    r->collectives = c->collectives;
    r->plan = td_plan_copy(&c->plan);
    r->shares_context = shares_context;
    if (is_linear(&r->plan))
        td_tensor_unref(TD_TAKE(r->plan.input));
    r->partners.items = TD_NEW_ARRAY(td_partner, group->size);
    if (c->plan.operation == TD_OPERATION(ALL_TO_ALL))
        r->received_rows = TD_NEW_ARRAY(int64_t, group->size);
    for (size_t rank = 0; rank < group->size; rank++) {
        if (r->received_rows)
            r->received_rows[rank] = td_collective_part(c, rank)->shape[0];
        if (!shares_context || rank == group->rank)
            continue;
        td_partner *partner = &r->partners.items[r->partners.count++];
        snprintf(partner->peer, sizeof partner->peer, "%s", group->names[rank]);
        snprintf(partner->message_id, sizeof partner->message_id, "%s",
                 td_collective_proposal(c, rank)->node);
        partner->enlists = true;
    }
    return r;
}

td_status td_collective_record(const td_collective *c, td_context *context, td_edge input,
                               td_node **node, td_error *err)
{
    static const td_node_kind kind = {.start = start, .free = free_recorded, .has_partners = true};
    bool records = false, shares_context = false;
    TD_TRY(judge(c, &records, &shares_context, err));
    if (!records || !td_context_scope(context))
        return TD_OK;
    if (c->result && !td_dtype_is_floating(c->result->dtype))
        return td_fail(err, TD_INVALID, "a tensor of %s cannot require grad",
                       td_dtype_name(c->result->dtype));
    td_node_options options = {
        .graph = &c->rpc->store->graph,
        .kind = &kind,
        .name = td_operation_find(c->plan.operation)->name,
        .scope = context->serial,
        .input_count = c->result != NULL,
        .next = &input,
        .next_count = input.node != NULL,
    };
    TD_TRY(td_node_new(&options, node, err));
    (*node)->data = recorded_new(c, shares_context);
    if (c->result)
        (*node)->inputs[0] = td_tensor_type_of(c->result);
    if (shares_context)
        td_send_add(context, c->plan.node, *node);
    return TD_OK;
}
