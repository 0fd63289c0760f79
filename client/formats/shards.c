#include "client/formats/shards.h"

#include <dirent.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

#include "client/formats/system.h"
#include "client/formats/tensor_names.h"
#include "common/memory.h"
#include "common/scanner.h"

/* An index has "weight_map": {TENSOR: SHARD, ...}. */
typedef struct listing {
    char *tensor, *shard;
    bool found;
} listing;

typedef struct weight_map {
    listing *items;
    size_t count, capacity;
} weight_map;

static void weight_map_clear(weight_map *map)
{
    for (size_t i = 0; i < map->count; i++) {
        free(map->items[i].tensor);
        free(map->items[i].shard);
    }
    free(map->items);
}

static td_status add_listing(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    weight_map *map = state;
    char *shard = NULL;
    TD_TRY(td_scan_string(scanner, &shard, err));
    TD_RESERVE(map->items, map->capacity, map->count + 1);
    map->items[map->count++] = (listing){td_strdup(key), shard};
    return TD_OK;
}

static td_status read_member(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    return strcmp(key, "weight_map") == 0 ? td_scan_object(scanner, add_listing, state, err)
                                          : td_scan_skip(scanner, err);
}

/* Anything else that is called "weight_map" is left for the reader to take as a tensor. */
static bool read_index(const td_reader *reader, weight_map *map)
{
    const char *text = td_reader_text(reader, TD_FILE_JSON);
    td_scanner scanner = {text, text};
    td_error ignored;
    return text && td_scan_object(&scanner, read_member, map, &ignored) == TD_OK && map->count > 0;
}

static void add_tensor(td_shards *shards, td_shard_tensor tensor)
{
    TD_RESERVE(shards->tensors, shards->capacity, shards->count + 1);
    shards->tensors[shards->count++] = tensor;
}

/* The view that has the tensor's own name is all of it. */
static void add_views(td_shards *shards, td_reader *reader, size_t index)
{
    const td_stored_views *views = &shards->views;
    const char *key = td_reader_name(reader, index);
    for (size_t i = td_stored_views_first(views, key);
         i < views->count && strcmp(views->items[i].key, key) == 0; i++)
        if (strcmp(views->items[i].name, key) != 0)
            add_tensor(shards, (td_shard_tensor){reader, index, &views->items[i]});
}

/* Takes the reader. A tensor that the index puts in another shard is left to that one. */
static void add_reader(td_shards *shards, td_reader *reader, const char *shard, weight_map *map)
{
    TD_RESERVE(shards->readers, shards->reader_capacity, shards->reader_count + 1);
    shards->readers[shards->reader_count++] = reader;
    for (size_t i = 0; i < td_reader_count(reader); i++) {
        listing key = {(char *)td_reader_name(reader, i)};
        listing *listed = map && key.tensor ? bsearch(&key, map->items, map->count, sizeof key,
                                                      td_tensor_names_compare)
                                            : NULL;
        if (listed && strcmp(listed->shard, shard) != 0)
            continue;
        if (listed)
            listed->found = true;
        add_views(shards, reader, i);
        add_tensor(shards, (td_shard_tensor){reader, i});
    }
}

/* Only the name is judged, since Hugging Face's cache makes each shard a link to elsewhere. */
static td_status open_shard(const char *index, const char *shard, const td_read_options *options,
                            td_reader **reader, td_error *err)
{
    TD_AUTO_FREE char *enclosed = td_format("/%s/", shard);
    if (strstr(enclosed, "//") || strstr(enclosed, "/../"))
        return td_fail(err, TD_INVALID, "%s: the shard '%s' is not a file inside the folder", index,
                       td_excerpt_of_name(shard).text);
    const char *slash = strrchr(index, '/');
    TD_AUTO_FREE char *path =
        slash ? td_format("%.*s/%s", (int)(slash - index), index, shard) : td_format("./%s", shard);
    struct stat facts;
    if (stat(path, &facts) == 0 && !S_ISREG(facts.st_mode))
        return td_fail(err, TD_INVALID, "%s: a shard must be a regular file", path);
    return td_reader_open(path, options, reader, err);
}

