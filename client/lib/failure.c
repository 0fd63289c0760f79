/* Stores errors, and copies them to the caller. */
#include "client/lib/failure.h"

#include <stdio.h>
#include <string.h>

#include "common/memory.h"

td_failure *td_failure_new(td_status status, const char *message)
{
    size_t length = strnlen(message, TENSORD_ERROR_SIZE - 1);
    td_failure *failure = td_allocate(1, sizeof *failure + length + 1);
    failure->status = status;
    memcpy(failure->message, message, length);
    return failure;
}

void td_failure_keep(td_failure **first, td_status status, const char *message)
{
    if (!*first)
        *first = td_failure_new(status, message);
}

tensord_status td_export_error(tensord_error *error, td_status status, const char *message)
{
    if (error) {
        error->status = (tensord_status)status;
        snprintf(error->message, sizeof error->message, "%s", message);
    }
    return (tensord_status)status;
}
