/* A command line, or a line of a batch, sorted into its command, arguments and options. */
#pragma once

#include "client/cli/command.h"

typedef struct td_command_line {
    const td_command_row *table; /* of all commands */
    const td_command *command;
    char **arguments;
    size_t count;
    char **tail; /* for TD_TAKES_TAIL */
    size_t tail_count;
    char *flags[TD_FLAG_END]; /* the value of each that was given; "" for a switch */
} td_command_line;

/* Checks the options and the number of arguments against the command. It reorders `words`, and
 * the arguments point into them. `--help` and `--version` select the help command. Clear the
 * line whether or not this fails. */
td_status td_command_line_parse(td_command_line *line, const td_command_row *table, char **words,
                                size_t count, td_error *err);
void td_command_line_clear(td_command_line *line);

/* "-1", "-inf", "-" and einsum's "->" are arguments. */
bool td_is_option(const char *word);

/* Gives TD_FLAG_END for an unknown option. `*value` is what is attached to it, or NULL. */
td_flag td_flag_find(const char *word, const char **value);

/* Reads an option that is a finite number of seconds. Without it, `*seconds` stays as it is. */
td_status td_command_line_seconds(const td_command_line *line, td_flag flag, double *seconds,
                                  td_error *err);

/* Reads a whole number from 1 to `most`. `what` names it in the error. */
td_status td_count_parse(const char *what, const char *text, size_t most, size_t *count,
                         td_error *err);
