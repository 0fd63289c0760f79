#include "client/model/archive/export.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

#include "client/formats/tensor_names.h"
#include "common/memory.h"

enum {
    SCHEMA_MAJOR = 8,
    STRIDED_LAYOUT = 7,
    GRAPH_DEPTH = 448, /* a subgraph takes seven levels of JSON */
};

struct td_export_name {
    const char *name;
    td_export_tensor *tensor;
};

/* By the numbers of the schema's ScalarType. */
static const char *const dtype_names[] = {
    [1] = "uint8",     "int8",
    "int16",           "int32",
    "int64",           "float16",
    "float32",         "float64",
    "complex32",       "complex64",
    "complex128",      "bool",
    "bfloat16",        [28] = "uint16",
    "float8_e4m3fn",   "float8_e5m2",
    "float8_e4m3fnuz", "float8_e5m2fnuz",
};

/* ---- Fields of JSON objects. Each takes a scanner at the object, and leaves it there. */

static td_status field(td_scanner object, const char *key, td_scanner *value, td_error *err)
{
    *value = object;
    return td_scan_find(value, key) ? TD_OK : td_fail(err, TD_INVALID, "it has no '%s'", key);
}

static bool is_true(td_scanner object, const char *key)
{
    return td_scan_find(&object, key) && td_scan_peek(&object) == 't';
}

static td_status number_field(td_scanner object, const char *key, int64_t *number, td_error *err)
{
    td_scanner value;
    TD_TRY(field(object, key, &value, err));
    td_scan_peek(&value);
    char *end = NULL;
    errno = 0;
    *number = strtoll(value.at, &end, 10);
    if (errno || *number < 0 || end == value.at || end != value.at + td_scan_word_length(value.at))
        return td_scan_expected(&value, "a whole number from 0 to 2^63 - 1", err);
    return TD_OK;
}

static td_status text_field(td_scanner object, const char *key, char **text, td_error *err)
{
    td_scanner value;
    TD_TRY(field(object, key, &value, err));
    return td_scan_string(&value, text, err);
}

typedef struct size_list {
    int64_t *items;
    size_t count;
} size_list;

static td_status add_size(td_scanner *item, const char *unused, void *state, td_error *err)
{
    size_list *list = state;
    if (list->count == TD_MAX_RANK)
        return td_fail(err, TD_LIMIT, "it has more than %d dimensions", TD_MAX_RANK);
    TD_TRY(number_field(*item, "as_int", &list->items[list->count++], err));
    return td_scan_skip(item, err);
}

static td_status sizes_field(td_scanner object, const char *key, size_list *list, td_error *err)
{
    td_scanner value;
    TD_TRY(field(object, key, &value, err));
    return td_scan_list(&value, add_size, list, err);
}

/* ---- The tables of weights and constants */

/* A complex dtype gives that of its parts. */
static td_status read_dtype(td_scanner meta, td_dtype *dtype, bool *is_complex, td_error *err)
{
    int64_t number = 0;
    TD_TRY(number_field(meta, "dtype", &number, err));
    const char *name = (uint64_t)number < TD_COUNT(dtype_names) ? dtype_names[number] : NULL;
    if (!name)
        return td_fail(err, TD_UNSUPPORTED, "dtype number %" PRId64 " is unknown", number);
    *is_complex = strcmp(name, "complex64") == 0 || strcmp(name, "complex128") == 0;
    *dtype = td_dtype_find(*is_complex ? dtype_names[number - 3] : name);
    if (*dtype == TD_NO_DTYPE)
        return td_fail(err, TD_UNSUPPORTED, "there is no dtype %s here", name);
    return TD_OK;
}

/* Gives a complex tensor a last dimension for its two parts. */
static td_status add_parts(td_export_tensor *tensor, td_error *err)
{
    td_array_info *info = &tensor->info;
    bool overflows = __builtin_mul_overflow(tensor->offset, 2, &tensor->offset);
    for (size_t i = 0; i < info->rank; i++)
        overflows |= __builtin_mul_overflow(tensor->strides[i], 2, &tensor->strides[i]);
    if (overflows || info->rank == TD_MAX_RANK)
        return td_fail(err, TD_LIMIT, "it is complex, and too large or of too many dimensions");
    tensor->strides[info->rank] = 1;
    info->shape[info->rank++] = 2;
    return TD_OK;
}

