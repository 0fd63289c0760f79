/* Changes a sequence of requests field by field, so that most stay well-formed and get past the
 * decoder. It goes by the messages' descriptors, and so knows new requests by itself. */
#include <math.h>
#include <string.h>

#include "common/memory.h"
#include "common/net/frame.h"
#include "common/pool.h"
#include "daemon/ops/call.h"
#include "daemon/server/handlers.h"
#include "tests/fuzz/sequence.h"
#include "tests/fuzz/workers.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t most, unsigned seed);

typedef struct mutation {
    unsigned seed;
    td_pool pool;
} mutation;

static size_t below(mutation *m, size_t bound)
{
    return (size_t)rand_r(&m->seed) % bound;
}

#define PICK(m, array) (array)[below((m), TD_COUNT(array))]

static char *new_text(mutation *m, const char *field, const char *old)
{
    static const char *const words[] = {
        "",    "w0",  "w1",  "w0",    "w1",    "w9",    "x",       "y",       "p",        "f",
        "g",   "1",   "2",   "3",     "1_1",   "7a",    "7a1",     "7a2",     "7a3",      "7b",
        "7b1", "7b2", "cpu", "cuda",  "w0@7a", "w1@7b", "w0@7a1",  "sgd",     "adam",     "adamw",
        "lr",  "dim", "eps", "alpha", "mean",  "none",  "float64", "keepdim", "momentum",
    };
    if (strcmp(field, "function") == 0 && below(m, 4)) {
        td_op_summary op;
        while (!td_op_describe(td_fuzz_workers()->workers[0].worker->store->runtime, below(m, 1024),
                               &op))
            continue;
        return td_pool_text(&m->pool, op.name);
    }
    size_t length = old ? strlen(old) : 0;
    if (length < 16 && below(m, 8))
        return (char *)PICK(m, words);
    char *text = td_pool_allocate(&m->pool, length + 33);
    memcpy(text, old ? old : "", length);
    text[LLVMFuzzerMutate((uint8_t *)text, length, length + 32)] = '\0';
    return text;
}

static int64_t new_integer(mutation *m)
{
    static const int64_t edges[] = {-1,    -2,        12,        64,        4096,     40000,
                                    65536, INT32_MAX, INT32_MIN, INT64_MAX, INT64_MIN};
    return below(m, 4)   ? (int64_t)below(m, 4)
           : below(m, 2) ? (int64_t)below(m, 12)
                         : PICK(m, edges);
}

static void mutate_message(mutation *m, ProtobufCMessage *frame);

static void mutate_item(mutation *m, const ProtobufCFieldDescriptor *field, void *item)
{
    static const double reals[] = {0, 0.5, 1, 2, -1, 1e300, 1e-300, INFINITY, NAN};
    ProtobufCMessage **frame = item;
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
        if (!*frame) {
            const ProtobufCMessageDescriptor *type = field->descriptor;
            protobuf_c_message_init(type,
                                    *frame = td_pool_allocate(&m->pool, type->sizeof_message));
            for (size_t i = below(m, type->n_fields + 1); i > 0; i--)
                mutate_message(m, *frame);
        }
        mutate_message(m, *frame);
        break;
    case PROTOBUF_C_TYPE_STRING:
        *(char **)item = new_text(m, field->name, *(char **)item);
        break;
    case PROTOBUF_C_TYPE_BYTES:
        *(ProtobufCBinaryData *)item = (ProtobufCBinaryData){below(m, 3), (uint8_t *)"\n\1"};
        break;
    case PROTOBUF_C_TYPE_BOOL:
        *(protobuf_c_boolean *)item = !*(protobuf_c_boolean *)item;
        break;
    case PROTOBUF_C_TYPE_DOUBLE:
        *(double *)item = PICK(m, reals);
        break;
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_SFIXED64:
        *(int64_t *)item = new_integer(m);
        break;
    default:
        *(int32_t *)item = (int32_t)new_integer(m);
    }
}

static size_t item_size(const ProtobufCFieldDescriptor *field)
{
    switch (field->type) {
    case PROTOBUF_C_TYPE_MESSAGE:
    case PROTOBUF_C_TYPE_STRING:
        return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES:
        return sizeof(ProtobufCBinaryData);
    case PROTOBUF_C_TYPE_DOUBLE:
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_SFIXED64:
        return 8;
    default:
        return 4;
    }
}

static void mutate_list(mutation *m, const ProtobufCFieldDescriptor *field, char **items,
                        size_t *count)
{
    size_t size = item_size(field), choice = *count ? below(m, 6) : 0;
    if (choice == 0) {
        char *longer = td_pool_allocate(&m->pool, (*count + 1) * size);
        *items = *count ? memcpy(longer, *items, *count * size) : longer;
        mutate_item(m, field, *items + (*count)++ * size);
    } else if (choice == 1) {
        char *gone = *items + below(m, *count) * size;
        memmove(gone, *items + --*count * size, size);
    } else {
        mutate_item(m, field, *items + below(m, *count) * size);
    }
}

