#include "common/groups.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "common/memory.h"

td_status td_group_size_check(size_t size, size_t rank, td_error *err)
{
    if (size > TD_MAX_MEMBERS)
        return td_fail(err, TD_LIMIT, "a group of %zu is over the limit of %d members", size,
                       TD_MAX_MEMBERS);
    if (rank >= size)
        return td_fail(err, TD_INVALID, "rank %zu is out of range for a group of %zu", rank, size);
    return TD_OK;
}

bool td_collective_id_is_valid(const char *id, size_t size)
{
    size_t length = 0;
    while (isalnum((unsigned char)id[length]) || (id[length] && strchr("_-.", id[length])))
        length++;
    return length > 0 && length < size && !id[length];
}

td_status td_group_id_check(const char *id, td_error *err)
{
    if (td_collective_id_is_valid(id, TD_GROUP_NAME_SIZE))
        return TD_OK;
    return td_fail(err, TD_INVALID, "a group's id takes 1 to %d letters, digits, '_', '-' or '.'",
                   TD_GROUP_NAME_SIZE - 1);
}

void td_collective_id(const char *group, uint64_t number, char id[TD_GROUP_ID_SIZE])
{
    snprintf(id, TD_GROUP_ID_SIZE, "%.100s-%" PRIu64, group, number);
}

td_status td_reduction_find(const char *name, int *reduction, td_error *err)
{
    static const char *const names[] = {"sum", "avg",  "product", "min",
                                        "max", "band", "bor",     "bxor"};
    for (size_t i = 0; i < TD_COUNT(names); i++) {
        if (strcmp(name, names[i]) == 0) {
            *reduction = (int)i;
            return TD_OK;
        }
    }
    return td_fail(err, TD_INVALID,
                   "unknown reduction '%.100s': there are sum, avg, product, min, max, band, bor "
                   "and bxor",
                   name);
}
