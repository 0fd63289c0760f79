#include "daemon/collectives/direct.h"

#include "daemon/ops/compose.h"

td_status td_direct_part(const td_collective *c, size_t rank, td_tensor **part, td_error *err)
{
    const td_plan *plan = &c->plan;
    td_tensor *input = plan->input;
    if (!input || !td_plan_has_result(plan, rank) ||
        td_plan_uses_ring(plan, td_tensor_bytes(input)))
        return TD_OK;
    if (!td_operation_find(plan->operation)->cuts) {
        *part = td_tensor_ref(input);
        return TD_OK;
    }
    td_rows rows = td_plan_rows(plan, input->shape[0], rank);
    td_scope s;
    td_scope_open(&s, c->runtime, err);
    return td_scope_finish(&s, td_do(&s, "narrow", input, 0, rows.start, rows.count), part);
}

td_status td_direct_send_withheld(td_collective *c, td_error *err)
{
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        if (!c->members[rank].withheld)
            continue;
        td_message *message = td_message_new(c->rpc, TD__ENVELOPE__BODY_PIECE);
        Td__Piece *chunk = message->envelope->piece;
        chunk->id = td_message_text(message, c->plan.id);
        chunk->to = (uint32_t)rank;
        chunk->index = c->plan.group->rank;
        td_message_add_tensor(message, c->members[rank].withheld, (td_edge){0});
        TD_TRY(td_collective_follow_up(c, rank, message, err));
    }
    return TD_OK;
}

bool td_direct_waits_for(const td_collective *c, size_t rank)
{
    return td_collective_proposal(c, rank)->withheld && !c->members[rank].part;
}

td_status td_direct_take_withheld(td_collective *c, td_error *err)
{
    while (c->chunk_count) {
        TD_AUTO_MESSAGE td_message *message = c->chunks[--c->chunk_count];
        uint64_t rank = message->envelope->piece->index;
        if (rank >= c->plan.group->size || !td_direct_waits_for(c, rank) || message->count != 1)
            return td_fail(err, TD_INVALID, "a piece came that does not belong to this collective");
        c->members[rank].part = td_tensor_ref(message->tensors[0]);
    }
    return TD_OK;
}

static td_tensor *part_from(td_scope *s, const td_collective *c, size_t rank)
{
    td_tensor *part = td_collective_part(c, rank);
    TD_REQUIRE(s, part, "%s sent no tensor", c->plan.group->names[rank]);
    return c->plan.input ? td_move(s, part, part->dtype, c->plan.input->device) : part;
}

static td_tensor *reduce(td_scope *s, const td_collective *c)
{
    td_tensor *total = part_from(s, c, 0);
    for (size_t rank = 1; rank < c->plan.group->size; rank++)
        total = td_plan_reduce(s, &c->plan, total, part_from(s, c, rank));
    return td_cast(s, td_plan_finish(s, &c->plan, total), td_plan_result_dtype(&c->plan));
}

static td_tensor *join(td_scope *s, const td_collective *c)
{
    size_t size = c->plan.group->size;
    td_tensor **parts = td_scope_allocate(s, size, sizeof(void *));
    for (size_t rank = 0; rank < size; rank++)
        parts[rank] = part_from(s, c, rank);
    return td_do(s, c->plan.input->rank ? "cat" : "stack", td_tensors(size, parts));
}

td_status td_direct_combine(const td_collective *c, td_tensor **result, td_error *err)
{
    const td_operation_traits *traits = td_operation_find(c->plan.operation);
    if (!td_plan_has_result(&c->plan, c->plan.group->rank))
        return TD_OK;
    td_scope s;
    td_scope_open(&s, c->runtime, err);
    td_tensor *combined = traits->reduces ? reduce(&s, c)
                          : traits->joins ? join(&s, c)
                                          : part_from(&s, c, c->plan.root);
    return td_scope_finish(&s, combined, result);
}
