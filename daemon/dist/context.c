#include "daemon/dist/context.h"

#include <inttypes.h>
#include <stdio.h>
#include <utlist.h>

#include "common/clock.h"
#include "daemon/dist/backward/gradient.h"
#include "daemon/dist/backward/send_recv.h"
#include "daemon/dist/graph/hook.h"
#include "daemon/dist/idle.h"
#include "daemon/dist/peer_call.h"
#include "daemon/dist/references/refs.h"

/* A join serves all the requests that wait for it, so it has the deadline of none of them. */
#define JOIN_TIMEOUT (30 * TD_SECOND)
#define RELEASE_RETRY_DELAY (TD_SECOND / 10)

td_context *td_context_ref(td_context *context)
{
    if (context)
        context->references++;
    return context;
}

void td_context_unref(td_context *context)
{
    if (!context || --context->references)
        return;
    for (size_t i = 0; i < context->member_count; i++)
        free(context->members[i]);
    free(context->members);
    free(context->pass_failure);
    free(context);
}

td_context *td_context_find(const td_worker *worker, const char *id)
{
    td_context *context = NULL;
    HASH_FIND_STR(worker->contexts, id, context);
    return context;
}

static td_status not_open(const td_worker *worker, const char *id, td_error *err)
{
    TD_TRY(td_idle_check(worker->idle_watch, id, err));
    return td_fail(err, TD_NOT_FOUND, "context %s not found: it is closed, or never was open", id);
}

static td_status add(td_worker *worker, const char *id, const char *home, td_context **context,
                     td_error *err)
{
    if (HASH_COUNT(worker->contexts) >= worker->limits.contexts)
        return td_fail(err, TD_LIMIT, "the worker has %" PRIu64 " contexts (max-contexts)",
                       worker->limits.contexts);
    td_context *made = td_context_ref(TD_NEW(td_context));
    made->worker = worker;
    snprintf(made->id, sizeof made->id, "%s", id);
    snprintf(made->home, sizeof made->home, "%s", home);
    made->serial = ++worker->serial;
    made->opened = made->used = td_now();
    td_idle_watch_start(worker->idle_watch);
    HASH_ADD_STR(worker->contexts, id, made);
    *context = made;
    return TD_OK;
}

td_status td_context_open(td_worker *worker, td_attachments *attachments, td_context **context,
                          td_error *err)
{
    char word[TD_ID_SIZE], id[TD_CONTEXT_SIZE];
    td_id_next(&worker->ids, word);
    snprintf(id, sizeof id, "%s@%s", worker->name, word);
    TD_TRY(add(worker, id, worker->name, context, err));
    (*context)->state = TD_CONTEXT_OPEN;
    (*context)->attachments = attachments;
    if (attachments)
        DL_APPEND(attachments->contexts, *context);
    return TD_OK;
}

td_status td_context_require_home(const td_worker *worker, const char *id, td_context **context,
                                  td_error *err)
{
    char home[TD_WORKER_SIZE];
    TD_TRY(td_context_home(id, home, err));
    if (!td_worker_is(worker, home))
        return td_fail(err, TD_INVALID, "the home of context %s is %s", id, home);
    *context = td_context_find(worker, id);
    return td_context_scope(*context) ? TD_OK : not_open(worker, id, err);
}

static td_message *message_about(td_context *context, Td__Envelope__BodyCase body)
{
    td_message *message = td_message_new(context->worker, body);
    ((Td__Context *)td_message_body(message))->id = td_message_text(message, context->id);
    return message;
}

/* ---- Joining */

typedef struct joining {
    td_task task;
    td_context *context;
    td_peer_call call;
} joining;

static void on_join_answered(td_peer_call *call, const td_error *failure)
{
    td_context *context = TD_CONTAINER(call, joining, call)->context;
    if (failure) {
        td_error cause = *failure;
        if (failure->status == TD_NOT_FOUND)
            not_open(context->worker, context->id, &cause);
        td_context_close(context, &cause);
    } else if (context->state == TD_CONTEXT_JOINING) {
        context->state = TD_CONTEXT_OPEN;
        td_queue_wake(&context->joined, NULL);
    }
}

static td_status send_join(void *self, td_error *err)
{
    joining *j = self;
    j->call.done = on_join_answered;
    td_message *message = message_about(j->context, TD__ENVELOPE__BODY_JOIN_CONTEXT);
    if (td_peer_call_start(&j->call, &j->task, j->context->home, message, TD__ENVELOPE__BODY_DONE,
                           err) != TD_OK)
        td_context_close(j->context, err);
    return TD_OK;
}

static void free_joining(td_task *task)
{
    joining *j = TD_CONTAINER(task, joining, task);
    td_peer_call_clear(&j->call);
    free(j);
}

static td_status join(td_worker *worker, const char *id, const char *home, td_context **context,
                      td_error *err)
{
    static const td_task_kind kind = {.free = free_joining};
    TD_TRY(add(worker, id, home, context, err));
    joining *j = TD_NEW(joining);
    j->context = *context;
    td_task_start(&j->task, &kind, worker->scheduler, "context", td_now() + JOIN_TIMEOUT, send_join,
                  j);
    td_task_group_add(&(*context)->tasks, &j->task);
    return TD_OK;
}

