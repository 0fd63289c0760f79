#include "daemon/dist/graph/hook.h"

#include <utlist.h>

#include "daemon/dist/context.h"

enum {
    MAX_HOOKS = 1024 /* on one node or leaf */
};

const char *td_hook_kind_name(td_hook_kind kind)
{
    static const char *const names[] = {"tensor", "retain_grad", "pre", "post"};
    return names[kind];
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

/* Keeps the list in the order of firing. As in PyTorch, the hooks of one tensor stay together. */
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

td_status td_hook_add(td_worker *worker, td_hook_target target, td_hook_kind kind,
                      const td_hook_action *action, td_hook **hook, td_error *err)
{
    *hook = kind == TD_HOOK_RETAIN_GRAD ? td_hook_retaining(target.edge) : NULL;
    if (*hook)
        return TD_OK;
    td_hook **list =
        target.leaf ? &target.leaf->hooks : &td_node_info_of(worker, target.edge.node)->hooks;
    size_t count = 0;
    for (const td_hook *other = *list; other; other = other->next)
        count++;
    if (count >= MAX_HOOKS)
        return td_fail(err, TD_LIMIT, "the %s has %d hooks", target.leaf ? "leaf" : "node",
                       MAX_HOOKS);
    size_t weight = sizeof(td_hook) + strlen(action->name) +
                    td_value_footprint(&action->arguments) +
                    (action->source ? strlen(action->source) : 0);
    TD_TRY(td_node_info_reserve(worker, weight, err));

    td_hook *made = TD_NEW(td_hook);
    *made = (td_hook){
        .references = 1,
        .worker = worker,
        .serial = ++worker->serial,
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
    td_id_next(&worker->ids, made->id);
    insert(made);
    HASH_ADD_STR(worker->hooks, id, made);
    worker->info_bytes += weight;
    *hook = made;
    return TD_OK;
}

td_hook *td_hook_find(const td_worker *worker, const char *id)
{
    td_hook *hook = NULL;
    HASH_FIND_STR(worker->hooks, id, hook);
    return hook;
}

void td_hook_remove(td_hook *hook)
{
    DL_DELETE(*hook->list, hook);
    HASH_DEL(hook->worker->hooks, hook);
    hook->worker->info_bytes -= hook->weight;
    hook->list = NULL;
    td_hook_unref(hook);
}

void td_hooks_remove_all(td_hook **list)
{
    td_hook *hook = NULL, *following = NULL;
    DL_FOREACH_SAFE(*list, hook, following)
        td_hook_remove(hook);
}

void td_hooks_end_context(const td_context *context)
{
    /* Freeing one closure may take other hooks along, so none is freed during the search. */
    TD_AUTO_FREE td_hook **ended = NULL;
    size_t count = 0, capacity = 0;
    for (td_hook *hook = context->worker->hooks; hook; hook = hook->hh.next) {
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
