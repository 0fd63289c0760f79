#include "daemon/backward/node_info.h"

#include <stdio.h>

#include "daemon/backward/hook.h"
#include "daemon/rpc/send_recv.h"
#include "daemon/store/context.h"

enum {
    MAX_METADATA = 16 << 10, /* bytes on one node */
    MAX_METADATA_DEPTH = 16,
    MAX_WEIGHT = 64 << 20, /* bytes of all the worker's metadata and hooks */
};

static void free_info(td_extension *extension)
{
    td_node_info *info = TD_CONTAINER(extension, td_node_info, extension);
    HASH_DEL(info->engine->node_infos, info);
    info->engine->info_bytes -= info->weight;
    td_hooks_remove_all(&info->hooks);
    td_value_clear(&info->metadata);
    free(info);
}

td_node_info *td_node_info_of(td_engine *engine, td_node *node)
{
    if (node->extension)
        return td_node_info_peek(node);
    td_node_info *info = TD_NEW(td_node_info);
    *info = (td_node_info){{free_info}, engine, node, .metadata.kind = TD_VALUE_MAP};
    if (td_node_message(node))
        snprintf(info->id, sizeof info->id, "%s", td_node_message(node));
    else
        td_id_next(&engine->store->ids, info->id);
    HASH_ADD_STR(engine->node_infos, id, info);
    node->extension = &info->extension;
    return info;
}

td_node *td_node_find(const td_engine *engine, const td_context *context, const char *id)
{
    if (!td_context_scope(context))
        return NULL;
    td_node_info *info = NULL;
    HASH_FIND_STR(engine->node_infos, id, info);
    if (info)
        return info->node->scope == context->serial ? info->node : NULL;
    td_node *send = NULL;
    td_error ignored;
    return td_send_find(context, id, &send, &ignored) == TD_OK ? send : NULL;
}

size_t td_value_footprint(const td_value *value)
{
    size_t weight = sizeof *value + (value->key ? strlen(value->key) : 0);
    if (value->kind == TD_VALUE_STRING || value->kind == TD_VALUE_REFERENCE)
        weight += strlen(value->string);
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        weight += td_value_footprint(&value->items[i]);
    return weight;
}

td_status td_node_info_reserve(const td_engine *engine, size_t weight, td_error *err)
{
    if (engine->info_bytes + weight > MAX_WEIGHT)
        return td_fail(err, TD_LIMIT, "the worker's hooks and metadata would take over %d MiB",
                       MAX_WEIGHT >> 20);
    return TD_OK;
}

static td_status check_plain(const td_value *value, int depth, td_error *err)
{
    if (value->kind == TD_VALUE_TENSOR || value->kind == TD_VALUE_LITERAL ||
        value->kind == TD_VALUE_REFERENCE)
        return td_fail(err, TD_INVALID, "metadata cannot hold a tensor or a reference");
    if (depth > MAX_METADATA_DEPTH)
        return td_fail(err, TD_LIMIT, "the metadata is nested over %d deep", MAX_METADATA_DEPTH);
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        TD_TRY(check_plain(&value->items[i], depth + 1, err));
    return TD_OK;
}

/* The map borrows its items, and has room for one more. */
static void change(td_value *map, const td_value *item)
{
    size_t place = 0;
    while (place < map->count && strcmp(map->items[place].key, item->key) != 0)
        place++;
    if (item->kind != TD_VALUE_NONE) {
        map->count += place == map->count;
        map->items[place] = *item;
    } else if (place < map->count) {
        map->count--;
        memmove(&map->items[place], &map->items[place + 1], (map->count - place) * sizeof *item);
    }
}

static td_status check_size(size_t weight, td_error *err)
{
    if (weight > MAX_METADATA)
        return td_fail(err, TD_LIMIT, "%zu bytes of metadata are over a node's limit of %d", weight,
                       MAX_METADATA);
    return TD_OK;
}

td_status td_node_info_annotate(td_node_info *info, const td_value *changes, td_error *err)
{
    TD_TRY(check_plain(changes, 0, err));
    TD_TRY(check_size(td_value_footprint(changes), err));
    TD_AUTO_FREE td_value *items = TD_NEW_ARRAY(td_value, info->metadata.count + changes->count);
    td_value map = {TD_VALUE_MAP, .items = items};
    for (; map.count < info->metadata.count; map.count++)
        items[map.count] = info->metadata.items[map.count];
    for (size_t i = 0; i < changes->count; i++) {
        if (!changes->items[i].key)
            return td_fail(err, TD_INVALID, "an item of the metadata has no key");
        change(&map, &changes->items[i]);
    }
    size_t weight = map.count ? td_value_footprint(&map) : 0;
    TD_TRY(check_size(weight, err));
    TD_TRY(td_node_info_reserve(info->engine, weight - TD_MIN(weight, info->weight), err));
    td_value copy = td_value_copy(&map);
    td_value_clear(&info->metadata);
    info->metadata = copy;
    info->engine->info_bytes += weight - info->weight;
    info->weight = weight;
    return TD_OK;
}
