#include "daemon/rpc/request_profile.h"

#include <string.h>

#include "common/net/packing.h"
#include "daemon/task/span.h"

enum {
    MAX_UNREAD_BYTES = 4 << 20 /* on the caller's connection, beyond which events wait */
};

static void send_events(void *request, ProtobufCBinaryData page)
{
    Td__Envelope partial = TD__ENVELOPE__INIT;
    partial.profile_events = page;
    td_request_inform(request, &partial);
}

static bool caller_has_room(void *request)
{
    const td_caller *caller = ((td_request *)request)->caller;
    return caller && !(caller->unread && caller->unread(caller) > MAX_UNREAD_BYTES);
}

static uint64_t bytes_of(const td_message *message)
{
    uint64_t bytes = 0;
    for (size_t i = 0; message && i < message->count; i++)
        bytes += td_tensor_bytes(message->tensors[i]);
    return bytes;
}

void td_request_profile(td_request *request)
{
    td_task *task = &request->task;
    const td_caller *caller = request->caller;
    const Td__Envelope *envelope = request->message->envelope;
    const Td__Profiling *part = caller && !caller->local ? envelope->profiling : NULL;
    if (part && *part->id && strlen(part->id) < TD_PROFILE_ID_SIZE) {
        request->recording = td_recording_new(task->scheduler, part, NULL);
        request->recording->sink = (td_event_sink){send_events, caller_has_room, request};
        request->recording->outlives = true;
        td_task_record(task, request->recording);
    } else if (caller && caller->task) {
        td_task_inherit(task, caller->task);
    }
    if (part || (caller && caller->span))
        task->parent = part ? part->request : caller->span;
    if (!td_recording_is_on(task->recording))
        return;
    char name[TD_EVENT_NAME_SIZE];
    td_event_name_request(envelope, name);
    td_span *span = td_span_enter(task, request, caller ? TD_HANDLER_CATEGORY : "async", name);
    span->hidden = td_event_is_hidden(envelope);
    if (caller && !caller->local)
        td_span_describe(span, caller->identity.name);
    if (!span->hidden && !bytes_of(request->message))
        td_span_begin(task, &request->message, TD_QUEUE_CATEGORY, "for the loop");
}

static bool has_room_for_page(const td_request *request)
{
    return !request->reply || td_envelope_size(request->reply->envelope) + TD_EVENT_PAGE <
                                  TD_MAX_ENVELOPE_BYTES - TD_MAX_EVENT_BYTES;
}

void td_request_pack_profile(td_request *request)
{
    td_span *handler = td_span_find(&request->task, request);
    const td_caller *caller = request->caller;
    if (handler && caller && !caller->local)
        handler->bytes = bytes_of(request->message) + bytes_of(request->reply);
    td_spans_end(&request->task);

    td_recording *recording = request->recording;
    if (!recording || !caller)
        return;
    /* Not to a worker, which might hand them back and forth. */
    if (caller->identity.role != TD_ROLE_WORKER ||
        request->message->envelope->body_case == TD__ENVELOPE__BODY_COLLECT_PROFILE)
        td_recording_take_leftovers(recording);
    request->events = td_recording_last_page(recording, has_room_for_page(request));
}

void td_request_end_profile(td_request *request)
{
    td_recording *recording = TD_TAKE(request->recording);
    td_recording_consume(recording, request->events.len);
    request->events = (ProtobufCBinaryData){0};
    td_recording_close(recording);
    /* The request holds two references, and its task's lasts while an executor works for it. */
    recording->straggles = recording->references > 2 || request->task.waits;
    td_recording_unref(recording);
}
