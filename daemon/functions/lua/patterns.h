/* Bounds the cost of a pattern search. Lua's matcher cannot be interrupted, and some patterns take
 * it for ever. So a search is first run here without results, counting the steps. A malformed
 * pattern ends this dry run where the real search will report it. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct td_search {
    const char *text, *text_end;
    const char *pattern, *pattern_end;
    bool anchored;        /* it tries only at the start */
    int64_t most_matches; /* after which it ends */
    size_t cost_of_match; /* the steps that each match adds */
} td_search;

/* Whether the search from `start` ends within so many steps. */
bool td_search_is_bounded(const td_search *search, const char *start, int64_t steps);