static void mutate_field(mutation *m, ProtobufCMessage *frame,
                         const ProtobufCFieldDescriptor *field)
{
    void *item = (char *)frame + field->offset;
    void *quantifier = (char *)frame + field->quantifier_offset;
    if (field->label == PROTOBUF_C_LABEL_REPEATED) {
        mutate_list(m, field, item, quantifier);
        return;
    }
    if (field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF) {
        if (*(uint32_t *)quantifier != field->id)
            memset(item, 0, item_size(field));
        *(uint32_t *)quantifier = field->id;
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE && *(void **)item && !below(m, 16)) {
        *(void **)item = NULL;
        return;
    }
    mutate_item(m, field, item);
}

static bool is_other_choice(const ProtobufCMessage *frame, const ProtobufCFieldDescriptor *field)
{
    const void *chosen = (const char *)frame + field->quantifier_offset;
    return field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF && *(const uint32_t *)chosen != field->id;
}

static void mutate_message(mutation *m, ProtobufCMessage *frame)
{
    const ProtobufCMessageDescriptor *type = frame->descriptor;
    if (type->n_fields == 0)
        return;
    const ProtobufCFieldDescriptor *field = &type->fields[below(m, type->n_fields)];
    for (int i = 0; i < 2 && is_other_choice(frame, field); i++)
        field = &type->fields[below(m, type->n_fields)];
    mutate_field(m, frame, field);
}

static void mutate_envelope(mutation *m, Td__Envelope *envelope)
{
    static const char *const parts[] = {"tensors", "tensors", "autograd", "autograd", "profiling"};
    const ProtobufCMessageDescriptor *type = &td__envelope__descriptor;
    const ProtobufCFieldDescriptor *field =
        protobuf_c_message_descriptor_get_field(type, envelope->body_case);
    if (field && !below(m, 4)) {
        field = protobuf_c_message_descriptor_get_field_by_name(type, PICK(m, parts));
    } else if (!field || !below(m, 16)) {
        do
            field = &type->fields[below(m, type->n_fields)];
        while (!td_handler_find((Td__Envelope__BodyCase)field->id));
    }
    mutate_field(m, &envelope->base, field);
}

static void mutate_record(mutation *m, td_fuzz_record *record)
{
    td_frame *frame = NULL;
    Td__Envelope fresh = TD__ENVELOPE__INIT, *envelope = &fresh;
    td_error ignored;
    if (td_frame_decode(record->bytes, record->size, &frame, &ignored) == TD_OK)
        envelope = frame->envelope;
    do
        mutate_envelope(m, envelope);
    while (!below(m, 3));
    uint8_t *packed = td_pool_allocate(&m->pool, td__envelope__get_packed_size(envelope) + 1);
    record->size = td__envelope__pack(envelope, packed);
    record->bytes = packed;
    td_frame_free(frame);
}

/* Leaves out those that do not fit. */
static size_t join(const td_fuzz_record *records, size_t count, uint8_t *out, size_t most)
{
    size_t size = 0;
    for (const td_fuzz_record *r = records; r < records + count; r++) {
        if (r->size > UINT16_MAX || size + TD_FUZZ_RECORD_HEAD + r->size > most)
            continue;
        out[size++] = r->flags;
        out[size++] = (uint8_t)(r->size >> 8);
        out[size++] = (uint8_t)r->size;
        memcpy(out + size, r->bytes, r->size);
        size += r->size;
    }
    return size;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed)
{
    mutation m = {seed};
    td_fuzz_record records[TD_FUZZ_MAX_RECORDS + 1] = {{.bytes = data}};
    size_t count = td_fuzz_split(td_pool_copy(&m.pool, data, size), size, records);
    count = TD_MAX(count, 1);
    td_fuzz_record *record = &records[below(&m, count)];
    size_t choice = below(&m, 12), after = count - (size_t)(record - records);
    if (choice == 0) {
        record->flags ^= (uint8_t)(1 << below(&m, 8));
    } else if (choice == 1) {
        memmove(record, record + 1, (after - 1) * sizeof *record);
        count--;
    } else if (choice <= 3) {
        td_fuzz_record copy = records[below(&m, count++)];
        memmove(record + 1, record, after * sizeof *record);
        *record = copy;
        if (choice == 3)
            mutate_record(&m, record);
    } else {
        mutate_record(&m, record);
    }
    size = join(records, count, data, most);
    td_pool_clear(&m.pool);
    return size;
}

/* Puts a few records of the second among those of the first. */
size_t LLVMFuzzerCustomCrossOver(const uint8_t *first, size_t first_size, const uint8_t *second,
                                 size_t second_size, uint8_t *out, size_t most, unsigned seed)
{
    mutation m = {seed};
    td_fuzz_record hosts[TD_FUZZ_MAX_RECORDS], guests[TD_FUZZ_MAX_RECORDS];
    size_t host_count = td_fuzz_split(first, first_size, hosts);
    size_t guest_count = td_fuzz_split(second, second_size, guests);
    size_t cut = below(&m, host_count + 1), from = below(&m, guest_count + 1);
    size_t size = join(hosts, cut, out, most);
    size += join(guests + from, TD_MIN(guest_count - from, 3), out + size, most - size);
    return size + join(hosts + cut, host_count - cut, out + size, most - size);
}
