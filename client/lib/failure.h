/* Errors as the library keeps them, and as it hands them over. */
#pragma once

#include "client/include/tensord.h"
#include "common/error.h"

/* As long as its message, since one failure may spread to a great many requests. Use free(). */
typedef struct td_failure {
    td_status status;
    char message[];
} td_failure;

td_failure *td_failure_new(td_status status, const char *message);

/* Stores a failure in `*first`, unless that has one already. */
void td_failure_keep(td_failure **first, td_status status, const char *message);

static inline td_failure *td_failure_copy(const td_failure *failure)
{
    return td_failure_new(failure->status, failure->message);
}

/* Fills the caller's error, which may be NULL, and returns the status. */
tensord_status td_export_error(tensord_error *error, td_status status, const char *message);
