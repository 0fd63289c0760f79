#include "client/cli/command_line.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "client/formats/literal.h"
#include "common/memory.h"
#include "common/suggest.h"

bool td_is_option(const char *word)
{
    if (word[0] != '-')
        return false;
    return word[1] == '-' ||
           (isalpha((unsigned char)word[1]) && td_literal_classify(word) == TD_LITERAL_NONE);
}

td_flag td_flag_find(const char *word, const char **value)
{
    size_t length = strcspn(word, "=");
    for (td_flag flag = 0; flag < TD_FLAG_END; flag++) {
        const td_flag_info *info = &td_flags[flag];
        if ((strncmp(info->name, word, length) == 0 && !info->name[length]) ||
            (length == 2 && info->letter == word[1])) {
            *value = word[length] ? word + length + 1 : NULL;
            return flag;
        }
    }
    return TD_FLAG_END;
}

/* The command's name may stand among the words seen so far, or come later. */
static td_status refuse_option(const td_command_line *line, const char *word, td_error *err)
{
    const td_command *command = NULL;
    size_t used = 0;
    if (line->count > 0 && !td_command_is_family(line->table, line->arguments[0]))
        TD_TRY(td_command_find(line->table, line->arguments, line->count, &command, &used, err));
    TD_AUTO_FREE char *typed = td_format("%.*s", (int)TD_MIN(strcspn(word, "="), 100), word);
    td_suggestion suggestion = {.typed = typed};
    for (td_flag flag = 0; flag < TD_FLAG_END; flag++) {
        if (!command || ((command->flags | TD_COMMON_FLAGS) & TD_BIT(flag)))
            td_suggestion_offer(&suggestion, td_flags[flag].name);
    }
    if (!suggestion.best && command && (command->traits & TD_TAKES_TAIL))
        return td_fail(err, TD_INVALID, "unknown option '%s'; usage: tensorctl %s %s", typed,
                       command->name, command->usage);
    return td_fail(err, TD_INVALID, "unknown option '%s'%s", typed,
                   td_suggestion_hint(&suggestion));
}

/* Takes the option at `words[*index]`, and leaves `*index` at its last word. */
static td_status take_option(td_command_line *line, char **words, size_t count, size_t *index,
                             td_error *err)
{
    const char *value = NULL;
    td_flag flag = td_flag_find(words[*index], &value);
    if (flag == TD_FLAG_END)
        return refuse_option(line, words[*index], err);
    const td_flag_info *info = &td_flags[flag];
    if (!info->value && value)
        return td_fail(err, TD_INVALID, "%s takes no value", info->name);
    if (info->value && !value) {
        if (*index + 1 == count || strncmp(words[*index + 1], "--", 2) == 0)
            return td_fail(err, TD_INVALID, "%s needs a value: %s %s", info->name, info->name,
                           info->value);
        value = words[++*index];
    }
    TD_AUTO_FREE char *earlier = line->flags[flag];
    line->flags[flag] =
        earlier && info->list ? td_format("%s,%s", earlier, value) : td_strdup(value ? value : "");
    return TD_OK;
}

static td_status check(const td_command_line *line, td_error *err)
{
    const td_command *command = line->command;
    for (td_flag flag = 0; flag < TD_FLAG_END; flag++) {
        if (line->flags[flag] && !((command->flags | TD_COMMON_FLAGS) & TD_BIT(flag)))
            return td_fail(err, TD_INVALID, "%s does not take %s; see 'tensorctl help %s'",
                           command->name, td_flags[flag].name, command->name);
    }
    const char *space = *command->usage ? " " : "";
    if (line->count < command->least)
        return td_fail(err, TD_INVALID, "too few arguments; usage: tensorctl %s%s%s", command->name,
                       space, command->usage);
    if (line->count > command->most)
        return td_fail(err, TD_INVALID, "unexpected argument '%.100s'; usage: tensorctl %s%s%s",
                       line->arguments[command->most], command->name, space, command->usage);
    return TD_OK;
}

td_status td_command_line_parse(td_command_line *line, const td_command_row *table, char **words,
                                size_t count, td_error *err)
{
    *line = (td_command_line){table, .arguments = words};
    size_t index = 0;
    for (; index < count && strcmp(words[index], "--") != 0; index++) {
        if (td_is_option(words[index]))
            TD_TRY(take_option(line, words, count, &index, err));
        else
            words[line->count++] = words[index];
    }
    size_t before_dashes = line->count;
    while (++index < count)
        words[line->count++] = words[index];

    if (line->flags[TD_FLAG_HELP] || line->flags[TD_FLAG_VERSION]) {
        line->command = table[TD_COMMAND_INDEX_help].command;
        return TD_OK;
    }
    size_t used = 0;
    TD_TRY(td_command_find(table, words, line->count, &line->command, &used, err));
    if ((line->command->traits & TD_TAKES_TAIL) && before_dashes >= used) {
        line->tail = words + before_dashes;
        line->tail_count = line->count - before_dashes;
        line->count = before_dashes;
    }
    line->arguments += used;
    line->count -= used;
    return check(line, err);
}

void td_command_line_clear(td_command_line *line)
{
    for (td_flag flag = 0; flag < TD_FLAG_END; flag++)
        free(line->flags[flag]);
    *line = (td_command_line){0};
}

td_status td_command_line_seconds(const td_command_line *line, td_flag flag, double *seconds,
                                  td_error *err)
{
    const char *text = line->flags[flag];
    if (!text)
        return TD_OK;
    char *end = NULL;
    double value = strtod(text, &end);
    if (end == text || *end || !isfinite(value) || value < 0)
        return td_fail(err, TD_INVALID, "%s takes a number of seconds, not '%.100s'",
                       td_flags[flag].name, text);
    *seconds = value;
    return TD_OK;
}

td_status td_count_parse(const char *what, const char *text, size_t most, size_t *count,
                         td_error *err)
{
    char *end = NULL;
    unsigned long long value = strtoull(text, &end, 10);
    if (!isdigit((unsigned char)text[0]) || *end || value < 1 || value > most)
        return td_fail(err, TD_INVALID, "%s must be from 1 to %zu, not '%.100s'", what, most, text);
    *count = (size_t)value;
    return TD_OK;
}
