#include "daemon/server/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <time.h>

const char *const td_log_level_names[] = {"error", "warning", "info", "debug"};

void td_log_write(const td_log *log, td_log_level level, const char *format, ...)
{
    if (level > log->level)
        return;
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    for (unsigned char *c = (unsigned char *)message; *c; c++) {
        if (*c < ' ' || *c == 0x7f)
            *c = '?';
    }

    struct timespec now;
    struct tm parts;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    fprintf(stderr, "%s.%03ldZ %s %s: %s\n", stamp, now.tv_nsec / 1000000, log->worker,
            td_log_level_names[level], message);
}
