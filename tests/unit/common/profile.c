#include <math.h>

#include "common/profile/trace.h"
#include "tests/unit/common/fixture.h"

enum {
    ROUNDS = 200,
    ROUND_TIME = 1000000,
    LATENCY = 20000,
};

typedef struct story {
    td_events events;
    uint64_t last_id;
    double wobble; /* how far each worker's rate swings round 1 */
} story;

static uint64_t clock_of(const story *s, const char *worker, int64_t time)
{
    int number = *worker ? worker[1] - '0' + 1 : 0;
    double period = 1e7 * number;
    double swing = number ? s->wobble * period * sin((double)time / period) : 0;
    return (uint64_t)(number * INT64_C(70000000000000) + time + (int64_t)swing);
}

static uint64_t add(story *s, const char *worker, const char *category, uint64_t parent,
                    int64_t start, int64_t finish)
{
    Td__ProfileEvent event = TD__PROFILE_EVENT__INIT;
    event.id = ++s->last_id;
    event.parent = parent;
    event.worker = (char *)worker;
    event.category = (char *)category;
    event.start = clock_of(s, worker, start);
    event.duration = clock_of(s, worker, finish) - event.start;
    uint8_t frame[TD_MAX_EVENT_BYTES];
    td_events_add(&s->events, frame, td_event_pack(&event, frame), SIZE_MAX);
    return event.id;
}

/* In each round the client calls w0, which calls w1, which calls w2, which calls w0. */
static void tell(story *s)
{
    static const char *const chain[] = {"", "w0", "w1", "w2", "w0"};
    for (int64_t round = 0; round < ROUNDS; round++) {
        int64_t start = round * ROUND_TIME, finish = start + ROUND_TIME - LATENCY;
        uint64_t parent = 0;
        for (size_t hop = 1; hop < TD_COUNT(chain); hop++) {
            parent = add(s, chain[hop - 1], TD_REQUEST_CATEGORY, parent, start, finish);
            parent =
                add(s, chain[hop], TD_HANDLER_CATEGORY, parent, start + LATENCY, finish - LATENCY);
            start += INT64_C(2) * LATENCY;
            finish -= INT64_C(2) * LATENCY;
        }
    }
}

START_TEST(handlers_lie_inside_requests_however_clocks_wander)
{
    story s = {.wobble = (double[]){0, 0.001, 0.5}[_i]};
    tell(&s);
    td_trace *trace = td_trace_new(&s.events);
    ck_assert_uint_eq(trace->shown_count, s.last_id);
    for (size_t i = 0; i < trace->slice_count; i++) {
        const td_slice *slice = &trace->slices[i], *parent = slice->parent;
        if (!parent)
            ck_assert_int_eq(slice->end - slice->start, ROUND_TIME - LATENCY);
        else if (s.wobble == 0)
            ck_assert_int_eq(slice->start - parent->start, LATENCY);
        else
            ck_assert(parent->start <= slice->start && slice->end <= parent->end);
    }
    td_trace_free(trace);
    td_buffer_clear(&s.events.frames);
}
END_TEST

START_TEST(damaged_events_still_give_a_trace)
{
    story s = {0};
    tell(&s);
    uint8_t *frames = td_buffer_data(&s.events.frames);
    uint64_t state = (uint64_t)_i + 1;
    for (int i = 0; i < 40; i++) {
        state = state * 6364136223846793005U + 1442695040888963407U;
        frames[(state >> 33) % td_buffer_size(&s.events.frames)] = (uint8_t)(state >> 20);
    }
    td_trace *trace = td_trace_new(&s.events);
    ck_assert_uint_gt(trace->dropped, 0);
    for (size_t i = 0; i < trace->shown_count; i++)
        ck_assert(0 <= trace->shown[i]->start && trace->shown[i]->start <= trace->shown[i]->end);
    FILE *out = fopen("trace.json", "we");
    td_trace_write(trace, "id", out);
    ck_assert_int_eq(fclose(out), 0);
    td_trace_free(trace);
    td_buffer_clear(&s.events.frames);
}
END_TEST

START_TEST(pages_carry_what_fitted_and_the_count_of_the_rest)
{
    story s = {0};
    for (int i = 0; i < 4; i++)
        tell(&s);
    td_events bounded = {0}, received = {0};
    td_events_add(&bounded, td_buffer_data(&s.events.frames), td_buffer_size(&s.events.frames),
                  (size_t)2 * TD_EVENT_PAGE + 100);
    for (ProtobufCBinaryData page; (page = td_events_page(&bounded)).len;) {
        ck_assert_uint_lt(page.len, TD_EVENT_PAGE + TD_MAX_EVENT_BYTES);
        td_events_add(&received, page.data, page.len, SIZE_MAX);
        td_buffer_consume(&bounded.frames, page.len);
    }
    td_trace *trace = td_trace_new(&received);
    ck_assert_uint_gt(trace->dropped, 0);
    ck_assert_uint_eq(trace->dropped + trace->slice_count, s.last_id);
    td_trace_free(trace);
    td_buffer_clear(&s.events.frames);
    td_buffer_clear(&bounded.frames);
    td_buffer_clear(&received.frames);
}
END_TEST

Suite *profile_suite(void)
{
    Suite *suite = suite_create("profile");
    TCase *tests = case_in_folder(suite);
    tcase_add_loop_test(tests, handlers_lie_inside_requests_however_clocks_wander, 0, 3);
    tcase_add_loop_test(tests, damaged_events_still_give_a_trace, 0, 20);
    tcase_add_test(tests, pages_carry_what_fitted_and_the_count_of_the_rest);
    return suite;
}
