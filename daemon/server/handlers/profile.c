/* ProfileWorker and CollectProfile. The events leave as those of any profiled request do. */
#include "common/clock.h"
#include "daemon/server/handlers.h"
#include "daemon/task/recording.h"

#define MAX_DURATION (TD_SECOND * 24 * 3600)
/* A timer, so that the end of every other request need not look for a collector. */
#define LOOK_AGAIN (TD_SECOND / 200)

static td_status require_profile(const td_request *request, uint64_t duration, td_error *err)
{
    if (!request->recording)
        return td_fail(err, TD_INVALID, "this needs a profile id");
    if (duration > MAX_DURATION)
        return td_fail(err, TD_LIMIT, "%g seconds are over the limit of a day",
                       (double)duration / TD_SECOND);
    return TD_OK;
}

static td_status watch(void *self, td_error *err)
{
    td_request *request = self;
    uint64_t duration = request->message->envelope->profile_worker->duration;
    TD_TRY(require_profile(request, duration, err));
    TD_TRY(td_recording_watch(request->recording, err));
    td_task_alarm(&request->task, duration);
    td_task_sleep(&request->task);
    return TD_OK;
}

typedef struct collect_request {
    td_request request;
    int64_t until;
} collect_request;

static td_status await_stragglers(void *self, td_error *err)
{
    collect_request *c = self;
    td_recording *recording = c->request.recording;
    size_t stragglers = td_recording_stragglers(recording);
    if (stragglers == 0 || td_now() >= c->until) {
        recording->events.dropped += stragglers;
        return TD_OK;
    }
    td_task_alarm(&c->request.task, TD_MIN(td_time_remaining(c->until), LOOK_AGAIN));
    td_task_sleep(&c->request.task);
    return td_request_then(&c->request, await_stragglers);
}

static td_status collect(void *self, td_error *err)
{
    collect_request *c = self;
    uint64_t patience = c->request.message->envelope->collect_profile->patience;
    TD_TRY(require_profile(&c->request, patience, err));
    c->until = td_now() + (int64_t)patience;
    return await_stragglers(c, err);
}

const td_handler td_handler_profile_worker = {
    .name = "profile",
    .role = TD_ROLE_CLIENT,
    .run = watch,
};

const td_handler td_handler_collect_profile = {
    .name = "profile",
    .role = TD_ROLE_VIEWER,
    .size = sizeof(collect_request),
    .run = collect,
};
