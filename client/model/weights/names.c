#include "client/model/weights/names.h"

#include <string.h>

#include "client/formats/tensor_names.h"
#include "common/memory.h"

enum {
    MOST_PREFIXES = 64, /* of each side, that are tried */
};

typedef struct named {
    const char *name;
    size_t index; /* of the weight, or of the files' tensor */
} named;

typedef struct name_list {
    named *items; /* sorted */
    size_t count, capacity;
} name_list;

/* Empty, or it ends with a dot. */
typedef struct prefix {
    const char *text;
    int length;
} prefix;

typedef struct renaming {
    prefix ours, theirs; /* a key that starts with the first has the second in its place */
    size_t matches;
} renaming;

static void name_list_clear(name_list *list)
{
    free(list->items);
}

static void add_name(name_list *list, const char *name, size_t index)
{
    TD_RESERVE(list->items, list->capacity, list->count + 1);
    list->items[list->count++] = (named){name, index};
}

static const named *find_name(const name_list *list, const char *name)
{
    return bsearch(&name, list->items, list->count, sizeof(named), td_tensor_names_compare);
}

static bool has_prefix(const char *name, prefix start)
{
    return strncmp(name, start.text, (size_t)start.length) == 0;
}

static const named *find_renamed(const name_list *names, const char *key, const renaming *r)
{
    if (!has_prefix(key, r->ours))
        return find_name(names, key);
    TD_AUTO_FREE char *name =
        td_format("%.*s%s", r->theirs.length, r->theirs.text, key + r->ours.length);
    return find_name(names, name);
}

/* A renaming is out if the files have a key that it changes as it is, or if it takes for one key a
 * name that is another's. Only a wrapper's prefix, which all keys have, is exchanged for another.
 */
static size_t count_matches(const name_list *keys, const name_list *names, const renaming *r)
{
    size_t matches = 0;
    for (const named *key = keys->items; key < keys->items + keys->count; key++) {
        const named *match = find_renamed(names, key->name, r);
        bool renamed = has_prefix(key->name, r->ours) && (r->ours.length || r->theirs.length);
        if (renamed && (find_name(names, key->name) || (match && find_name(keys, match->name))))
            return 0;
        if (!renamed && r->theirs.length && !strstr(key->name, "lifted_tensor_"))
            return 0;
        matches += match && (renamed || !r->ours.length);
    }
    return matches;
}

/* A prefix that most names have is one of the middle name's. */
static size_t list_prefixes(const name_list *list, prefix *prefixes)
{
    const char *middle = list->items[list->count / 2].name;
    size_t count = 0;
    prefixes[count++] = (prefix){middle, 0};
    for (const char *dot = middle; count < MOST_PREFIXES && (dot = strchr(dot, '.'));)
        prefixes[count++] = (prefix){middle, (int)(++dot - middle)};
    return count;
}

/* A file may hold several models, such as a text and a vision encoder. */
static size_t add_first_parts(const name_list *list, prefix *prefixes, size_t count)
{
    const char *middle = list->items[list->count / 2].name;
    for (size_t i = 0; i < list->count && count < MOST_PREFIXES; i++) {
        const char *name = list->items[i].name, *dot = strchr(name, '.');
        prefix first = {name, dot ? (int)(dot + 1 - name) : 0};
        if (!has_prefix(middle, first) && (i == 0 || !has_prefix(list->items[i - 1].name, first)))
            prefixes[count++] = first;
    }
    return count;
}

static prefix last_part(prefix whole)
{
    const char *dot = memrchr(whole.text, '.', (size_t)whole.length - 1);
    const char *start = dot ? dot + 1 : whole.text;
    return (prefix){start, (int)(whole.text + whole.length - start)};
}

/* "a.b." for "b." says no more than "a." for nothing. */
static bool end_alike(prefix a, prefix b)
{
    return a.length && b.length && last_part(a).length == last_part(b).length &&
           has_prefix(last_part(a).text, last_part(b));
}

static td_status choose_renaming(const name_list *keys, const name_list *names, renaming *best,
                                 td_error *err)
{
    prefix ours[MOST_PREFIXES], theirs[MOST_PREFIXES];
    size_t our_count = list_prefixes(keys, ours);
    size_t their_count = add_first_parts(names, theirs, list_prefixes(names, theirs));
    renaming second = *best = (renaming){ours[0], theirs[0]};
    for (size_t i = 0; i < our_count * their_count; i++) {
        renaming r = {ours[i / their_count], theirs[i % their_count]};
        r.matches = end_alike(r.ours, r.theirs) ? 0 : count_matches(keys, names, &r);
        if (r.matches > best->matches) {
            second = *best;
            *best = r;
        } else if (r.matches > second.matches) {
            second = r;
        }
        if (i == 0 && 2 * r.matches > keys->count)
            break;
    }
    if (2 * second.matches <= best->matches || (!best->ours.length && !best->theirs.length))
        return TD_OK;
    return td_fail(err, TD_INVALID,
                   "its names are not the model's keys, and it is unclear whether '%.*s*' is "
                   "'%.*s*' there or '%.*s*' is '%.*s*'; save the weights under the model's keys",
                   best->ours.length, best->ours.text, best->theirs.length, best->theirs.text,
                   second.ours.length, second.ours.text, second.theirs.length, second.theirs.text);
}

td_status td_weights_match(td_model *model, const char *path, const td_shards *files,
                           td_shard_tensor *found, td_error *err)
{
    const Td__Program *program = model->program;
    TD_CLEANUP(name_list_clear) name_list keys = {0};
    TD_CLEANUP(name_list_clear) name_list names = {0};
    for (size_t i = 0; i < program->n_weights; i++)
        for (size_t k = 0; k < program->weights[i]->n_keys; k++)
            add_name(&keys, program->weights[i]->keys[k], i);
    for (size_t i = 0; i < files->count; i++) {
        const char *name = td_reader_name(files->tensors[i].reader, files->tensors[i].index);
        if (!name)
            return td_fail(err, TD_INVALID, "%s: holds one tensor with no name", path);
        if (!files->tensors[i].view)
            add_name(&names, name, i);
    }
    if (keys.count == 0 || names.count == 0)
        return TD_OK;
    qsort(keys.items, keys.count, sizeof(named), td_tensor_names_compare);
    qsort(names.items, names.count, sizeof(named), td_tensor_names_compare);
    renaming r;
    if (td_tensor_names_check_distinct(names.items, names.count, sizeof(named), err) != TD_OK ||
        choose_renaming(&keys, &names, &r, err) != TD_OK)
        return td_error_prefix(err, "%s", path);
    if (r.ours.length || r.theirs.length)
        td_model_warn(model, "%s: the model's '%.*s*' is read from '%.*s*'", path, r.ours.length,
                      r.ours.text, r.theirs.length, r.theirs.text);
    if (r.matches == 0)
        td_model_warn(model, "%s: none of its names, such as '%s', is a key of the model", path,
                      td_excerpt_of_name(names.items[0].name).text);
    for (const named *key = keys.items; key < keys.items + keys.count; key++) {
        const named *match = find_renamed(&names, key->name, &r);
        if (match)
            found[key->index] = files->tensors[match->index];
    }
    return TD_OK;
}
