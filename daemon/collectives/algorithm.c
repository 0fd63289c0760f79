#include "daemon/collectives/algorithm.h"

#include <stdio.h>

#include "daemon/task/span.h"

enum {
    MAX_NAMED = 3 /* of the members that are missing */
};

td_status td_collective_await(td_collective *c, bool (*is_missing)(const td_collective *, size_t),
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

td_message *td_collective_chunk_new(const td_collective *c, size_t rank, uint64_t index,
                                    td_tensor *tensor)
{
    td_message *message = td_message_new(c->rpc, TD__ENVELOPE__BODY_PIECE);
    Td__Piece *chunk = message->envelope->piece;
    chunk->id = td_message_text(message, c->plan.id);
    chunk->to = (uint32_t)rank;
    chunk->index = index;
    td_message_add_tensor(message, tensor, (td_edge){0});
    return message;
}

td_status td_collective_follow_up(td_collective *c, size_t rank, td_message *message, td_error *err)
{
    td_peer_call *call = &c->members[rank].follow_up;
    call->background = c->is_large = true;
    return td_peer_call_start(call, &c->task, c->plan.group->names[rank], message,
                              TD__ENVELOPE__BODY_DONE, err);
}

void td_collective_end_call(td_collective *c, const td_error *failure)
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

static bool has_not_answered(const td_collective *c, size_t rank)
{
    return c->members[rank].call.wait.task != NULL;
}

static bool has_not_acknowledged(const td_collective *c, size_t rank)
{
    return c->members[rank].travelling;
}

static td_status await_answers(void *self, td_error *err)
{
    td_collective *c = self;
    return c->unanswered ? td_collective_await(c, has_not_answered, await_answers) : TD_OK;
}

td_status td_collective_conclude(void *self, td_error *err)
{
    td_collective *c = self;
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        if (has_not_acknowledged(c, rank))
            return td_collective_await(c, has_not_acknowledged, td_collective_conclude);
    }
    bool must_wait = c->is_large || c->plan.context;
    if (c->call->ready)
        TD_TRY(c->call->ready(c->call, c, err));
    td_mailbox_close(c->mailbox, NULL);
    for (size_t rank = 0; rank < c->plan.group->size; rank++)
        td_message_unref(TD_TAKE(c->members[rank].proposal));
    /* Small proposals have already left, so the call need not wait for their answers. */
    if (!must_wait)
        td_collective_end_call(c, NULL);
    return await_answers(c, err);
}
