/* Comparisons, and logic on two tensors. */
#include "daemon/ops/pointwise.h"

/* `data` names the bitwise op that does the same for bools. */
static td_tensor *logical(td_scope *s, td_application *app)
{
    return td_do(s, app->op->data, td_cast(s, app->args[0].tensor, TD_BOOL),
                 td_cast(s, app->args[1].tensor, TD_BOOL));
}

#define TWO_INPUTS(op, sentence)                                                   \
    .name = #op, .schema = "(Tensor|Scalar input, Tensor|Scalar other) -> Tensor", \
    .summary = (sentence)

#define COMPARISON(op, sentence)                               \
    TWO_INPUTS(op, sentence), TD_POINTWISE(op, TD_GIVES_BOOL), \
        .samples = "f[2,1,3] f[4,1]; i3[9] i3[9]; f[5] 0; f[0] f[]"

#define LOGICAL(word, sentence)                                                                \
    TWO_INPUTS(logical_##word, sentence), .compose = logical, .constant = true,                \
                                          .data = "bitwise_" #word, .work = td_work_broadcast, \
                                          .samples = "b[2,5] b[5]; f[4] i2[4]"

#define BITWISE(word, sentence)                                                       \
    TWO_INPUTS(bitwise_##word, sentence), TD_POINTWISE(bitwise_##word, TD_NO_FLOATS), \
        .samples = "i9[2,5] i9[5]; b[4] b[4]; i9[4] 5"

#define SHIFT(side, sentence)                                             \
    TWO_INPUTS(bitwise_##side##_shift, sentence),                         \
        TD_POINTWISE(bitwise_##side##_shift, TD_NO_FLOATS | TD_NO_BOOLS), \
        .samples = "i99[2,5] i9[5]; i9[4] 2; 64 i9[3]"

static const td_op ops[] = {
    {COMPARISON(eq, "Whether input equals other.")},
    {COMPARISON(ne, "Whether input differs from other.")},
    {COMPARISON(lt, "Whether input is less than other.")},
    {COMPARISON(le, "Whether input is at most other.")},
    {COMPARISON(gt, "Whether input is greater than other.")},
    {COMPARISON(ge, "Whether input is at least other.")},
    {LOGICAL(and, "Whether both are not zero.")},
    {LOGICAL(or, "Whether either is not zero.")},
    {LOGICAL(xor, "Whether just one is not zero.")},
    {BITWISE(and, "The bits that both have.")},
    {BITWISE(or, "The bits that either has.")},
    {BITWISE(xor, "The bits that just one has.")},
    {SHIFT(left, "Shifts the input's bits up by other.")},
    {SHIFT(right, "Shifts the input's bits down by other, and keeps the sign.")},
};
TD_OP_TABLE(comparison, "Two inputs", ops);
