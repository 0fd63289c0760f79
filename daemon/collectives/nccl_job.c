#include "daemon/collectives/nccl_job.h"

#include <assert.h>

#include "daemon/ops/compose.h"

bool td_nccl_can_do(const td_plan *plan)
{
    if (!td_operation_find(plan->operation)->reduces)
        return true;
    td_dtype dtype = plan->input->dtype;
    if (dtype == TD_INT16 || dtype == TD_BOOL)
        return false;
    /* NCCL's extremes pass over NaN. */
    if (plan->reduction == TD_REDUCTION(MIN) || plan->reduction == TD_REDUCTION(MAX))
        return !td_dtype_is_floating(dtype);
    return plan->reduction == TD_REDUCTION(SUM) || plan->reduction == TD_REDUCTION(AVG) ||
           plan->reduction == TD_REDUCTION(PRODUCT);
}

static void add(td_nccl_work *w, td_nccl_verb verb, const void *from, void *to, uint64_t count,
                size_t rank)
{
    if (!count)
        return;
    TD_RESERVE(w->job.calls, w->capacity, w->job.count + 1);
    w->job.calls[w->job.count++] = (td_nccl_call){verb, from, to, count, (int)rank};
}

static td_status new_described(const td_nccl_work *w, const Td__Tensor *described,
                               td_tensor **tensor, td_error *err)
{
    if (!td_dtype_is_valid(described->dtype) || td_dtype_has_blocks((td_dtype)described->dtype))
        return td_fail(err, TD_INVALID, "an offer describes no tensor");
    return td_tensor_new(w->collective->runtime, (td_dtype)described->dtype, described->n_shape,
                         described->shape, w->device, tensor, err);
}

static uint64_t row_bytes(const td_tensor *tensor)
{
    return td_tensor_bytes(tensor) / (uint64_t)tensor->shape[0];
}

static td_status plan_parts(td_nccl_work *w, td_error *err)
{
    td_collective *c = w->collective;
    const td_plan *plan = &c->plan;
    for (size_t rank = 0; rank < plan->group->size; rank++) {
        td_member *member = &c->members[rank];
        const Td__Tensor *coming = td_collective_proposal(c, rank)->withheld;
        if (member->withheld) {
            uint64_t start = 0;
            if (td_operation_find(plan->operation)->cuts)
                start = (uint64_t)td_plan_rows(plan, w->input->shape[0], rank).start *
                        row_bytes(w->input);
            add(w, TD_NCCL_SEND, (char *)w->input->data + start, NULL,
                td_tensor_bytes(member->withheld), rank);
        }
        if (coming) {
            TD_TRY(new_described(w, coming, &member->part, err));
            add(w, TD_NCCL_RECEIVE, NULL, member->part->data, td_tensor_bytes(member->part), rank);
        }
    }
    return TD_OK;
}

static td_status plan_broadcast(td_nccl_work *w, td_error *err)
{
    td_collective *c = w->collective;
    if (w->input)
        c->result = td_tensor_ref(w->input);
    else
        TD_TRY(new_described(w, td_collective_proposal(c, c->plan.root)->input, &c->result, err));
    add(w, TD_NCCL_BROADCAST, c->result->data, c->result->data, td_tensor_bytes(c->result),
        c->plan.root);
    return TD_OK;
}

/* NCCL's own needs equal shares. */
static void plan_reduce_scatter(td_nccl_work *w, void *to)
{
    const td_plan *plan = &w->collective->plan;
    const td_tensor *input = w->input;
    int64_t size = (int64_t)plan->group->size, rows = input->shape[0];
    if (rows % size == 0) {
        add(w, TD_NCCL_REDUCE_SCATTER, input->data, to, (uint64_t)(input->count / size), 0);
        return;
    }
    for (size_t rank = 0; rank < plan->group->size; rank++) {
        td_rows share = td_plan_rows(plan, rows, rank);
        add(w, TD_NCCL_REDUCE, (char *)input->data + (uint64_t)share.start * row_bytes(input),
            rank == plan->group->rank ? to : NULL, (uint64_t)(share.count * (input->count / rows)),
            rank);
    }
}

