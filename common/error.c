#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void td_error_set(td_error *err, td_status status, const char *format, ...)
{
    char text[TD_ERROR_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    err->status = status;
    memcpy(err->message, text, strlen(text) + 1);
}

td_status td_error_prefix(td_error *err, const char *format, ...)
{
    char prefix[TD_ERROR_SIZE / 2];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(prefix, sizeof prefix, format, arguments);
    va_end(arguments);
    return td_fail(err, err->status, "%s: %s", prefix, err->message);
}

const char *td_status_name(td_status status)
{
    static const char *const names[] = {
        [TD_OK] = "done",
        [TD_FAILED] = "failed",
        [TD_INVALID] = "invalid",
        [TD_NOT_FOUND] = "not found",
        [TD_UNREACHABLE] = "unreachable",
        [TD_TIMEOUT] = "timed out",
        [TD_DENIED] = "denied",
        [TD_LIMIT] = "over a limit",
        [TD_UNSUPPORTED] = "unsupported",
    };
    return (unsigned)status <= TD_UNSUPPORTED ? names[status] : names[TD_FAILED];
}