static td_status read_layout(td_scanner meta, td_export_tensor *tensor, td_error *err)
{
    td_array_info *info = &tensor->info;
    size_list sizes = {info->shape}, strides = {tensor->strides};
    int64_t layout = 0;
    bool is_complex = false;
    td_scanner offset;
    TD_TRY(number_field(meta, "layout", &layout, err));
    if (layout != STRIDED_LAYOUT)
        return td_fail(err, TD_UNSUPPORTED, "it is sparse or has another special layout");
    TD_TRY(read_dtype(meta, &info->dtype, &is_complex, err));
    TD_TRY(sizes_field(meta, "sizes", &sizes, err));
    TD_TRY(sizes_field(meta, "strides", &strides, err));
    TD_TRY(field(meta, "storage_offset", &offset, err));
    TD_TRY(number_field(offset, "as_int", &tensor->offset, err));
    if (sizes.count != strides.count)
        return td_fail(err, TD_INVALID, "it has %zu sizes, but %zu strides", sizes.count,
                       strides.count);
    info->rank = sizes.count;
    if (is_complex)
        TD_TRY(add_parts(tensor, err));
    return td_shape_bytes(info->dtype, info->rank, info->shape, &info->bytes, err);
}

static td_status check_within(td_export_tensor *tensor, td_error *err)
{
    const td_array_info *info = &tensor->info;
    int64_t span = 0;
    bool overflows = __builtin_add_overflow(tensor->offset, 1, &tensor->end);
    for (size_t i = 0; i < info->rank; i++) {
        if (info->shape[i] == 1)
            tensor->strides[i] = 0;
        overflows |= __builtin_mul_overflow(info->shape[i] - 1, tensor->strides[i], &span) ||
                     __builtin_add_overflow(tensor->end, span, &tensor->end);
    }
    uint64_t size = tensor->storage->record.size;
    if (overflows || size > INT64_MAX || (uint64_t)tensor->end > size / td_dtype_size(info->dtype))
        return td_fail(err, TD_INVALID,
                       "as %s%s it does not lie within the %" PRIu64 " bytes of %s",
                       td_dtype_name(info->dtype), td_shape_text(info->rank, info->shape).text,
                       size, td_excerpt_of_name(tensor->storage->name).text);
    return TD_OK;
}

typedef struct table_reading {
    td_export *export;
    const char *folder;
    td_tensor_role role; /* of those that are no parameters */
} table_reading;

static td_status describe(const table_reading *table, td_scanner entry, td_export_tensor *tensor,
                          td_error *err)
{
    if (is_true(entry, "use_pickle"))
        return td_fail(err, TD_UNSUPPORTED,
                       "it is saved as a pickle, as tensor subclasses and script objects are; "
                       "make it a plain tensor before the export");
    td_scanner meta;
    TD_TRY(field(entry, "tensor_meta", &meta, err));
    TD_TRY(read_layout(meta, tensor, err));
    bool is_parameter = table->role == TD_BUFFER && is_true(entry, "is_param");
    tensor->role = is_parameter ? TD_PARAMETER : table->role;
    tensor->trainable =
        is_parameter && is_true(meta, "requires_grad") && td_dtype_is_floating(tensor->info.dtype);
    if (tensor->info.bytes == 0)
        return TD_OK;
    TD_AUTO_FREE char *file = NULL;
    TD_TRY(text_field(entry, "path_name", &file, err));
    TD_AUTO_FREE char *path = td_format("data/%s/%s", table->folder, file);
    const td_pt2_member *storage = td_pt2_member_find(&table->export->members, path);
    if (!storage)
        return td_fail(err, TD_INVALID, "the archive lacks %s", td_excerpt_of_name(path).text);
    /* Meta tensors and fake tensors are saved as no bytes. */
    if (storage->record.size == 0)
        return TD_OK;
    tensor->storage = storage;
    return check_within(tensor, err);
}

