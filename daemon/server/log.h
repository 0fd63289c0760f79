/* The worker's log: one line an event, on standard error. */
#pragma once

typedef enum td_log_level {
    TD_LOG_ERROR,
    TD_LOG_WARNING,
    TD_LOG_INFO,
    TD_LOG_DEBUG,
} td_log_level;

extern const char *const td_log_level_names[TD_LOG_DEBUG + 1];

typedef struct td_log {
    const char *worker;
    td_log_level level; /* the least important that is written */
} td_log;

/* Control characters become '?', so that what a peer said cannot forge a line. */
void td_log_write(const td_log *log, td_log_level level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
