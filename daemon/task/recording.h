/* Buffers a worker's profile events, and sends them on. Loop thread only; span.h makes the events.
 *
 * A request with a profile id has a *recording*, which the tasks that it starts share. Events
 * gather there, with those that come back from other workers, and leave in the request's responses.
 * Events of work that outlives the request wait on this worker for a client of the same profile. */
#pragma once

#include <pthread.h>

#include "common/profile/events.h"
#include "daemon/task/task.h"

enum {
    TD_PROFILE_ID_SIZE = 64
};

typedef struct td_profiler td_profiler;
typedef struct td_recording td_recording;

/* Where a recording sends its events, a page at a time. */
typedef struct td_event_sink {
    void (*send)(void *self, ProtobufCBinaryData page);
    bool (*has_room)(void *self); /* if not, events wait */
    void *self;
} td_event_sink;

/* What one worker has of one profile id. */
typedef struct td_profile td_profile;

struct td_recording {
    size_t references;
    td_profiler *profiler;
    td_profile *profile; /* NULL for tasks that only a watcher sees */
    bool shapes, memory;
    bool open;      /* events go to `events` */
    bool outlives;  /* once it is closed, they are left to the profile */
    bool straggles; /* it is closed, and has work running */
    td_events events;
    td_event_sink sink;  /* optional */
    td_recording *outer; /* gets them too */
    bool watching;
    td_recording *next_watcher;
    td_recording *prev, *next; /* of the profile */
};

td_profiler *td_profiler_new(td_scheduler *scheduler);
void td_profiler_free(td_profiler *profiler);

/* An open one. With an `outer` that has an id, it is part of that profile instead. */
td_recording *td_recording_new(td_scheduler *scheduler, const Td__Profiling *settings,
                               td_recording *outer);
td_recording *td_recording_ref(td_recording *recording); /* both accept NULL */
void td_recording_unref(td_recording *recording);

/* Later events no longer go to `events`, which is emptied. */
void td_recording_close(td_recording *recording);

/* From now until it is closed, it gets the events of all the worker's tasks. */
td_status td_recording_watch(td_recording *recording, td_error *err);

/* How many of its profile's recordings are closed, but still have work running. */
size_t td_recording_stragglers(const td_recording *recording);

/* Whether anyone wants its events, and with which details. */
bool td_recording_is_on(const td_recording *recording);
bool td_recording_wants_shapes(const td_recording *recording);
bool td_recording_wants_memory(const td_recording *recording);

/* The profiling part for a request that is sent on its behalf. It borrows from the recording. */
Td__Profiling td_recording_part(const td_recording *recording, uint64_t request);

uint64_t td_recording_next_id(td_recording *recording);

/* Takes an event of this worker. `executor` is NULL unless one ran it. */
void td_recording_add(td_recording *recording, const Td__ProfileEvent *event,
                      const pthread_t *executor);

/* Takes the events of another worker's response. */
void td_recording_relay(td_recording *recording, const uint8_t *frames, size_t size);

/* The task's events go to that recording, or with those of that task, from now on. A task that is
 * started inside another's continuation inherits from it without being told. */
void td_task_record(td_task *task, td_recording *recording);
void td_task_inherit(td_task *task, const td_task *from);

/* ---- For a recording whose request is about to be answered */

/* Adds the events that earlier work has left to its profile. */
void td_recording_take_leftovers(td_recording *recording);

/* Sends its events to the sink, but for one page if the answer has room. That page
 * is valid until it is consumed. */
ProtobufCBinaryData td_recording_last_page(td_recording *recording, bool has_room);
void td_recording_consume(td_recording *recording, size_t size);
