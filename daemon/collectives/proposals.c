#include "daemon/collectives/proposals.h"

#include "common/clock.h"
#include "daemon/collectives/direct.h"
#include "daemon/collectives/nccl.h"

enum {
    CLOCK_SLACK = 20000 /* microseconds */
};

static td_status check_proposal(const td_collective *c, const Td__Offer *proposal, td_error *err)
{
    const td_group *group = c->plan.group;
    if (proposal->members != group->hash || proposal->from >= group->size)
        return td_fail(err, TD_INVALID, "ranks %zu and %u disagree on who the members are",
                       group->rank, proposal->from);
    if (c->members[proposal->from].proposal)
        return td_fail(err, TD_INVALID, "rank %u has joined twice", proposal->from);
    if (strcmp(proposal->terms, c->terms) == 0)
        return TD_OK;
    /* In order of rank, so that both of them say the same. */
    bool is_first = group->rank < proposal->from;
    size_t ranks[] = {TD_MIN(group->rank, proposal->from), TD_MAX(group->rank, proposal->from)};
    return td_fail(err, TD_INVALID,
                   "the members disagree: %s (rank %zu) has %.500s, but %s (rank %zu) has %.500s",
                   group->names[ranks[0]], ranks[0], is_first ? c->terms : proposal->terms,
                   group->names[ranks[1]], ranks[1], is_first ? proposal->terms : c->terms);
}

void td_collective_hear(td_collective *c, td_message *proposal)
{
    td_error err;
    if (check_proposal(c, proposal->envelope->offer, &err) != TD_OK) {
        td_task_fail(&c->task, &err);
        return;
    }
    c->members[proposal->envelope->offer->from].proposal = td_message_ref(proposal);
    c->heard++;
    if (!proposal->envelope->offer->widens && c->plan.input)
        c->plan.narrow = td_plan_uses_ring(&c->plan, td_tensor_bytes(c->plan.input));
    td_task_wake(&c->task);
}

static void on_acknowledged(td_peer_call *call, const Td__Envelope *news)
{
    TD_CONTAINER(call, td_member, call)->travelling = false;
    if (!td_task_is_over(call->task))
        td_task_wake(call->task);
}

/* A proposal has this member's deadline, and may time out first at a member that is not to blame.
 */
static void fail_as_answered(td_collective *c, td_peer_call *call, const td_error *failure)
{
    if (failure->status != TD_TIMEOUT || c->task.deadline - td_now() > CLOCK_SLACK) {
        td_peer_call_fail_task(call, failure);
        return;
    }
    td_error cause;
    td_error_set(&cause, TD_TIMEOUT, "timed out waiting for %s", c->awaited);
    td_task_fail(&c->task, &cause);
}

static void on_answered(td_peer_call *call, const td_error *failure)
{
    td_member *member = TD_CONTAINER(call, td_member, call);
    td_collective *c = member->collective;
    member->travelling = false;
    c->unanswered--;
    /* Once the call has ended, the others must still get this member's proposals. */
    if (failure && c->call)
        fail_as_answered(c, call, failure);
    td_peer_call_clear(call);
    if (!td_task_is_over(&c->task))
        td_task_wake(&c->task);
}

static td_status write_proposal(td_collective *c, size_t rank, td_message **message, td_error *err)
{
    const td_plan *plan = &c->plan;
    TD_AUTO_TENSOR td_tensor *part = NULL;
    TD_TRY(td_direct_part(c, rank, &part, err));
    td_message *made = *message = td_message_new(c->rpc, TD__ENVELOPE__BODY_OFFER);
    Td__Offer *proposal = made->envelope->offer;
    proposal->id = td_message_text(made, plan->id);
    proposal->from = (uint32_t)plan->group->rank;
    proposal->to = (uint32_t)rank;
    proposal->members = plan->group->hash;
    proposal->terms = td_message_text(made, c->terms);
    if (plan->input) {
        proposal->input = td_message_describe(made, plan->input);
        proposal->input->requires_grad = plan->requires_grad;
    }
    if (plan->context) {
        proposal->context = td_message_text(made, plan->context);
        proposal->node = td_message_text(made, plan->node);
    }
    proposal->widens = true;
    td_nccl_proposal(c, proposal);
    if (part && proposal->wants_nccl && rank != plan->group->rank) {
        proposal->withheld = td_message_describe(made, part);
        c->members[rank].withheld = TD_TAKE(part);
    }
    if (part)
        td_message_add_tensor(made, part, (td_edge){0});
    proposal->acknowledge = part && td_tensor_bytes(part) > TD_SMALL_PART_BYTES;
    c->is_large |= proposal->acknowledge;
    return TD_OK;
}

td_status td_proposals_send(td_collective *c, td_error *err)
{
    const td_group *group = c->plan.group;
    /* Each member starts with its neighbour, so that they do not all send to rank 0 first. */
    for (size_t step = 0; step < group->size; step++) {
        size_t rank = (group->rank + step) % group->size;
        td_member *member = &c->members[rank];
        TD_AUTO_MESSAGE td_message *message = NULL;
        TD_TRY(write_proposal(c, rank, &message, err));
        if (rank == group->rank) {
            td_collective_hear(c, message);
            continue;
        }
        member->collective = c;
        member->travelling = message->envelope->offer->acknowledge;
        member->call =
            (td_peer_call){.done = on_answered, .progress = on_acknowledged, .background = true};
        TD_TRY(td_peer_call_start(&member->call, &c->task, group->names[rank], TD_TAKE(message),
                                  TD__ENVELOPE__BODY_DONE, err));
        c->unanswered++;
    }
    return TD_OK;
}
