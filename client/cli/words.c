#include "client/cli/words.h"

#include <string.h>

#include "common/memory.h"

static bool is_blank(char c)
{
    return c == ' ' || c == '\t';
}

/* Copies from `*from`, which is at an opening quote, to past the closing one. */
static td_status copy_quoted(char **from, char **to, td_error *err)
{
    char quote = *(*from)++;
    for (; **from != quote; (*from)++) {
        if (!**from)
            return td_fail(err, TD_INVALID, "a %c is not closed", quote);
        if (quote == '"' && **from == '\\' && (*from)[1] && strchr("\"\\$`", (*from)[1]))
            (*from)++;
        *(*to)++ = **from;
    }
    (*from)++;
    return TD_OK;
}

/* Unquotes the word at `*cursor` in place, and moves past it. */
static td_status take_word(char **cursor, td_error *err)
{
    char *start = *cursor;
    char *from = start;
    char *to = start;
    size_t depth = 0;
    while (*from && (depth > 0 || !is_blank(*from))) {
        if (*from == '\'' || *from == '"') {
            TD_TRY(copy_quoted(&from, &to, err));
            continue;
        }
        if (*from == '\\' && from[1])
            from++;
        else if (*from == '[' && (depth > 0 || to == start || to[-1] == '=' || to[-1] == ','))
            depth++;
        else if (*from == ']' && depth > 0)
            depth--;
        *to++ = *from++;
    }
    *cursor = *from ? from + 1 : from;
    *to = '\0';
    return TD_OK;
}

td_status td_words_split(td_words *words, char *line, td_error *err)
{
    words->count = 0;
    for (;;) {
        while (is_blank(*line))
            line++;
        if (!*line || *line == '#')
            return TD_OK;
        TD_RESERVE(words->items, words->capacity, words->count + 1);
        words->items[words->count++] = line;
        TD_TRY(take_word(&line, err));
    }
}

static const char *item_end(const char *text, bool nested)
{
    size_t depth = 0;
    for (; *text && (*text != ',' || depth > 0); text++) {
        if (nested && *text == '[')
            depth++;
        else if (*text == ']' && depth > 0)
            depth--;
    }
    return text;
}

char **td_split_commas(const char *text, bool nested, size_t *count)
{
    *count = 1;
    for (const char *end = item_end(text, nested); *end; end = item_end(end + 1, nested))
        ++*count;
    size_t size = strlen(text) + 1;
    char **items = td_allocate(*count * sizeof *items + size, 1);
    char *copy = memcpy(items + *count, text, size);
    for (size_t i = 0; i < *count; i++) {
        items[i] = copy;
        copy += item_end(copy, nested) - copy;
        *copy++ = '\0';
    }
    return items;
}

void td_word_print_quoted(FILE *out, const char *word)
{
    static const char safe[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./";
    if (*word && !word[strspn(word, safe)]) {
        fputs(word, out);
        return;
    }
    fputc('\'', out);
    for (; *word; word++) {
        if (*word == '\'')
            fputs("'\\''", out);
        else
            fputc(*word, out);
    }
    fputc('\'', out);
}
