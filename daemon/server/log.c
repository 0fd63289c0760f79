#include "daemon/server/log.h"

#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <syslog.h>
#include <unistd.h>
#include <uthash.h>

#include "common/clock.h"
#include "common/json.h"
#include "common/memory.h"
#include "common/text.h"

#define PERIOD (60 * TD_SECOND)

enum {
    LINES_A_PERIOD = 30,
    MESSAGE_SIZE = 1024,
};

const char *const td_log_level_names[] = {"error", "warning", "info", "debug"};

/* Formats are constants, so the program's text bounds the number of these. */
typedef struct line_kind {
    const char *format;
    int64_t period_start;
    size_t lines; /* in this period, written or not */
    td_log_level level;
    char last[MESSAGE_SIZE]; /* of those that were left out */
    UT_hash_handle hh;
} line_kind;

typedef struct td_log_limiter {
    pthread_mutex_t mutex;
    line_kind *kinds[TD_LOG_DEBUG]; /* for each level, by format */
} td_log_limiter;

/* ---- Lines */

/* The variable is inherited by programs whose output has since been sent elsewhere. */
static bool leads_to_journal(void)
{
    const char *named = getenv("JOURNAL_STREAM");
    struct stat stream;
    if (!named || fstat(STDERR_FILENO, &stream) != 0)
        return false;
    TD_AUTO_FREE char *own =
        td_format("%ju:%ju", (uintmax_t)stream.st_dev, (uintmax_t)stream.st_ino);
    return strcmp(named, own) == 0;
}

static void make_plain(char *text)
{
    char *out = text;
    for (const char *end = text + strlen(text); text < end;) {
        uint32_t character = 0;
        size_t length = td_utf8_read(text, (size_t)(end - text), &character);
        if (length == 0 || td_character_is_control(character)) {
            *out++ = '?';
        } else {
            memmove(out, text, length);
            out += length;
        }
        text += TD_MAX(length, 1);
    }
    *out = '\0';
}

static void print_time(FILE *out)
{
    struct timespec now;
    struct tm parts;
    char stamp[32];
    clock_gettime(CLOCK_REALTIME, &now);
    strftime(stamp, sizeof stamp, "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &parts));
    fprintf(out, "%s.%03ldZ", stamp, now.tv_nsec / 1000000);
}

static void print_json(FILE *out, const char *worker, td_log_level level, const char *message)
{
    fputs("{\"time\": \"", out);
    print_time(out);
    fprintf(out, "\", \"level\": \"%s\", \"worker\": ", td_log_level_names[level]);
    if (worker)
        td_print_json_string(out, worker);
    else
        fputs("null", out);
    fputs(", \"message\": ", out);
    td_print_json_string(out, message);
    fputs("}\n", out);
}

/* In one write, since Python's processes share the stream. */
static void emit(const td_log *log, td_log_level level, const char *message)
{
    static const int priorities[] = {LOG_ERR, LOG_WARNING, LOG_INFO, LOG_DEBUG};
    TD_AUTO_FREE char *line = NULL;
    size_t size = 0;
    FILE *out = td_text_stream(&line, &size);
    if (log->journal)
        fprintf(out, "<%d>", priorities[level]);
    if (log->format == TD_LOG_JSON) {
        print_json(out, log->worker, level, message);
    } else if (log->journal) {
        fprintf(out, "%s\n", message);
    } else {
        print_time(out);
        fprintf(out, " %s %s: %s\n", log->worker ? log->worker : "tensord",
                td_log_level_names[level], message);
    }
    fclose(out);
    fwrite(line, 1, size, stderr);
}

/* ---- The limit */

static void end_period(const td_log *log, line_kind *kind)
{
    if (kind->lines > LINES_A_PERIOD) {
        TD_AUTO_FREE char *summary = td_format("lines left out: %zu, the last of them: %s",
                                               kind->lines - LINES_A_PERIOD, kind->last);
        emit(log, kind->level, summary);
    }
    kind->lines = 0;
}

static bool admit(const td_log *log, td_log_level level, const char *format, const char *message)
{
    td_log_limiter *limiter = log->limiter;
    int64_t now = td_now();
    line_kind *kind = NULL;
    pthread_mutex_lock(&limiter->mutex);
    HASH_FIND_PTR(limiter->kinds[level], &format, kind);
    if (!kind) {
        kind = TD_NEW(line_kind);
        kind->format = format;
        kind->level = level;
        HASH_ADD_PTR(limiter->kinds[level], format, kind);
    }
    if (now - kind->period_start >= PERIOD)
        end_period(log, kind);
    if (kind->lines == 0)
        kind->period_start = now;
    bool admitted = ++kind->lines <= LINES_A_PERIOD;
    if (!admitted)
        snprintf(kind->last, sizeof kind->last, "%s", message);
    pthread_mutex_unlock(&limiter->mutex);
    return admitted;
}

void td_log_catch_up(const td_log *log)
{
    int64_t now = td_now();
    pthread_mutex_lock(&log->limiter->mutex);
    for (size_t level = 0; level < TD_COUNT(log->limiter->kinds); level++) {
        for (line_kind *kind = log->limiter->kinds[level]; kind; kind = kind->hh.next) {
            if (now - kind->period_start >= PERIOD)
                end_period(log, kind);
        }
    }
    pthread_mutex_unlock(&log->limiter->mutex);
}

/* ---- The log */

td_log td_log_open(td_log_level level, td_log_format format)
{
    td_log log = {NULL, level, format, leads_to_journal(), TD_NEW(td_log_limiter)};
    pthread_mutex_init(&log.limiter->mutex, NULL);
    return log;
}

void td_log_close(td_log *log)
{
    for (size_t level = 0; level < TD_COUNT(log->limiter->kinds); level++) {
        TD_HASH_DRAIN(kind, log->limiter->kinds[level]) {
            end_period(log, kind);
            free(kind);
        }
    }
    pthread_mutex_destroy(&log->limiter->mutex);
    free(TD_TAKE(log->limiter));
}

void td_log_write(const td_log *log, td_log_level level, const char *format, ...)
{
    if (level > log->level)
        return;
    char message[MESSAGE_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    make_plain(message);
    if (level == TD_LOG_DEBUG || !log->limiter || admit(log, level, format, message))
        emit(log, level, message);
}

void td_log_failure(td_log_format format, const char *message)
{
    td_log log = {.format = format, .journal = leads_to_journal()};
    TD_AUTO_FREE char *text = td_text_visible(message, true);
    if (format == TD_LOG_TEXT && !log.journal) {
        fprintf(stderr, "tensord: %s\n", text);
        return;
    }
    /* A traceback is one JSON string, or a line of the journal for each of its own. */
    for (char *rest = text; rest;)
        emit(&log, TD_LOG_ERROR, strsep(&rest, format == TD_LOG_JSON ? "" : "\n"));
}
