#include "client/model/weights/supply.h"

#include <string.h>

#include "client/model/weights/names.h"
#include "client/model/weights/uses.h"
#include "common/excerpt.h"
#include "common/memory.h"

enum {
    MOST_SEARCHES = 256,  /* for a tie, each of which looks at all weights */
    LISTING_BYTES = 1500, /* of keys in a message, which may have two lists */
};

typedef struct supply {
    td_model *model;
    td_archive *archive;
    uint32_t count;
    bool has_files;
    td_weight_use *uses;
    td_shard_tensor *found;
    uint32_t *into; /* as for td_archive_merge() */
} supply;

static void supply_clear(supply *s)
{
    free(s->uses);
    free(s->found);
    free(s->into);
}

static const td_export_tensor *tensor_of(const supply *s, uint32_t weight)
{
    return s->archive->origins[weight].tensor;
}

static bool is_meta(const td_export_tensor *tensor)
{
    return !tensor->storage && tensor->info.bytes > 0;
}

static bool same_shape(const td_array_info *a, const td_array_info *b)
{
    return a->rank == b->rank && memcmp(a->shape, b->shape, a->rank * sizeof *a->shape) == 0;
}

/* ---- Ties. On the meta device, an archive lists each key as a tensor of its own, and its graph
 * uses only one of those that are tied. */

static const char *last_part(const char *key)
{
    const char *dot = strrchr(key, '.');
    return dot ? dot + 1 : key;
}

static bool could_tie(const supply *s, uint32_t unused, uint32_t used)
{
    const td_export_tensor *a = tensor_of(s, unused), *b = tensor_of(s, used);
    return !s->uses[unused].used && s->into[unused] == unused && s->uses[used].used && is_meta(a) &&
           is_meta(b) && a->role == b->role && a->trainable == b->trainable &&
           a->info.dtype == b->info.dtype && same_shape(&a->info, &b->info) &&
           strcmp(last_part(a->info.name), last_part(b->info.name)) == 0;
}

static void tie(supply *s, uint32_t unused, uint32_t used)
{
    s->into[unused] = used;
    if (!s->found[used].reader)
        s->found[used] = s->found[unused];
}

/* A module that reads another's "weight", and never its own, has the two tied. */
static void tie_by_module(supply *s, size_t graph, const Td__Instruction *instruction)
{
    const Td__Program *program = s->model->program;
    const char *module = program->modules[instruction->module];
    for (size_t i = 0; i < instruction->n_operands; i++) {
        uint32_t used = td_operand_weight(program, instruction->operands[i]), own = 0;
        if (used == TD_NO_WEIGHT || !is_meta(tensor_of(s, used)))
            continue;
        TD_AUTO_FREE char *key = td_format("%s%s%s", module, *module ? "." : "",
                                           last_part(tensor_of(s, used)->info.name));
        if (td_archive_find(s->archive, graph, key, &own) && could_tie(s, own, used))
            tie(s, own, used);
    }
}

/* Hugging Face's models keep two more kinds of ties under a key that no module reads: a table of
 * embeddings ("shared.weight"), and the bias of a head's last layer ("lm_head.bias"). */
static bool seem_tied(const supply *s, uint32_t unused, uint32_t used)
{
    if (!could_tie(s, unused, used) || !s->found[unused].reader == !s->found[used].reader)
        return false;
    const char *key = tensor_of(s, unused)->info.name;
    size_t parent = (size_t)(last_part(key) - key);
    return s->uses[used].embedded ||
           (parent > 0 && strncmp(key, tensor_of(s, used)->info.name, parent) == 0);
}

/* The one weight that seems tied to this one, or TD_NO_WEIGHT. */
static uint32_t only_partner(const supply *s, uint32_t weight)
{
    uint32_t partner = TD_NO_WEIGHT;
    for (uint32_t i = 0; i < s->count; i++) {
        if (!seem_tied(s, i, weight) && !seem_tied(s, weight, i))
            continue;
        if (partner != TD_NO_WEIGHT)
            return TD_NO_WEIGHT;
        partner = i;
    }
    return partner;
}

static void tie_missing(supply *s, uint32_t weight)
{
    uint32_t partner = only_partner(s, weight);
    bool is_used = s->uses[weight].used;
    if (partner == TD_NO_WEIGHT || (is_used && only_partner(s, partner) != weight))
        return;
    tie(s, is_used ? partner : weight, is_used ? weight : partner);
    td_model_warn(s->model, "the files have no '%s', so it is taken to be tied to '%s'",
                  tensor_of(s, weight)->info.name, tensor_of(s, partner)->info.name);
}

static void restore_ties(supply *s)
{
    const Td__Program *program = s->model->program;
    for (size_t graph = 0; graph < program->n_graphs; graph++) {
        const Td__Stage *stage = program->graphs[graph]->stages[0];
        for (size_t i = 0; i < stage->n_instructions; i++)
            tie_by_module(s, graph, stage->instructions[i]);
    }
    for (uint32_t i = 0, searches = 0; s->has_files && i < s->count; i++)
        if (s->into[i] == i && !s->found[i].reader && is_meta(tensor_of(s, i)) &&
            searches++ < MOST_SEARCHES)
            tie_missing(s, i);
}

/* ---- Checks */

