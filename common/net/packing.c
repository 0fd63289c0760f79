#include "common/net/packing.h"

#include <stdbool.h>

/* protobuf-c looks at every field that a descriptor has, and an envelope has some seventy bodies.
 * So it is shown a descriptor with the low fields alone, and then one with the body alone. */
typedef struct view {
    Td__Envelope envelope;
    ProtobufCMessageDescriptor descriptor;
} view;

static const ProtobufCFieldDescriptor *field(unsigned number)
{
    return protobuf_c_message_descriptor_get_field(&td__envelope__descriptor, number);
}

static void show_head(view *self, const Td__Envelope *envelope)
{
    *self = (view){*envelope, td__envelope__descriptor};
    self->envelope.base = (ProtobufCMessage){&self->descriptor};
    self->descriptor.n_fields = (unsigned)(field(TD_LAST_HEAD_FIELD) - self->descriptor.fields) + 1;
}

/* Returns whether there is a body that the head did not have. */
static bool show_body(view *self)
{
    if ((unsigned)self->envelope.body_case <= TD_LAST_HEAD_FIELD)
        return false;
    self->descriptor.fields = field(self->envelope.body_case);
    self->descriptor.n_fields = 1;
    return true;
}

size_t td_envelope_size(const Td__Envelope *envelope)
{
    view self;
    show_head(&self, envelope);
    size_t head = protobuf_c_message_get_packed_size(&self.envelope.base);
    return head + (show_body(&self) ? protobuf_c_message_get_packed_size(&self.envelope.base) : 0);
}

void td_envelope_pack(const Td__Envelope *envelope, uint8_t *bytes)
{
    view self;
    show_head(&self, envelope);
    size_t head = protobuf_c_message_pack(&self.envelope.base, bytes);
    if (show_body(&self))
        protobuf_c_message_pack(&self.envelope.base, bytes + head);
}
