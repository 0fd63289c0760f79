#include "daemon/autograd/priority.h"

#include <uthash.h>

/* Above any number that recording gives, yet exact in a JSON reader's doubles. */
#define RAISE (UINT64_C(1) << 52)

/* The entries with a `parent` are the stack of a depth-first walk. */
typedef struct entry {
    td_node *node;
    struct entry *parent;
    uint32_t edge; /* the next to follow */
    bool leads_across;
    UT_hash_handle hh;
} entry;

static entry *enter(entry **seen, td_node *node, entry *parent)
{
    td_graph_tick(node->graph);
    entry *e = TD_NEW(entry);
    *e = (entry){node, parent, .leads_across = node->kind->has_partners};
    HASH_ADD_PTR(*seen, node, e);
    return e;
}

bool td_node_is_prioritized(const td_node *node)
{
    return node->sequence >= RAISE && node->sequence != UINT64_MAX;
}

size_t td_prioritize_remote(td_node *root)
{
    entry *seen = NULL;
    for (entry *e = enter(&seen, root, NULL); e;) {
        if (e->edge == e->node->next_count) {
            td_graph_tick(e->node->graph);
            e = e->parent;
            continue;
        }
        td_node *next = e->node->next[e->edge].node;
        entry *walked = NULL;
        HASH_FIND_PTR(seen, &next, walked);
        if (walked) {
            e->leads_across |= walked->leads_across;
            e->edge++;
        } else {
            e = enter(&seen, next, e);
        }
    }
    size_t remote_nodes = 0;
    TD_HASH_DRAIN(left, seen) {
        td_graph_tick(left->node->graph);
        remote_nodes += left->node->kind->has_partners;
        if (left->leads_across && left->node->sequence < RAISE)
            left->node->sequence += RAISE;
        free(left);
    }
    return remote_nodes;
}