td_status td_context_enter(td_worker *worker, const char *id, bool may_join, td_task *task,
                           td_context **context, td_error *err)
{
    td_context *found = td_context_find(worker, id);
    if (!found) {
        char home[TD_WORKER_SIZE];
        TD_TRY(td_context_home(id, home, err));
        if (td_worker_is(worker, home))
            return not_open(worker, id, err);
        if (!may_join)
            return td_fail(err, TD_NOT_FOUND,
                           "context %s not found: it is closed, or this worker restarted", id);
        TD_TRY(join(worker, id, home, &found, err));
    }
    if (found->state == TD_CONTEXT_CLOSED)
        return not_open(worker, id, err);
    if (found->state == TD_CONTEXT_JOINING)
        td_queue_wait(&found->joined, task, found->home);
    td_task_group_add(&found->tasks, task);
    *context = td_context_ref(found);
    return TD_OK;
}

td_status td_context_admit(td_context *context, const char *member, td_error *err)
{
    size_t index = 0;
    TD_TRY(td_cluster_find(context->worker->cluster, member, &index, err));
    /* Closing would then wait for itself. */
    if (td_worker_is(context->worker, member))
        return td_fail(err, TD_INVALID, "%s is the home of context %s", member, context->id);
    /* To start again with nothing would silently lose its gradients. */
    for (size_t i = 0; i < context->member_count; i++) {
        if (strcmp(context->members[i], member) == 0)
            return td_fail(err, TD_UNREACHABLE,
                           "%s lost its part of context %s: it restarted or was cut off", member,
                           context->id);
    }
    TD_RESERVE(context->members, context->member_capacity, context->member_count + 1);
    context->members[context->member_count++] = td_strdup(member);
    return TD_OK;
}

/* ---- Closing */

typedef struct release {
    td_peer_call call;
    bool done;
} release;

typedef struct closing {
    td_task task;
    td_context *context;
    release releases[]; /* one for each member */
} closing;

/* A member that cannot be reached frees its part by itself, as it loses the home or asks it. One
 * that is only too busy is asked again. */
static void on_release_answered(td_peer_call *call, const td_error *failure)
{
    TD_CONTAINER(call, release, call)->done = !failure || failure->status != TD_LIMIT;
}

static td_status release_members(void *self, td_error *err);

static td_status check_members(void *self, td_error *err)
{
    closing *c = self;
    for (size_t i = 0; i < c->context->member_count; i++) {
        if (!c->releases[i].done) {
            td_task_alarm(&c->task, RELEASE_RETRY_DELAY);
            td_task_sleep(&c->task);
            return td_task_then(&c->task, release_members, c);
        }
    }
    return TD_OK;
}

static td_status release_members(void *self, td_error *err)
{
    closing *c = self;
    td_context *context = c->context;
    for (size_t i = 0; i < context->member_count; i++) {
        release *r = &c->releases[i];
        if (r->done)
            continue;
        td_peer_call_clear(&r->call);
        r->call.done = on_release_answered;
        r->done = td_peer_call_start(&r->call, &c->task, context->members[i],
                                     message_about(context, TD__ENVELOPE__BODY_RELEASE_CONTEXT),
                                     TD__ENVELOPE__BODY_DONE, err) != TD_OK;
    }
    if (context->tasks.tasks)
        td_queue_wait(&context->tasks.emptied, &c->task, NULL);
    return td_task_then(&c->task, check_members, c);
}

static void free_closing(td_task *task)
{
    closing *c = TD_CONTAINER(task, closing, task);
    td_context *context = c->context;
    for (size_t i = 0; i < context->member_count; i++)
        td_peer_call_clear(&c->releases[i].call);
    free(c);

    while (context->holders)
        td_holder_drop(context->holders);
    while (context->recorded)
        td_cell_detach(context->recorded);
    td_hooks_end_context(context);
    td_sends_free(context);
    td_gradients_free(context);
    HASH_DEL(context->worker->contexts, context);
    td_queue_wake(&context->freed, NULL);
    td_context_unref(context);
}

void td_context_close(td_context *context, const td_error *cause)
{
    static const td_task_kind kind = {.free = free_closing};
    if (context->state == TD_CONTEXT_CLOSED)
        return;
    context->state = TD_CONTEXT_CLOSED;
    if (context->attachments)
        DL_DELETE(context->attachments->contexts, context);
    context->attachments = NULL;

    td_error closed;
    if (!cause && context->tasks.tasks)
        td_error_set(&closed, TD_NOT_FOUND, "context %s was closed", context->id);
    td_task_group_cancel(&context->tasks, cause ? cause : &closed);

    closing *c = td_allocate(1, sizeof(closing) + context->member_count * sizeof(release));
    c->context = context;
    td_task_start(&c->task, &kind, context->worker->scheduler, "context", TD_NO_DEADLINE,
                  release_members, c);
    c->task.committed = true;
}

void td_contexts_lose_home(td_worker *worker, const char *home, const td_error *reason)
{
    for (td_context *context = worker->contexts; context; context = context->hh.next) {
        if (context->state != TD_CONTEXT_OPEN || strcmp(context->home, home) != 0)
            continue;
        td_error cause;
        td_error_set(&cause, TD_UNREACHABLE, "lost %s, the home of the context: %s", home,
                     reason->message);
        td_context_close(context, &cause);
    }
}
