#include "client/formats/reader.h"

#include <assert.h>
#include <inttypes.h>
#include <string.h>

#include "client/formats/bytes.h"
#include "client/formats/detect.h"
#include "client/formats/number.h"
#include "client/formats/source.h"
#include "client/formats/tensor_names.h"
#include "client/formats/transpose.h"
#include "common/excerpt.h"
#include "common/memory.h"
#include "common/text.h"

enum {
    STAGED_ELEMENTS = 2048,
    TILE_BYTES = 8 << 20,
    FIRST_LOAD_BYTES = 1 << 20,
    MOST_TEXT_GIB = 2,
};

static const td_decoder *const decoders[] = {
    [TD_FILE_NPY] = &td_npy_decoder,
    [TD_FILE_NPZ] = &td_npz_decoder,
    [TD_FILE_SAFETENSORS] = &td_safetensors_decoder,
    [TD_FILE_CSV] = &td_csv_decoder,
    [TD_FILE_JSON] = &td_json_decoder,
    [TD_FILE_IDX] = &td_idx_decoder,
};

struct td_reader {
    char *label; /* the file, in messages */
    td_file_format format;
    td_dtype wanted;
    bool floats_only, unsigned_only;
    td_source source;

    size_t next;        /* the lowest index that may be selected */
    td_array_info info; /* of the selected tensor, as it is delivered */
    uint64_t unread;    /* of its stored bytes */
    uint64_t undelivered;

    /* Elements that are converted and not yet delivered. */
    uint8_t staged[STAGED_ELEMENTS * sizeof(int64_t)];
    size_t staged_start, staged_stop;
};

/* If `status` is a failure, names the file and any tensor in its message. */
static td_status blame(td_status status, const td_reader *reader, const char *tensor, td_error *err)
{
    if (status == TD_OK)
        return TD_OK;
    if (tensor)
        td_error_prefix(err, "tensor '%s'", td_excerpt_of_name(tensor).text);
    td_error_prefix(err, "%s", reader->label);
    return status;
}

/* Text copied from Markdown brings its fence along. Spaces keep the lines' numbers right. */
static void blank_code_fence(char *text)
{
    char *close = strncmp(text, "```", 3) == 0 ? strstr(text, "\n```") : NULL;
    if (!close)
        return;
    memset(close + 1, ' ', 3);
    memset(text, ' ', strcspn(text, "\n"));
}

static td_status read_text(td_source *source, td_error *err)
{
    const size_t most = (size_t)MOST_TEXT_GIB << 30;
    TD_AUTO_FREE char *bytes = NULL;
    uint64_t left;
    size_t size = most + 1;
    if (!td_input_left(source->input, &left) || left <= most)
        TD_TRY(td_input_read_up_to(source->input, most + 1, &bytes, &size, err));
    if (size > most)
        return td_fail(err, TD_LIMIT, "text is over the limit of %d GiB; save it as .npy",
                       MOST_TEXT_GIB);
    source->end = size;
    TD_TRY(td_text_decode(bytes, size, &source->text, NULL, err));
    blank_code_fence(source->text);
    return TD_OK;
}

static const char *table_flag(const td_read_options *options)
{
    if (options->columns || options->delimiter)
        return options->columns ? "--columns" : "--delimiter";
    if (options->header != TD_HEADER_DETECT)
        return options->header == TD_HEADER_PRESENT ? "--header" : "--no-header";
    if (options->skip_lines || options->skip_footer)
        return options->skip_lines ? "--skip-lines" : "--skip-footer";
    if (options->empty_rows || options->hash_rows)
        return options->empty_rows ? "--empty-rows" : "--hash-rows";
    return options->decimal ? "--decimal" : NULL;
}

static bool is_named_as_table(const char *path)
{
    td_file_type type;
    td_error ignored;
    return td_file_type_choose(path, NULL, &type, &ignored) == TD_OK &&
           (type.format == TD_FILE_CSV || type.format == TD_FILE_TSV);
}

