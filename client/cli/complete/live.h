/* Words that come from the cluster file and from the workers. Each gives up at the deadline. */
#pragma once

#include "client/cli/complete/candidates.h"

void td_complete_workers(td_candidates *candidates);

/* "WORKER:" for each worker or, once one of those is typed, that worker's references. */
void td_complete_references(td_candidates *candidates);

/* Ops and functions, of the line's worker or else of all. */
void td_complete_ops(td_candidates *candidates);
void td_complete_functions(td_candidates *candidates);

/* "KEY=" for each parameter of the line's op. */
void td_complete_keywords(td_candidates *candidates);

void td_complete_contexts(td_candidates *candidates);
void td_complete_hooks(td_candidates *candidates);
void td_complete_tags(td_candidates *candidates);
