#include "daemon/dist/collectives/offers.h"

#include "common/clock.h"
#include "daemon/dist/collectives/direct.h"
#include "daemon/dist/collectives/nccl.h"

enum {
    CLOCK_SLACK = 20000 /* microseconds */
};

static td_status check_offer(const td_collective *c, const Td__Offer *offer, td_error *err)
{
    const td_group *group = c->plan.group;
    if (offer->members != group->hash || offer->from >= group->size)
        return td_fail(err, TD_INVALID, "ranks %zu and %u disagree on who the members are",
                       group->rank, offer->from);
    if (c->members[offer->from].offer)
        return td_fail(err, TD_INVALID, "rank %u has joined twice", offer->from);
    if (strcmp(offer->terms, c->terms) == 0)
        return TD_OK;
    /* In order of rank, so that both of them say the same. */
    bool is_first = group->rank < offer->from;
    size_t ranks[] = {TD_MIN(group->rank, offer->from), TD_MAX(group->rank, offer->from)};
    return td_fail(err, TD_INVALID,
                   "the members disagree: %s (rank %zu) has %.500s, but %s (rank %zu) has %.500s",
                   group->names[ranks[0]], ranks[0], is_first ? c->terms : offer->terms,
                   group->names[ranks[1]], ranks[1], is_first ? offer->terms : c->terms);
}

void td_collective_hear(td_collective *c, td_letter *offer)
{
    td_error err;
    if (check_offer(c, offer->envelope->offer, &err) != TD_OK) {
        td_task_fail(&c->task, &err);
        return;
    }
    c->members[offer->envelope->offer->from].offer = td_letter_ref(offer);
    c->heard++;
    if (!offer->envelope->offer->widens && c->plan.input)
        c->plan.narrow = td_plan_uses_ring(&c->plan, td_tensor_bytes(c->plan.input));
    td_task_wake(&c->task);
}

static void on_acknowledged(td_outcall *call, const Td__Envelope *news)
{
    TD_CONTAINER(call, td_member, call)->travelling = false;
    if (!td_task_is_over(call->task))
        td_task_wake(call->task);
}

/* An offer has this member's deadline, and may time out first at a member that is not to blame. */
static void fail_as_answered(td_collective *c, td_outcall *call, const td_error *failure)
{
    if (failure->status != TD_TIMEOUT || c->task.deadline - td_now() > CLOCK_SLACK) {
        td_outcall_fail_task(call, failure);
        return;
    }
    td_error cause;
    td_error_set(&cause, TD_TIMEOUT, "timed out waiting for %s", c->awaited);
    td_task_fail(&c->task, &cause);
}

static void on_answered(td_outcall *call, const td_error *failure)
{
    td_member *member = TD_CONTAINER(call, td_member, call);
    td_collective *c = member->collective;
    member->travelling = false;
    c->unanswered--;
    /* Once the call has ended, the others must still get this member's offers. */
    if (failure && c->call)
        fail_as_answered(c, call, failure);
    td_outcall_clear(call);
    if (!td_task_is_over(&c->task))
        td_task_wake(&c->task);
}

static td_status write_offer(td_collective *c, size_t rank, td_letter **letter, td_error *err)
{
    const td_plan *plan = &c->plan;
    TD_AUTO_TENSOR td_tensor *part = NULL;
    TD_TRY(td_direct_part(c, rank, &part, err));
    td_letter *made = *letter = td_letter_new(c->worker, TD__ENVELOPE__BODY_OFFER);
    Td__Offer *offer = made->envelope->offer;
    offer->id = td_letter_text(made, plan->id);
    offer->from = (uint32_t)plan->group->rank;
    offer->to = (uint32_t)rank;
    offer->members = plan->group->hash;
    offer->terms = td_letter_text(made, c->terms);
    if (plan->input) {
        offer->input = td_letter_describe(made, plan->input);
        offer->input->requires_grad = plan->requires_grad;
    }
    if (plan->context) {
        offer->context = td_letter_text(made, plan->context);
        offer->node = td_letter_text(made, plan->node);
    }
    offer->widens = true;
    td_nccl_offer(c, offer);
    if (part && offer->wants_nccl && rank != plan->group->rank) {
        offer->withheld = td_letter_describe(made, part);
        c->members[rank].withheld = TD_TAKE(part);
    }
    if (part)
        td_letter_add_tensor(made, part, (td_edge){0});
    offer->acknowledge = part && td_tensor_bytes(part) > TD_SMALL_PART_BYTES;
    c->is_large |= offer->acknowledge;
    return TD_OK;
}

td_status td_offers_send(td_collective *c, td_error *err)
{
    const td_group *group = c->plan.group;
    /* Each member starts with its neighbour, so that they do not all send to rank 0 first. */
    for (size_t step = 0; step < group->size; step++) {
        size_t rank = (group->rank + step) % group->size;
        td_member *member = &c->members[rank];
        TD_AUTO_LETTER td_letter *letter = NULL;
        TD_TRY(write_offer(c, rank, &letter, err));
        if (rank == group->rank) {
            td_collective_hear(c, letter);
            continue;
        }
        member->collective = c;
        member->travelling = letter->envelope->offer->acknowledge;
        member->call =
            (td_outcall){.done = on_answered, .progress = on_acknowledged, .background = true};
        TD_TRY(td_outcall_start(&member->call, &c->task, group->names[rank], TD_TAKE(letter),
                                TD__ENVELOPE__BODY_DONE, err));
        c->unanswered++;
    }
    return TD_OK;
}
