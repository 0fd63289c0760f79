#include "client/cli/complete/place.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

#include "client/cli/command_line.h"
#include "common/memory.h"

static void want(td_place *place, const char *placeholder)
{
    snprintf(place->wanted, sizeof place->wanted, "%s", placeholder);
}

/* "[WORKER...]", "WORKER[,WORKER...]" and "[NAME=]REF..." are WORKER, WORKER and REF. */
static void want_bare(td_place *place, const char *token)
{
    const char *optional_lead = strstr(token, "=]");
    token = optional_lead ? optional_lead + 2 : token + (*token == '[');
    want(place, token);
    place->wanted[strcspn(place->wanted, "[]")] = '\0';
    char *dots = strstr(place->wanted, "...");
    if (dots)
        *dots = '\0';
}

/* An option's placeholder is no argument's. One with "..." stands for all later arguments. */
static void want_argument(td_place *place, size_t index)
{
    TD_AUTO_FREE char *usage = td_strdup(place->command->usage);
    bool is_value = false;
    want(place, "");
    for (char *rest = usage; rest;) {
        const char *token = strsep(&rest, " ");
        bool is_option = strncmp(token + (*token == '['), "--", 2) == 0;
        bool skipped = is_value || is_option || strcmp(token, "|") == 0;
        is_value = is_option && !strchr(token, ']');
        if (skipped)
            continue;
        if (index-- == 0 || (strstr(token, "...") && !strchr(token, ','))) {
            want_bare(place, token);
            return;
        }
    }
}

static void read_arguments(td_place *place, char *const *arguments, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        want_argument(place, i);
        if (strcmp(place->wanted, "OP") == 0)
            place->op = arguments[i];
        else if (!place->worker && strncmp(place->wanted, "WORKER", 6) == 0)
            place->worker = arguments[i];
    }
    want_argument(place, count);
    if (strcmp(place->wanted, "COMMAND") != 0 && strcmp(place->command->name, "help") != 0)
        return;
    bool in_family = count == 1 && td_command_is_family(place->table, arguments[0]);
    place->family = in_family ? arguments[0] : NULL;
    want(place, count == 0 || in_family ? "COMMAND" : "");
}

/* Keeps the words that are neither options nor their values, and gives their number. `*dashes` is
 * the index of "--". */
static size_t pass_options(td_place *place, char *const *words, size_t count, char **arguments,
                           size_t *dashes)
{
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const char *value = words[i];
        if (place->flag != TD_FLAG_END) {
            /* It is the value of the option before it. */
        } else if (*dashes < i || !td_is_option(words[i])) {
            arguments[kept++] = words[i];
        } else if (strcmp(words[i], "--") == 0) {
            *dashes = i;
        } else {
            place->flag = td_flag_find(words[i], &value);
            if (place->flag != TD_FLAG_END && td_flags[place->flag].value && !value)
                continue;
        }
        if (place->flag == TD_FLAG_CLUSTER)
            place->cluster = value;
        place->flag = TD_FLAG_END;
    }
    return kept;
}

static void read_option(td_place *place)
{
    const char *value = NULL;
    td_flag flag = place->word[1] ? td_flag_find(place->word, &value) : TD_FLAG_END;
    if (flag == TD_FLAG_END || !value || !td_flags[flag].value) {
        want(place, "OPTION");
        return;
    }
    place->flag = flag;
    place->lead = (size_t)(value - place->word);
}

td_place td_place_find(const td_command_row *table, char *const *words, size_t count)
{
    td_place place = {table, .flag = TD_FLAG_END, .word = count ? words[--count] : ""};
    TD_AUTO_FREE char **arguments = TD_NEW_ARRAY(char *, count + 1);
    size_t dashes = SIZE_MAX;
    size_t given = pass_options(&place, words, count, arguments, &dashes);

    size_t used = 0;
    td_error ignored;
    if (td_command_find(table, arguments, given, &place.command, &used, &ignored) == TD_OK) {
        read_arguments(&place, arguments + used, given - used);
    } else if (given == 0 || (given == 1 && td_command_is_family(table, arguments[0]))) {
        place.family = arguments[0];
        want(&place, "COMMAND");
    }

    if (dashes < count && place.command && (place.command->traits & TD_TAKES_TAIL)) {
        bool is_program = dashes + 1 == count && strstr(place.command->usage, "-- COMMAND");
        want(&place, is_program ? "PROGRAM" : "FILE");
    } else if (dashes > count && place.flag == TD_FLAG_END && place.word[0] == '-') {
        read_option(&place);
    }
    if (place.flag != TD_FLAG_END)
        want(&place, td_flags[place.flag].value);
    return place;
}
