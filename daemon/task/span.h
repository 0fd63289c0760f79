/* Timing for profiles. Loop thread only. While a task is not profiled, each call is a NULL check:
 *
 *     td_span_begin(task, hook, "hook", name);
 *     ... any number of continuations ...
 *     td_span_end(task, hook);
 *
 * The key is any pointer that tells the span from the task's others. The task owns its spans, and
 * those that are still open end with it. A category is a literal, and a name is copied. */
#pragma once

#include "daemon/ops/value.h"
#include "daemon/task/recording.h"

/* Waits. One that is too short to matter makes no event. */
#define TD_QUEUE_CATEGORY "queue"

/* Whoever begins one may set the first four fields. */
typedef struct td_span td_span;
struct td_span {
    uint64_t bytes;
    const td_value *results; /* of work: when it has run, their bytes count */
    Td__ProfileEvent__Outcome outcome;
    bool hidden;

    const void *key;
    uint64_t id, parent;
    const char *category;
    int64_t start, end, submitted; /* nanoseconds */
    pthread_t thread;
    td_runtime *runtime; /* if its memory is to be measured */
    uint64_t memory;
    td_runtime *gpus; /* if it runs on an executor, where it may use them */
    struct td_gpu_timer *timers;
    bool wants_shapes;
    char *shapes;
    td_span *prev, *next;
    char name[TD_EVENT_NAME_SIZE];
    char detail[TD_EVENT_NAME_SIZE];
};

typedef enum td_span_kind {
    TD_SPAN_PLAIN,
    TD_SPAN_PARENT,
    TD_SPAN_WORK,
} td_span_kind;

td_span *td_span_open(td_task *task, td_span_kind kind, const void *key, const char *category,
                      const char *name);
void td_span_close(td_task *task, const void *key);

/* These three give NULL unless the task is profiled. */
static inline td_span *td_span_begin(td_task *task, const void *key, const char *category,
                                     const char *name)
{
    return TD_PROFILED(task->recording) ? td_span_open(task, TD_SPAN_PLAIN, key, category, name)
                                        : NULL;
}

/* The same, and it is the parent of the spans and tasks that the task begins until it ends. */
static inline td_span *td_span_enter(td_task *task, const void *key, const char *category,
                                     const char *name)
{
    return TD_PROFILED(task->recording) ? td_span_open(task, TD_SPAN_PARENT, key, category, name)
                                        : NULL;
}

/* Names the td_task_compute() or td_task_offload() that follows at once, which is then timed on its
 * thread. Without a name, only offloaded work is timed, under the task's label. */
static inline td_span *td_span_work(td_task *task, const char *category, const char *name)
{
    return TD_PROFILED(task->recording) ? td_span_open(task, TD_SPAN_WORK, NULL, category, name)
                                        : NULL;
}

/* Does nothing unless the task has an open span with that key. */
static inline void td_span_end(td_task *task, const void *key)
{
    if (TD_PROFILED(task->spans))
        td_span_close(task, key);
}

td_span *td_span_find(const td_task *task, const void *key); /* or NULL */

/* These accept NULL. Shapes are kept only if they are wanted. */
void td_span_describe(td_span *span, const char *detail);
void td_span_add_shape(td_span *span, const td_tensor *tensor);
void td_span_add_shapes(td_span *span, const td_value *value);

/* ---- For the scheduler */

/* Ends all the task's open spans, the last first. */
void td_spans_end(td_task *task);

/* Takes the span of the work that is about to start, if it is to have one. */
td_span *td_span_take_work(td_task *task, bool offloaded);
/* Runs the work. Any thread. */
td_status td_span_run(td_span *span, td_continuation work, void *self, td_error *err);
/* Records it if it has run, and frees it. */
void td_span_finish_work(td_task *task, td_span *span);
