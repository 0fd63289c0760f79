/* Dates as scripts read them. */
#pragma once

#include <time.h>

typedef struct td_date {
    char text[32];
} td_date;

/* "2030-01-31T23:59:59Z", or empty for a time that no calendar holds. */
static inline td_date td_date_of(time_t time)
{
    td_date date = {""};
    struct tm parts;
    if (gmtime_r(&time, &parts))
        strftime(date.text, sizeof date.text, "%Y-%m-%dT%H:%M:%SZ", &parts);
    return date;
}
