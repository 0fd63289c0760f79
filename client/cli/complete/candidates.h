/* The words that could finish the one at the cursor. */
#pragma once

#include "client/cli/complete/position.h"
#include "client/cli/session.h"

typedef struct td_candidates {
    const td_position *position;
    td_session *session;
    int64_t deadline;     /* for all that is asked of workers */
    size_t prefix_length; /* how much of the word is finished, as "dim=" or "w0:a," is */
    size_t count;         /* printed so far */
} td_candidates;

/* Prints what `tensorctl complete` does. Whatever fails is left out. */
void td_candidates_print(td_candidates *candidates);

/* ---- For the sources of words */

static inline const char *td_candidates_typed(const td_candidates *candidates)
{
    return candidates->position->word + candidates->prefix_length;
}

/* Prints the word after the prefix, if it starts with what was typed. `about` may be NULL. */
void td_candidates_add(td_candidates *candidates, const char *word, const char *about);

bool td_candidates_are_full(const td_candidates *candidates);
