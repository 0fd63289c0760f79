/* Makes one table of weights of the exports' tensors. */
#include "client/model/archive/table.h"

#include <string.h>

#include "client/formats/tensor_names.h"
#include "common/memory.h"

#define ORDER(a, b)                    \
    do {                               \
        if ((a) != (b))                \
            return (a) < (b) ? -1 : 1; \
    } while (0)

static int compare_forms(const td_array_info *a, const td_array_info *b)
{
    ORDER(a->dtype, b->dtype);
    ORDER(a->rank, b->rank);
    return memcmp(a->shape, b->shape, a->rank * sizeof *a->shape);
}

/* A frozen alias of a parameter must not pass gradients to it, so it is a weight of its own. */
static int compare_views(const td_export_tensor *a, const td_export_tensor *b)
{
    ORDER(a->offset, b->offset);
    ORDER(a->role, b->role);
    ORDER(a->trainable, b->trainable);
    int order = compare_forms(&a->info, &b->info);
    return order ? order : memcmp(a->strides, b->strides, a->info.rank * sizeof *a->strides);
}

static int compare_places(const void *left, const void *right)
{
    const td_export_tensor *a = *(const td_export_tensor *const *)left;
    const td_export_tensor *b = *(const td_export_tensor *const *)right;
    ORDER((uintptr_t)a->storage, (uintptr_t)b->storage);
    int order = compare_views(a, b);
    return order ? order : (a > b) - (a < b);
}

/* For each tensor, the first that is the same view of the same storage. The caller frees it. */
static size_t *find_ties(const td_export *export)
{
    TD_AUTO_FREE const td_export_tensor **sorted =
        TD_NEW_ARRAY(const td_export_tensor *, export->count);
    for (size_t i = 0; i < export->count; i++)
        sorted[i] = &export->tensors[i];
    qsort(sorted, export->count, sizeof(void *), compare_places);
    size_t *first = TD_NEW_ARRAY(size_t, export->count);
    for (size_t i = 0, start = 0; i < export->count; i++) {
        if (!sorted[i]->storage || sorted[i]->storage != sorted[start]->storage ||
            compare_views(sorted[i], sorted[start]) != 0)
            start = i;
        first[sorted[i] - export->tensors] = (size_t)(sorted[start] - export->tensors);
    }
    return first;
}

static uint32_t add_weight(td_archive *archive, td_model *model, td_weight_origin origin)
{
    const td_array_info *info = &origin.tensor->info;
    Td__Program *program = model->program;
    Td__Weight *weight = TD_MODEL_NEW(model, Td__Weight, td__weight);
    weight->trainable = origin.tensor->trainable;
    weight->dtype = td_pool_text(&model->pool, td_dtype_name(info->dtype));
    weight->n_shape = info->rank;
    weight->shape = td_pool_copy(&model->pool, info->shape, info->rank * sizeof *info->shape);
    TD_RESERVE(archive->origins, archive->capacity, program->n_weights + 1);
    archive->origins[program->n_weights] = origin;
    TD_MODEL_ADD(model, program, weights, weight);
    return (uint32_t)program->n_weights - 1;
}

/* The export names the constants that `forward` makes in their order, so a name says nothing. */
static bool is_same_constant(const td_export_tensor *a, const td_export_tensor *b)
{
    if (!a->storage && !b->storage)
        return compare_forms(&a->info, &b->info) == 0 && !strstr(a->info.name, "lifted_tensor_");
    return a->storage && b->storage && compare_views(a, b) == 0 &&
           a->storage->record.size == b->storage->record.size &&
           a->storage->record.fields.crc == b->storage->record.fields.crc;
}

/* The first export's tensor that a later one's stands for, or NULL if it is that export's own. */
static td_status find_shared(const td_export *first, const td_export_tensor *tensor,
                             const td_export_tensor **shared, td_error *err)
{
    const td_array_info *info = &tensor->info;
    const td_export_tensor *same = td_export_find(first, info->name);
    *shared = NULL;
    if (tensor->role == TD_CONSTANT && (!same || !is_same_constant(same, tensor)))
        return TD_OK;
    if (!same || same->role != tensor->role)
        return td_fail(err, TD_INVALID, "it is not an export of the same model: %s has no '%s'",
                       first->path, td_excerpt_of_name(info->name).text);
    if (compare_forms(info, &same->info) != 0)
        return td_fail(err, TD_INVALID,
                       "it is not an export of the same model: '%s' is %s%s, but %s%s in %s",
                       td_excerpt_of_name(info->name).text, td_dtype_name(info->dtype),
                       td_shape_text(info->rank, info->shape).text, td_dtype_name(same->info.dtype),
                       td_shape_text(same->info.rank, same->info.shape).text, first->path);
    *shared = same;
    return TD_OK;
}