static td_status check_found(const supply *s, uint32_t weight, td_error *err)
{
    const td_array_info *wanted = &tensor_of(s, weight)->info;
    td_array_info info;
    TD_TRY(td_reader_describe(s->found[weight].reader, s->found[weight].index, &info, err));
    bool has_floats = td_dtype_is_floating(info.dtype) || td_dtype_has_blocks(info.dtype);
    if (same_shape(&info, wanted) && has_floats == td_dtype_is_floating(wanted->dtype))
        return TD_OK;
    return td_fail(err, TD_INVALID, "'%s' is %s%s in the model, but '%s' is %s%s in the files",
                   td_excerpt_of_name(wanted->name).text, td_dtype_name(wanted->dtype),
                   td_shape_text(wanted->rank, wanted->shape).text,
                   td_excerpt_of_name(info.name).text, td_dtype_name(info.dtype),
                   td_shape_text(info.rank, info.shape).text);
}

typedef struct key_list {
    char text[LISTING_BYTES + 128];
    size_t length, count, shown;
} key_list;

static void list_key(key_list *list, const char *key)
{
    list->count++;
    if (list->length < LISTING_BYTES)
        list->length +=
            (size_t)snprintf(list->text + list->length, sizeof list->text - list->length, "%s%s",
                             list->shown++ ? ", " : "", td_excerpt_of_name(key).text);
}

static const char *listed(key_list *list)
{
    if (list->count > list->shown)
        snprintf(list->text + list->length, sizeof list->text - list->length, " and %zu more",
                 list->count - list->shown);
    return list->text;
}

static td_status check_complete(const supply *s, td_error *err)
{
    key_list saved = {0}, computed = {0}, kept = {0};
    for (uint32_t i = 0; i < s->count; i++) {
        const td_export_tensor *tensor = tensor_of(s, i);
        if (s->into[i] != i || s->found[i].reader || tensor->info.bytes == 0)
            continue;
        if (is_meta(tensor) || (s->has_files && tensor->role == TD_PARAMETER))
            list_key(td_role_is_saved(tensor->role) ? &saved : &computed, tensor->info.name);
        else if (s->has_files && tensor->role == TD_BUFFER)
            list_key(&kept, tensor->info.name);
    }
    if (kept.count)
        td_model_warn(s->model,
                      "these buffers are not in the files, and keep the export's values: %s",
                      listed(&kept));
    if (saved.count == 0 && computed.count == 0)
        return TD_OK;
    td_error_set(err, TD_NOT_FOUND, "%s",
                 s->has_files ? "some weights are not in the files of --weights"
                              : "the export has no data for some weights, as on the meta device; "
                                "give them with --weights");
    if (saved.count)
        td_error_set(err, TD_NOT_FOUND, "%s\n  missing: %s", err->message, listed(&saved));
    if (computed.count)
        td_error_set(err, TD_NOT_FOUND,
                     "%s\n  missing, and computed by the model instead of saved in state_dict(): %s"
                     "\n  compute those on the CPU, save them as safetensors under these keys, and "
                     "give that file as one more --weights",
                     err->message, listed(&computed));
    if (strstr(computed.text, "lifted_tensor_"))
        td_error_set(err, TD_NOT_FOUND,
                     "%s\n  a lifted_tensor is one that forward() makes; an export on the CPU "
                     "has it in its .constants",
                     err->message);
    for (size_t i = 0; i < s->model->n_warnings; i++)
        td_error_set(err, TD_NOT_FOUND, "%s\n  note: %s", err->message, s->model->warnings[i]);
    return TD_NOT_FOUND;
}

td_status td_weights_supply(td_model *model, td_archive *archive, const char *const *paths,
                            size_t count, bool only_warn, td_weight_files *files, td_error *err)
{
    uint32_t weights = (uint32_t)model->program->n_weights;
    TD_CLEANUP(supply_clear) supply s = {model, archive, weights, count > 0, td_weight_uses(model)};
    s.found = TD_NEW_ARRAY(td_shard_tensor, weights);
    s.into = TD_NEW_ARRAY(uint32_t, weights);
    *files = (td_weight_files){TD_NEW_ARRAY(td_shards, count), count};
    for (size_t i = 0; i < count; i++) {
        TD_TRY(td_shards_open(paths[i], NULL, &files->items[i], err));
        TD_TRY(td_weights_match(model, paths[i], &files->items[i], s.found, err));
    }
    for (uint32_t i = 0; i < weights; i++) {
        const td_export_tensor *tensor = tensor_of(&s, i);
        bool needless = !s.uses[i].used && !td_role_is_saved(tensor->role) && is_meta(tensor);
        s.into[i] = needless && !s.found[i].reader ? TD_NO_WEIGHT : i;
        if (s.found[i].reader)
            TD_TRY(check_found(&s, i, err));
    }
    restore_ties(&s);
    if (check_complete(&s, err) != TD_OK) {
        if (!only_warn)
            return err->status;
        td_model_warn(model, "%s", err->message);
    }
    for (uint32_t i = 0; i < weights; i++)
        archive->origins[i].supplied = s.found[i];
    td_archive_merge(archive, model, s.into);
    return TD_OK;
}

void td_weight_files_clear(td_weight_files *files)
{
    for (size_t i = 0; i < files->count; i++)
        td_shards_clear(&files->items[i]);
    free(files->items);
}
