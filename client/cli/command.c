#include "client/cli/command.h"

#include <stdio.h>
#include <string.h>

#include "common/suggest.h"

const char *td_command_member(const td_command *command, const char *family)
{
    size_t length = strlen(family);
    if (strncmp(command->name, family, length) != 0 || command->name[length] != ' ')
        return NULL;
    return command->name + length + 1;
}

bool td_command_is_family(const td_command_row *table, const char *word)
{
    for (const td_command_row *row = table; row->command; row++) {
        if (td_command_member(row->command, word))
            return true;
    }
    return false;
}

static td_status refuse_member(const td_command_row *table, const char *family, const char *typed,
                               td_error *err)
{
    td_suggestion suggestion = {.typed = typed};
    char choices[256] = "";
    for (const td_command_row *row = table; row->command; row++) {
        const char *member = td_command_member(row->command, family);
        if (!member)
            continue;
        size_t length = strlen(choices);
        snprintf(choices + length, sizeof choices - length, "%s%s", length ? ", " : "", member);
        if (typed)
            td_suggestion_offer(&suggestion, member);
    }
    if (!typed)
        return td_fail(err, TD_INVALID, "%s needs one of: %s", family, choices);
    return td_fail(err, TD_INVALID, "unknown command '%s %.100s' (there are: %s)%s", family, typed,
                   choices, td_suggestion_hint(&suggestion));
}

static td_status refuse(const td_command_row *table, const char *typed, td_error *err)
{
    char families[TD_COMMAND_COUNT][32];
    td_suggestion suggestion = {.typed = typed};
    for (size_t i = 0; table[i].command; i++) {
        const char *name = table[i].command->name;
        snprintf(families[i], sizeof families[i], "%.*s", (int)strcspn(name, " "), name);
        td_suggestion_offer(&suggestion, families[i]);
    }
    return td_fail(err, TD_INVALID, "unknown command '%.100s'%s", typed,
                   suggestion.best ? td_suggestion_hint(&suggestion) : "; see 'tensorctl --help'");
}

td_status td_command_find(const td_command_row *table, char *const *words, size_t count,
                          const td_command **command, size_t *used, td_error *err)
{
    if (count == 0)
        return td_fail(err, TD_INVALID, "no command given; see 'tensorctl --help'");
    for (const td_command_row *row = table; row->command; row++) {
        const char *member = td_command_member(row->command, words[0]);
        if (member ? count > 1 && strcmp(member, words[1]) == 0
                   : strcmp(row->command->name, words[0]) == 0) {
            *command = row->command;
            *used = member ? 2 : 1;
            return TD_OK;
        }
    }
    if (td_command_is_family(table, words[0]))
        return refuse_member(table, words[0], count > 1 ? words[1] : NULL, err);
    return refuse(table, words[0], err);
}
