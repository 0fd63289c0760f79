#include "daemon/collectives/group.h"

#include <string.h>

uint64_t td_hash_bytes(uint64_t hash, const void *bytes, size_t size)
{
    if (!hash)
        hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const unsigned char *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

td_status td_group_check_rank(const td_group *group, const char *what, uint32_t rank, td_error *err)
{
    if (rank < group->size)
        return TD_OK;
    return td_fail(err, TD_INVALID, "%s %u is out of range for a group of %zu", what, rank,
                   group->size);
}

td_status td_members_check(const td_rpc *rpc, char *const *names, size_t count, size_t rank,
                           uint64_t *hash, td_error *err)
{
    TD_TRY(td_group_size_check(count, rank, err));
    *hash = 0;
    for (size_t i = 0, index = 0; i < count; i++) {
        TD_TRY(td_worker_check(names[i], err));
        TD_TRY(td_cluster_find(rpc->cluster, names[i], &index, err));
        *hash = td_hash_bytes(*hash, names[i], strlen(names[i]) + 1);
    }
    return TD_OK;
}

td_status td_group_new(const td_rpc *rpc, const Td__Member *member, td_group **group, td_error *err)
{
    if (!member || !td_collective_id_is_valid(member->id, TD_GROUP_ID_SIZE))
        return td_fail(err, TD_INVALID, "the id takes 1 to %d letters, digits, '_', '-' or '.'",
                       TD_GROUP_ID_SIZE - 1);
    uint64_t hash = 0;
    TD_TRY(td_members_check(rpc, member->workers, member->n_workers, member->rank, &hash, err));
    if (!td_is_this_worker(rpc->store, member->workers[member->rank]))
        return td_fail(err, TD_INVALID, "rank %u is %s", member->rank,
                       member->workers[member->rank]);
    td_group *made = td_allocate(1, sizeof(td_group) + member->n_workers * sizeof(char *));
    made->size = member->n_workers;
    made->rank = member->rank;
    made->hash = hash;
    for (size_t i = 0, index = 0; i < made->size; i++) {
        td_cluster_find(rpc->cluster, member->workers[i], &index, err);
        made->names[i] = rpc->cluster->workers[index].name;
    }
    *group = td_group_ref(made);
    return TD_OK;
}

td_group *td_group_ref(td_group *group)
{
    group->references++;
    return group;
}

void td_group_unref(td_group *group)
{
    if (group && --group->references == 0)
        free(group);
}
