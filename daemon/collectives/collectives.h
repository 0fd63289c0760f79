/* A worker's state for collectives. Loop thread only. */
#pragma once

#include "daemon/rpc/rpc.h"

/* Its owner embeds it, zeroed, and sets the first two fields. td_mailboxes_free() empties it. */
typedef struct td_collectives {
    td_rpc *rpc;
    struct td_nccl *nccl;         /* borrowed; NULL unless the worker has opted in */
    struct td_mailbox *mailboxes; /* by id and rank */
    size_t failed_mailboxes;
} td_collectives;
