/* The members of a group, as one of them sees it. It never changes. Loop thread only. */
#pragma once

#include "common/groups.h"
#include "daemon/rpc/rpc.h"

enum {
    TD_COLLECTIVE_ID_SIZE = 192, /* with what a worker adds for collectives of its own */
};

typedef struct td_group {
    size_t references;
    size_t size;
    size_t rank;
    uint64_t hash;       /* of the names, in order */
    const char *names[]; /* the cluster's own. One worker may have several ranks. */
} td_group;

/* Checks a list of members, and gives the hash of their names. */
td_status td_members_check(const td_rpc *rpc, char *const *names, size_t count, size_t rank,
                           uint64_t *hash, td_error *err);

/* Also checks the id, and that the rank is this worker's. */
td_status td_group_new(const td_rpc *rpc, const Td__Member *member, td_group **group,
                       td_error *err);
td_group *td_group_ref(td_group *group);
void td_group_unref(td_group *group); /* accepts NULL */

/* `what` is "root", "source" and so on. */
td_status td_group_check_rank(const td_group *group, const char *what, uint32_t rank,
                              td_error *err);

/* FNV-1a: it tells honest differences apart. Start with a hash of 0. */
uint64_t td_hash_bytes(uint64_t hash, const void *bytes, size_t size);