/* A tensor has no submodules, so no other key starts with its own and a dot. */
static char *key_of(td_model *model, const td_export *first, size_t graph, const char *name)
{
    TD_AUTO_FREE char *key =
        td_format("%s%s", name, graph > 0 && td_export_find(first, name) ? ".train" : "");
    return td_pool_text(&model->pool, key);
}

static td_status add_export(td_archive *archive, td_model *model, size_t graph, td_error *err)
{
    const td_export *export = &archive->exports[graph], *first = &archive->exports[0];
    uint32_t *weight_of = archive->weight_of[graph] = TD_NEW_ARRAY(uint32_t, export->count);
    TD_AUTO_FREE size_t *tied_to = find_ties(export);
    for (size_t i = 0; i < export->count; i++) {
        const td_export_tensor *tensor = &export->tensors[i], *shared = NULL;
        if (graph > 0)
            TD_TRY(find_shared(first, tensor, &shared, err));
        if (shared) {
            weight_of[i] = archive->weight_of[0][shared - first->tensors];
            model->program->weights[weight_of[i]]->trainable = tensor->trainable;
            continue;
        }
        weight_of[i] = tied_to[i] < i
                           ? weight_of[tied_to[i]]
                           : add_weight(archive, model, (td_weight_origin){export, tensor});
        Td__Weight *weight = model->program->weights[weight_of[i]];
        TD_MODEL_ADD(model, weight, keys, key_of(model, first, graph, tensor->info.name));
    }
    for (size_t i = 0; i < first->count; i++) {
        const td_export_tensor *tensor = &first->tensors[i];
        if (td_role_is_saved(tensor->role) && !td_export_find(export, tensor->info.name))
            return td_fail(err, TD_INVALID,
                           "it is not an export of the same model as %s: it has no '%s'",
                           first->path, td_excerpt_of_name(tensor->info.name).text);
    }
    return TD_OK;
}

td_status td_archive_open(td_model *model, const char *const *paths, size_t count,
                          td_archive **archive, td_error *err)
{
    assert(count <= TD_MAX_GRAPHS);
    *archive = TD_NEW(td_archive);
    for (size_t i = 0; i < count; i++) {
        TD_TRY(td_export_open(paths[i], &(*archive)->exports[i], err));
        if (add_export(*archive, model, i, err) != TD_OK)
            return td_error_prefix(err, "%s", paths[i]);
    }
    return TD_OK;
}

void td_archive_free(td_archive *archive)
{
    if (!archive)
        return;
    for (size_t i = 0; i < TD_MAX_GRAPHS; i++) {
        td_export_clear(&archive->exports[i]);
        free(archive->weight_of[i]);
    }
    free(archive->origins);
    free(archive);
}

const char *td_archive_graph(const td_archive *archive, size_t graph)
{
    return archive->exports[graph].graph;
}

size_t td_archive_example_storages(const td_archive *archive, size_t graph)
{
    const td_pt2_members *members = &archive->exports[graph].members;
    const td_pt2_member *example = td_pt2_member_match(members, "data/sample_inputs/*.pt", NULL);
    size_t count = 0;
    if (!example || td_pt2_count_storages(members, example, &count, &(td_error){0}) != TD_OK)
        return SIZE_MAX;
    return count ? count : SIZE_MAX;
}

bool td_archive_find(const td_archive *archive, size_t graph, const char *name, uint32_t *weight)
{
    const td_export *export = &archive->exports[graph];
    const td_export_tensor *tensor = td_export_find(export, name);
    if (tensor)
        *weight = archive->weight_of[graph][tensor - export->tensors];
    return tensor != NULL;
}

/* ---- After the import */

/* Operands may be shared between instructions, so one that changes is replaced. */
static void renumber_operands(td_model *model, Td__Operand **operands, size_t count,
                              const uint32_t *numbers)
{
    for (size_t i = 0; i < count; i++) {
        uint32_t weight = td_operand_weight(model->program, operands[i]);
        if (weight == TD_NO_WEIGHT || numbers[weight] == weight)
            continue;
        operands[i] = td_pool_copy(&model->pool, operands[i], sizeof(Td__Operand));
        operands[i]->value = numbers[weight] + 1;
    }
}

