#include "client/formats/writer.h"

#include <inttypes.h>
#include <string.h>

#include "client/formats/chunks.h"
#include "client/formats/sink.h"
#include "client/formats/tensor_names.h"

static const td_encoder *const encoders[] = {
    [TD_FILE_NPY] = &td_npy_encoder,
    [TD_FILE_NPZ] = &td_npz_encoder,
    [TD_FILE_SAFETENSORS] = &td_safetensors_encoder,
    [TD_FILE_CSV] = &td_csv_encoder,
    [TD_FILE_TSV] = &td_tsv_encoder,
    [TD_FILE_JSON] = &td_json_encoder,
};

struct td_writer {
    char *label; /* the file, in messages */
    const td_encoder *encoder;
    td_sink sink;
    td_dtype *given; /* for each tensor: the dtype that it comes in */
    uint64_t left;   /* of the bytes that come for the current one */
    td_chunks chunks;
};

/* If `status` is a failure, names the file in its message. */
static td_status blame(td_status status, const td_writer *writer, td_error *err)
{
    if (status != TD_OK)
        td_error_prefix(err, "%s", writer->label);
    return status;
}

static td_status check_names(td_sink *sink, bool needed, td_error *err)
{
    if (sink->count == 1 && !sink->tensors[0].name) {
        sink->tensors[0].name = needed ? td_strdup("tensor") : NULL;
        return TD_OK;
    }
    for (size_t i = 0; i < sink->count; i++)
        TD_TRY(td_tensor_name_check(sink->tensors[i].name, err));
    return td_tensor_names_check_distinct(sink->tensors, sink->count, sizeof *sink->tensors, err);
}

static td_status plan(td_writer *writer, td_file_format format, const td_array_info *tensors,
                      size_t count, td_error *err)
{
    if (format >= TD_COUNT(encoders))
        return td_fail(err, TD_UNSUPPORTED, "%s is only read", td_file_format_name(format));
    if (count != 1 && !td_file_format_has_names(format))
        return td_fail(err, TD_INVALID, "%s holds one tensor, not %zu; use npz or safetensors",
                       td_file_format_name(format), count);
    if (count > TD_MAX_FILE_TENSORS)
        return td_fail(err, TD_LIMIT, "%zu tensors are over the limit of %d", count,
                       TD_MAX_FILE_TENSORS);
    td_sink *sink = &writer->sink;
    writer->encoder = encoders[format];
    writer->given = TD_NEW_ARRAY(td_dtype, count);
    sink->tensors = TD_NEW_ARRAY(td_array_info, count);
    sink->count = count;
    for (size_t i = 0; i < count; i++) {
        td_array_info *info = &sink->tensors[i];
        *info = tensors[i];
        info->name = td_strdup(info->name);
        writer->given[i] = info->dtype;
        if (td_dtype_has_blocks(info->dtype) ||
            (writer->encoder->numpy_dtypes && !td_traits(info->dtype)->numpy))
            info->dtype = TD_FLOAT32;
        TD_TRY(td_shape_bytes(info->dtype, info->rank, info->shape, &info->bytes, err));
    }
    if (td_file_format_has_names(format))
        TD_TRY(check_names(sink, writer->encoder->needs_names, err));
    return writer->encoder->prepare ? writer->encoder->prepare(sink, err) : TD_OK;
}

static void call(td_writer *writer, void (*step)(td_sink *))
{
    if (step)
        step(&writer->sink);
}

static void end_tensor(td_writer *writer)
{
    td_printer_free(TD_TAKE(writer->sink.printer));
    call(writer, writer->encoder->end_tensor);
    writer->sink.index++;
}

/* Goes on to the next tensor that has any bytes. */
static void begin_tensor(td_writer *writer)
{
    td_sink *sink = &writer->sink;
    while (sink->index < sink->count) {
        const td_array_info *info = &sink->tensors[sink->index];
        td_dtype given = writer->given[sink->index];
        writer->chunks.element_size = td_traits(given)->block_bytes;
        writer->left = td_dtype_bytes(given, info->bytes / td_dtype_size(info->dtype));
        call(writer, writer->encoder->begin_tensor);
        if (writer->left > 0)
            return;
        end_tensor(writer);
    }
}

td_status td_writer_open(const char *path, td_file_type type, const td_array_info *tensors,
                         size_t count, td_writer **writer, td_error *err)
{
    TD_CLEANUP(td_writer_cleanup) td_writer *opened = TD_NEW(td_writer);
    opened->label = td_strdup(strcmp(path, "-") == 0 ? "standard output" : path);
    *writer = NULL;
    TD_TRY(blame(plan(opened, type.format, tensors, count, err), opened, err));
    TD_TRY(blame(td_output_open(path, type.gzip, &opened->sink.output, err), opened, err));
    opened->sink.out = td_output_stream(opened->sink.output);
    call(opened, opened->encoder->begin_file);
    begin_tensor(opened);
    *writer = TD_TAKE(opened);
    return TD_OK;
}

static void store(td_writer *writer, const void *bytes, size_t size)
{
    td_sink *sink = &writer->sink;
    if (sink->printer)
        td_printer_push(sink->printer, bytes, size);
    else if (writer->encoder->write)
        writer->encoder->write(sink, bytes, size);
    else
        fwrite(bytes, 1, size, sink->out);
}

static void store_floats(void *writer, const void *floats, size_t count)
{
    store(writer, floats, count * sizeof(float));
}

td_status td_writer_write(td_writer *writer, const void *bytes, size_t size, td_error *err)
{
    for (const char *rest = bytes; size > 0;) {
        if (writer->sink.index == writer->sink.count)
            return td_fail(err, TD_INVALID, "%s: %zu bytes too many came", writer->label, size);
        size_t part = TD_MIN(size, writer->left);
        td_dtype given = writer->given[writer->sink.index];
        if (given != writer->sink.tensors[writer->sink.index].dtype)
            td_chunks_widen(&writer->chunks, given, rest, part, store_floats, writer);
        else
            store(writer, rest, part);
        rest += part;
        size -= part;
        writer->left -= part;
        if (writer->left == 0) {
            end_tensor(writer);
            begin_tensor(writer);
        }
    }
    return blame(td_output_check(writer->sink.output, err), writer, err);
}

td_status td_writer_commit(td_writer *writer, td_error *err)
{
    if (writer->sink.index < writer->sink.count)
        return td_fail(err, TD_INVALID, "%s: %" PRIu64 " bytes of a tensor never came",
                       writer->label, writer->left);
    call(writer, writer->encoder->end_file);
    return blame(td_output_commit(writer->sink.output, err), writer, err);
}

void td_writer_free(td_writer *writer)
{
    if (!writer)
        return;
    td_sink *sink = &writer->sink;
    td_printer_free(sink->printer);
    td_output_free(sink->output);
    for (size_t i = 0; i < sink->count; i++)
        free((char *)sink->tensors[i].name);
    free(sink->tensors);
    free(sink->state);
    free(writer->given);
    free(writer->label);
    free(writer);
}
