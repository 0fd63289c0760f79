/* The length of a JSON header, the header, and the tensors' bytes end to end. */
#include <inttypes.h>
#include <string.h>

#include "client/formats/bytes.h"
#include "client/formats/scanner.h"
#include "client/formats/sink.h"
#include "client/formats/source.h"
#include "common/memory.h"

enum {
    LENGTH_SIZE = 8,
    LONGEST_HEADER = 100000000,
    ALIGNMENT = 8,
};

static const char metadata_key[] = "__metadata__";

static const struct {
    const char *code;
    td_dtype dtype;
    bool is_unsigned;
    td_float8 float8;
} types[] = {
    {"F32", TD_FLOAT32},
    {"F64", TD_FLOAT64},
    {"F16", TD_FLOAT16},
    {"BF16", TD_BFLOAT16},
    {"I64", TD_INT64},
    {"I32", TD_INT32},
    {"I16", TD_INT16},
    {"I8", TD_INT8},
    {"U8", TD_UINT8},
    {"BOOL", TD_BOOL},
    {"U16", TD_INT16, true},
    {"U32", TD_INT32, true},
    {"U64", TD_INT64, true},
    {"F8_E4M3", TD_UINT8, .float8 = TD_FLOAT8_E4M3},
    {"F8_E5M2", TD_UINT8, .float8 = TD_FLOAT8_E5M2},
    {"F8_E4M3FNUZ", TD_UINT8, .float8 = TD_FLOAT8_E4M3FNUZ},
    {"F8_E5M2FNUZ", TD_UINT8, .float8 = TD_FLOAT8_E5M2FNUZ},
    {"F8_E8M0", TD_UINT8, .float8 = TD_FLOAT8_E8M0},
};

typedef struct description {
    td_stored stored; /* with no dtype, if we lack it */
    td_excerpt code;
    bool has_shape;
    int64_t offsets[TD_MAX_RANK]; /* two, in a sound file */
    size_t offset_count;
} description;

static td_status read_field(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    description *found = state;
    td_array_info *info = &found->stored.info;
    if (strcmp(key, "data_offsets") == 0)
        return td_scan_sizes(scanner, found->offsets, &found->offset_count, err);
    if (strcmp(key, "shape") == 0) {
        found->has_shape = true;
        return td_scan_sizes(scanner, info->shape, &info->rank, err);
    }
    if (strcmp(key, "dtype") != 0)
        return td_scan_skip(scanner, err);
    TD_AUTO_FREE char *code = NULL;
    TD_TRY(td_scan_string(scanner, &code, err));
    found->code = td_excerpt_of_name(code);
    for (size_t i = 0; i < TD_COUNT(types); i++) {
        if (strcmp(code, types[i].code) == 0) {
            info->dtype = types[i].dtype;
            found->stored.is_unsigned = types[i].is_unsigned;
            found->stored.float8 = types[i].float8;
        }
    }
    return TD_OK;
}

static td_status read_description(td_scanner *scanner, description *found, td_error *err)
{
    *found = (description){0};
    TD_TRY(td_scan_object(scanner, read_field, found, err));
    if (!found->code.text[0] || !found->has_shape || found->offset_count != 2)
        return td_fail(err, TD_INVALID, "it lacks \"dtype\", \"shape\" or \"data_offsets\"");
    int64_t size = found->offsets[1] - found->offsets[0];
    if (size < 0)
        return td_fail(err, TD_INVALID, "it ends before it begins");
    td_array_info *info = &found->stored.info;
    if (info->dtype == TD_NO_DTYPE)
        return TD_OK;
    TD_TRY(td_source_measure(info, err));
    if (info->bytes != (uint64_t)size)
        return td_fail(err, TD_INVALID, "%s %s takes %" PRIu64 " bytes, but it has %" PRId64,
                       found->code.text, td_shape_text(info->rank, info->shape).text, info->bytes,
                       size);
    return TD_OK;
}

static td_status add_tensor(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    if (strcmp(key, metadata_key) == 0)
        return td_scan_skip(scanner, err);
    td_entry entry = {.description = (uint64_t)(scanner->at - scanner->start)};
    description found;
    if (read_description(scanner, &found, err) != TD_OK)
        return td_error_prefix(err, "tensor '%s'", td_excerpt_of_name(key).text);
    entry.offset = (uint64_t)found.offsets[0];
    entry.size = (uint64_t)(found.offsets[1] - found.offsets[0]);
    return td_source_add(state, key, entry, err);
}

