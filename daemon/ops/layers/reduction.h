/* How a loss turns the losses of its elements into its result. */
#pragma once

#include "daemon/ops/compose.h"

typedef enum td_loss_reduction {
    TD_LOSS_NONE,
    TD_LOSS_MEAN,
    TD_LOSS_SUM,
    TD_LOSS_BATCHMEAN,
} td_loss_reduction;

/* PyTorch keeps these two in the middle of its signatures, so they hold their places here. */
static inline void td_refuse_deprecated(td_scope *s, const td_arg *size_average,
                                        const td_arg *reduce)
{
    if (size_average->kind != TD_ARG_NONE || reduce->kind != TD_ARG_NONE)
        td_scope_fail(s, TD_UNSUPPORTED,
                      "size_average and reduce are deprecated: use reduction=none, mean or sum");
}

static inline td_loss_reduction td_read_reduction(td_scope *s, const td_arg *reduction)
{
    return (td_loss_reduction)td_choice(s, "reduction", reduction->string, "none|mean|sum");
}

/* A mean divides by the sum of `weights`, or if that is NULL by the number of losses. */
static inline td_tensor *td_reduce_losses(td_scope *s, td_tensor *losses, td_tensor *weights,
                                          td_loss_reduction reduction)
{
    if (reduction == TD_LOSS_NONE)
        return losses;
    td_tensor *sum = td_do(s, "sum", losses);
    if (reduction == TD_LOSS_SUM)
        return sum;
    return td_div(s, sum, weights ? TD_ARG(td_do(s, "sum", weights)) : td_int(losses->count));
}
