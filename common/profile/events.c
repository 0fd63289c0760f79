#include "common/profile/events.h"

#include <string.h>

#include "common/names.h"
#include "common/net/frame.h"
#include "common/text.h"

enum {
    EVENT_TAG = 1 << 3 | 2,
    DROPPED_TAG = 2 << 3,
    WORKER_TAG = 3 << 3 | 2,
    MAX_VARINT_BYTES = 10,
};

static uint8_t *write_varint(uint8_t *at, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        *at++ = (uint8_t)(value | 0x80);
    *at++ = (uint8_t)value;
    return at;
}

size_t td_event_pack(const Td__ProfileEvent *event, uint8_t frame[TD_MAX_EVENT_BYTES])
{
    /* Most lengths take one byte, and moving the others costs less than measuring them all. */
    size_t size = td__profile_event__pack(event, frame + 2);
    if (size >= 0x80)
        memmove(frame + 3, frame + 2, size);
    frame[0] = EVENT_TAG;
    return (size_t)(write_varint(frame + 1, size) - frame) + size;
}

static void count_dropped(uint64_t *dropped, uint64_t more)
{
    if (__builtin_add_overflow(*dropped, more, dropped))
        *dropped = UINT64_MAX;
}

bool td_events_next(ProtobufCBinaryData *row, ProtobufCBinaryData *event, uint64_t *dropped)
{
    while (row->len > 0) {
        const uint8_t *at = row->data + 1, *end = row->data + row->len;
        uint8_t tag = row->data[0];
        uint64_t number = 0;
        if (!td_varint_read(&at, end, &number) ||
            (tag != DROPPED_TAG && (tag != EVENT_TAG || number > (uint64_t)(end - at)))) {
            count_dropped(dropped, 1);
            row->len = 0;
            return false;
        }
        *event = (ProtobufCBinaryData){tag == EVENT_TAG ? number : 0, (uint8_t *)at};
        row->data = event->data + event->len;
        row->len = (size_t)(end - row->data);
        if (tag == EVENT_TAG && number <= TD_MAX_EVENT_BYTES)
            return true;
        count_dropped(dropped, tag == EVENT_TAG ? 1 : number);
    }
    return false;
}

void td_events_add(td_events *events, const uint8_t *frames, size_t size, size_t limit)
{
    ProtobufCBinaryData row = {size, (uint8_t *)frames}, event;
    while (td_events_next(&row, &event, &events->dropped)) {
        if (td_buffer_size(&events->frames) + event.len + 3 > limit) {
            count_dropped(&events->dropped, 1);
            continue;
        }
        uint8_t *start = td_buffer_room(&events->frames, event.len + 3);
        *start = EVENT_TAG;
        uint8_t *end = mempcpy(write_varint(start + 1, event.len), event.data, event.len);
        events->frames.end += (size_t)(end - start);
    }
}

ProtobufCBinaryData td_events_page(td_events *events)
{
    td_buffer *frames = &events->frames;
    if (events->dropped && td_buffer_size(frames) <= TD_EVENT_PAGE) {
        uint8_t note[1 + MAX_VARINT_BYTES] = {DROPPED_TAG};
        td_buffer_append(frames, note, (size_t)(write_varint(note + 1, events->dropped) - note));
        events->dropped = 0;
    }
    size_t size = td_buffer_size(frames);
    ProtobufCBinaryData row = {size, size ? td_buffer_data(frames) : NULL}, page = row, event;
    if (size > TD_EVENT_PAGE) {
        uint64_t ignored = 0;
        while (size - row.len < TD_EVENT_PAGE && td_events_next(&row, &event, &ignored)) {
        }
        page.len -= row.len;
    }
    return page;
}

ProtobufCBinaryData td_event_worker(ProtobufCBinaryData event)
{
    const uint8_t *at = event.data, *end = at + event.len;
    for (uint64_t tag = 0, size = 0; td_field_read(&at, end, &tag, &size); at += size) {
        if (tag == WORKER_TAG)
            return (ProtobufCBinaryData){size, (uint8_t *)at};
    }
    return (ProtobufCBinaryData){0};
}

void td_event_copy_text(char *to, size_t size, const char *from)
{
    const char *full = to + size - 1;
    while (*from) {
        uint32_t character;
        size_t length =
            (uint8_t)*from < 0x80 ? 1 : td_utf8_read(from, strnlen(from, 4), &character);
        if (to + (length ? length : 1) > full)
            break;
        if (length == 0) {
            *to++ = '?';
            from++;
        }
        while (length--)
            *to++ = *from++;
    }
    *to = '\0';
}

void td_event_name_request(const Td__Envelope *request, char name[TD_EVENT_NAME_SIZE])
{
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(&td__envelope__descriptor, request->body_case);
    char *end = stpcpy(name, field ? field->name : "unknown");
    const Td__Call *call = td_envelope_call(request);
    if (call && *call->function) {
        *end++ = ' ';
        td_event_copy_text(end, (size_t)(name + TD_EVENT_NAME_SIZE - end), call->function);
    }
}

bool td_event_is_hidden(const Td__Envelope *request)
{
    return request->body_case == TD__ENVELOPE__BODY_PROFILE_WORKER ||
           request->body_case == TD__ENVELOPE__BODY_COLLECT_PROFILE;
}

uint64_t td_event_first_id(void)
{
    return td_random_bits() >> 1;
}
