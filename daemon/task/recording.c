#include "daemon/task/recording.h"

#include <stdio.h>
#include <uthash.h>
#include <utlist.h>

#include "daemon/task/task_parts.h"
#include "daemon/task/timer.h"

enum {
    MAX_WAITING_BYTES = 4 << 20, /* of one recording, or left to one profile */
    MAX_WORKER_BYTES = 64 << 20, /* of them all */
    MAX_WATCHERS = 8,
    MAX_IDLE_PROFILES = 256,
};

/* How long events wait for a client after their profile's last work here. */
#define LINGER (600 * TD_SECOND)

struct td_profile {
    char id[TD_PROFILE_ID_SIZE];
    td_profiler *profiler;
    td_recording *recordings;
    td_events leftovers;
    struct event *expiry; /* while it has no recordings */
    UT_hash_handle hh;
};

struct td_profiler {
    td_scheduler *scheduler;
    td_profile *profiles; /* by id, oldest first */
    size_t idle_count;
    size_t bytes; /* of all the events that wait */
    td_recording *watchers;
    td_recording fallback; /* of the tasks that have no other while there are watchers */
    uint64_t last_id;
    pthread_t *executors; /* in the order in which they were first seen */
    size_t executor_count, executor_capacity;
};

/* ---- Buffers */

static size_t size_of(const td_events *events)
{
    return td_buffer_size(&events->frames);
}

static void store(td_profiler *profiler, td_events *events, const uint8_t *frames, size_t size)
{
    size_t before = size_of(events);
    size_t room = MAX_WORKER_BYTES - TD_MIN(profiler->bytes, MAX_WORKER_BYTES);
    td_events_add(events, frames, size, TD_MIN(before + room, MAX_WAITING_BYTES));
    profiler->bytes += size_of(events) - before;
}

static ProtobufCBinaryData first_page(td_profiler *profiler, td_events *events)
{
    size_t before = size_of(events);
    ProtobufCBinaryData page = td_events_page(events);
    profiler->bytes += size_of(events) - before;
    return page;
}

static void consume(td_profiler *profiler, td_events *events, size_t size)
{
    td_buffer_consume(&events->frames, size);
    profiler->bytes -= size;
}

/* `to` may be NULL, to discard them. */
static void move(td_profiler *profiler, td_events *from, td_events *to)
{
    profiler->bytes -= size_of(from);
    if (to && size_of(from))
        store(profiler, to, td_buffer_data(&from->frames), size_of(from));
    if (to)
        to->dropped += from->dropped;
    td_buffer_clear(&from->frames);
    from->dropped = 0;
}

/* ---- Profiles */

static void wake_profile(td_profile *profile)
{
    if (profile->expiry) {
        event_free(TD_TAKE(profile->expiry));
        profile->profiler->idle_count--;
    }
}

static void free_profile(td_profile *profile)
{
    wake_profile(profile);
    move(profile->profiler, &profile->leftovers, NULL);
    HASH_DEL(profile->profiler->profiles, profile);
    free(profile);
}

static void expire(evutil_socket_t fd, short events, void *profile)
{
    free_profile(profile);
}

static td_profile *find_profile(td_profiler *profiler, const char *id)
{
    td_profile *profile = NULL;
    HASH_FIND_STR(profiler->profiles, id, profile);
    if (!profile) {
        profile = TD_NEW(td_profile);
        profile->profiler = profiler;
        td_event_copy_text(profile->id, sizeof profile->id, id);
        HASH_ADD_STR(profiler->profiles, id, profile);
    }
    wake_profile(profile);
    return profile;
}

static void rest_profile(td_profile *profile)
{
    td_profiler *profiler = profile->profiler;
    if (!size_of(&profile->leftovers) && !profile->leftovers.dropped) {
        free_profile(profile);
        return;
    }
    profile->expiry = td_timer_start(profiler->scheduler->base, LINGER, expire, profile);
    if (++profiler->idle_count > MAX_IDLE_PROFILES) {
        td_profile *oldest = profiler->profiles;
        while (!oldest->expiry)
            oldest = oldest->hh.next;
        free_profile(oldest);
    }
}

