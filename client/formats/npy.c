#include "client/formats/npy.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "client/formats/bytes.h"
#include "client/formats/sink.h"
#include "common/memory.h"
#include "common/scanner.h"

static const char magic[] = "\x93NUMPY";

enum {
    MAGIC_SIZE = sizeof magic - 1,
    LONGEST_HEADER = 1 << 20,
    ALIGNMENT = 64,
};

static const char *refusal(char kind)
{
    switch (kind) {
    case 'O':
        return "Python objects, which are pickled and could run code";
    case 'c':
        return "complex numbers; save the real and imaginary parts";
    case 'S':
    case 'U':
        return "strings, not numbers";
    case 'M':
    case 'm':
        return "dates or times; save them as integers";
    case 'V':
        return "raw bytes, as NumPy saves bfloat16; save it as safetensors";
    default:
        return "an element type that has no dtype here";
    }
}

static td_status read_type(td_scanner *scanner, td_stored *stored, td_error *err)
{
    if (td_scan_peek(scanner) == '[')
        return td_fail(err, TD_UNSUPPORTED,
                       "it holds records with named fields; save each field as an array");
    TD_AUTO_FREE char *descr = NULL;
    TD_TRY(td_scan_string(scanner, &descr, err));
    const char *code = descr + (*descr && strchr("<>|=", *descr));
    td_dtype dtype = td_dtype_of_numpy(code);
    /* An unsigned type that we lack is read as the signed one of its width. */
    stored->is_unsigned = !dtype && *code == 'u';
    if (stored->is_unsigned) {
        TD_AUTO_FREE char *signed_code = td_format("i%s", code + 1);
        dtype = td_dtype_of_numpy(signed_code);
    }
    if (dtype) {
        stored->info.dtype = dtype;
        stored->big_endian = *descr == '>' && td_dtype_size(dtype) > 1;
        return TD_OK;
    }
    return td_fail(err, TD_UNSUPPORTED, "type '%s' is %s", td_excerpt_of_name(descr).text,
                   refusal(*code));
}

typedef struct fields {
    td_stored *stored;
    bool has_order, has_shape;
} fields;

static td_status read_field(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    fields *found = state;
    td_array_info *info = &found->stored->info;
    if (strcmp(key, "descr") == 0)
        return read_type(scanner, found->stored, err);
    if (strcmp(key, "shape") == 0) {
        found->has_shape = true;
        return td_scan_sizes(scanner, info->shape, &info->rank, err);
    }
    if (strcmp(key, "fortran_order") != 0)
        return td_fail(err, TD_INVALID, "'%s' is not a key of .npy", td_excerpt_of_name(key).text);
    td_scan_peek(scanner);
    found->stored->column_major = strncmp(scanner->at, "True", 4) == 0;
    found->has_order = found->stored->column_major || strncmp(scanner->at, "False", 5) == 0;
    return found->has_order ? td_scan_skip(scanner, err)
                            : td_scan_expected(scanner, "True or False", err);
}

static td_status parse_header(const char *text, td_stored *stored, td_error *err)
{
    td_scanner scanner = {text, text};
    fields found = {stored};
    TD_TRY(td_scan_object(&scanner, read_field, &found, err));
    TD_TRY(td_scan_end(&scanner, err));
    td_array_info *info = &stored->info;
    if (info->dtype == TD_NO_DTYPE || !found.has_order || !found.has_shape)
        return td_fail(err, TD_INVALID, "it lacks 'descr', 'fortran_order' or 'shape'");
    return td_source_measure(info, err);
}

td_status td_npy_read_header(td_input *input, td_stored *stored, td_error *err)
{
    uint8_t start[MAGIC_SIZE + 2];
    TD_TRY(td_input_read(input, start, sizeof start, err));
    if (memcmp(start, magic, MAGIC_SIZE) != 0)
        return td_fail(err, TD_INVALID, "it is not in the .npy format");
    int version = start[MAGIC_SIZE];
    if (version < 1 || version > 3)
        return td_fail(err, TD_UNSUPPORTED, "version %d of .npy is unknown", version);

    uint8_t length_bytes[4] = {0};
    TD_TRY(td_input_read(input, length_bytes, version == 1 ? 2 : 4, err));
    uint64_t length = td_little_endian(length_bytes, sizeof length_bytes);
    if (length > LONGEST_HEADER)
        return td_fail(err, TD_INVALID, "the header is damaged: it claims %" PRIu64 " bytes",
                       length);
    TD_AUTO_FREE char *text = NULL;
    TD_TRY(td_input_read_header(input, length, &text, err));
    td_status status = parse_header(text, stored, err);
    return status == TD_INVALID ? td_error_prefix(err, "the header is damaged") : status;
}

static td_status open_npy(td_source *source, const td_read_options *options, td_error *err)
{
    TD_TRY(td_npy_read_header(source->input, &source->stored, err));
    return td_source_ends_in(source, source->stored.info.bytes, err);
}

const td_decoder td_npy_decoder = {.open = open_npy};

td_npy_header td_npy_header_for(const td_array_info *info)
{
    td_npy_header header;
    uint8_t *length = mempcpy(mempcpy(header.bytes, magic, MAGIC_SIZE), "\1\0", 2);
    char *text = (char *)length + 2;
    size_t start = (size_t)(length + 2 - header.bytes);
    size_t room = sizeof header.bytes - start;

    int used = snprintf(text, room, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
                        td_dtype_size(info->dtype) > 1 ? '<' : '|', td_traits(info->dtype)->numpy);
    for (size_t i = 0; i < info->rank; i++)
        used += snprintf(text + used, room - (size_t)used, "%s%" PRId64, i > 0 ? ", " : "",
                         info->shape[i]);
    used += snprintf(text + used, room - (size_t)used, "%s), }", info->rank == 1 ? "," : "");

    header.size = ((start + (size_t)used) / ALIGNMENT + 1) * ALIGNMENT;
    memset(text + used, ' ', header.size - start - (size_t)used);
    header.bytes[header.size - 1] = '\n';
    memcpy(length, &(uint16_t){htole16((uint16_t)(header.size - start))}, 2);
    return header;
}

static void write_header(td_sink *sink)
{
    td_npy_header header = td_npy_header_for(sink->tensors);
    fwrite(header.bytes, 1, header.size, sink->out);
}

const td_encoder td_npy_encoder = {.numpy_dtypes = true, .begin_tensor = write_header};
