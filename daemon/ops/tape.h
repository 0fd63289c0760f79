/* The autograd tape of one call: the primitives that it applied to its variables, in order. Each
 * tensor that depends on a variable has a slot on the tape, counted from 1. */
#pragma once

#include "daemon/ops/call.h"
#include "daemon/ops/op.h"

td_tape *td_tape_new(const td_scope *s, const char *name);

/* Whether the tensor depends on a variable. The tape may be NULL. */
bool td_tape_tracks(const td_tape *tape, const td_tensor *tensor);

/* Makes a tensor that is not yet shared stand for that variable. */
void td_tape_watch(td_tape *tape, td_tensor *tensor, uint32_t variable);

/* The slots of an application's tensor arguments, or 0 for constants, noted before its rule can
 * replace any. Those of parameter p start at `first[p]`. */
typedef struct td_sources {
    uint32_t *slots;
    size_t first[TD_MAX_PARAMETERS + 1];
} td_sources;

/* Returns whether any argument depends on a variable. The scope owns the memory. */
bool td_tape_trace(td_scope *s, const td_application *app, td_sources *sources);

/* Records an application that has run, and replaces its floating results with tensors that have
 * slots. */
void td_tape_record(td_tape *tape, td_application *app, const td_sources *sources);

/* Notes the call's results. Returns whether any depends on a variable. */
bool td_tape_finish(td_tape *tape, size_t count, td_tensor *const *results);

/* The rest is private to tape.c and backward.c. */

typedef struct td_tape_slot {
    td_tensor *meta;
    uint32_t variable; /* 0 for the result of an application */
} td_tape_slot;

typedef struct td_tape_entry {
    td_application app; /* owns its arguments and results */
    td_sources sources;
    uint32_t first_result; /* the slots of the results follow one another */
} td_tape_entry;

struct td_tape {
    td_runtime *runtime;
    const td_registry *registry;
    const char *name; /* of the op that was called */
    uint64_t serial;
    td_tape_slot *slots; /* the first is unused */
    size_t slot_count, slot_capacity;
    td_tape_entry *records;
    size_t record_count, record_capacity;
    uint32_t *results;
    size_t result_count;
    int64_t work;
    bool holds_tensors;
};
