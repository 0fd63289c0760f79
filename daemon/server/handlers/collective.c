/* Collective: one member's part. Offer, Piece and Turn: the proposals, chunks and tickets that the
 * other members send it. */
#include "daemon/collectives/derivative.h"
#include "daemon/collectives/proposals.h"
#include "daemon/rpc/gather.h"
#include "daemon/server/handlers.h"
#include "daemon/server/handlers/support/keep.h"
#include "daemon/store/context.h"

typedef struct collective_request {
    td_request request;
    td_plan plan; /* it owns the group */
    td_gather gather;
    td_bundle input;
    td_edge edge;
    td_collective_call call;
    bool started;
    char node_id[TD_ID_SIZE];
    td_node *node;
} collective_request;

static const Td__Collective *body_of(const collective_request *c)
{
    return c->request.message->envelope->collective;
}

static td_status reply(void *self, td_error *err)
{
    collective_request *c = self;
    const Td__Keep *keep = body_of(c)->keep;
    TD_AUTO_BUNDLE td_bundle list = {.value = {.kind = TD_VALUE_LIST}};
    if (c->call.result) {
        list.value.items = TD_NEW(td_value);
        list.value.items[list.value.count++] =
            td_bundle_tensor(&list, c->call.result, (td_edge){c->node, 0});
    }
    return keep ? td_keep_values(&c->request, keep, &list, err)
                : td_request_reply_values(&c->request, &list, err);
}

static td_status record(td_collective_call *call, const td_collective *collective, td_error *err)
{
    collective_request *c = TD_CONTAINER(call, collective_request, call);
    return td_collective_record(collective, td_request_recording(&c->request), c->edge, &c->node,
                                err);
}

static td_status start(void *self, td_error *err)
{
    collective_request *c = self;
    td_plan *plan = &c->plan;
    if (td_plan_has_input(plan, plan->group->rank)) {
        TD_TRY(td_gather_read(&c->gather, &c->input, err));
        const td_value *input = c->input.value.items;
        if (c->input.value.count != 1 ||
            (input->kind != TD_VALUE_TENSOR && input->kind != TD_VALUE_LITERAL))
            return td_fail(err, TD_INVALID, "rank %zu must give one tensor", plan->group->rank);
        plan->input = input->tensor;
        c->edge = td_bundle_edge(&c->input, input);
        plan->requires_grad = c->edge.node != NULL;
    }
    TD_TRY(td_plan_check_input(plan, err));
    const td_context *context = td_request_recording(&c->request);
    if (context) {
        td_id_next(&c->request.store->ids, c->node_id);
        plan->context = context->id;
        plan->node = c->node_id;
    }
    c->call.ready = record;
    c->started = true;
    td_collective_start(&c->call, &c->request.task, &td_worker_of(&c->request)->collectives, plan);
    return td_request_then(&c->request, reply);
}

static void arrived(void *self)
{
    collective_request *c = self;
    const td_operation_traits *traits = td_operation_find(body_of(c)->operation);
    if (traits)
        c->request.task.label = traits->name;
}

static td_status run(void *self, td_error *err)
{
    collective_request *c = self;
    const Td__Collective *body = body_of(c);
    td_plan *plan = &c->plan;
    TD_TRY(td_group_new(c->request.rpc, body->member, &plan->group, err));
    plan->id = body->member->id;
    plan->operation = body->operation;
    plan->reduction = body->reduction;
    plan->root = body->root;
    plan->splits = body->n_splits ? body->splits : NULL;
    plan->split_count = body->n_splits;
    TD_TRY(td_plan_check(plan, err));
    if (body->keep)
        TD_TRY(td_keep_check(body->keep, err));
    if (td_plan_has_input(plan, plan->group->rank))
        TD_TRY(td_gather_begin(&c->gather, &c->request, body->input, body->n_input, err));
    return td_request_then(&c->request, start);
}

