#include "daemon/dist/collectives/direct.h"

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
    td_scope_open(&s, c->worker->runtime, err);
    return td_scope_finish(&s, td_do(&s, "narrow", input, 0, rows.start, rows.count), part);
}

static td_tensor *part_from(td_scope *s, const td_collective *c, size_t rank)
{
    const td_letter *offer = c->members[rank].offer;
    TD_REQUIRE(s, offer->count == 1, "%s sent no tensor", c->plan.group->names[rank]);
    td_tensor *part = offer->tensors[0];
    return c->plan.input ? td_move(s, part, part->dtype, c->plan.input->device) : part;
}

static td_tensor *reduce(td_scope *s, const td_collective *c)
{
    td_tensor *total = td_widen(s, part_from(s, c, 0));
    for (size_t rank = 1; rank < c->plan.group->size; rank++)
        total = td_plan_reduce(s, &c->plan, total, part_from(s, c, rank));
    return td_cast(s, td_plan_finish(s, &c->plan, total), c->plan.input->dtype);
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
    td_scope_open(&s, c->worker->runtime, err);
    td_tensor *combined = traits->reduces ? reduce(&s, c)
                          : traits->joins ? join(&s, c)
                                          : part_from(&s, c, c->plan.root);
    return td_scope_finish(&s, combined, result);
}
