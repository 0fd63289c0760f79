/* A Python call's node in the autograd graph. Loop thread only.
 *
 * The worker keeps all that the call was given. So a backward written by hand needs nothing from
 * the process that ran the call, and a PyTorch graph that went with its process is made again. */
#pragma once

#include "daemon/functions/python/call.h"

typedef struct td_call_record {
    td_python_function *function;
    td_value call;  /* the question, complete */
    td_value saved; /* what the process wants back for the backward, or a text that refuses that */
    td_value links; /* the variables of what it used from earlier calls; see inputs.h */
    uint64_t number;
    td_child *child;     /* that may hold a graph under that number, or NULL */
    uint64_t generation; /* of that child */
    bool spent;
} td_call_record;

/* For a call that is about to be made under this reservation. */
td_call_record *td_call_record_new(td_python_function *function, const td_reservation *reservation);
void td_call_record_free(td_call_record *record); /* accepts NULL */

/* Gives an edge to each result whose `variable` the process set. It takes the record. */
td_status td_call_record_attach(td_call_record *record, td_invocation *invocation, td_error *err);
