/* Runs a program's instructions, and notes what their backward pass needs. It knows nothing of the
 * autograd graph, so it can run many on an executor. One thread at a time. */
#pragma once

#include "daemon/autograd/node.h"
#include "daemon/functions/program/program.h"
#include "daemon/ops/call.h"

/* An instruction or a block whose results require grad. */
typedef struct td_recorded {
    td_program *program; /* borrowed */
    const td_graph_plan *graph;
    const td_instruction *instruction;
    td_numbers sources;    /* the values that it gives gradients to */
    td_numbers results;    /* those that it takes them from, with 0 for a constant */
    td_tensor_type *types; /* of the results */

    /* With neither a tape nor inputs, the one gradient passes through. */
    td_tape *tape;
    td_value *block_inputs;
    uint64_t seed;

    struct td_recorded *prev, *next;
} td_recorded;

void td_recorded_free(td_recorded *recorded); /* accepts NULL */
void td_recorded_free_all(td_recorded *list);

typedef struct td_interpreter {
    td_program *program; /* borrowed */
    const td_graph_plan *graph;
    uint64_t seed;
    bool recomputing; /* blocks are run as any other instructions are */

    /* By number. A tensor that requires grad has its own number as its `variable`. */
    td_value *values;
    uint32_t *defined; /* the numbers that have been set */
    size_t defined_count, defined_capacity;

    const td_instruction *next, *end;
    td_recorded *recorded; /* a list, oldest first, for the owner to take */
    td_recorded *block;    /* the one that is under way */

    /* For the present instruction. */
    td_value *space;
    uint32_t *sources;
    size_t space_capacity, source_count, source_capacity;
} td_interpreter;

void td_interpreter_init(td_interpreter *in, td_program *program, const td_graph_plan *graph);
void td_interpreter_clear(td_interpreter *in); /* also a zeroed one */

/* Defines a value as a copy of a tensor or a number. It requires grad if `value` has a variable. */
void td_interpreter_set(td_interpreter *in, uint32_t number, const td_value *value);

/* Frees all values. */
void td_interpreter_reset(td_interpreter *in);

/* Runs instructions from `next` up to `end`, but starts none after the time `until`, save the
 * first. */
td_status td_interpreter_run(td_interpreter *in, const td_instruction *end, int64_t until,
                             td_error *err);

/* A seed for each pair of a seed and a number. */
uint64_t td_seed_derive(uint64_t seed, uint64_t number);

/* Puts the instruction's module before the message, and returns the error's status. */
td_status td_instruction_blame(const td_instruction *instruction, td_error *err);
