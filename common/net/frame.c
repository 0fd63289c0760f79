#include "common/net/frame.h"

#include <stdalign.h>
#include <stdbool.h>

#include "common/dtype.h"
#include "common/memory.h"

enum {
    MAX_ARENA_BYTES = 32 << 20,
    MAX_FIELDS = 256, /* in one message type */
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_BYTES = 2,
    WIRE_FIXED32 = 5,
};

typedef struct block {
    struct block *previous;
    uint64_t bytes[];
} block;

/* A small message fits in the first block, and so takes one allocation. */
typedef struct arena {
    td_frame frame;
    block *blocks;
    uint8_t *room;
    size_t left;
    size_t total;
    bool exhausted;
    uint64_t first[120];
} arena;

static void *arena_allocate(void *argument, size_t size)
{
    arena *self = argument;
    size = (size + alignof(uint64_t) - 1) & ~(alignof(uint64_t) - 1);
    if (size > self->left) {
        size_t allowed = MAX_ARENA_BYTES - self->total;
        size_t wanted = TD_MAX(size, TD_MIN(self->total * 2, allowed / 4));
        block *fresh = size <= allowed ? malloc(sizeof *fresh + wanted) : NULL;
        if (!fresh) {
            self->exhausted = true;
            return NULL;
        }
        fresh->previous = self->blocks;
        self->blocks = fresh;
        self->room = (uint8_t *)fresh->bytes;
        self->left = wanted;
        self->total += wanted;
    }
    self->room += size;
    self->left -= size;
    return self->room - size;
}

static void arena_keep(void *argument, void *pointer)
{
}

void td_frame_free(td_frame *frame)
{
    if (!frame)
        return;
    arena *self = TD_CONTAINER(frame, arena, frame);
    while (self->blocks) {
        block *last = self->blocks;
        self->blocks = last->previous;
        free(last);
    }
    free(self);
}

bool td_varint_read(const uint8_t **at, const uint8_t *end, uint64_t *value)
{
    *value = 0;
    for (unsigned shift = 0; shift < 64 && *at < end; shift += 7) {
        uint8_t byte = *(*at)++;
        *value |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return true;
    }
    return false;
}

bool td_field_read(const uint8_t **at, const uint8_t *end, uint64_t *tag, uint64_t *size)
{
    if (!td_varint_read(at, end, tag) || *tag > UINT32_MAX)
        return false;
    uint64_t type = *tag & 7;
    if (type == WIRE_FIXED64 || type == WIRE_FIXED32)
        *size = type == WIRE_FIXED64 ? 8 : 4;
    else if ((type != WIRE_VARINT && type != WIRE_BYTES) || !td_varint_read(at, end, size))
        return false;
    if (type == WIRE_VARINT)
        *size = 0;
    return *size <= (uint64_t)(end - *at);
}

/* protobuf-c merges the occurrences of a singular message field in quadratic time. No encoder
 * repeats one, so that counts as damage. The recursion follows the schema, which has no cycle. */
static bool is_well_formed(const ProtobufCMessageDescriptor *type, const uint8_t *at,
                           const uint8_t *end)
{
    uint64_t seen[MAX_FIELDS / 64] = {0};
    uint64_t size = 0;
    for (; at < end; at += size) {
        uint64_t tag;
        if (!td_field_read(&at, end, &tag, &size))
            return false;
        if ((tag & 7) != WIRE_BYTES)
            continue;
        const ProtobufCFieldDescriptor *field =
            protobuf_c_message_descriptor_get_field(type, (unsigned)(tag >> 3));
        if (!field || field->type != PROTOBUF_C_TYPE_MESSAGE)
            continue;
        if (field->label != PROTOBUF_C_LABEL_REPEATED) {
            size_t index = (size_t)(field - type->fields) % MAX_FIELDS;
            uint64_t bit = UINT64_C(1) << (index % 64);
            if (seen[index / 64] & bit)
                return false;
            seen[index / 64] |= bit;
        }
        if (!is_well_formed(field->descriptor, at, at + size))
            return false;
    }
    return true;
}

td_status td_frame_decode(const uint8_t *bytes, size_t size, td_frame **frame, td_error *err)
{
    arena *self = malloc(sizeof *self);
    if (!self)
        return td_fail(err, TD_LIMIT, "no memory is left for an envelope");
    self->frame = (td_frame){0};
    self->blocks = NULL;
    self->room = (uint8_t *)self->first;
    self->left = self->total = sizeof self->first;
    self->exhausted = false;

    ProtobufCAllocator allocator = {arena_allocate, arena_keep, self};
    if (is_well_formed(&td__envelope__descriptor, bytes, bytes + size))
        self->frame.envelope = td__envelope__unpack(&allocator, size, bytes);
    if (self->frame.envelope) {
        *frame = &self->frame;
        return TD_OK;
    }
    bool exhausted = self->exhausted;
    td_frame_free(&self->frame);
    if (exhausted)
        return td_fail(err, TD_LIMIT,
                       "an envelope of %zu bytes unpacks to over the limit of %d MiB", size,
                       MAX_ARENA_BYTES >> 20);
    return td_fail(err, TD_INVALID, "an envelope of %zu bytes is damaged", size);
}

td_status td_envelope_payload_size(const Td__Envelope *envelope, uint64_t *size, td_error *err)
{
    *size = 0;
    if (envelope->n_tensors > TD_MAX_MESSAGE_TENSORS)
        return td_fail(err, TD_LIMIT, "a message with %zu tensors is over the limit of %d",
                       envelope->n_tensors, TD_MAX_MESSAGE_TENSORS);
    for (size_t i = 0; i < envelope->n_tensors; i++) {
        const Td__Tensor *tensor = envelope->tensors[i];
        uint64_t bytes;
        TD_TRY(
            td_shape_bytes((td_dtype)tensor->dtype, tensor->n_shape, tensor->shape, &bytes, err));
        if (bytes > INT64_MAX - *size)
            return td_fail(err, TD_LIMIT, "the tensors of a message add up to over 2^63 bytes");
        *size += bytes;
    }
    return TD_OK;
}

td_status td_error_from_wire(const Td__Error *wire, td_error *err)
{
    int64_t code = wire->status;
    td_status status = code > TD_OK && code <= TD_UNSUPPORTED ? (td_status)code : TD_FAILED;
    return td_fail(err, status, "%s", *wire->message ? wire->message : td_status_name(status));
}

Td__Error td_error_to_wire(const td_error *error)
{
    Td__Error wire = TD__ERROR__INIT;
    wire.status = (Td__Status)error->status;
    wire.message = (char *)error->message;
    return wire;
}

const Td__Call *td_envelope_call(const Td__Envelope *envelope)
{
    if (envelope->body_case == TD__ENVELOPE__BODY_REMOTE_CALL)
        return envelope->remote_call->call;
    return envelope->body_case == TD__ENVELOPE__BODY_CALL ? envelope->call : NULL;
}
