/* A profile's events on one clock: what the Chrome trace and the summary are made from. It touches
 * nothing else, so any thread may make one. */
#pragma once

#include <stdio.h>
#include <uthash.h>

#include "common/profile/events.h"

/* Each text is kept once, so equal texts have equal addresses. */
typedef struct td_word {
    UT_hash_handle hh;
    char *json; /* with its quotes */
    char text[];
} td_word;

typedef struct td_slice td_slice;
struct td_slice {
    uint64_t id;
    uint64_t parent_id;
    td_slice *parent; /* for a handler, its request; NULL if the trace lacks it */
    const td_word *category, *name;
    const td_word *thread, *detail, *shapes; /* NULL for none */
    int64_t start, end;                      /* nanoseconds */
    uint64_t bytes;
    uint64_t memory;
    uint32_t process;
    uint32_t track;   /* of that process */
    td_slice *around; /* the slice that it lies in on its track */
    Td__ProfileEvent__Outcome outcome;
    bool hidden, has_memory, is_handler;
};

/* Its tracks are its threads, and then its lanes, which have what ran on no single thread. */
typedef struct td_process {
    const td_word *name; /* empty for the client */
    const td_word **threads;
    size_t thread_count, thread_capacity;
    size_t lane_count;
} td_process;

typedef struct td_summary_row {
    const char *worker; /* NULL for the client */
    const td_word *category, *name;
    uint32_t process;
    uint64_t count;
    uint64_t self_time, total_time; /* nanoseconds */
    uint64_t bytes;
} td_summary_row;

typedef struct td_trace {
    td_word *words;
    td_process *processes; /* the client first, and then by name */
    size_t process_count;
    td_slice *slices;
    size_t slice_count;
    td_slice **shown; /* those that are not hidden, by start, and the longest first */
    size_t shown_count;
    td_summary_row *rows; /* the most self time first */
    size_t row_count;
    uint64_t dropped;
} td_trace;

/* Safe on any bytes: what is damaged counts as dropped. Time 0 is the start of the first event. */
td_trace *td_trace_new(const td_events *events);
void td_trace_free(td_trace *trace); /* accepts NULL */

/* Writes it in Chrome's Trace Event Format. The caller checks the stream for errors. */
void td_trace_write(const td_trace *trace, const char *id, FILE *out);

/* ---- The stages of td_trace_new() */

void td_trace_align(td_trace *trace);
void td_trace_lay_out(td_trace *trace);
void td_trace_summarize(td_trace *trace);

/* For qsort(): -1, 0 or 1. */
#define TD_COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