static td_status read_header(td_source *source, td_error *err)
{
    uint8_t start[LENGTH_SIZE];
    TD_TRY(td_input_read(source->input, start, sizeof start, err));
    uint64_t length = td_little_endian(start, sizeof start);
    if (length > LONGEST_HEADER)
        return td_fail(err, TD_INVALID, "the header claims %" PRIu64 " bytes; the most is %d",
                       length, LONGEST_HEADER);
    TD_TRY(td_input_read_header(source->input, length, &source->text, err));
    td_scanner scanner = {source->text, source->text};
    if (td_scan_object(&scanner, add_tensor, source, err) != TD_OK ||
        td_scan_end(&scanner, err) != TD_OK)
        return td_error_prefix(err, "in the header");
    return TD_OK;
}

static td_status open_safetensors(td_source *source, const td_read_options *options, td_error *err)
{
    source->named = true;
    TD_TRY(read_header(source, err));
    td_source_sort(source);
    uint64_t size = 0;
    for (size_t i = 0; i < source->count; i++) {
        td_entry *entry = &source->entries[i];
        if (entry->offset != size)
            return td_fail(err, TD_INVALID, "tensor '%s' %s", td_excerpt_of_name(entry->name).text,
                           entry->offset < size ? "overlaps another" : "comes after a hole");
        size += entry->size;
        entry->offset += td_input_position(source->input);
    }
    return td_source_ends_in(source, size, err);
}

static td_status select_tensor(td_source *source, const td_entry *entry, td_error *err)
{
    td_scanner scanner = {source->text, source->text + entry->description};
    description found;
    TD_TRY(read_description(&scanner, &found, err));
    if (found.stored.info.dtype == TD_NO_DTYPE)
        return td_fail(err, TD_UNSUPPORTED, "type '%s' has no dtype here", found.code.text);
    source->stored = found.stored;
    return TD_OK;
}

const td_decoder td_safetensors_decoder = {.open = open_safetensors, .select = select_tensor};

static void print_header(const td_sink *sink, FILE *out)
{
    /* Hugging Face's loaders want to be told whose conventions the tensors follow. */
    fprintf(out, "{\"%s\":{\"format\":\"pt\"}", metadata_key);
    uint64_t offset = 0;
    for (size_t i = 0; i < sink->count; i++) {
        const td_array_info *info = &sink->tensors[i];
        size_t type = 0;
        while (types[type].dtype != info->dtype)
            type++;
        fputc(',', out);
        td_print_json_string(out, info->name);
        fprintf(out, ":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]}",
                types[type].code, td_shape_text(info->rank, info->shape).text, offset,
                offset + info->bytes);
        offset += info->bytes;
    }
    fputc('}', out);
    while (ftell(out) % ALIGNMENT > 0 && !ferror(out))
        fputc(' ', out);
}

static td_status prepare_header(td_sink *sink, td_error *err)
{
    for (size_t i = 0; i < sink->count; i++)
        if (strcmp(sink->tensors[i].name, metadata_key) == 0)
            return td_fail(err, TD_INVALID, "safetensors reserves the name '%s'", metadata_key);
    char *header = NULL;
    size_t length = 0;
    FILE *out = open_memstream(&header, &length);
    if (out)
        print_header(sink, out);
    bool failed = !out || ferror(out);
    failed |= out && fclose(out) != 0;
    sink->state = header;
    if (failed || length > LONGEST_HEADER)
        return td_fail(err, TD_LIMIT, "the header for %zu tensors is too long", sink->count);
    return TD_OK;
}

static void write_header(td_sink *sink)
{
    uint8_t length[LENGTH_SIZE];
    td_put_little_endian(length, strlen(sink->state), sizeof length);
    fwrite(length, 1, sizeof length, sink->out);
    fputs(sink->state, sink->out);
}

const td_encoder td_safetensors_encoder = {
    .needs_names = true,
    .prepare = prepare_header,
    .begin_file = write_header,
};
