/* Monotonic time and deadlines, in microseconds. */
#pragma once

#include <stdint.h>
#include <sys/time.h>
#include <time.h>

#define TD_SECOND INT64_C(1000000)
#define TD_NO_DEADLINE INT64_MAX

static inline int64_t td_now_nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * TD_SECOND * 1000 + now.tv_nsec;
}

static inline int64_t td_now(void)
{
    return td_now_nanoseconds() / 1000;
}

/* Since 1970. It may jump, so it is for showing and not for waiting. */
static inline int64_t td_wall_time(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return now.tv_sec * TD_SECOND + now.tv_nsec / 1000;
}

/* The deadline for a timeout as it travels on the wire: 0, or over a century, means none. */
static inline int64_t td_deadline_after(uint64_t timeout)
{
    return timeout == 0 || timeout > (UINT64_C(1) << 52) ? TD_NO_DEADLINE
                                                         : td_now() + (int64_t)timeout;
}

/* The timeout to put on the wire for a deadline: 0 for none, otherwise at least 1. */
static inline uint64_t td_time_remaining(int64_t deadline)
{
    if (deadline == TD_NO_DEADLINE)
        return 0;
    int64_t remaining = deadline - td_now();
    return remaining < 1 ? 1 : (uint64_t)remaining;
}

static inline struct timeval td_timeval(uint64_t duration)
{
    return (struct timeval){(time_t)(duration / TD_SECOND), (suseconds_t)(duration % TD_SECOND)};
}