static void renumber(td_model *model, td_model_graph *graph, const uint32_t *numbers)
{
    size_t count = model->program->n_weights;
    const Td__Stage *stage = graph->graph->stages[0];
    for (size_t i = 0; i < stage->n_instructions; i++) {
        const Td__Instruction *instruction = stage->instructions[i];
        renumber_operands(model, instruction->operands, instruction->n_operands, numbers);
    }
    for (size_t i = 0; i < stage->n_updates; i++) {
        Td__Update *update = stage->updates[i];
        update->weight = numbers[update->weight - 1] + 1;
        if (update->value <= count)
            update->value = numbers[update->value - 1] + 1;
    }
    for (size_t i = 0; i < count; i++) {
        td_model_value value = graph->values[i + 1];
        graph->values[i + 1] = (td_model_value){0};
        if (numbers[i] != TD_NO_WEIGHT)
            graph->values[numbers[i] + 1] = value;
    }
}

/* The keys stay in the export's order, so that the first is the one of named_parameters(). */
static void move_keys(td_archive *archive, td_model *model, uint32_t from, uint32_t to)
{
    Td__Weight *source = model->program->weights[from], *target = model->program->weights[to];
    for (size_t i = 0; i < source->n_keys; i++) {
        TD_MODEL_ADD(model, target, keys, source->keys[i]);
        size_t at = target->n_keys - 1;
        const td_export *export = archive->origins[to].export;
        for (; at > 0 && (uintptr_t)td_export_find(export, target->keys[at - 1]) >
                             (uintptr_t)td_export_find(export, source->keys[i]);
             at--)
            target->keys[at] = target->keys[at - 1];
        target->keys[at] = source->keys[i];
    }
}

void td_archive_merge(td_archive *archive, td_model *model, const uint32_t *into)
{
    Td__Program *program = model->program;
    TD_AUTO_FREE uint32_t *numbers = TD_NEW_ARRAY(uint32_t, program->n_weights);
    for (size_t i = 0; i < program->n_weights; i++)
        numbers[i] = TD_NO_WEIGHT;
    /* A weight takes the place of the first that is merged into it, so none moves to a later one.
     */
    uint32_t count = 0;
    for (uint32_t i = 0; i < program->n_weights; i++) {
        if (into[i] == TD_NO_WEIGHT)
            continue;
        if (numbers[into[i]] == TD_NO_WEIGHT)
            numbers[into[i]] = count++;
        if (into[i] != i)
            move_keys(archive, model, i, into[i]);
    }
    for (size_t i = 0; i < program->n_graphs; i++)
        renumber(model, &model->graphs[i], numbers);
    for (size_t i = 0; i < program->n_weights; i++) {
        if (numbers[i] == TD_NO_WEIGHT)
            continue;
        program->weights[numbers[i]] = program->weights[i];
        archive->origins[numbers[i]] = archive->origins[i];
    }
    program->n_weights = count;
}

typedef struct extent {
    const td_pt2_member *storage;
    uint64_t start, end; /* in bytes */
    uint32_t weight;
} extent;

static int compare_extents(const void *left, const void *right)
{
    const extent *a = left, *b = right;
    ORDER((uintptr_t)a->storage, (uintptr_t)b->storage);
    ORDER(a->start, b->start);
    ORDER(a->weight, b->weight);
    return 0;
}

td_status td_archive_overlaps(const td_archive *archive, const td_model *model,
                              td_overlap_visitor *visit, void *state, td_error *err)
{
    TD_AUTO_FREE extent *extents = TD_NEW_ARRAY(extent, model->program->n_weights);
    size_t count = 0;
    for (uint32_t i = 0; i < model->program->n_weights; i++) {
        const td_export_tensor *tensor = archive->origins[i].tensor;
        size_t width = td_dtype_size(tensor->info.dtype);
        if (tensor->storage)
            extents[count++] = (extent){tensor->storage, (uint64_t)tensor->offset * width,
                                        (uint64_t)tensor->end * width, i};
    }
    qsort(extents, count, sizeof *extents, compare_extents);
    for (size_t i = 1, furthest = 0; i < count; i++) {
        bool same = extents[i].storage == extents[furthest].storage;
        if (same && extents[i].start < extents[furthest].end)
            TD_TRY(visit(state, extents[furthest].weight, extents[i].weight, err));
        if (!same || extents[i].end > extents[furthest].end)
            furthest = i;
    }
    return TD_OK;
}