static td_status open_source(td_reader *reader, const char *path, const td_read_options *options,
                             td_error *err)
{
    td_source *source = &reader->source;
    const char *flag = table_flag(options);
    TD_TRY(td_input_open(path, &source->input, err));
    TD_TRY(td_detect_format(&source->input, &reader->format, err));
    if (reader->format == TD_FILE_CSV) {
        TD_TRY(read_text(source, err));
        if (td_detect_json(source->text, flag || is_named_as_table(path)))
            reader->format = TD_FILE_JSON;
    }
    if (flag && reader->format != TD_FILE_CSV)
        return td_fail(err, TD_INVALID, "%s is for CSV, and this is %s", flag,
                       td_file_format_name(reader->format));

    source->dtype = options->floats_only ? TD_NO_DTYPE : options->dtype;
    source->float_dtype = options->dtype == TD_NO_DTYPE ? TD_FLOAT32 : TD_FLOAT64;
    TD_TRY(decoders[reader->format]->open(source, options, err));
    return td_tensor_names_check_distinct(source->entries, source->count, sizeof(td_entry), err);
}

td_status td_reader_open(const char *path, const td_read_options *options, td_reader **reader,
                         td_error *err)
{
    td_read_options given = options ? *options : (td_read_options){0};
    TD_CLEANUP(td_reader_cleanup) td_reader *opened = TD_NEW(td_reader);
    opened->label = td_strdup(strcmp(path, "-") == 0 ? "standard input" : path);
    opened->wanted = given.dtype;
    opened->floats_only = given.floats_only;
    *reader = NULL;
    TD_TRY(blame(open_source(opened, path, &given, err), opened, NULL, err));
    *reader = TD_TAKE(opened);
    return TD_OK;
}

void td_reader_free(td_reader *reader)
{
    if (!reader)
        return;
    td_source_clear(&reader->source);
    free(reader->label);
    free(reader);
}

td_file_format td_reader_format(const td_reader *reader)
{
    return reader->format;
}

const char *td_reader_text(const td_reader *reader, td_file_format format)
{
    return reader->format == format ? reader->source.text : NULL;
}

size_t td_reader_count(const td_reader *reader)
{
    return reader->source.named ? reader->source.count : 1;
}

const char *td_reader_name(const td_reader *reader, size_t index)
{
    assert(index < td_reader_count(reader));
    return reader->source.named ? reader->source.entries[index].name : NULL;
}

static td_input *stored_bytes(const td_source *source)
{
    return source->member ? source->member : source->input;
}

/* For when all of a tensor's stored bytes have been read. */
static td_status check_ends(const td_source *source, td_error *err)
{
    if (source->member)
        TD_TRY(td_input_expect_end(source->member, err));
    if (td_input_position(source->input) == source->end)
        TD_TRY(td_input_expect_end(source->input, err));
    return TD_OK;
}

static td_status make_row_major(td_source *source, td_error *err)
{
    const td_array_info *info = &source->stored.info;
    if (!source->stored.column_major || info->rank < 2 || info->bytes == 0)
        return TD_OK;
    td_input *rows;
    TD_TRY(td_transpose(stored_bytes(source), info, TILE_BYTES, &rows, err));
    td_status status = check_ends(source, err);
    td_input_free(source->member);
    source->member = rows;
    return status;
}