static td_status add_tensor(td_scanner *entry, const char *name, void *state, td_error *err)
{
    const table_reading *table = state;
    td_export *export = table->export;
    td_scanner start = *entry;
    TD_TRY(td_scan_skip(entry, err));
    if (export->count == TD_MAX_FILE_TENSORS)
        return td_fail(err, TD_LIMIT, "it has more than %d tensors", TD_MAX_FILE_TENSORS);
    td_export_tensor tensor = {.info.name = td_pool_text(&export->members.pool, name)};
    if (describe(table, start, &tensor, err) != TD_OK)
        return td_error_prefix(err, "tensor '%s'", td_excerpt_of_name(name).text);
    TD_RESERVE(export->tensors, export->capacity, export->count + 1);
    export->tensors[export->count++] = tensor;
    return TD_OK;
}

static td_status read_table(table_reading *table, const char *model, td_error *err)
{
    const td_pt2_members *members = &table->export->members;
    const char *folder = table->folder;
    TD_AUTO_FREE char *path = td_format("data/%s/%s_%s_config.json", folder, model, folder);
    TD_AUTO_FREE char *pickle = td_format("data/%s/%s.pt", folder, model);
    const td_pt2_member *member = td_pt2_member_find(members, path);
    if (!member && td_pt2_member_find(members, pickle))
        return td_pt2_refuse_older(err);
    if (!member)
        return td_fail(err, TD_INVALID, "the archive lacks %s", td_excerpt_of_name(path).text);
    TD_AUTO_FREE char *text = NULL;
    TD_TRY(td_pt2_member_text(members, member, &text, err));
    td_scanner whole = {text, text}, config = whole;
    if (td_scan_skip(&whole, err) != TD_OK || td_scan_end(&whole, err) != TD_OK ||
        field(config, "config", &config, err) != TD_OK)
        return td_error_prefix(err, "%s", td_excerpt_of_name(path).text);
    return td_scan_object(&config, add_tensor, table, err);
}

static td_status index_names(td_export *export, td_error *err)
{
    export->names = TD_NEW_ARRAY(struct td_export_name, export->count);
    for (size_t i = 0; i < export->count; i++)
        export->names[i] =
            (struct td_export_name){export->tensors[i].info.name, &export->tensors[i]};
    qsort(export->names, export->count, sizeof *export->names, td_tensor_names_compare);
    return td_tensor_names_check_distinct(export->names, export->count, sizeof *export->names, err);
}

td_export_tensor *td_export_find(const td_export *export, const char *name)
{
    const struct td_export_name *found = bsearch(&name, export->names, export->count,
                                                 sizeof *export->names, td_tensor_names_compare);
    return found ? found->tensor : NULL;
}

/* ---- The graph */

static td_status check_schema(td_scanner graph, td_error *err)
{
    td_scanner version = graph;
    int64_t major = 0;
    if (!td_scan_find(&version, "schema_version")) {
        TD_TRY(td_scan_skip(&graph, err));
        return td_fail(err, TD_INVALID, "it has no 'schema_version'");
    }
    TD_TRY(number_field(version, "major", &major, err));
    if (major != SCHEMA_MAJOR)
        return td_fail(err, TD_UNSUPPORTED,
                       "its schema has the major version %" PRId64
                       ", and this release reads %d; %s",
                       major, SCHEMA_MAJOR,
                       major > SCHEMA_MAJOR ? "upgrade tensord, or export it with PyTorch 2.10"
                                            : "export it again with PyTorch 2.9 or later");
    return TD_OK;
}

/* Only the signature tells a buffer that is not persistent from a constant. */
static td_status mark_buffer(td_scanner *spec, const char *unused, void *state, td_error *err)
{
    td_scanner buffer = *spec;
    TD_TRY(td_scan_skip(spec, err));
    if (!td_scan_find(&buffer, "buffer"))
        return TD_OK;
    TD_AUTO_FREE char *name = NULL;
    TD_TRY(text_field(buffer, "buffer_name", &name, err));
    td_export_tensor *tensor = td_export_find(state, name);
    if (tensor && tensor->role == TD_CONSTANT)
        tensor->role = TD_UNSAVED_BUFFER;
    return TD_OK;
}

