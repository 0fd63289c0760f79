#include "daemon/server/stats.h"

#include "common/clock.h"
#include "common/memory.h"

const int64_t td_stats_bounds[] = {
    25,     100,    250,       1000,          2500,           10000,          25000,
    100000, 250000, TD_SECOND, 5 * TD_SECOND, 15 * TD_SECOND, 60 * TD_SECOND, 600 * TD_SECOND,
};

void td_stats_request(td_stats *stats, unsigned type, unsigned outcome, int64_t microseconds)
{
    if (!stats->requests[type])
        stats->requests[type] = TD_NEW(td_request_stats);
    td_request_stats *row = stats->requests[type];
    size_t bucket = 0;
    while (bucket < TD_STATS_BOUNDS && microseconds > td_stats_bounds[bucket])
        bucket++;
    row->buckets[bucket]++;
    row->microseconds += (uint64_t)microseconds;
    row->outcomes[outcome]++;
    stats->answered++;
    stats->failed += outcome != TD_OK;
}

void td_stats_clear(td_stats *stats)
{
    for (size_t i = 0; i < TD_STATS_TYPES; i++)
        free(stats->requests[i]);
    *stats = (td_stats){0};
}