static td_status choose_dtype(const td_reader *reader, td_dtype *dtype, td_error *err)
{
    const td_stored *stored = &reader->source.stored;
    td_dtype wanted = reader->wanted;
    *dtype = stored->info.dtype;
    bool wants_floats = td_compute_dtype(wanted) != TD_INT64;
    if (stored->is_unsigned) {
        td_dtype wider = *dtype == TD_INT16 ? TD_INT32 : TD_INT64;
        if (wanted == TD_NO_DTYPE)
            return td_fail(err, TD_UNSUPPORTED,
                           "there is no dtype uint%zu; convert it with --dtype %s",
                           td_dtype_size(*dtype) * 8, td_dtype_name(wider));
        *dtype = reader->floats_only && wants_floats ? wider : wanted;
        return TD_OK;
    }
    if (reader->unsigned_only)
        wanted = TD_NO_DTYPE;
    if (stored->float8 && wanted == TD_NO_DTYPE)
        return td_fail(err, TD_UNSUPPORTED,
                       "there is no dtype float8; convert it with --dtype bfloat16 or float32");
    /* Among a model's tensors, only a matrix of whole blocks could be used quantized. */
    if (reader->floats_only && td_dtype_has_blocks(wanted) &&
        (stored->info.rank != 2 || stored->info.shape[1] % td_traits(wanted)->block_size != 0))
        wanted = stored->float8 ? TD_FLOAT32 : TD_NO_DTYPE;
    if (wanted != TD_NO_DTYPE &&
        (!reader->floats_only || stored->float8 || td_compute_dtype(*dtype) != TD_INT64))
        *dtype = wanted;
    return TD_OK;
}

static td_status describe_tensor(td_reader *reader, size_t index, td_error *err)
{
    td_source *source = &reader->source;
    if (source->named) {
        td_input_free(TD_TAKE(source->member));
        source->stored = (td_stored){0};
        TD_TRY(decoders[reader->format]->select(source, &source->entries[index], err));
    }
    td_array_info *info = &reader->info;
    *info = source->stored.info;
    TD_TRY(choose_dtype(reader, &info->dtype, err));
    return td_shape_bytes(info->dtype, info->rank, info->shape, &info->bytes, err);
}

td_status td_reader_describe(td_reader *reader, size_t index, td_array_info *info, td_error *err)
{
    assert(reader->next == 0);
    const char *name = td_reader_name(reader, index);
    TD_TRY(blame(describe_tensor(reader, index, err), reader, name, err));
    *info = reader->info;
    info->name = name;
    return TD_OK;
}

td_status td_reader_check(td_reader *reader, size_t index, bool *is_unsigned, td_error *err)
{
    td_array_info info;
    TD_TRY(td_reader_describe(reader, index, &info, err));
    *is_unsigned = reader->source.stored.is_unsigned;
    return TD_OK;
}

void td_reader_convert_unsigned_only(td_reader *reader)
{
    reader->unsigned_only = true;
}

static td_status select_tensor(td_reader *reader, size_t index, td_error *err)
{
    td_source *source = &reader->source;
    const td_array_info *info = &reader->info;
    TD_TRY(describe_tensor(reader, index, err));
    if (source->named && !source->member) {
        uint64_t before = source->entries[index].offset - td_input_position(source->input);
        TD_TRY(td_input_skip(source->input, before, err));
    }
    TD_TRY(make_row_major(source, err));
    reader->unread = source->stored.info.bytes;
    reader->undelivered = info->bytes;
    reader->staged_start = reader->staged_stop;
    return info->bytes == 0 ? check_ends(source, err) : TD_OK;
}

td_status td_reader_select(td_reader *reader, size_t index, td_array_info *info, td_error *err)
{
    assert(index >= reader->next);
    const char *name = td_reader_name(reader, index);
    reader->next = index + 1;
    TD_TRY(blame(select_tensor(reader, index, err), reader, name, err));
    reader->info.name = name;
    *info = reader->info;
    return TD_OK;
}

static td_status read_stored(td_reader *reader, void *buffer, size_t size, td_error *err)
{
    TD_TRY(td_input_read(stored_bytes(&reader->source), buffer, size, err));
    reader->unread -= size;
    return reader->unread == 0 ? check_ends(&reader->source, err) : TD_OK;
}

