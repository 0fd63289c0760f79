#include "daemon/functions/lua/patterns.h"

#include <ctype.h>
#include <string.h>

enum {
    /* Lua's own limits, past which it raises an error. */
    MAX_CAPTURES = 32,
    MAX_NESTING = 200,
};

typedef struct dry_run {
    const td_search *search;
    int64_t steps; /* that are left */
    bool malformed;
    int nesting;
    int capture_count;
    struct {
        const char *start, *end; /* `end` is NULL while it is open */
        bool is_position;
    } captures[MAX_CAPTURES];
} dry_run;

static const char *malformed(dry_run *r)
{
    r->malformed = true;
    return NULL;
}

static bool goes_on(const dry_run *r)
{
    return r->steps > 0 && !r->malformed;
}

static bool is_in_class(unsigned char c, unsigned char letter)
{
    static const char letters[] = "acdglpsuwx";
    static int (*const tests[])(int) = {isalpha, iscntrl, isdigit, isgraph, islower,
                                        ispunct, isspace, isupper, isalnum, isxdigit};
    const char *found = letter ? strchr(letters, tolower(letter)) : NULL;
    if (!found)
        return c == letter;
    return (tests[found - letters](c) != 0) != (isupper(letter) != 0);
}

/* The set lies between `p` and `end`, without its brackets. */
static bool is_in_set(unsigned char c, const char *p, const char *end)
{
    bool negated = *p == '^';
    for (p += negated; p < end; p++) {
        unsigned char low = (unsigned char)*p;
        bool found = c == low;
        if (low == '%') {
            found = is_in_class(c, (unsigned char)*++p);
        } else if (p + 2 < end && p[1] == '-') {
            p += 2;
            found = c >= low && c <= (unsigned char)*p;
        }
        if (found)
            return !negated;
    }
    return negated;
}

/* The end of the character, class or set at `p`. */
static const char *item_end(dry_run *r, const char *p)
{
    const char *end = r->search->pattern_end;
    if (*p == '%')
        return p + 1 < end ? p + 2 : malformed(r);
    if (*p != '[')
        return p + 1;
    p += 1 + (p[1] == '^');
    for (const char *first = p; p < end; p += 1 + (*p == '%')) {
        r->steps--;
        if (*p == ']' && p != first)
            return p + 1;
    }
    return malformed(r);
}

static bool item_matches(dry_run *r, const char *s, const char *p, const char *end)
{
    r->steps -= end - p;
    if (s == r->search->text_end || r->steps <= 0)
        return false;
    unsigned char c = (unsigned char)*s;
    return *p == '%'   ? is_in_class(c, (unsigned char)p[1])
           : *p == '[' ? is_in_set(c, p + 1, end - 1)
                       : *p == '.' || *p == *s;
}

/* Each of these gives the end of a match of the rest of the pattern at `s`, or NULL. */
static const char *match(dry_run *r, const char *s, const char *p);

static const char *match_repeated(dry_run *r, const char *s, const char *p, const char *end)
{
    const char *found = NULL;
    if (*end == '-') {
        while (goes_on(r) && !(found = match(r, s, end + 1)) && item_matches(r, s, p, end))
            s++;
        return found;
    }
    ptrdiff_t count = 0;
    while (item_matches(r, s + count, p, end))
        count++;
    for (; goes_on(r) && !found && count >= (*end == '+'); count--)
        found = match(r, s + count, end + 1);
    return found;
}

static const char *match_capture(dry_run *r, const char *s, const char *p)
{
    if (*p == '(') {
        if (r->capture_count == MAX_CAPTURES)
            return malformed(r);
        bool is_position = p[1] == ')';
        r->captures[r->capture_count].start = s;
        r->captures[r->capture_count].end = is_position ? s : NULL;
        r->captures[r->capture_count++].is_position = is_position;
        const char *found = match(r, s, p + 1 + is_position);
        r->capture_count -= !found;
        return found;
    }
    int open = r->capture_count - 1;
    while (open >= 0 && r->captures[open].end)
        open--;
    if (open < 0)
        return malformed(r);
    r->captures[open].end = s;
    const char *found = match(r, s, p + 1);
    if (!found)
        r->captures[open].end = NULL;
    return found;
}

