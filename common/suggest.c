#include "common/suggest.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "common/memory.h"

enum {
    LONGEST = 64
};

static bool same(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* Insertions, deletions, replacements and swaps of neighbours count one each. */
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length)
{
    unsigned char cost[LONGEST + 1][LONGEST + 1];
    for (size_t i = 0; i <= a_length; i++) {
        for (size_t j = 0; j <= b_length; j++) {
            if (i == 0 || j == 0) {
                cost[i][j] = (unsigned char)(i + j);
                continue;
            }
            int best = TD_MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
            best = TD_MIN(best, cost[i - 1][j - 1] + !same(a[i - 1], b[j - 1]));
            if (i > 1 && j > 1 && same(a[i - 1], b[j - 2]) && same(a[i - 2], b[j - 1]))
                best = TD_MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = (unsigned char)best;
        }
    }
    return cost[a_length][b_length];
}

void td_suggestion_offer(td_suggestion *suggestion, const char *known)
{
    size_t typed_length = strlen(suggestion->typed);
    size_t known_length = strlen(known);
    if (typed_length > LONGEST || known_length > LONGEST)
        return;
    size_t distance = edit_distance(suggestion->typed, typed_length, known, known_length);
    if (distance > 1 + typed_length / 5 || distance >= TD_MAX(typed_length, known_length))
        return;
    if (!suggestion->best || distance < suggestion->distance) {
        suggestion->best = known;
        suggestion->distance = distance;
    }
}

const char *td_suggestion_hint(td_suggestion *suggestion)
{
    if (!suggestion->best)
        return "";
    snprintf(suggestion->hint, sizeof suggestion->hint, "; did you mean '%s'?", suggestion->best);
    return suggestion->hint;
}