td_profiler *td_profiler_new(td_scheduler *scheduler)
{
    td_profiler *profiler = TD_NEW(td_profiler);
    profiler->scheduler = scheduler;
    profiler->fallback = (td_recording){.references = 1, .profiler = profiler};
    profiler->last_id = td_event_first_id();
    return profiler;
}

void td_profiler_free(td_profiler *profiler)
{
    while (profiler->profiles)
        free_profile(profiler->profiles);
    free(profiler->executors);
    free(profiler);
}

/* ---- Watchers */

static void update_fallback(td_profiler *profiler)
{
    td_recording *fallback = &profiler->fallback;
    fallback->shapes = fallback->memory = false;
    for (const td_recording *watcher = profiler->watchers; watcher;
         watcher = watcher->next_watcher) {
        fallback->shapes |= watcher->shapes;
        fallback->memory |= watcher->memory;
    }
    profiler->scheduler->fallback = profiler->watchers ? fallback : NULL;
    for (td_task *task = profiler->scheduler->tasks; task && profiler->watchers;
         task = task->next) {
        if (!task->recording)
            td_task_record(task, fallback);
    }
}

td_status td_recording_watch(td_recording *recording, td_error *err)
{
    td_profiler *profiler = recording->profiler;
    const td_recording *watcher = NULL;
    int count = 0;
    LL_COUNT2(profiler->watchers, watcher, count, next_watcher);
    if (count >= MAX_WATCHERS)
        return td_fail(err, TD_LIMIT, "the worker is already being profiled %d times", count);
    recording->watching = true;
    LL_PREPEND2(profiler->watchers, recording, next_watcher);
    update_fallback(profiler);
    return TD_OK;
}

/* ---- Recordings */

td_recording *td_recording_new(td_scheduler *scheduler, const Td__Profiling *settings,
                               td_recording *outer)
{
    td_profiler *profiler = scheduler->profiler;
    td_recording *recording = td_recording_ref(TD_NEW(td_recording));
    recording->profiler = profiler;
    recording->outer = outer && outer->profile ? td_recording_ref(outer) : NULL;
    outer = recording->outer;
    recording->profile = outer ? outer->profile : find_profile(profiler, settings->id);
    recording->shapes = settings->shapes || (outer && outer->shapes);
    recording->memory = settings->memory || (outer && outer->memory);
    recording->open = true;
    DL_APPEND(recording->profile->recordings, recording);
    return recording;
}

td_recording *td_recording_ref(td_recording *recording)
{
    if (recording)
        recording->references++;
    return recording;
}

void td_recording_unref(td_recording *recording)
{
    while (recording && --recording->references == 0) {
        td_profile *profile = recording->profile;
        td_recording_close(recording);
        DL_DELETE(profile->recordings, recording);
        if (!profile->recordings)
            rest_profile(profile);
        td_recording *outer = recording->outer;
        free(recording);
        recording = outer;
    }
}

void td_recording_close(td_recording *recording)
{
    td_profiler *profiler = recording->profiler;
    move(profiler, &recording->events, recording->outlives ? &recording->profile->leftovers : NULL);
    recording->open = false;
    recording->sink = (td_event_sink){0};
    if (recording->watching) {
        recording->watching = false;
        LL_DELETE2(profiler->watchers, recording, next_watcher);
        update_fallback(profiler);
    }
}

size_t td_recording_stragglers(const td_recording *recording)
{
    size_t count = 0;
    for (const td_recording *other = recording->profile->recordings; other; other = other->next)
        count += other->straggles;
    return count;
}

bool td_recording_is_on(const td_recording *recording)
{
    return recording && (recording->profile || recording->profiler->watchers);
}

