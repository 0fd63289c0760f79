/* Matches a call's arguments to the parameters of a model's `forward`. Any thread. */
#pragma once

#include "daemon/functions/program/program.h"

/* Points `given[number]`, which starts out NULL, at the part of `arguments`, a list, that stands
 * for each input. */
td_status td_arguments_match(const td_graph_plan *graph, const td_value *arguments,
                             const td_value **given, td_error *err);

/* Fails unless the value has the input's dtype and rank. */
td_status td_input_check(const Td__Input *input, const td_value *value, td_error *err);

/* Such as "(input_ids, attention_mask)", to be freed. */
char *td_graph_signature(const td_graph_plan *graph);
