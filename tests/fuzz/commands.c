/* Sequences of requests to two workers, from an admin and from each in the other's name. Every one
 * must be answered, at the latest when it is cancelled. See sequence.h. */
#include <string.h>

#include "common/clock.h"
#include "common/memory.h"
#include "common/net/link.h"
#include "tests/fuzz/sequence.h"
#include "tests/fuzz/target.h"
#include "tests/fuzz/workers.h"

enum {
    LINKS = 4,
    TURNS_FOR_AN_ANSWER = 40,
    MAX_PAYLOAD = 2 << 20,
    PATTERN_BYTES = 256 << 10,
};

typedef struct request {
    td_exchange exchange;
    td_payload payload;
    td_link **link;
    size_t filling;
    uint8_t *program; /* the payload, in place of a filling */
    bool in_flight;
} request;

static td_status span(td_payload *payload, uint64_t offset, void **data, size_t *size,
                      td_error *err)
{
    const request *r = TD_CONTAINER(payload, request, payload);
    if (r->program) {
        *data = r->program + offset;
        return TD_OK;
    }
    /* Ordinary floats, zeros, small integers, and NaN or -1. */
    static const uint64_t words[] = {0x3fc000003f800000, 0, 1, UINT64_MAX};
    static uint64_t patterns[TD_COUNT(words)][PATTERN_BYTES / 8];
    size_t filling = r->filling;
    for (size_t i = 0; i < PATTERN_BYTES / 8 && patterns[filling][i] != words[filling]; i++)
        patterns[filling][i] = words[filling];
    *data = (char *)patterns[filling] + offset % PATTERN_BYTES;
    *size = TD_MIN(*size, PATTERN_BYTES - offset % PATTERN_BYTES);
    return TD_OK;
}

static void on_sent(td_payload *payload, const td_error *failure)
{
}

static void on_done(td_exchange *exchange, td_frame *response, const td_error *failure)
{
    request *r = TD_CONTAINER(exchange, request, exchange);
    td_fuzz_require(r->in_flight, "a request ends once");
    td_fuzz_require(!failure || (failure->status != TD_OK && *failure->message),
                    "a failure says why");
    if (failure && getenv("TENSORD_FUZZ_VERBOSE"))
        fprintf(stderr, "%s\n", failure->message);
    r->in_flight = false;
    td_frame_free(response);
}

static td_link *dial(const td_fuzz_cluster *cluster, unsigned flags)
{
    size_t to = flags & TD_FUZZ_TO_W1;
    return td_link_new(&(td_link_options){
        .base = cluster->base,
        .tls = flags & TD_FUZZ_AS_WORKER ? cluster->workers[1 - to].tls : cluster->admin,
        .name = cluster->cluster->workers[to].name,
        .address = cluster->cluster->workers[to].address,
    });
}

/* No filling is a program. So a record has a deployment's in a field that no request uses. */
static void take_program(request *r, Td__Envelope *envelope)
{
    ProtobufCBinaryData bytes = envelope->profile_events;
    bool deploys = envelope->body_case == TD__ENVELOPE__BODY_DEPLOY ||
                   envelope->body_case == TD__ENVELOPE__BODY_LOCAL_DEPLOY;
    if (!deploys || !bytes.len || envelope->n_tensors != 1 || envelope->tensors[0]->n_shape != 1)
        return;
    r->program = memcpy(td_allocate(bytes.len, 1), bytes.data, bytes.len);
    envelope->profile_events.len = 0;
    envelope->tensors[0]->dtype = TD__DTYPE__UINT8;
    envelope->tensors[0]->shape[0] = (int64_t)bytes.len;
}

static void send_record(const td_fuzz_cluster *cluster, request *r, const td_fuzz_record *record)
{
    td_frame *frame = NULL;
    td_error err;
    if (td_frame_decode(record->bytes, record->size, &frame, &err) != TD_OK)
        return;
    Td__Envelope *envelope = frame->envelope;
    r->exchange.done = on_done;
    r->payload = (td_payload){.span = span, .done = on_sent};
    r->filling = (record->flags & TD_FUZZ_FILLING) >> 6;
    envelope->reply_to = 0;
    take_program(r, envelope);
    if (td_envelope_payload_size(envelope, &r->payload.size, &err) == TD_OK &&
        r->payload.size <= MAX_PAYLOAD) {
        if (!*r->link)
            *r->link = dial(cluster, record->flags);
        r->in_flight = true;
        td_link_send(*r->link, envelope, r->payload.size ? &r->payload : NULL,
                     record->flags & TD_FUZZ_HURRIED ? td_now() + 1 : TD_NO_DEADLINE, &r->exchange);
    }
    td_frame_free(frame);
}

static void cancel(request *r)
{
    if (r->in_flight)
        td_link_cancel(*r->link, &r->exchange);
}

/* Each worker has at most two connections from here and one from the other. */
static bool has_stale_connections(const td_fuzz_cluster *cluster, td_link *const *links)
{
    for (size_t i = 0; i < TD_FUZZ_WORKERS; i++) {
        size_t own = (links[i] != NULL) + (links[i | TD_FUZZ_AS_WORKER] != NULL);
        if (cluster->workers[i].worker->connections > own + 1)
            return true;
    }
    return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static td_link *links[LINKS];
    td_fuzz_cluster *cluster = td_fuzz_workers();
    td_fuzz_record records[TD_FUZZ_MAX_RECORDS];
    size_t count = td_fuzz_split(data, size, records);
    TD_AUTO_FREE request *requests = TD_NEW_ARRAY(request, count);
    bool has_programs = false;
    for (size_t i = 0; i < count; i++) {
        unsigned flags = records[i].flags;
        request *r = &requests[i];
        r->link = &links[flags % LINKS];
        if (i > 0 && flags & TD_FUZZ_CANCELS)
            cancel(r - 1);
        send_record(cluster, r, &records[i]);
        has_programs |= r->program != NULL;
        int turns = flags & TD_FUZZ_PIPELINED ? 0 : TURNS_FOR_AN_ANSWER;
        /* Large tensors travel in chunks, and their kernels and programs run on other threads. */
        bool slow = r->payload.size > TD_MAX_INLINE_BYTES || has_programs;
        turns *= slow ? 16 : 1;
        while (turns-- > 0 && r->in_flight)
            td_fuzz_turn(cluster);
        if (flags & TD_FUZZ_HANGS_UP)
            td_link_free(TD_TAKE(*r->link));
    }
    for (size_t i = 0; i < count; i++)
        cancel(&requests[i]);
    for (size_t i = 0; i < count; i++) {
        while (requests[i].in_flight)
            td_fuzz_wait(cluster);
    }
    while (has_stale_connections(cluster, links))
        td_fuzz_turn(cluster);
    td_fuzz_reset(cluster);
    for (size_t i = 0; i < count; i++)
        free(requests[i].program);
    return 0;
}
