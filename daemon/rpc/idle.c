#include "daemon/rpc/idle.h"

#include "daemon/rpc/contexts.h"
#include "daemon/rpc/peer_call.h"
#include "daemon/task/timer.h"

#define ROUND_INTERVAL TD_SECOND
#define INQUIRY_TIMEOUT (30 * TD_SECOND)
#define MEMBER_PATIENCE (4 * TD_SECOND)
/* A context that no connection owns may have been forgotten, and must not hold up a drain. */
#define DRAIN_PATIENCE (2 * TD_SECOND)

enum {
    MAX_INQUIRIES = 1024,
};

typedef struct inquiry {
    td_task task;
    td_rpc *rpc;
    td_context *context;
    bool in_doubt; /* someone who may be at work gave no answer */
    size_t count;
    struct question {
        td_peer_call call;
        struct inquiry *inquiry;
    } questions[];
} inquiry;

uint64_t td_context_idle_time(const td_context *context)
{
    return context->tasks.tasks ? 0 : (uint64_t)(td_now() - context->used);
}

static bool is_home(const td_context *context)
{
    return td_is_this_worker(context->store, context->home);
}

static bool is_due(const td_rpc *rpc, const td_context *context)
{
    uint64_t idle = td_context_idle_time(context);
    if (context->state != TD_CONTEXT_OPEN)
        return false;
    /* The longer a member has been idle, the more seldom it asks. */
    if (!is_home(context))
        return idle >= MEMBER_PATIENCE && (uint64_t)(td_now() - context->checked) >= idle / 2;
    return idle >= rpc->store->limits.context_idle ||
           (rpc->draining && !context->attachments && idle >= DRAIN_PATIENCE);
}

/* ---- Asking the others */

static void on_home_answered(td_peer_call *call, const td_error *failure)
{
    const inquiry *q = TD_CONTAINER(call, struct question, call)->inquiry;
    if (failure && call->answered && failure->status == TD_NOT_FOUND)
        td_context_close(q->rpc, q->context, NULL);
}

static void on_member_answered(td_peer_call *call, const td_error *failure)
{
    inquiry *q = TD_CONTAINER(call, struct question, call)->inquiry;
    if (failure) {
        q->in_doubt |= failure->status == TD_LIMIT || failure->status == TD_TIMEOUT;
        return;
    }
    const Td__Values *answer = call->response->envelope->values;
    if (answer->n_values == 1 && answer->values[0]->kind_case == TD__VALUE__KIND_INTEGER &&
        answer->values[0]->integer >= 0)
        q->context->used = TD_MAX(q->context->used, td_now() - answer->values[0]->integer);
}

static td_status conclude(void *self, td_error *err)
{
    inquiry *q = self;
    td_context *context = q->context;
    context->checked = td_now();
    if (!is_home(context) || q->in_doubt || q->count != context->member_count ||
        !is_due(q->rpc, context))
        return TD_OK;
    if (td_context_idle_time(context) >= context->store->limits.context_idle)
        td_context_note_expiry(context);
    td_context_close(q->rpc, context, NULL);
    return TD_OK;
}

static td_status ask(void *self, td_error *err)
{
    inquiry *q = self;
    td_context *context = q->context;
    for (size_t i = 0; i < q->count; i++) {
        struct question *question = &q->questions[i];
        question->inquiry = q;
        question->call.done = is_home(context) ? on_member_answered : on_home_answered;
        td_message *message = td_context_message(q->rpc, context, TD__ENVELOPE__BODY_CHECK_CONTEXT);
        /* A worker that cannot even be called does no work in it. */
        td_peer_call_start(&question->call, &q->task,
                           is_home(context) ? context->members[i] : context->home, message,
                           TD__ENVELOPE__BODY_VALUES, err);
    }
    return td_task_then(&q->task, conclude, q);
}

static void free_inquiry(td_task *task)
{
    inquiry *q = TD_CONTAINER(task, inquiry, task);
    for (size_t i = 0; i < q->count; i++)
        td_peer_call_clear(&q->questions[i].call);
    q->rpc->inquiries--;
    q->context->inquiring = false;
    td_context_unref(q->context);
    free(q);
}

static void inquire(td_rpc *rpc, td_context *context)
{
    static const td_task_kind kind = {.free = free_inquiry};
    size_t count = is_home(context) ? context->member_count : 1;
    inquiry *q = td_allocate(1, sizeof(inquiry) + count * sizeof(struct question));
    q->context = td_context_ref(context);
    q->rpc = rpc;
    q->count = count;
    context->inquiring = true;
    rpc->inquiries++;
    td_task_start(&q->task, &kind, context->store->scheduler, "context", td_now() + INQUIRY_TIMEOUT,
                  ask, q);
}

/* ---- The watch */

static void make_round(evutil_socket_t fd, short events, void *self)
{
    td_rpc *rpc = self;
    event_free(TD_TAKE(rpc->idle_timer));
    if (!rpc->store->contexts || rpc->stopping)
        return;
    for (td_context *context = rpc->store->contexts; context && rpc->inquiries < MAX_INQUIRIES;
         context = context->hh.next) {
        if (!context->inquiring && is_due(rpc, context))
            inquire(rpc, context);
    }
    td_idle_watch_start(rpc);
}

void td_idle_watch_start(td_rpc *rpc)
{
    uint64_t interval = TD_MIN(rpc->store->limits.context_idle / 4, (uint64_t)ROUND_INTERVAL);
    if (!rpc->idle_timer)
        rpc->idle_timer =
            td_timer_start(rpc->store->base, TD_MAX(interval, TD_SECOND / 100), make_round, rpc);
}
