/* A member's tensors and NCCL's calls for one collective. Where TLS would use the ring, they are
 * NCCL's own collectives. Otherwise they only carry the parts that the proposals withheld. */
#pragma once

#include "daemon/collectives/collective.h"
#include "daemon/tensor/nccl.h"

typedef struct td_nccl_work {
    td_nccl_job job;
    size_t capacity;
    td_collective *collective;
    td_device device;
    bool is_whole;    /* it fills the collective's `result`, and not its members' parts */
    td_tensor *input; /* contiguous, and for a reduction in the dtype of its partial results */
} td_nccl_work;

/* Whether NCCL would give what TLS gives, up to rounding. */
bool td_nccl_can_do(const td_plan *plan);

/* Both are for an executor. The second is for work that is whole. */
td_status td_nccl_prepare(td_nccl_work *work, td_error *err);
td_status td_nccl_finish(td_nccl_work *work, td_error *err);

void td_nccl_work_clear(td_nccl_work *work);