static void end(void *self, td_error *failure)
{
    collective_request *c = self;
    const Td__Member *member = body_of(c)->member;
    td_keep_ended(&c->request, body_of(c)->keep, failure);
    if (failure && !c->started && member && td_collective_id_is_valid(member->id, TD_GROUP_ID_SIZE))
        td_mailbox_fail(&td_worker_of(&c->request)->collectives, member->id, member->rank, failure);
}

static void clear(void *self)
{
    collective_request *c = self;
    td_node_unref(c->node);
    td_tensor_unref(c->call.result);
    td_bundle_clear(&c->input);
    td_gather_clear(&c->gather);
    td_group_unref(c->plan.group);
}

const td_handler td_handler_collective = {
    .name = "collective",
    .role = TD_ROLE_CLIENT,
    .context = TD_MAY_HAVE_CONTEXT,
    .size = sizeof(collective_request),
    .arrived = arrived,
    .run = run,
    .ended = end,
    .clear = clear,
};

/* ---- From the other members */

typedef struct mailbox_request {
    td_request request;
    td_mailbox *mailbox;
} mailbox_request;

/* It leaves no mailbox if the collective has failed: the request then has that failure. */
static td_status open_mailbox(mailbox_request *c, const char *id, size_t rank, td_error *err)
{
    if (!td_collective_id_is_valid(id, TD_COLLECTIVE_ID_SIZE))
        return td_fail(err, TD_INVALID, "the id is malformed");
    c->mailbox =
        td_mailbox_open(&td_worker_of(&c->request)->collectives, id, rank, &c->request.task);
    return TD_OK;
}

static td_status take_proposal(void *self, td_error *err)
{
    mailbox_request *c = self;
    td_request *request = &c->request;
    const Td__Offer *body = request->message->envelope->offer;
    TD_TRY(open_mailbox(c, body->id, body->to, err));
    if (!c->mailbox)
        return TD_OK;
    if (c->mailbox->collective)
        td_proposals_hear(c->mailbox->collective, request->message);
    else
        TD_TRY(td_mailbox_put(c->mailbox, request->message, err));
    if (body->acknowledge) {
        TD_AUTO_MESSAGE td_message *news = td_message_new(request->rpc, TD__ENVELOPE__BODY_DONE);
        td_request_inform(request, news->envelope);
    }
    td_queue_wait(&c->mailbox->proposers, &request->task, request->store->name);
    return TD_OK;
}

static void clear_mailbox(void *self)
{
    td_mailbox_unref(((mailbox_request *)self)->mailbox);
}

static td_status take_chunk_or_ticket(void *self, td_error *err)
{
    mailbox_request *c = self;
    td_message *message = c->request.message;
    const Td__Envelope *e = message->envelope;
    bool is_chunk = e->body_case == TD__ENVELOPE__BODY_PIECE;
    TD_TRY(is_chunk ? open_mailbox(c, e->piece->id, e->piece->to, err)
                    : open_mailbox(c, e->turn->id, e->turn->to, err));
    if (!c->mailbox)
        return TD_OK;
    if (!c->mailbox->collective)
        return td_fail(err, TD_FAILED, "a %s came for a collective that is not running here",
                       is_chunk ? "piece" : "turn");
    return is_chunk ? td_collective_take_chunk(c->mailbox->collective, message, err)
                    : td_collective_take_ticket(c->mailbox->collective, message, err);
}

const td_handler td_handler_offer = {
    .name = "collective",
    .role = TD_ROLE_WORKER,
    .passive = true,
    .size = sizeof(mailbox_request),
    .run = take_proposal,
    .clear = clear_mailbox,
};

const td_handler td_handler_piece = {
    .name = "collective",
    .role = TD_ROLE_WORKER,
    .passive = true,
    .size = sizeof(mailbox_request),
    .run = take_chunk_or_ticket,
    .clear = clear_mailbox,
};

const td_handler td_handler_turn = {
    .name = "collective",
    .role = TD_ROLE_WORKER,
    .size = sizeof(mailbox_request),
    .run = take_chunk_or_ticket,
    .clear = clear_mailbox,
};
