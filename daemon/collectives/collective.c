#include "daemon/collectives/collective.h"

#include <stdio.h>

#include "common/clock.h"
#include "daemon/collectives/direct.h"
#include "daemon/collectives/nccl.h"
#include "daemon/collectives/proposals.h"
#include "daemon/collectives/ring.h"
#include "daemon/task/span.h"

enum {
    MAX_NAMED = 3, /* of the members that are missing */
    MAX_WAITING_CHUNKS = 1 << 20,
    WATCH_DELAY = 100000, /* microseconds */
};

static void end_call(td_collective *c, const td_error *failure)
{
    td_collective_call *call = TD_TAKE(c->call);
    if (!call)
        return;
    call->collective = NULL;
    td_span_end(&c->task, c);
    if (failure)
        td_task_relay(call->wait.task, failure);
    else
        call->result = TD_TAKE(c->result);
    td_wait_end(&call->wait);
    if (!failure && call->done)
        call->done(call);
}

static void cancel_call(td_wait *wait)
{
    td_collective_call *call = TD_CONTAINER(wait, td_collective_call, wait);
    td_collective *c = TD_TAKE(call->collective);
    td_error cause;
    c->call = NULL;
    if (c->waiter->failure) {
        td_task_relay(&c->task, c->waiter->failure);
    } else {
        td_error_set(&cause, TD_FAILED, "its caller ended without waiting for it");
        td_task_fail(&c->task, &cause);
    }
}

/* Sleeps until something happens, and says whom a timeout is to blame. */
static td_status await(td_collective *c, bool (*is_missing)(const td_collective *, size_t),
                       td_continuation continuation)
{
    size_t missing = 0, length = 0;
    c->awaited[0] = '\0';
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        if (is_missing(c, rank) && ++missing <= MAX_NAMED)
            length += (size_t)snprintf(c->awaited + length, sizeof c->awaited - length, "%s%s",
                                       length ? ", " : "", c->plan.group->names[rank]);
    }
    if (missing > MAX_NAMED)
        snprintf(c->awaited + length, sizeof c->awaited - length, " and %zu more",
                 missing - MAX_NAMED);
    td_task_sleep(&c->task);
    return td_task_then(&c->task, continuation, c);
}

static bool has_not_proposed(const td_collective *c, size_t rank)
{
    return !c->members[rank].proposal;
}

static bool has_not_answered(const td_collective *c, size_t rank)
{
    return c->members[rank].call.wait.task != NULL;
}

static bool has_not_acknowledged(const td_collective *c, size_t rank)
{
    return c->members[rank].travelling;
}

/* ---- The end */

static td_status await_answers(void *self, td_error *err)
{
    td_collective *c = self;
    return c->unanswered ? await(c, has_not_answered, await_answers) : TD_OK;
}

td_status td_collective_conclude(void *self, td_error *err)
{
    td_collective *c = self;
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        if (has_not_acknowledged(c, rank))
            return await(c, has_not_acknowledged, td_collective_conclude);
    }
    bool must_wait = c->is_large || c->plan.context;
    if (c->call->ready)
        TD_TRY(c->call->ready(c->call, c, err));
    td_mailbox_close(c->mailbox, NULL);
    for (size_t rank = 0; rank < c->plan.group->size; rank++)
        td_message_unref(TD_TAKE(c->members[rank].proposal));
    /* Small proposals have already left, so their answers can be heard out after the call has
     * ended.
     */
    if (!must_wait)
        end_call(c, NULL);
    return await_answers(c, err);
}

/* ---- The data */

static td_status circulate(void *self, td_error *err)
{
    td_collective *c = self;
    TD_TRY(td_ring_send(c->ring, err));
    if (c->chunk_count) {
        td_task_then(&c->task, circulate, c);
        return td_ring_work(c->ring, c->chunks[--c->chunk_count], err);
    }
    if (!td_ring_is_done(c->ring))
        return await(c, td_ring_waits_for, circulate);
    return td_collective_conclude(c, err);
}

