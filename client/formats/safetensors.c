/* Safetensors for the reader and the writer, with the types that are read only by converting them.
 */
#include "common/safetensors.h"

#include <inttypes.h>
#include <string.h>

#include "client/formats/bytes.h"
#include "client/formats/sink.h"
#include "client/formats/source.h"
#include "common/memory.h"

static const struct {
    const char *code;
    td_dtype dtype;
    bool is_unsigned;
    td_float8 float8;
} foreign_types[] = {
    {"U16", TD_INT16, true},
    {"U32", TD_INT32, true},
    {"U64", TD_INT64, true},
    {"F8_E4M3", TD_UINT8, .float8 = TD_FLOAT8_E4M3},
    {"F8_E5M2", TD_UINT8, .float8 = TD_FLOAT8_E5M2},
    {"F8_E4M3FNUZ", TD_UINT8, .float8 = TD_FLOAT8_E4M3FNUZ},
    {"F8_E5M2FNUZ", TD_UINT8, .float8 = TD_FLOAT8_E5M2FNUZ},
    {"F8_E8M0", TD_UINT8, .float8 = TD_FLOAT8_E8M0},
};

/* Leaves it with no dtype if we cannot read it. */
static td_status find_type(td_safetensors_tensor *tensor, td_stored *stored, td_error *err)
{
    *stored = (td_stored){0};
    for (size_t i = 0; !tensor->info.dtype && i < TD_COUNT(foreign_types); i++) {
        if (strcmp(tensor->code.text, foreign_types[i].code) != 0)
            continue;
        tensor->info.dtype = foreign_types[i].dtype;
        stored->is_unsigned = foreign_types[i].is_unsigned;
        stored->float8 = foreign_types[i].float8;
        TD_TRY(td_safetensors_measure(tensor, err));
    }
    stored->info = tensor->info;
    return TD_OK;
}

static td_status add_tensor(void *state, td_safetensors_tensor *tensor, td_error *err)
{
    td_source *source = state;
    td_stored stored;
    if (find_type(tensor, &stored, err) != TD_OK)
        return td_error_prefix(err, "tensor '%s'", td_excerpt_of_name(tensor->info.name).text);
    td_entry entry = {NULL, tensor->offset, tensor->size, (uint64_t)(tensor->text - source->text)};
    return td_source_add(source, tensor->info.name, entry, err);
}

static td_status read_header(td_source *source, td_error *err)
{
    uint8_t start[sizeof(uint64_t)];
    TD_TRY(td_input_read(source->input, start, sizeof start, err));
    uint64_t length = td_little_endian(start, sizeof start);
    if (length > TD_SAFETENSORS_MAX_HEADER)
        return td_fail(err, TD_INVALID, "the header claims %" PRIu64 " bytes; the most is %d",
                       length, TD_SAFETENSORS_MAX_HEADER);
    TD_TRY(td_input_read_header(source->input, length, &source->text, err));
    if (td_safetensors_read(source->text, add_tensor, source, err) != TD_OK)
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
    td_safetensors_tensor tensor;
    TD_TRY(td_safetensors_describe(&scanner, &tensor, err));
    TD_TRY(find_type(&tensor, &source->stored, err));
    if (tensor.info.dtype == TD_NO_DTYPE)
        return td_fail(err, TD_UNSUPPORTED, "type '%s' has no dtype here", tensor.code.text);
    return TD_OK;
}

const td_decoder td_safetensors_decoder = {.open = open_safetensors, .select = select_tensor};

static td_status prepare_header(td_sink *sink, td_error *err)
{
    char *header = NULL;
    /* Hugging Face's loaders want to be told whose conventions the tensors follow. */
    td_status status =
        td_safetensors_header("{\"format\":\"pt\"}", sink->tensors, sink->count, &header, err);
    sink->state = header;
    return status;
}

static void write_header(td_sink *sink)
{
    td_safetensors_write(sink->out, sink->state);
}

const td_encoder td_safetensors_encoder = {
    .needs_names = true,
    .prepare = prepare_header,
    .begin_file = write_header,
};