static td_status plan_whole(td_nccl_work *w, td_error *err)
{
    td_collective *c = w->collective;
    const td_plan *plan = &c->plan;
    const td_operation_traits *traits = td_operation_find(plan->operation);
    const td_tensor *input = w->input;
    td_tensor_type type = td_tensor_type_of(input);
    if (traits->joins)
        type.shape[0] *= (int64_t)plan->group->size;
    if (traits->cuts)
        type.shape[0] = td_plan_rows(plan, type.shape[0], plan->group->rank).count;
    if (td_plan_has_result(plan, plan->group->rank))
        TD_TRY(td_tensor_new(c->runtime, type.dtype, (size_t)type.rank, type.shape, w->device,
                             &c->result, err));
    void *to = c->result ? c->result->data : NULL;
    w->job.dtype = type.dtype;
    w->job.reduction = plan->reduction == TD_REDUCTION(PRODUCT) ? TD_NCCL_PRODUCT
                       : plan->reduction == TD_REDUCTION(MIN)   ? TD_NCCL_MIN
                       : plan->reduction == TD_REDUCTION(MAX)   ? TD_NCCL_MAX
                                                                : TD_NCCL_SUM;
    if (traits->joins)
        add(w, TD_NCCL_ALL_GATHER, input->data, to, td_tensor_bytes(input), 0);
    else if (traits->cuts)
        plan_reduce_scatter(w, to);
    else
        add(w, traits->to_root ? TD_NCCL_REDUCE : TD_NCCL_ALL_REDUCE, input->data, to,
            (uint64_t)input->count, plan->root);
    return TD_OK;
}

/* Partial sums of a half type could overflow float32. Divided by the most members that there can
 * be, they cannot, and float32 has the digits to keep even the smallest exact. */
static bool is_scaled(const td_plan *plan)
{
    static_assert(TD_MAX_MEMBERS == 256, "a small power of two");
    td_dtype dtype = plan->input->dtype;
    return dtype != TD_FLOAT32 && td_sum_may_overflow_float32(dtype) &&
           td_plan_partial_dtype(plan) == TD_FLOAT32;
}

/* NCCL rounds each partial result to the dtype that it is given. */
static td_tensor *widen(td_scope *s, const td_plan *plan)
{
    td_tensor *wide = td_cast(s, plan->input, td_plan_partial_dtype(plan));
    return is_scaled(plan) ? td_div(s, wide, (int64_t)TD_MAX_MEMBERS) : wide;
}

td_status td_nccl_prepare(td_nccl_work *w, td_error *err)
{
    const td_collective *c = w->collective;
    if (c->plan.input) {
        td_scope s;
        td_scope_open(&s, c->runtime, err);
        bool reduces = td_operation_find(c->plan.operation)->reduces;
        td_tensor *input = reduces ? widen(&s, &c->plan) : c->plan.input;
        TD_TRY(td_scope_finish(&s, td_contiguous(&s, input), &w->input));
    }
    w->job.rank = (int)c->plan.group->rank;
    w->job.size = (int)c->plan.group->size;
    if (!w->is_whole)
        return plan_parts(w, err);
    return c->plan.operation == TD_OPERATION(BROADCAST) ? plan_broadcast(w, err)
                                                        : plan_whole(w, err);
}

td_status td_nccl_finish(td_nccl_work *w, td_error *err)
{
    td_collective *c = w->collective;
    if (!c->result || !td_operation_find(c->plan.operation)->reduces)
        return TD_OK;
    TD_AUTO_TENSOR td_tensor *total = TD_TAKE(c->result);
    td_scope s;
    td_scope_open(&s, c->runtime, err);
    td_tensor *result = td_plan_finish(&s, &c->plan, total);
    if (is_scaled(&c->plan))
        result = td_mul(&s, result, (int64_t)TD_MAX_MEMBERS);
    return td_scope_finish(&s, td_cast(&s, result, td_plan_result_dtype(&c->plan)), &c->result);
}

void td_nccl_work_clear(td_nccl_work *w)
{
    td_tensor_unref(w->input);
    free(w->job.calls);
}
