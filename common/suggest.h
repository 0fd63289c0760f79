/* "Did you mean": finds the known word closest to a mistyped one. */
#pragma once

#include <stddef.h>

/* Start with `td_suggestion s = {.typed = word};`, offer each known word, then read the hint. */
typedef struct td_suggestion {
    const char *typed;
    const char *best; /* borrowed from the offer; NULL while nothing is close */
    size_t distance;
    char hint[128];
} td_suggestion;

void td_suggestion_offer(td_suggestion *suggestion, const char *known);

/* "; did you mean 'BEST'?", or "" when nothing is close. */
const char *td_suggestion_hint(td_suggestion *suggestion);
