/* What `doctor` finds. Text is printed as it is found, and JSON at the end. */
#pragma once

#include <time.h>

#include "client/cli/grid.h"

typedef enum td_verdict {
    TD_VERDICT_OK,
    TD_VERDICT_WARNING, /* it works, but perhaps not for long or not as meant */
    TD_VERDICT_PROBLEM,
} td_verdict;

typedef struct td_report {
    td_grid *json; /* NULL for text */
    size_t counts[TD_VERDICT_PROBLEM + 1];
} td_report;

typedef struct td_finding {
    td_verdict verdict;
    const char *check;
    const char *subject; /* a file, a worker, or NULL */
    const char *fix;     /* NULL for what is ok */
} td_finding;

td_report td_report_new(bool json);
void td_report_add(td_report *report, td_finding finding, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
/* Prints what is left to print, and frees it. The counts stay. */
void td_report_finish(td_report *report);

#define TD_FOUND_OK(check, subject) ((td_finding){TD_VERDICT_OK, check, subject})
#define TD_FOUND_WARNING(check, subject, fix) \
    ((td_finding){TD_VERDICT_WARNING, check, subject, fix})
#define TD_FOUND_PROBLEM(check, subject, fix) \
    ((td_finding){TD_VERDICT_PROBLEM, check, subject, fix})

/* Judges when the certificate of the holder `name` ends. */
void td_report_expiry(td_report *report, const char *subject, const char *name, time_t end);

/* What to do about a failure to load a certificate or to connect, by what its message says. */
const char *td_report_remedy(const char *message, const char *otherwise);
