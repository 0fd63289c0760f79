/* Autograd contexts. Loop thread only.
 *
 * The worker that opens a context is its home. Any other joins it there before its first work in
 * it, so the home knows whom to tell when it closes, and a late request cannot revive it. A member
 * that loses its connection to the home frees its part. */
#pragma once

#include <uthash.h>

#include "daemon/dist/worker.h"

typedef enum td_context_state {
    TD_CONTEXT_JOINING,
    TD_CONTEXT_OPEN,
    TD_CONTEXT_CLOSED, /* it stays in the table until all of it is freed */
} td_context_state;

struct td_context {
    size_t references;
    td_worker *worker;
    char id[TD_CONTEXT_SIZE];
    char home[TD_WORKER_SIZE];
    uint64_t serial;
    int64_t opened;
    int64_t used;    /* when the last work in it ended */
    int64_t checked; /* when the others were last asked about it; see idle.h */
    bool inquiring;
    td_context_state state;
    td_queue joined;
    td_queue freed; /* woken when it is gone from this worker and from every member */
    td_task_group tasks;

    td_holder *holders;            /* the unnamed references that were made in it */
    struct td_cell *recorded;      /* the cells whose values have its edges */
    struct td_gradient *gradients; /* by leaf */
    struct td_send *sends;         /* by message id */
    struct td_backward *passes;    /* by id */
    char failed_pass[TD_ID_SIZE];  /* the last that failed here */
    td_error *pass_failure;

    /* On the home alone. */
    char **members;
    size_t member_count;
    size_t member_capacity;
    td_attachments *attachments;
    td_context *prev, *next;

    UT_hash_handle hh;
};

/* The table keeps a context until it is closed, so these two lend theirs. */
td_status td_context_open(td_worker *worker, td_attachments *attachments, td_context **context,
                          td_error *err);
td_context *td_context_find(const td_worker *worker, const char *id);

/* Fails with TD_NOT_FOUND unless the context is open, and this worker is its home. */
td_status td_context_require_home(const td_worker *worker, const char *id, td_context **context,
                                  td_error *err);

/* Puts a task in a context, which is open by the task's next continuation. Without `may_join`, the
 * worker must be in it already. `*context` is a new reference. */
td_status td_context_enter(td_worker *worker, const char *id, bool may_join, td_task *task,
                           td_context **context, td_error *err);

/* On the home: another worker joins. */
td_status td_context_admit(td_context *context, const char *member, td_error *err);

/* Cancels its work with `cause`, which may be NULL, and starts to free it, here and on its members.
 * Wait in `freed` for the end of that. It does nothing to a context that is closed. */
void td_context_close(td_context *context, const td_error *cause);

/* Frees this worker's part of every context whose home is `home`. */
void td_contexts_lose_home(td_worker *worker, const char *home, const td_error *reason);

/* Both accept NULL. */
td_context *td_context_ref(td_context *context);
void td_context_unref(td_context *context);

/* The scope of the nodes that it records. It is 0 for NULL, and once it is closed. */
static inline uint64_t td_context_scope(const td_context *context)
{
    return context && context->state == TD_CONTEXT_OPEN ? context->serial : 0;
}
