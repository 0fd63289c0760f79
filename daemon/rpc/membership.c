#include "daemon/rpc/membership.h"

#include <string.h>
#include <uthash.h>

#include "common/net/link.h"

/* A worker that is not listed. */
typedef struct td_former {
    char *name;
    td_link *link;
    UT_hash_handle hh;
} td_former;

static td_former *find(const td_rpc *rpc, const char *name)
{
    td_former *former = NULL;
    HASH_FIND_STR(rpc->former, name, former);
    return former;
}

static void take_all_off(td_rpc *rpc, td_cluster *cluster)
{
    for (size_t i = 0; i < cluster->count; i++) {
        td_former *former = TD_NEW(td_former);
        former->name = TD_TAKE(cluster->workers[i].name);
        former->link = rpc->links[i];
        HASH_ADD_KEYPTR(hh, rpc->former, former->name, strlen(former->name), former);
    }
}

/* Gives the entry the name that is already lent out, and yields its link. */
static td_link *put_back(td_rpc *rpc, td_cluster_worker *entry)
{
    TD_AUTO_FREE td_former *former = find(rpc, entry->name);
    if (!former)
        return NULL;
    HASH_DEL(rpc->former, former);
    free(entry->name);
    entry->name = former->name;
    if (former->link)
        td_link_move(former->link, entry->address);
    return former->link;
}

void td_membership_replace(td_rpc *rpc, td_cluster *cluster, td_cluster *fresh)
{
    take_all_off(rpc, cluster);
    td_cluster old = *cluster;
    *cluster = *fresh;
    *fresh = old;
    td_cluster_free(fresh);
    free(rpc->links);
    rpc->links = TD_NEW_ARRAY(td_link *, cluster->count);
    for (size_t i = 0; i < cluster->count; i++)
        rpc->links[i] = put_back(rpc, &cluster->workers[i]);

    for (td_former *former = rpc->former; former; former = former->hh.next) {
        td_error reason;
        td_membership_explain(rpc, former->name, &reason);
        if (former->link)
            td_link_disconnect(former->link, &reason);
    }
}

bool td_membership_was_removed(const td_rpc *rpc, const char *name)
{
    return find(rpc, name) != NULL;
}

void td_membership_explain(const td_rpc *rpc, const char *name, td_error *reason)
{
    td_error_set(reason, TD_UNREACHABLE, "%s was taken out of the cluster file of %s", name,
                 rpc->store->name);
}

void td_membership_free(td_rpc *rpc)
{
    TD_HASH_DRAIN(done, rpc->former) {
        td_link_free(done->link);
        free(done->name);
        free(done);
    }
}
