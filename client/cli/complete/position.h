/* What may stand at the cursor, as the commands' usage lines and the table of options tell it. */
#pragma once

#include "client/cli/command.h"

typedef struct td_position {
    const td_command_row *table;
    const td_command *command; /* NULL until the words name one */
    const char *family;        /* the first word of a command whose second comes here, or NULL */
    td_flag flag;              /* whose value comes here, or TD_FLAG_END */
    /* The placeholder, such as "REF". Alternatives have '|' between them, and "" is unknown. */
    char wanted[64];

    /* What the earlier words said, or NULL. */
    const char *cluster;
    const char *worker;
    const char *op;

    const char *word;
    size_t prefix_length; /* how much of it is "--option=" */
} td_position;

/* `words` follow the program's name, and the last of them is being typed. It borrows them. */
td_position td_position_find(const td_command_row *table, char *const *words, size_t count);
