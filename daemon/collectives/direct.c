#include "daemon/collectives/direct.h"

#include "daemon/ops/compose.h"

/* The view of the input that goes to a rank, or NULL. */
static td_status part_for(const td_collective *c, size_t rank, td_tensor **part, td_error *err)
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

static td_status propose(td_collective *c, size_t rank, td_message *message, td_error *err)
{
    Td__Offer *proposal = message->envelope->offer;
    TD_AUTO_TENSOR td_tensor *part = NULL;
    TD_TRY(part_for(c, rank, &part, err));
    if (part && proposal->wants_nccl && rank != c->plan.group->rank) {
        proposal->withheld = td_message_describe(message, part);
        c->members[rank].withheld = TD_TAKE(part);
    } else if (part) {
        td_message_add_tensor(message, part, (td_edge){0});
        proposal->acknowledge = td_tensor_bytes(part) > TD_SMALL_PART_BYTES;
        c->is_large |= proposal->acknowledge;
    }
    return TD_OK;
}

/* ---- Combining the parts */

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

static td_status combine(void *self, td_error *err)
{
    td_collective *c = self;
    const td_operation_traits *traits = td_operation_find(c->plan.operation);
    if (!td_plan_has_result(&c->plan, c->plan.group->rank))
        return TD_OK;
    td_scope s;
    td_scope_open(&s, c->runtime, err);
    td_tensor *combined = traits->reduces ? reduce(&s, c)
                          : traits->joins ? join(&s, c)
                                          : part_from(&s, c, c->plan.root);
    return td_scope_finish(&s, combined, &c->result);
}

td_status td_direct_combine(td_collective *c, td_error *err)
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

/* ---- Parts that were withheld for NCCL travel as chunks, since it turned out not to apply. */

static bool waits_for(const td_collective *c, size_t rank)
{
    return td_collective_proposal(c, rank)->withheld && !c->members[rank].part;
}

static td_status await_withheld(void *self, td_error *err)
{
    td_collective *c = self;
    while (c->chunk_count) {
        TD_AUTO_MESSAGE td_message *message = c->chunks[--c->chunk_count];
        uint64_t rank = message->envelope->piece->index;
        if (rank >= c->plan.group->size || !waits_for(c, rank) || message->count != 1)
            return td_fail(err, TD_INVALID, "a piece came that does not belong to this collective");
        c->members[rank].part = td_tensor_ref(message->tensors[0]);
    }
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        if (waits_for(c, rank))
            return td_collective_await(c, waits_for, await_withheld);
    }
    return td_direct_combine(c, err);
}

static td_status begin(void *self, td_error *err)
{
    td_collective *c = self;
    for (size_t rank = 0; rank < c->plan.group->size; rank++) {
        td_tensor *part = c->members[rank].withheld;
        if (part)
            TD_TRY(td_collective_follow_up(
                c, rank, td_collective_chunk_new(c, rank, c->plan.group->rank, part), err));
    }
    return await_withheld(c, err);
}

static bool always(const td_collective *c)
{
    return true;
}

const td_algorithm td_algorithm_direct = {.propose = propose, .applies = always, .begin = begin};
