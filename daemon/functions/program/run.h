/* Runs a stage's instructions for a task, many for each hop to an executor, and records their nodes
 * in between. Loop thread only. */
#pragma once

#include "daemon/autograd/bundle.h"
#include "daemon/functions/program/interpreter.h"
#include "daemon/rpc/request.h"

/* How long an executor goes on to further instructions, before other clients get their turn. */
#define TD_PROGRAM_SLICE (TD_SECOND / 100)

/* Its owner embeds it, zeroed. */
typedef struct td_program_run {
    td_request *request;
    td_interpreter interpreter;
    /* It has no value, but the edges of the interpreter's. So those can be read as its parts. */
    td_bundle edges;
    bool without_nodes; /* the owner takes what the interpreter records, and there are no edges */

    const td_instruction *slice_end;
    td_continuation then;
    void *self;
} td_program_run;

td_status td_program_run_init(td_program_run *run, td_request *request, td_program *program,
                              const td_graph_plan *graph, td_error *err);
void td_program_run_clear(td_program_run *run);

/* Defines values as the items of a list of a bundle. That may come from a peer. */
td_status td_program_run_load(td_program_run *run, td_numbers numbers, const td_bundle *from,
                              td_error *err);

/* Runs the instructions, and then the task's continuation `then`. */
td_status td_program_run_begin(td_program_run *run, const td_stage_plan *stage,
                               td_continuation then, void *self, td_error *err);

/* Frees all values. */
void td_program_run_reset(td_program_run *run);

/* Appends a copy of a value to a bundle's list, with its edge if it has one. */
void td_program_run_copy(const td_program_run *run, uint32_t number, td_bundle *to);
