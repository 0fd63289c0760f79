#include "daemon/dist/graph/notes.h"

#include <stdio.h>

#include "daemon/dist/backward/crossing.h"
#include "daemon/dist/context.h"
#include "daemon/dist/graph/hook.h"

enum {
    MAX_METADATA = 16 << 10, /* bytes on one node */
    MAX_METADATA_DEPTH = 16,
    MAX_WEIGHT = 64 << 20, /* bytes of all the worker's metadata and hooks */
};

static void free_notes(td_node_annex *annex)
{
    td_notes *notes = TD_CONTAINER(annex, td_notes, annex);
    HASH_DEL(notes->worker->notes, notes);
    notes->worker->notes_weight -= notes->weight;
    td_hooks_remove_all(&notes->hooks);
    td_value_clear(&notes->metadata);
    free(notes);
}

td_notes *td_notes_of(td_worker *worker, td_node *node)
{
    if (node->annex)
        return td_notes_peek(node);
    td_notes *notes = TD_NEW(td_notes);
    *notes = (td_notes){{free_notes}, worker, node, .metadata.kind = TD_VALUE_MAP};
    if (td_node_message(node))
        snprintf(notes->id, sizeof notes->id, "%s", td_node_message(node));
    else
        td_id_next(&worker->ids, notes->id);
    HASH_ADD_STR(worker->notes, id, notes);
    node->annex = &notes->annex;
    return notes;
}

td_node *td_node_find(const td_context *context, const char *id)
{
    if (!td_context_scope(context))
        return NULL;
    td_notes *notes = NULL;
    HASH_FIND_STR(context->worker->notes, id, notes);
    if (notes)
        return notes->node->scope == context->serial ? notes->node : NULL;
    td_node *send = NULL;
    td_error ignored;
    return td_send_find(context, id, &send, &ignored) == TD_OK ? send : NULL;
}

size_t td_value_weight(const td_value *value)
{
    size_t weight = sizeof *value + (value->key ? strlen(value->key) : 0);
    if (value->kind == TD_VALUE_STRING || value->kind == TD_VALUE_REFERENCE)
        weight += strlen(value->string);
    for (size_t i = 0; td_value_has_items(value) && i < value->count; i++)
        weight += td_value_weight(&value->items[i]);
    return weight;
}

td_status td_notes_reserve(const td_worker *worker, size_t weight, td_error *err)
{
    if (worker->notes_weight + weight > MAX_WEIGHT)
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

td_status td_notes_annotate(td_notes *notes, const td_value *changes, td_error *err)
{
    TD_TRY(check_plain(changes, 0, err));
    TD_TRY(check_size(td_value_weight(changes), err));
    TD_AUTO_FREE td_value *items = TD_NEW_ARRAY(td_value, notes->metadata.count + changes->count);
    td_value map = {TD_VALUE_MAP, .items = items};
    for (; map.count < notes->metadata.count; map.count++)
        items[map.count] = notes->metadata.items[map.count];
    for (size_t i = 0; i < changes->count; i++) {
        if (!changes->items[i].key)
            return td_fail(err, TD_INVALID, "an item of the metadata has no key");
        change(&map, &changes->items[i]);
    }
    size_t weight = map.count ? td_value_weight(&map) : 0;
    TD_TRY(check_size(weight, err));
    TD_TRY(td_notes_reserve(notes->worker, weight - TD_MIN(weight, notes->weight), err));
    td_value copy = td_value_copy(&map);
    td_value_clear(&notes->metadata);
    notes->metadata = copy;
    notes->worker->notes_weight += weight - notes->weight;
    notes->weight = weight;
    return TD_OK;
}