static td_status combine(void *self, td_error *err)
{
    td_collective *c = self;
    return td_direct_combine(c, &c->result, err);
}

td_status td_collective_combine(td_collective *c, td_error *err)
{
    uint64_t bytes = 0;
    bool on_host = !c->plan.input || td_on_host(c->plan.input);
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        const td_tensor *part = td_collective_part(c, rank);
        bytes += part ? td_tensor_bytes(part) : 0;
        on_host &= !part || td_on_host(part);
    }
    td_task_then(&c->task, td_collective_conclude, c);
    return td_task_compute(&c->task, on_host && bytes <= TD_SMALL_PART_BYTES, combine, c, err);
}

static td_status await_withheld(void *self, td_error *err)
{
    td_collective *c = self;
    TD_TRY(td_direct_take_withheld(c, err));
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        if (td_direct_waits_for(c, rank))
            return await(c, td_direct_waits_for, await_withheld);
    }
    return td_collective_combine(c, err);
}

static void on_watch_ended(td_peer_call *call, const td_error *failure)
{
    const td_member *member = TD_CONTAINER(call, td_member, watch);
    const td_collective *c = member->collective;
    if (failure && failure->status == TD_UNREACHABLE && c->heard < c->plan.group->size &&
        !member->proposal)
        td_peer_call_fail_task(call, failure);
}

/* A member that has answered could die before its own proposal has left. */
static td_status watch_overtaken(td_collective *c, td_error *err)
{
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        td_member *member = &c->members[rank];
        if (member->proposal || has_not_answered(c, rank) || member->watch.request)
            continue;
        if (!c->watch_from)
            c->watch_from = td_now() + WATCH_DELAY;
        if (td_now() < c->watch_from) {
            td_task_alarm(&c->task, td_time_remaining(c->watch_from));
            break;
        }
        member->watch = (td_peer_call){.done = on_watch_ended, .background = true};
        TD_TRY(td_peer_call_start(&member->watch, &c->task, c->plan.group->names[rank],
                                  td_message_new(c->rpc, TD__ENVELOPE__BODY_LINGER),
                                  TD__ENVELOPE__BODY_DONE, err));
    }
    return TD_OK;
}

static td_status await_proposals(void *self, td_error *err)
{
    td_collective *c = self;
    if (c->heard < c->plan.group->size) {
        TD_TRY(watch_overtaken(c, err));
        return await(c, has_not_proposed, await_proposals);
    }
    TD_TRY(td_nccl_start(c, err));
    if (c->nccl) {
        c->is_large = true;
        return TD_OK;
    }
    TD_TRY(td_ring_new(c, &c->ring, err));
    if (c->ring) {
        c->is_large = true;
        td_task_then(&c->task, circulate, c);
        return td_ring_prepare(c->ring, err);
    }
    TD_TRY(td_direct_send_withheld(c, err));
    return await_withheld(c, err);
}

td_status td_collective_follow_up(td_collective *c, size_t rank, td_message *message, td_error *err)
{
    td_peer_call *call = &c->members[rank].follow_up;
    call->background = c->is_large = true;
    return td_peer_call_start(call, &c->task, c->plan.group->names[rank], message,
                              TD__ENVELOPE__BODY_DONE, err);
}

td_status td_collective_take_ticket(td_collective *c, td_message *ticket, td_error *err)
{
    td_message **place = &c->tickets[!!ticket->envelope->turn->start];
    if (*place)
        return td_fail(err, TD_INVALID, "a turn came twice");
    *place = td_message_ref(ticket);
    td_task_wake(&c->task);
    return TD_OK;
}

