/* A profile's events as they travel: a packed ProfileEvents, which is a row of frames. Rows can be
 * joined and cut between frames, so only whoever makes the trace has to unpack them. */
#pragma once

#include <stdbool.h>

#include "common/net/buffer.h"
#include "proto/tensord.pb-c.h"

enum {
    TD_MAX_EVENT_BYTES = 2048, /* of a frame */
    TD_EVENT_NAME_SIZE = 128,
    TD_EVENT_PAGE = 64 << 10, /* what one message carries */
};

/* The categories that give a trace its structure. Any other is only a word. */
#define TD_REQUEST_CATEGORY "request"
#define TD_HANDLER_CATEGORY "handler"

/* Guards every way into profiling from the code that runs when it is off. The benchmark compares
 * with a build that has them compiled out. */
#ifdef TD_WITHOUT_PROFILING
#define TD_PROFILED(condition) (false && (condition))
#else
#define TD_PROFILED(condition) __builtin_expect(!!(condition), 0)
#endif

/* Zeroed, it is empty. */
typedef struct td_events {
    td_buffer frames;
    uint64_t dropped;
} td_events;

/* Gives the frame's size. The event's texts must together be under half of the room. */
size_t td_event_pack(const Td__ProfileEvent *event, uint8_t frame[TD_MAX_EVENT_BYTES]);

/* Appends anyone's frames until the row has `limit` bytes, and counts the rest as dropped. */
void td_events_add(td_events *events, const uint8_t *frames, size_t size, size_t limit);

/* The first frames, with the count of dropped events if they are the last. They stay until
 * td_buffer_consume(). */
ProtobufCBinaryData td_events_page(td_events *events);

/* Takes the next event off `*row`, adding to `*dropped` on the way. False at the end. */
bool td_events_next(ProtobufCBinaryData *row, ProtobufCBinaryData *event, uint64_t *dropped);

/* The worker's name in a packed event, without unpacking it. */
ProtobufCBinaryData td_event_worker(ProtobufCBinaryData event);

/* What a request's events are called: "call add", "fetch". */
void td_event_name_request(const Td__Envelope *request, char name[TD_EVENT_NAME_SIZE]);

/* Whether the request only serves profiling. */
bool td_event_is_hidden(const Td__Envelope *request);

/* Copies whole characters, as many as fit, with '?' for bytes that are not UTF-8. */
void td_event_copy_text(char *to, size_t size, const char *from);

/* Where a process starts to count the ids of its events, so that no two share one. */
uint64_t td_event_first_id(void);