bool td_recording_wants_shapes(const td_recording *recording)
{
    return recording->shapes || recording->profiler->fallback.shapes;
}

bool td_recording_wants_memory(const td_recording *recording)
{
    return recording->memory || recording->profiler->fallback.memory;
}

Td__Profiling td_recording_part(const td_recording *recording, uint64_t request)
{
    Td__Profiling part = TD__PROFILING__INIT;
    part.request = request;
    if (recording->profile) {
        part.id = recording->profile->id;
        part.shapes = recording->shapes;
        part.memory = recording->memory;
    }
    return part;
}

uint64_t td_recording_next_id(td_recording *recording)
{
    return ++recording->profiler->last_id;
}

void td_task_record(td_task *task, td_recording *recording)
{
    td_recording *before = task->recording;
    task->recording = td_recording_ref(recording);
    td_recording_unref(before);
}

void td_task_inherit(td_task *task, const td_task *from)
{
    if (from->recording) {
        td_task_record(task, from->recording);
        task->parent = from->parent;
    }
}

/* ---- Events on their way */

/* Sends pages to the sink until no more than `kept` bytes are left. */
static void send_pages(td_recording *recording, size_t kept)
{
    while (size_of(&recording->events) > kept) {
        ProtobufCBinaryData page = first_page(recording->profiler, &recording->events);
        recording->sink.send(recording->sink.self, page);
        consume(recording->profiler, &recording->events, page.len);
    }
}

void td_recording_take_leftovers(td_recording *recording)
{
    if (size_of(&recording->profile->leftovers))
        send_pages(recording, 0);
    move(recording->profiler, &recording->profile->leftovers, &recording->events);
}

ProtobufCBinaryData td_recording_last_page(td_recording *recording, bool has_room)
{
    send_pages(recording, has_room ? TD_EVENT_PAGE : 0);
    return first_page(recording->profiler, &recording->events);
}

void td_recording_consume(td_recording *recording, size_t size)
{
    consume(recording->profiler, &recording->events, size);
}

static void deliver(td_recording *recording, const uint8_t *frames, size_t size)
{
    if (!recording->open) {
        if (recording->outlives)
            store(recording->profiler, &recording->profile->leftovers, frames, size);
        return;
    }
    store(recording->profiler, &recording->events, frames, size);
    const td_event_sink *sink = &recording->sink;
    if (sink->send && size_of(&recording->events) > TD_EVENT_PAGE && sink->has_room(sink->self))
        send_pages(recording, TD_EVENT_PAGE);
}

void td_recording_relay(td_recording *recording, const uint8_t *frames, size_t size)
{
    for (; recording; recording = recording->outer)
        deliver(recording, frames, size);
}

static size_t executor_number(td_profiler *profiler, pthread_t thread)
{
    for (size_t i = 0; i < profiler->executor_count; i++) {
        if (pthread_equal(profiler->executors[i], thread))
            return i + 1;
    }
    TD_RESERVE(profiler->executors, profiler->executor_capacity, profiler->executor_count + 1);
    profiler->executors[profiler->executor_count++] = thread;
    return profiler->executor_count;
}

void td_recording_add(td_recording *recording, const Td__ProfileEvent *event,
                      const pthread_t *executor)
{
    td_profiler *profiler = recording->profiler;
    Td__ProfileEvent whole = *event;
    char thread[32];
    if (executor) {
        snprintf(thread, sizeof thread, "executor %zu", executor_number(profiler, *executor));
        whole.thread = thread;
    }
    whole.worker = (char *)profiler->scheduler->worker;
    uint8_t frame[TD_MAX_EVENT_BYTES];
    size_t size = td_event_pack(&whole, frame);
    td_recording_relay(recording, frame, size);
    for (td_recording *watcher = profiler->watchers; watcher; watcher = watcher->next_watcher)
        deliver(watcher, frame, size);
}
