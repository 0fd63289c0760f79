#include "daemon/backward/hook.h"

#include <utlist.h>

#include "daemon/store/context.h"

enum {
    MAX_HOOKS = 1024 /* on one node or leaf */
};

const char *td_hook_kind_name(td_hook_kind kind)
{
    static const char *const names[] = {"tensor", "retain_grad", "pre", "post"};
    return names[kind];
}

/* A leaf's extension. */
typedef struct leaf_info {
    td_extension extension;
    td_hook *hooks;
} leaf_info;

static void free_leaf_info(td_extension *extension)
{
    td_hooks_remove_all(&((leaf_info *)extension)->hooks);
    free(extension);
}

static td_hook **list_of_leaf(td_cell *leaf)
{
    if (!leaf->extension) {
        leaf->extension = &TD_NEW(leaf_info)->extension;
        leaf->extension->free = free_leaf_info;
    }
    return &((leaf_info *)leaf->extension)->hooks;
}

td_hook *td_leaf_hooks(const td_cell *leaf)
{
    return leaf && leaf->extension ? ((leaf_info *)leaf->extension)->hooks : NULL;
}

td_hook *td_hook_retaining(td_edge edge)
{
    const td_node_info *info = edge.node ? td_node_info_peek(edge.node) : NULL;
    for (td_hook *hook = info ? info->hooks : NULL; hook; hook = hook->next) {
        if (hook->kind == TD_HOOK_RETAIN_GRAD && hook->target.edge.input == edge.input)
            return hook;
    }
    return NULL;
}

/* Keeps the list in the order of running. As in PyTorch, the hooks of one tensor stay together. */
static void insert(td_hook *hook)
{
    td_hook *last = NULL, *sibling = NULL;
    for (td_hook *other = *hook->list; other && other->kind <= hook->kind; other = other->next) {
        last = other;
        if (other->kind == hook->kind && other->target.edge.input == hook->target.edge.input)
            sibling = other;
    }
    if (sibling)
        last = sibling;
    DL_APPEND_ELEM(*hook->list, last, hook);
}

td_status td_hook_add(td_engine *engine, td_hook_target target, td_hook_kind kind,
                      const td_hook_action *action, td_hook **hook, td_error *err)
{
    *hook = kind == TD_HOOK_RETAIN_GRAD ? td_hook_retaining(target.edge) : NULL;
    if (*hook)
        return TD_OK;
    td_hook **list =
        target.leaf ? list_of_leaf(target.leaf) : &td_node_info_of(engine, target.edge.node)->hooks;
    size_t count = 0;
    for (const td_hook *other = *list; other; other = other->next)
        count++;
    if (count >= MAX_HOOKS)
        return td_fail(err, TD_LIMIT, "the %s has %d hooks", target.leaf ? "leaf" : "node",
                       MAX_HOOKS);
    size_t weight = sizeof(td_hook) + strlen(action->name) +
                    td_value_footprint(&action->arguments) +
                    (action->source ? strlen(action->source) : 0);
    TD_TRY(td_node_info_reserve(engine, weight, err));

    td_hook *made = TD_NEW(td_hook);
    *made = (td_hook){
        .references = 1,
        .engine = engine,
        .serial = ++engine->store->serial,
        .kind = kind,
        .target = target,
        .action = *action,
        .weight = weight,
        .list = list,
    };
    if (kind >= TD_HOOK_PRE)
        made->target.edge.input = 0;
    made->action.name = td_strdup(action->name);
    made->action.source = td_strdup(action->source);
    made->action.arguments = td_value_copy(&action->arguments);
    td_id_next(&engine->store->ids, made->id);
    insert(made);
    HASH_ADD_STR(engine->hooks, id, made);
    engine->info_bytes += weight;
    *hook = made;
    return TD_OK;
}

td_hook *td_hook_find(const td_engine *engine, const char *id)
{
    td_hook *hook = NULL;
    HASH_FIND_STR(engine->hooks, id, hook);
    return hook;
}

void td_hook_remove(td_hook *hook)
{
    DL_DELETE(*hook->list, hook);
    HASH_DEL(hook->engine->hooks, hook);
    hook->engine->info_bytes -= hook->weight;
    hook->list = NULL;
    td_hook_unref(hook);
}

void td_hooks_remove_all(td_hook **list)
{
    td_hook *hook = NULL, *following = NULL;
    DL_FOREACH_SAFE(*list, hook, following)
        td_hook_remove(hook);
}

/* A closure may itself hold its node. */
static void end_context(void *self, const td_context *context)
{
    const td_engine *engine = self;
    /* Freeing one closure may take other hooks along, so none is freed during the search. */
    TD_AUTO_FREE td_hook **ended = NULL;
    size_t count = 0, capacity = 0;
    for (td_hook *hook = engine->hooks; hook; hook = hook->hh.next) {
        if (!hook->target.leaf && hook->target.edge.node->scope == context->serial) {
            TD_RESERVE(ended, capacity, count + 1);
            ended[count++] = td_hook_ref(hook);
        }
    }
    for (size_t i = 0; i < count; i++)
        td_hook_remove(ended[i]);
    for (size_t i = 0; i < count; i++)
        td_hook_unref(ended[i]); // NOLINT(clang-analyzer-unix.Malloc): the reference from above
}

td_engine *td_engine_new(td_rpc *rpc)
{
    td_engine *engine = TD_NEW(td_engine);
    *engine = (td_engine){rpc, rpc->store};
    rpc->store->context_ended = end_context;
    rpc->store->owner = engine;
    return engine;
}

td_hook *td_hook_ref(td_hook *hook)
{
    hook->references++;
    return hook;
}

void td_hook_unref(td_hook *hook)
{
    if (--hook->references)
        return;
    if (hook->action.closure)
        hook->action.closure_kind->free(hook->action.closure);
    td_tensor_unref(hook->retained);
    td_value_clear(&hook->action.arguments);
    free((char *)hook->action.name);
    free((char *)hook->action.source);
    free(hook);
}
