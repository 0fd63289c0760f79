/* The executor threads. They run jobs, help with parallel loops, and do one chore when idle. */
#pragma once

#include "daemon/tensor/runtime.h"

typedef struct td_pool td_pool;

td_status td_pool_new(size_t threads, void (*chore)(void *), void *chore_context, td_pool **pool,
                      td_error *err);
void td_pool_free(td_pool *pool);

void td_pool_submit(td_pool *pool, td_job *job);
void td_pool_for(td_pool *pool, int64_t count, int64_t grain, td_piece *piece, void *context);

/* Has the chore done once, when the pool has had no work for a second. */
void td_pool_request_chore(td_pool *pool);
