/* inih would cut lines at 200 bytes and section names at 50, join an indented key to the value
 * above it, and pass over empty sections. Paths and workers' names need more than that. */
#include "common/ini.h"

#include <stdbool.h>
#include <string.h>
#include <uthash.h>

#include "common/file.h"
#include "common/memory.h"

typedef struct setting {
    char *name; /* "SECTION]KEY" */
    size_t line;
    UT_hash_handle hh;
} setting;

typedef struct parser {
    td_ini_entry entry;
    void *owner;
    bool report_sections;
    const char *section;
    size_t line;
    setting *seen;
} parser;

/* With the invisible ones that come along when text is pasted from a page. */
static const char *const spaces[] = {" ", "\t", "\f", "\v", "\u00a0", "\u200b", "\u3000", "\ufeff"};

static size_t space_at(const char *text)
{
    for (size_t i = 0; i < TD_COUNT(spaces); i++) {
        if (strncmp(text, spaces[i], strlen(spaces[i])) == 0)
            return strlen(spaces[i]);
    }
    return 0;
}

static char *skip_spaces(char *text)
{
    for (size_t length; (length = space_at(text));)
        text += length;
    return text;
}

static char *trim(char *text)
{
    text = skip_spaces(text);
    char *end = text;
    for (char *at = text; *at; at = skip_spaces(at))
        end = ++at;
    *end = '\0';
    return text;
}

static bool is_blank_or_comment(char *text)
{
    text = skip_spaces(text);
    return !*text || *text == '#' || *text == ';';
}

static char lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

/* A value's comment starts after a space, so that "a#b" stays whole. */
static td_status parse_value(char *text, char **value, td_error *err)
{
    static const char *const quotes[][2] = {
        {"\"", "\""}, {"'", "'"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};
    char *start = skip_spaces(text);
    for (size_t i = 0; i < TD_COUNT(quotes); i++) {
        if (strncmp(start, quotes[i][0], strlen(quotes[i][0])) != 0)
            continue;
        *value = start + strlen(quotes[i][0]);
        char *end = strstr(*value, quotes[i][1]);
        if (!end || !is_blank_or_comment(end + strlen(quotes[i][1])))
            return td_fail(err, TD_INVALID, "the quotes in %.100s must enclose the whole value",
                           start);
        *end = '\0';
        return TD_OK;
    }
    for (char *at = text; *at; at++) {
        char *after = skip_spaces(at);
        if (after > at && is_blank_or_comment(after)) {
            *at = '\0';
            break;
        }
        if (after > at)
            at = after - 1;
    }
    *value = trim(text);
    return TD_OK;
}

static td_status parse_section(parser *self, char *line, td_error *err)
{
    char *end = strchr(line, ']');
    if (!end || !is_blank_or_comment(end + 1))
        return td_fail(err, TD_INVALID, "expected '[section]', not '%.100s'", line);
    *end = '\0';
    char *name = trim(line + 1);
    char *at = name;
    for (; *at && !space_at(at); at++)
        *at = lower(*at);
    if (*at) {
        /* Git's files put a section's name in quotes. */
        char *rest;
        TD_TRY(parse_value(at, &rest, err));
        *at = ' ';
        memmove(at + 1, rest, strlen(rest) + 1);
    }
    self->section = name;
    return self->report_sections ? self->entry(self->owner, name, NULL, NULL, err) : TD_OK;
}

static td_status note_key(parser *self, const char *key, td_error *err)
{
    TD_AUTO_FREE char *name = td_format("%s]%s", self->section, key);
    setting *found;
    HASH_FIND_STR(self->seen, name, found);
    if (found)
        return td_fail(err, TD_INVALID, "'%.100s' is already set on line %zu", key, found->line);
    found = TD_NEW(setting);
    found->name = TD_TAKE(name);
    found->line = self->line;
    HASH_ADD_KEYPTR(hh, self->seen, found->name, strlen(found->name), found);
    return TD_OK;
}

static td_status parse_line(parser *self, char *line, td_error *err)
{
    line = trim(line);
    if (is_blank_or_comment(line) || strcmp(line, "\x1a") == 0)
        return TD_OK;
    if (*line == '[')
        return parse_section(self, line, err);
    char *separator = line + strcspn(line, "=:");
    if (!*separator || separator == line)
        return td_fail(err, TD_INVALID, "expected 'key = value', not '%.100s'", line);
    *separator = '\0';
    char *key = trim(line);
    for (char *c = key; *c; c++)
        *c = (char)(*c == '_' ? '-' : lower(*c));
    char *value;
    TD_TRY(parse_value(separator + 1, &value, err));
    TD_TRY(note_key(self, key, err));
    return self->entry(self->owner, self->section, key, value, err);
}

static td_status parse_file(parser *self, const char *path, td_error *err)
{
    TD_AUTO_FREE char *text = NULL;
    TD_TRY(td_file_read_text(path, &text, err));
    self->section = "";
    td_status status = TD_OK;
    for (char *rest = text; rest && status == TD_OK;) {
        self->line++;
        status = parse_line(self, strsep(&rest, "\n"), err);
    }
    TD_HASH_DRAIN(item, self->seen) {
        free(item->name);
        free(item);
    }
    return status == TD_OK ? TD_OK : td_error_prefix(err, "%s:%zu", path, self->line);
}

td_status td_ini_read(const char *path, td_ini_entry entry, void *owner, td_error *err)
{
    return parse_file(&(parser){entry, owner, false}, path, err);
}

td_status td_ini_read_sections(const char *path, td_ini_entry entry, void *owner, td_error *err)
{
    return parse_file(&(parser){entry, owner, true}, path, err);
}

char *td_ini_path(const char *path, const char *value)
{
    const char *home = getenv("HOME");
    if (home && strncmp(value, "~/", 2) == 0)
        return td_format("%s%s", home, value + 1);
    const char *slash = strrchr(path, '/');
    if (!slash || value[0] == '/')
        return td_strdup(value);
    return td_format("%.*s/%s", (int)(slash - path), path, value);
}

td_ini_line td_ini_classify(const char *line, char **section)
{
    TD_AUTO_FREE char *copy = td_strdup(line);
    char *start = trim(copy);
    if (is_blank_or_comment(start))
        return *start ? TD_INI_COMMENT : TD_INI_BLANK;
    parser self = {0};
    td_error ignored;
    if (*start != '[' || parse_section(&self, start, &ignored) != TD_OK)
        return TD_INI_KEY;
    *section = td_strdup(self.section);
    return TD_INI_SECTION;
}
