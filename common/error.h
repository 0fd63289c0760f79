/* Status codes and error messages. The codes go on the wire and become exit codes. */
#pragma once

#include <stddef.h>

typedef enum td_status {
    TD_OK = 0,
    TD_FAILED = 1,
    TD_INVALID = 2,
    TD_NOT_FOUND = 3,
    TD_UNREACHABLE = 4,
    TD_TIMEOUT = 5,
    TD_DENIED = 6,
    TD_LIMIT = 7,
    TD_UNSUPPORTED = 8,
} td_status;

enum {
    TD_ERROR_SIZE = 4096
};

/* Filled only on failure, so it needs no initialiser. The first line of the message is the
 * cause; any further lines are a user function's traceback. */
typedef struct td_error {
    td_status status;
    char message[TD_ERROR_SIZE];
} td_error;

/* Fills `err`. The arguments may point into `err` itself. */
void td_error_set(td_error *err, td_status status, const char *format, ...)
    __attribute__((format(printf, 3, 4), cold));

/* Fills `err` and yields `status`. A macro, so that analysers see that it is not TD_OK. */
#define td_fail(err, status, ...) (td_error_set((err), (status), __VA_ARGS__), (td_status)(status))

/* Puts "PREFIX: " before the message, and returns the error's status. */
td_status td_error_prefix(td_error *err, const char *format, ...)
    __attribute__((format(printf, 2, 3), cold));

/* A short phrase such as "not found". */
const char *td_status_name(td_status status);

/* Returns from the calling function unless the expression is TD_OK. */
#define TD_TRY(expression)                  \
    do {                                    \
        td_status td_tried_ = (expression); \
        if (td_tried_ != TD_OK)             \
            return td_tried_;               \
    } while (0)
