/* What clients and workers must spell alike for their members to find each other. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

enum {
    TD_MAX_MEMBERS = 256,
    TD_GROUP_NAME_SIZE = 101, /* a group's own id */
    TD_GROUP_ID_SIZE = 129,   /* on the wire, where a collective's has its number too */
};

td_status td_group_size_check(size_t size, size_t rank, td_error *err);
td_status td_group_id_check(const char *id, td_error *err);

/* Whether it has only letters, digits, '_', '-' and '.', and fits `size` with its terminator. */
bool td_collective_id_is_valid(const char *id, size_t size);

/* The id of a group's collective of that number, from 0. */
void td_collective_id(const char *group, uint64_t number, char id[TD_GROUP_ID_SIZE]);

/* The wire's number for "sum", "avg" and so on. */
td_status td_reduction_find(const char *name, int *reduction, td_error *err);
