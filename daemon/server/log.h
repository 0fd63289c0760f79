/* The worker's log: one line an event, on standard error. Any thread. */
#pragma once

#include <stdbool.h>

typedef enum td_log_level {
    TD_LOG_ERROR,
    TD_LOG_WARNING,
    TD_LOG_INFO,
    TD_LOG_DEBUG,
} td_log_level;

extern const char *const td_log_level_names[TD_LOG_DEBUG + 1];

typedef enum td_log_format {
    TD_LOG_TEXT,
    TD_LOG_JSON,
} td_log_format;

typedef struct td_log {
    const char *worker; /* borrowed; NULL until it is known */
    td_log_level level; /* the least important that is written */
    td_log_format format;
    bool journal; /* standard error leads to systemd's journal */
    struct td_log_limiter *limiter;
} td_log;

td_log td_log_open(td_log_level level, td_log_format format);
void td_log_close(td_log *log);

/* Control characters become '?', so that what a peer said cannot forge a line. Lines with the same
 * level and `format` are one kind, and above the debug level each kind has a limit on its rate. */
void td_log_write(const td_log *log, td_log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Says how many lines were left out in the periods that have ended. Call it now and then. */
void td_log_catch_up(const td_log *log);

/* The last words of a worker that cannot go on. */
void td_log_failure(td_log_format format, const char *message);
