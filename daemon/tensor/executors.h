/* The executor threads. They run jobs, help with parallel loops, and run one task when idle. */
#pragma once

#include "daemon/tensor/runtime.h"

typedef struct td_executors td_executors;

td_status td_executors_new(size_t threads, void (*idle_task)(void *), void *idle_task_context,
                           td_executors **pool, td_error *err);
void td_executors_free(td_executors *pool);

void td_executors_submit(td_executors *pool, td_work_item *job);
bool td_executors_cancelled(const td_executors *pool);
void td_executors_for(td_executors *pool, int64_t count, int64_t grain, td_piece *piece,
                      void *context);

/* Has the idle task run once, when the pool has had no work for a second. */
void td_executors_request_idle_task(td_executors *pool);
