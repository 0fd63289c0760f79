/* The parts of reading a program. */
#pragma once

#include "daemon/functions/program/program.h"

#define TD_WELL_FORMED(err, condition, ...)                                              \
    do {                                                                                 \
        if (!(condition))                                                                \
            return td_fail((err), TD_INVALID, "the program is malformed: " __VA_ARGS__); \
    } while (0)

/* Checks a graph, and finds which values each stage needs from where. */
td_status td_graph_plan_make(td_program *program, const Td__Graph *wire, td_graph_plan *graph,
                             td_error *err);

/* Then finds where each value is freed, and what enters and leaves each block. `kept` says by
 * number which values outlast the stage that makes them, and `results` are those that the call
 * returns. */
void td_graph_plan_liveness(td_pool *pool, td_graph_plan *graph, const bool *kept,
                            td_numbers results);