static const char *skip_balanced(dry_run *r, const char *s, char open, char close)
{
    if (s == r->search->text_end || *s != open)
        return NULL;
    for (size_t depth = 1; ++s < r->search->text_end; r->steps--) {
        if (*s != close)
            depth += *s == open;
        else if (--depth == 0)
            return s + 1;
    }
    return NULL;
}

static const char *skip_copy(dry_run *r, const char *s, int index)
{
    if (index < 0 || index >= r->capture_count || !r->captures[index].end)
        return malformed(r);
    ptrdiff_t length = r->captures[index].end - r->captures[index].start;
    if (r->captures[index].is_position || length > r->search->text_end - s)
        return NULL;
    r->steps -= length / 16;
    return memcmp(s, r->captures[index].start, (size_t)length) == 0 ? s + length : NULL;
}

/* Takes %b, %f or a back reference at `*p`, and gives the text after it. */
static const char *skip_special(dry_run *r, const char *s, const char **p)
{
    char kind = (*p)[1];
    const char *rest = *p += 2;
    if (kind == 'b') {
        if (r->search->pattern_end - rest < 2)
            return malformed(r);
        *p += 2;
        return skip_balanced(r, s, rest[0], rest[1]);
    }
    if (kind != 'f')
        return skip_copy(r, s, kind - '1');
    *p = *rest == '[' ? item_end(r, rest) : malformed(r);
    unsigned char before = s == r->search->text ? 0 : (unsigned char)s[-1];
    return *p && !is_in_set(before, rest + 1, *p - 1) &&
                   is_in_set((unsigned char)*s, rest + 1, *p - 1)
               ? s
               : NULL;
}

static const char *match_items(dry_run *r, const char *s, const char *p)
{
    const char *last = r->search->pattern_end;
    for (r->steps--; s && goes_on(r); r->steps--) {
        if (p == last)
            return s;
        if (*p == '(' || *p == ')')
            return match_capture(r, s, p);
        if (*p == '$' && p + 1 == last)
            return s == r->search->text_end ? s : NULL;
        if (*p == '%' && (p[1] == 'b' || p[1] == 'f' || isdigit((unsigned char)p[1]))) {
            s = skip_special(r, s, &p);
            continue;
        }
        const char *end = item_end(r, p), *found = NULL;
        if (!end)
            return NULL;
        bool matches = item_matches(r, s, p, end);
        if (matches && (*end == '*' || *end == '+' || *end == '-'))
            return match_repeated(r, s, p, end);
        if (matches && *end == '?' && (found = match(r, s + 1, end + 1)))
            return found;
        bool optional = *end == '*' || *end == '-' || *end == '?';
        s = optional ? s : matches ? s + 1 : NULL;
        p = end + optional;
    }
    return NULL;
}

static const char *match(dry_run *r, const char *s, const char *p)
{
    if (r->nesting > MAX_NESTING)
        return malformed(r);
    r->nesting++;
    const char *found = match_items(r, s, p);
    r->nesting--;
    return found;
}

bool td_search_is_bounded(const td_search *search, const char *start, int64_t steps)
{
    dry_run r = {search, steps};
    const char *previous = NULL; /* a match may not end where the last one did */
    for (int64_t matches = 0; goes_on(&r) && matches < search->most_matches;) {
        r.capture_count = 0;
        const char *end = match(&r, start, search->pattern);
        if (end && end != previous) {
            start = previous = end;
            r.steps -= (int64_t)search->cost_of_match;
            matches++;
        } else if (start++ == search->text_end) {
            break;
        }
        if (search->anchored)
            break;
    }
    return r.steps > 0;
}
