#include "daemon/dist/tally.h"

#include "common/clock.h"
#include "common/memory.h"

const int64_t td_tally_bounds[] = {
    25,     100,    250,       1000,          2500,           10000,          25000,
    100000, 250000, TD_SECOND, 5 * TD_SECOND, 15 * TD_SECOND, 60 * TD_SECOND, 600 * TD_SECOND,
};

void td_tally_request(td_tally *tally, unsigned type, unsigned outcome, int64_t microseconds)
{
    if (!tally->requests[type])
        tally->requests[type] = TD_NEW(td_request_tally);
    td_request_tally *row = tally->requests[type];
    size_t bucket = 0;
    while (bucket < TD_TALLY_BOUNDS && microseconds > td_tally_bounds[bucket])
        bucket++;
    row->buckets[bucket]++;
    row->microseconds += (uint64_t)microseconds;
    row->outcomes[outcome]++;
    tally->answered++;
    tally->failed += outcome != TD_OK;
}

void td_tally_clear(td_tally *tally)
{
    for (size_t i = 0; i < TD_TALLY_TYPES; i++)
        free(tally->requests[i]);
    *tally = (td_tally){0};
}
