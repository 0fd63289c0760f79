/* Records a profile event for each of the client's requests. */
#include "client/lib/timing.h"

#include <string.h>

#include "client/lib/future.h"
#include "client/lib/profile.h"
#include "client/lib/spool.h"
#include "common/clock.h"
#include "common/memory.h"

void td_timing_begin(tensord_future *request)
{
    tensord_client *client = request->client;
    tensord_profile *profile = client->profile;
    const td_spool *spool = client->spool;
    td_timing *timing = request->timing = TD_POOL_NEW(&request->pool, td_timing);
    uint64_t flags = (profile ? profile->flags : 0) | (spool ? spool->flags : 0);
    if (profile || spool)
        memcpy(timing->profile, profile ? profile->id : spool->id, TD_ID_SIZE);
    timing->part = (Td__Profiling)TD__PROFILING__INIT;
    timing->part.id = timing->profile;
    timing->part.shapes = flags & TENSORD_PROFILE_SHAPES ? 1 : 0;
    timing->part.memory = flags & TENSORD_PROFILE_MEMORY ? 1 : 0;
    if (!client->last_event)
        client->last_event = td_event_first_id();
    timing->part.request = ++client->last_event;
    request->envelope.profiling = &timing->part;
    if (profile)
        profile->involved[request->peer - client->peers] = true;
    timing->start = td_now_nanoseconds();
}

void td_timing_take_events(td_exchange *exchange, const uint8_t *frames, size_t size)
{
    const tensord_future *request = TD_CONTAINER(exchange, tensord_future, exchange);
    tensord_client *client = request->client;
    if (client->profile && strcmp(client->profile->id, request->timing->profile) == 0)
        td_events_add(&client->profile->events, frames, size, TD_MAX_PROFILE_BYTES);
    if (client->spool)
        td_spool_add(client->spool, frames, size);
}

static void add_event(tensord_future *request, Td__ProfileEvent *event, int64_t start, int64_t end)
{
    uint8_t frame[TD_MAX_EVENT_BYTES];
    event->start = (uint64_t)start;
    event->duration = (uint64_t)(end - start);
    td_timing_take_events(&request->exchange, frame, td_event_pack(event, frame));
}

void td_timing_end(tensord_future *request, bool answered)
{
    int64_t now = td_now_nanoseconds();
    const td_timing *timing = request->timing;
    if (timing->download_start) {
        Td__ProfileEvent download = TD__PROFILE_EVENT__INIT;
        download.id = ++request->client->last_event;
        download.parent = timing->part.request;
        download.category = "transfer";
        download.name = "receive";
        download.bytes = request->download.received;
        add_event(request, &download, timing->download_start, now);
    }
    char name[TD_EVENT_NAME_SIZE];
    td_event_name_request(&request->envelope, name);
    Td__ProfileEvent event = TD__PROFILE_EVENT__INIT;
    event.id = timing->part.request;
    event.category = TD_REQUEST_CATEGORY;
    event.name = name;
    event.detail = (char *)request->peer->name;
    event.bytes = request->upload.payload.size + request->download.received;
    event.hidden = td_event_is_hidden(&request->envelope);
    if (request->failure)
        event.outcome =
            answered ? TD__PROFILE_EVENT__OUTCOME__FAILED : TD__PROFILE_EVENT__OUTCOME__UNANSWERED;
    add_event(request, &event, timing->start, now);
    request->timing = NULL;
    if (request->client->spool)
        td_spool_flush(request->client->spool);
}