static td_status open_listed(const char *index, weight_map *map, const td_read_options *options,
                             td_shards *shards, td_error *err)
{
    if (strcmp(index, "-") == 0)
        return td_fail(err, TD_INVALID,
                       "standard input: it is an index of shards; give its path, or its folder");
    if (td_tensor_names_check_distinct(map->items, map->count, sizeof *map->items, err) != TD_OK)
        return td_error_prefix(err, "%s", index);
    qsort(map->items, map->count, sizeof *map->items, td_tensor_names_compare);
    TD_AUTO_FREE const char **names = TD_NEW_ARRAY(const char *, map->count);
    for (size_t i = 0; i < map->count; i++)
        names[i] = map->items[i].shard;
    qsort(names, map->count, sizeof *names, td_tensor_names_compare);
    for (size_t i = 0; i < map->count; i++) {
        if (i > 0 && strcmp(names[i - 1], names[i]) == 0)
            continue;
        td_reader *reader = NULL;
        TD_TRY(open_shard(index, names[i], options, &reader, err));
        add_reader(shards, reader, names[i], map);
    }
    for (const listing *item = map->items; item < map->items + map->count; item++)
        if (!item->found)
            return td_fail(err, TD_INVALID, "%s: the tensor '%s' is not in its shard '%s'", index,
                           td_excerpt_of_name(item->tensor).text,
                           td_excerpt_of_name(item->shard).text);
    return TD_OK;
}

/* The caller frees `*path`, which stays NULL if no file matches. */
static td_status find_only(const char *folder, DIR *files, const char *pattern, char **path,
                           td_error *err)
{
    rewinddir(files);
    for (const struct dirent *file; (file = readdir(files));) {
        if (fnmatch(pattern, file->d_name, FNM_PERIOD) != 0)
            continue;
        if (*path)
            return td_fail(err, TD_INVALID, "%s: several files match %s; give the one to load",
                           folder, pattern);
        *path = td_format("%s/%s", folder, file->d_name);
    }
    return TD_OK;
}

static td_status find_weights(const char *folder, char **path, td_error *err)
{
    /* The first two are in the order of transformers. A pickle is found only to say what it is. */
    static const char *const patterns[] = {"model.safetensors", "model.safetensors.index.json",
                                           "*.safetensors.index.json", "*.safetensors",
                                           "pytorch_model.bin*"};
    DIR *files = opendir(folder);
    if (!files) {
        td_system_fail(err, "open");
        return td_error_prefix(err, "%s", folder);
    }
    td_status status = TD_OK;
    for (size_t i = 0; i < TD_COUNT(patterns) && !*path; i++)
        status = find_only(folder, files, patterns[i], path, err);
    closedir(files);
    if (!*path)
        return td_fail(err, TD_INVALID, "%s: the folder has no safetensors file or index", folder);
    if (status == TD_OK && fnmatch("*-[0-9]*-of-[0-9]*.safetensors", strrchr(*path, '/'), 0) == 0)
        return td_fail(err, TD_INVALID, "%s: the folder has a shard, but no index", folder);
    return status;
}

td_status td_shards_open(const char *path, const td_read_options *options, td_shards *shards,
                         td_error *err)
{
    TD_AUTO_FREE char *inside = NULL;
    struct stat facts;
    if (strcmp(path, "-") != 0 && stat(path, &facts) == 0 && S_ISDIR(facts.st_mode)) {
        TD_TRY(find_weights(path, &inside, err));
        path = inside;
    }
    TD_CLEANUP(td_reader_cleanup) td_reader *reader = NULL;
    TD_TRY(td_reader_open(path, options, &reader, err));
    TD_CLEANUP(weight_map_clear) weight_map map = {0};
    if (read_index(reader, &map))
        return open_listed(path, &map, options, shards, err);
    const char *header = td_reader_text(reader, TD_FILE_SAFETENSORS);
    if (header && td_stored_views_find(header, &shards->views, err) != TD_OK)
        return td_error_prefix(err, "%s: in the checkpoint's state", path);
    add_reader(shards, TD_TAKE(reader), NULL, NULL);
    return TD_OK;
}

void td_shards_clear(td_shards *shards)
{
    for (size_t i = 0; i < shards->reader_count; i++)
        td_reader_free(shards->readers[i]);
    free(shards->readers);
    free(shards->tensors);
    td_stored_views_clear(&shards->views);
}