/* A bool may be stored as any byte, and the worker wants 0 or 1. */
static bool needs_conversion(const td_reader *reader)
{
    const td_stored *stored = &reader->source.stored;
    return stored->info.dtype != reader->info.dtype || stored->is_unsigned || stored->float8 ||
           stored->info.dtype == TD_BOOL;
}

static td_status stage(td_reader *reader, td_error *err)
{
    const td_stored *stored = &reader->source.stored;
    const td_dtype_traits *traits = td_traits(stored->info.dtype);
    size_t size = TD_MIN(reader->unread, td_dtype_bytes(stored->info.dtype, STAGED_ELEMENTS));
    size_t count = size / traits->block_bytes * traits->block_size;
    uint8_t unconverted[sizeof reader->staged];
    uint8_t *elements = needs_conversion(reader) ? unconverted : reader->staged;
    TD_TRY(read_stored(reader, elements, size, err));
    if (stored->big_endian)
        td_swap_bytes(elements, count, traits->block_bytes);
    reader->staged_start = 0;
    reader->staged_stop = td_dtype_bytes(reader->info.dtype, count);
    if (elements == reader->staged)
        return TD_OK;
    if (stored->float8) {
        float widened[STAGED_ELEMENTS];
        for (size_t i = 0; i < count; i++)
            widened[i] = td_float8_to_float(stored->float8, elements[i]);
        return td_elements_convert(widened, TD_FLOAT32, false, reader->staged, reader->info.dtype,
                                   count, err);
    }
    return td_elements_convert(elements, stored->info.dtype, stored->is_unsigned, reader->staged,
                               reader->info.dtype, count, err);
}

static td_status deliver(td_reader *reader, uint8_t *buffer, size_t size, td_error *err)
{
    if (!needs_conversion(reader) && !reader->source.stored.big_endian)
        return read_stored(reader, buffer, size, err);
    while (size > 0) {
        if (reader->staged_start == reader->staged_stop)
            TD_TRY(stage(reader, err));
        size_t part = TD_MIN(size, reader->staged_stop - reader->staged_start);
        buffer = mempcpy(buffer, reader->staged + reader->staged_start, part);
        reader->staged_start += part;
        size -= part;
    }
    return TD_OK;
}

td_status td_reader_read(td_reader *reader, void *buffer, size_t size, td_error *err)
{
    assert(size <= reader->undelivered);
    reader->undelivered -= size;
    return size == 0 ? TD_OK
                     : blame(deliver(reader, buffer, size, err), reader, reader->info.name, err);
}

td_status td_reader_load(td_reader *reader, size_t index, td_array *array, td_error *err)
{
    *array = (td_array){0};
    td_array_info info;
    TD_TRY(td_reader_select(reader, index, &info, err));

    /* The header of a pipe may lie, so memory is taken as the bytes arrive. */
    TD_AUTO_FREE char *data = NULL;
    size_t size = 0;
    do {
        size_t larger = TD_MIN(info.bytes, TD_MAX(size * 2, FIRST_LOAD_BYTES));
        char *grown = realloc(data, TD_MAX(larger, 1));
        if (!grown) {
            td_error_set(err, TD_LIMIT, "no memory for %" PRIu64 " bytes", info.bytes);
            return blame(TD_LIMIT, reader, info.name, err);
        }
        data = grown;
        TD_TRY(td_reader_read(reader, data + size, larger - size, err));
        size = larger;
    } while (size < info.bytes);
    *array = (td_array){info, TD_TAKE(data)};
    return TD_OK;
}

td_status td_reader_finish(td_reader *reader, td_error *err)
{
    td_input *input = reader->source.input;
    reader->next = td_reader_count(reader);
    reader->undelivered = 0;
    uint64_t rest = reader->source.end - td_input_position(input);
    TD_TRY(blame(td_input_skip(input, rest, err), reader, NULL, err));
    return blame(td_input_expect_end(input, err), reader, NULL, err);
}