td_status td_collective_take_chunk(td_collective *c, td_message *chunk, td_error *err)
{
    if (c->chunk_count >= MAX_WAITING_CHUNKS)
        return td_fail(err, TD_LIMIT, "%zu pieces are waiting", c->chunk_count);
    TD_RESERVE(c->chunks, c->chunk_capacity, c->chunk_count + 1);
    c->chunks[c->chunk_count++] = td_message_ref(chunk);
    td_task_wake(&c->task);
    return TD_OK;
}

/* ---- The start */

static td_status send_proposals(void *self, td_error *err)
{
    td_collective *c = self;
    TD_TRY(td_proposals_send(c, err));
    return td_task_then(&c->task, await_proposals, c);
}

static td_status begin(void *self, td_error *err)
{
    td_collective *c = self;
    td_mailbox *mailbox =
        td_mailbox_open(c->collectives, c->plan.id, c->plan.group->rank, &c->task);
    if (!mailbox)
        return TD_OK;
    if (mailbox->collective) {
        td_mailbox_unref(mailbox);
        return td_fail(err, TD_INVALID, "rank %zu is in this collective already",
                       c->plan.group->rank);
    }
    c->mailbox = mailbox;
    mailbox->collective = c;
    for (size_t rank = 0; rank < mailbox->capacity; rank++) {
        if (mailbox->proposals[rank])
            td_collective_hear(c, mailbox->proposals[rank]);
    }
    return td_task_then(&c->task, send_proposals, c);
}

/* ---- The task */

static void end(td_task *task, const td_error *failure)
{
    td_collective *c = TD_CONTAINER(task, td_collective, task);
    if (failure)
        td_nccl_cancel(c->nccl);
    if (c->mailbox)
        td_mailbox_close(c->mailbox, failure);
    else if (failure)
        td_mailbox_fail(c->collectives, c->plan.id, c->plan.group->rank, failure);
    end_call(c, failure);
}

static void free_collective(td_task *task)
{
    td_collective *c = TD_CONTAINER(task, td_collective, task);
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        td_message_unref(c->members[rank].proposal);
        td_peer_call_clear(&c->members[rank].call);
        td_peer_call_clear(&c->members[rank].watch);
        td_peer_call_clear(&c->members[rank].follow_up);
        td_tensor_unref(c->members[rank].withheld);
        td_tensor_unref(c->members[rank].part);
    }
    td_message_unref(c->tickets[false]);
    td_message_unref(c->tickets[true]);
    td_nccl_run_free(c->nccl);
    while (c->chunk_count)
        td_message_unref(c->chunks[--c->chunk_count]);
    free(c->chunks);
    td_ring_free(c->ring);
    td_mailbox_unref(c->mailbox);
    td_tensor_unref(c->result);
    td_plan_clear(&c->plan);
    free(c->terms);
    free(c);
}

void td_collective_start(td_collective_call *call, td_task *task, td_collectives *collectives,
                         const td_plan *plan)
{
    static const td_task_kind kind = {.ended = end, .free = free_collective};
    td_collective *c = td_allocate(1, sizeof *c + plan->group->size * sizeof(td_member));
    c->collectives = collectives;
    c->rpc = collectives->rpc;
    c->runtime = c->rpc->store->runtime;
    c->plan = td_plan_copy(plan);
    c->terms = td_plan_terms(plan);
    c->call = call;
    c->waiter = task;
    snprintf(c->label, sizeof c->label, "%s", task->label);
    snprintf(c->awaited, sizeof c->awaited, "the other members");
    call->collective = c;
    call->wait = (td_wait){cancel_call, c->awaited, call->background};
    td_wait_begin(&call->wait, task);
    td_task_start(&c->task, &kind, task->scheduler, c->label, task->deadline, begin, c);
    c->task.subject = c->awaited;
    td_task_inherit(&c->task, task);
    td_span *span =
        td_span_enter(&c->task, c, "collective", td_operation_find(plan->operation)->name);
    if (span && plan->input) {
        span->bytes = td_tensor_bytes(plan->input);
        td_span_add_shape(span, plan->input);
    }
}
