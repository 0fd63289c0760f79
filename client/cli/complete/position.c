#include "client/cli/complete/position.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/command_line.h"
#include "common/memory.h"

static void want(td_position *position, const char *placeholder)
{
    snprintf(position->wanted, sizeof position->wanted, "%s", placeholder);
}

/* "[WORKER...]", "WORKER[,WORKER...]" and "[NAME=]REF..." are WORKER, WORKER and REF. */
static void want_bare(td_position *position, const char *token)
{
    const char *optional_prefix = strstr(token, "=]");
    token = optional_prefix ? optional_prefix + 2 : token + (*token == '[');
    want(position, token);
    position->wanted[strcspn(position->wanted, "[]")] = '\0';
    char *dots = strstr(position->wanted, "...");
    if (dots)
        *dots = '\0';
}

/* An option's placeholder is no argument's. One with "..." stands for all later arguments. */
static void want_argument(td_position *position, size_t index)
{
    TD_AUTO_FREE char *usage = td_strdup(position->command->usage);
    bool is_value = false;
    want(position, "");
    for (char *rest = usage; rest;) {
        const char *token = strsep(&rest, " ");
        bool is_option = strncmp(token + (*token == '['), "--", 2) == 0;
        bool skipped = is_value || is_option || strcmp(token, "|") == 0;
        is_value = is_option && !strchr(token, ']');
        if (skipped)
            continue;
        if (index-- == 0 || (strstr(token, "...") && !strchr(token, ','))) {
            want_bare(position, token);
            return;
        }
    }
}

static void read_arguments(td_position *position, char *const *arguments, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        want_argument(position, i);
        if (strcmp(position->wanted, "OP") == 0)
            position->op = arguments[i];
        else if (!position->worker && strncmp(position->wanted, "WORKER", 6) == 0)
            position->worker = arguments[i];
    }
    want_argument(position, count);
    if (strcmp(position->wanted, "COMMAND") != 0 && strcmp(position->command->name, "help") != 0)
        return;
    bool in_family = count == 1 && td_command_is_family(position->table, arguments[0]);
    position->family = in_family ? arguments[0] : NULL;
    want(position, count == 0 || in_family ? "COMMAND" : "");
}

/* Keeps the words that are neither options nor their values, and gives their number. `*dashes` is
 * the index of "--". */
static size_t pass_options(td_position *position, char *const *words, size_t count,
                           char **arguments, size_t *dashes)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const char *value = words[i];
        if (position->flag != TD_FLAG_END) {
            /* It is the value of the option before it. */
        } else if (*dashes < i || !td_is_option(words[i])) {
            arguments[kept++] = words[i];
        } else if (strcmp(words[i], "--") == 0) {
            *dashes = i;
        } else {
            position->flag = td_flag_find(words[i], &value);
            if (position->flag != TD_FLAG_END && td_flags[position->flag].value && !value)
                continue;
        }
        if (position->flag == TD_FLAG_CLUSTER)
            position->cluster = value;
        position->flag = TD_FLAG_END;
    }
    return kept;
}

static void read_option(td_position *position)
{
    const char *value = NULL;
    td_flag flag = position->word[1] ? td_flag_find(position->word, &value) : TD_FLAG_END;
    if (flag == TD_FLAG_END || !value || !td_flags[flag].value) {
        want(position, "OPTION");
        return;
    }
    position->flag = flag;
    position->prefix_length = (size_t)(value - position->word);
}

td_position td_position_find(const td_command_row *table, char *const *words, size_t count)
{
    td_position position = {table, .flag = TD_FLAG_END, .word = count ? words[--count] : ""};
    TD_AUTO_FREE char **arguments = TD_NEW_ARRAY(char *, count + 1);
    size_t dashes = SIZE_MAX;
    size_t given = pass_options(&position, words, count, arguments, &dashes);

    size_t used = 0;
    td_error ignored;
    if (td_command_find(table, arguments, given, &position.command, &used, &ignored) == TD_OK) {
        read_arguments(&position, arguments + used, given - used);
    } else if (given == 0 || (given == 1 && td_command_is_family(table, arguments[0]))) {
        position.family = arguments[0];
        want(&position, "COMMAND");
    }

    if (dashes < count && position.command && (position.command->traits & TD_TAKES_TAIL)) {
        bool is_program = dashes + 1 == count && strstr(position.command->usage, "-- COMMAND");
        want(&position, is_program ? "PROGRAM" : "FILE");
    } else if (dashes > count && position.flag == TD_FLAG_END && position.word[0] == '-') {
        read_option(&position);
    }
    if (position.flag != TD_FLAG_END)
        want(&position, td_flags[position.flag].value);
    return position;
}
