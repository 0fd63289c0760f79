#include "common/scanner.h"

#include <errno.h>
#include <string.h>

#include "common/memory.h"
#include "common/text.h"

static bool is_quote(char c)
{
    return c == '"' || c == '\'';
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

/* Where the comment at `at` ends, or `at` if none starts there. */
static const char *pass_comment(const char *at)
{
    if (at[0] == '#' || (at[0] == '/' && at[1] == '/'))
        return strchrnul(at, '\n');
    const char *close = at[0] == '/' && at[1] == '*' ? strstr(at + 2, "*/") : NULL;
    return close ? close + 2 : at;
}

char td_scan_peek(td_scanner *scanner)
{
    for (;;) {
        while (is_space(*scanner->at))
            scanner->at++;
        const char *after = pass_comment(scanner->at);
        if (after == scanner->at)
            return *after;
        scanner->at = after;
    }
}

bool td_scan_take(td_scanner *scanner, char wanted)
{
    if (td_scan_peek(scanner) != wanted)
        return false;
    scanner->at++;
    return true;
}

td_status td_scan_locate(const td_scanner *scanner, td_error *err)
{
    size_t line = 1;
    size_t column = 1;
    for (const char *at = scanner->start; at < scanner->at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + ((*at & 0xc0) != 0x80);
    }
    if (!scanner->file && line == 1)
        return td_error_prefix(err, "at character %zu", column);
    return td_error_prefix(err, "line %zu, column %zu", line, column);
}

size_t td_scan_word_length(const char *at)
{
    size_t length = 0;
    for (;; length++) {
        char c = at[length];
        if ((unsigned char)c <= ' ' || c == ',' || c == ':' || c == '[' || c == ']' || c == '{' ||
            c == '}' || c == '/' || c == '#')
            return length;
    }
}

td_status td_scan_expected(td_scanner *scanner, const char *what, td_error *err)
{
    char first = td_scan_peek(scanner);
    size_t length = TD_MAX(td_scan_word_length(scanner->at), 1);
    const char *close = is_quote(first) ? strchr(scanner->at + 1, first) : NULL;
    if (close)
        length = (size_t)(close + 1 - scanner->at);
    if (first == '\0')
        td_error_set(err, TD_INVALID, "expected %s, but the text ends", what);
    else
        td_error_set(err, TD_INVALID, "expected %s, not '%s'", what,
                     td_excerpt_of(scanner->at, length).text);
    td_scan_locate(scanner, err);
    return TD_INVALID;
}

td_status td_scan_end(td_scanner *scanner, td_error *err)
{
    return td_scan_peek(scanner) ? td_scan_expected(scanner, "nothing after the value", err)
                                 : TD_OK;
}

/* Finds the quote that closes the string at the scanner. */
static td_status find_close(td_scanner *scanner, const char **close, td_error *err)
{
    *close = scanner->at;
    if (!is_quote(td_scan_peek(scanner)))
        return td_scan_expected(scanner, "a string", err);
    const char *at = scanner->at + 1;
    for (; *at && *at != *scanner->at; at++)
        at += at[0] == '\\' && at[1];
    *close = at;
    return *at ? TD_OK : td_scan_expected(scanner, "a string with a closing quote", err);
}

/* The value of the \uXXXX at `at`, or 0. */
static uint32_t read_code_unit(const char *at)
{
    char hex[5] = "";
    if (at[0] != '\\' || at[1] != 'u' || strnlen(at + 2, 4) < 4)
        return 0;
    memcpy(hex, at + 2, 4);
    return strspn(hex, "0123456789abcdefABCDEF") == 4 ? (uint32_t)strtoul(hex, NULL, 16) : 0;
}

/* Passes the escape at `*at` and gives its character, or 0 if it is damaged. */
static uint32_t read_escape(const char **at)
{
    static const char letters[] = "\"'\\/bfnrt";
    static const char meanings[] = "\"'\\/\b\f\n\r\t";
    const char *letter = strchr(letters, (*at)[1]);
    if (letter) {
        *at += 2;
        return (uint32_t)meanings[letter - letters];
    }
    uint32_t first = read_code_unit(*at);
    if (first == 0 || (first & 0xfc00) == 0xdc00)
        return 0;
    *at += 6;
    if ((first & 0xfc00) != 0xd800)
        return first;
    uint32_t second = read_code_unit(*at);
    if ((second & 0xfc00) != 0xdc00)
        return 0;
    *at += 6;
    return 0x10000 + ((first & 0x3ff) << 10) + (second & 0x3ff);
}

static td_status scan_string(td_scanner *scanner, bool limited, char **text, td_error *err)
{
    const char *close;
    TD_TRY(find_close(scanner, &close, err));
    size_t room = (size_t)(close - scanner->at);
    TD_AUTO_FREE char *decoded =
        td_allocate(limited ? TD_MIN(room, TD_MAX_NAME_BYTES + 8) : room, 1);
    size_t used = 0;
    for (const char *at = scanner->at + 1; at < close;) {
        if (*at == '\\') {
            uint32_t character = read_escape(&at);
            if (character == 0)
                return td_scan_expected(scanner, "a string with valid escapes and no NUL", err);
            used += td_utf8_write(character, decoded + used);
        } else {
            decoded[used++] = *at++;
        }
        if (limited && used > TD_MAX_NAME_BYTES)
            return td_scan_expected(scanner, "a string of at most 4096 bytes", err);
    }
    decoded[used] = '\0';
    *text = TD_TAKE(decoded);
    scanner->at = close + 1;
    return TD_OK;
}

td_status td_scan_string(td_scanner *scanner, char **text, td_error *err)
{
    return scan_string(scanner, true, text, err);
}

td_status td_scan_long_string(td_scanner *scanner, char **text, td_error *err)
{
    return scan_string(scanner, false, text, err);
}

td_status td_scan_next_item(td_scanner *scanner, char close, bool *more, td_error *err)
{
    bool comma = td_scan_take(scanner, ',');
    *more = !td_scan_take(scanner, close);
    if (*more && !comma)
        return td_scan_expected(scanner, close == ']' ? "',' or ']'" : "',' or '}'", err);
    return TD_OK;
}

static td_status skip_value(td_scanner *scanner, size_t depth, td_error *err)
{
    char first = td_scan_peek(scanner);
    if (is_quote(first)) {
        const char *close;
        TD_TRY(find_close(scanner, &close, err));
        scanner->at = close + 1;
        return TD_OK;
    }
    if (first != '[' && first != '{') {
        size_t length = td_scan_word_length(scanner->at);
        scanner->at += length;
        return length > 0 ? TD_OK : td_scan_expected(scanner, "a value", err);
    }
    if (depth == TD_MAX_VALUE_DEPTH + scanner->extra_depth)
        return td_scan_expected(scanner, "at most 64 levels of nesting", err);
    char close = first == '[' ? ']' : '}';
    scanner->at++;
    for (bool more = !td_scan_take(scanner, close); more;) {
        TD_TRY(skip_value(scanner, depth + 1, err));
        if (first == '{' && !td_scan_take(scanner, ':'))
            return td_scan_expected(scanner, "':'", err);
        if (first == '{')
            TD_TRY(skip_value(scanner, depth + 1, err));
        TD_TRY(td_scan_next_item(scanner, close, &more, err));
    }
    return TD_OK;
}

td_status td_scan_skip(td_scanner *scanner, td_error *err)
{
    return skip_value(scanner, 0, err);
}

td_status td_scan_object(td_scanner *scanner, td_scan_member *member, void *state, td_error *err)
{
    if (!td_scan_take(scanner, '{'))
        return td_scan_expected(scanner, "'{'", err);
    for (bool more = !td_scan_take(scanner, '}'); more;) {
        TD_AUTO_FREE char *key = NULL;
        TD_TRY(td_scan_string(scanner, &key, err));
        if (!td_scan_take(scanner, ':'))
            return td_scan_expected(scanner, "':'", err);
        TD_TRY(member(scanner, key, state, err));
        TD_TRY(td_scan_next_item(scanner, '}', &more, err));
    }
    return TD_OK;
}

td_status td_scan_list(td_scanner *scanner, td_scan_member *item, void *state, td_error *err)
{
    if (!td_scan_take(scanner, '['))
        return td_scan_expected(scanner, "'['", err);
    for (bool more = !td_scan_take(scanner, ']'); more;) {
        TD_TRY(item(scanner, NULL, state, err));
        TD_TRY(td_scan_next_item(scanner, ']', &more, err));
    }
    return TD_OK;
}

bool td_scan_find(td_scanner *scanner, const char *key)
{
    td_error ignored;
    for (bool more = td_scan_take(scanner, '{'); more; more = td_scan_take(scanner, ',')) {
        TD_AUTO_FREE char *found = NULL;
        if (!is_quote(td_scan_peek(scanner)) ||
            td_scan_long_string(scanner, &found, &ignored) != TD_OK || !td_scan_take(scanner, ':'))
            return false;
        if (strcmp(found, key) == 0)
            return true;
        if (td_scan_skip(scanner, &ignored) != TD_OK)
            return false;
    }
    return false;
}

td_status td_scan_sizes(td_scanner *scanner, int64_t *sizes, size_t *count, td_error *err)
{
    /* The header of a .npy file has a tuple, and Python 2 put an L after each size. */
    char close = td_scan_take(scanner, '(') ? ')' : ']';
    if (close == ']' && !td_scan_take(scanner, '['))
        return td_scan_expected(scanner, "a list of sizes", err);
    *count = 0;
    for (bool more = !td_scan_take(scanner, close); more;) {
        td_scan_peek(scanner);
        size_t length = strspn(scanner->at, "0123456789.");
        char *end = NULL;
        errno = 0;
        int64_t size = strtoll(scanner->at, &end, 10);
        const char *after = *end == '.' ? end + 1 + strspn(end + 1, "0") : end;
        if (end == scanner->at || after != scanner->at + length || errno)
            return td_scan_expected(scanner, "a size", err);
        if (*count == TD_MAX_RANK)
            return td_fail(err, TD_LIMIT, "the shape is over the limit of %d dimensions",
                           TD_MAX_RANK);
        sizes[(*count)++] = size;
        scanner->at += length + (scanner->at[length] == 'L');
        TD_TRY(td_scan_next_item(scanner, close, &more, err));
    }
    return TD_OK;
}