static td_status mark_buffers(td_export *export, td_scanner graph, td_error *err)
{
    TD_TRY(field(graph, "graph_module", &graph, err));
    TD_TRY(field(graph, "signature", &graph, err));
    TD_TRY(field(graph, "input_specs", &graph, err));
    return td_scan_list(&graph, mark_buffer, export, err);
}

static td_status find_graph(const td_pt2_members *members, const td_pt2_member **graph,
                            td_error *err)
{
    size_t count = 1;
    *graph = td_pt2_member_find(members, "models/model.json");
    if (!*graph)
        *graph = td_pt2_member_match(members, "models/*.json", &count);
    if (count > 1)
        return td_fail(err, TD_UNSUPPORTED,
                       "it is a package of %zu models; save one with torch.export.save()", count);
    if (*graph)
        return TD_OK;
    if (td_pt2_member_match(members, "data/aotinductor/*", NULL))
        return td_fail(err, TD_UNSUPPORTED,
                       "it is an AOTInductor package, with compiled code and no graph; save the "
                       "export itself with torch.export.save()");
    return td_fail(err, TD_INVALID, "the archive lacks models/model.json");
}

/* ---- The archive */

/* A member that holds one of two words. Without the member, it is the first. */
static td_status read_word(const td_pt2_members *members, const char *name, const char *usual,
                           const char *other, bool *is_other, td_error *err)
{
    const td_pt2_member *member = td_pt2_member_find(members, name);
    TD_AUTO_FREE char *word = NULL;
    if (!member)
        return TD_OK;
    TD_TRY(td_pt2_member_text(members, member, &word, err));
    word[strcspn(word, "\r\n")] = '\0';
    if (other && strcmp(word, other) == 0)
        *is_other = true;
    else if (strcmp(word, usual) != 0)
        return td_fail(err, TD_UNSUPPORTED, "its %s is '%s', and this release reads '%s'", name,
                       td_excerpt_of_name(word).text, usual);
    return TD_OK;
}

static td_status open_export(td_export *export, td_error *err)
{
    td_pt2_members *members = &export->members;
    const td_pt2_member *member = NULL;
    TD_TRY(td_pt2_members_open(export->path, members, err));
    TD_TRY(read_word(members, "archive_format", "pt2", NULL, NULL, err));
    TD_TRY(read_word(members, "archive_version", "0", NULL, NULL, err));
    TD_TRY(read_word(members, "byteorder", "little", "big", &export->big_endian, err));
    TD_TRY(find_graph(members, &member, err));
    TD_TRY(td_pt2_member_text(members, member, &export->graph, err));
    td_scanner graph = {export->graph, export->graph, .extra_depth = GRAPH_DEPTH};
    if (check_schema(graph, err) != TD_OK)
        return td_error_prefix(err, "%s", td_excerpt_of_name(member->name).text);

    TD_AUTO_FREE char *model = td_strdup(member->name + strlen("models/"));
    *strrchr(model, '.') = '\0';
    TD_TRY(read_table(&(table_reading){export, "weights", TD_BUFFER}, model, err));
    TD_TRY(read_table(&(table_reading){export, "constants", TD_CONSTANT}, model, err));
    TD_TRY(index_names(export, err));
    if (mark_buffers(export, graph, err) != TD_OK)
        return td_error_prefix(err, "%s", td_excerpt_of_name(member->name).text);
    return TD_OK;
}

td_status td_export_open(const char *path, td_export *export, td_error *err)
{
    export->path = path;
    return open_export(export, err) == TD_OK ? TD_OK : td_error_prefix(err, "%s", path);
}

void td_export_clear(td_export *export)
{
    td_pt2_members_clear(&export->members);
    free(export->graph);
    free(export->tensors);
    free(export->names);
}
