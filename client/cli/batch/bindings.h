/* The names of a batch: `NAME = COMMAND` makes one, and `%NAME` uses it. */
#pragma once

#include <tensord.h>

#include "client/cli/command.h"

typedef struct td_binding td_binding;

/* Starts zeroed. */
typedef struct td_bindings {
    td_binding *table;
} td_bindings;

/* What a name stands for: a reference or a value. Both are borrowed until it is bound again. */
typedef struct td_bound {
    tensord_ref *ref;
    const tensord_value *value;
    td_job *source; /* the job that the value lives in */
} td_bound;

/* The length of the name that `text` starts with: a letter or '_', then digits too. */
size_t td_identifier_length(const char *text);

/* Binds a name to one result of a job, which may still be running, and releases its old value. */
void td_bindings_set(td_bindings *bindings, const char *name, td_job *job, size_t index);

/* Looks up a word such as "%loss". */
td_status td_bindings_get(const td_bindings *bindings, const char *word, td_bound *bound,
                          td_error *err);

/* Whether the word mentions a value that has not arrived yet. A reference never has to. */
bool td_bindings_await_value(const td_bindings *bindings, const char *word);

void td_bindings_clear(td_bindings *bindings);
