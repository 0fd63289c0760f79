#include "common/safetensors.h"

#include <endian.h>
#include <inttypes.h>
#include <string.h>

#include "common/json.h"
#include "common/memory.h"

/* The format has no quantized types. Blocks are stored as rows of U8, and this member of the
 * description, which other readers skip, names their dtype. */
#define BLOCKS_KEY "tensord.dtype"

typedef struct tensor_fields {
    td_safetensors_tensor *tensor;
    td_dtype blocks;
    bool has_shape;
    int64_t offsets[TD_MAX_RANK]; /* two, in a sound file */
    size_t offset_count;
} tensor_fields;

static td_status read_field(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    tensor_fields *found = state;
    td_array_info *info = &found->tensor->info;
    if (strcmp(key, "data_offsets") == 0)
        return td_scan_sizes(scanner, found->offsets, &found->offset_count, err);
    if (strcmp(key, "shape") == 0) {
        found->has_shape = true;
        return td_scan_sizes(scanner, info->shape, &info->rank, err);
    }
    bool names_blocks = strcmp(key, BLOCKS_KEY) == 0;
    if (strcmp(key, "dtype") != 0 && !names_blocks)
        return td_scan_skip(scanner, err);
    TD_AUTO_FREE char *code = NULL;
    TD_TRY(td_scan_string(scanner, &code, err));
    if (names_blocks) {
        found->blocks = td_dtype_find(code);
        return td_dtype_has_blocks(found->blocks)
                   ? TD_OK
                   : td_fail(err, TD_UNSUPPORTED, "there is no quantized dtype '%s'",
                             td_excerpt_of_name(code).text);
    }
    found->tensor->code = td_excerpt_of_name(code);
    info->dtype = td_dtype_of_safetensors(code);
    return TD_OK;
}

td_status td_safetensors_measure(td_safetensors_tensor *tensor, td_error *err)
{
    td_array_info *info = &tensor->info;
    if (td_shape_bytes(info->dtype, info->rank, info->shape, &info->bytes, err) != TD_OK)
        return err->status = TD_INVALID;
    if (info->bytes != tensor->size)
        return td_fail(err, TD_INVALID, "%s %s takes %" PRIu64 " bytes, but it has %" PRIu64,
                       tensor->code.text, td_shape_text(info->rank, info->shape).text, info->bytes,
                       tensor->size);
    return TD_OK;
}

static td_status read_as_blocks(td_array_info *info, td_dtype dtype, td_error *err)
{
    const td_dtype_traits *traits = td_traits(dtype);
    int64_t *row = &info->shape[info->rank ? info->rank - 1 : 0];
    if (info->dtype != TD_UINT8 || info->rank == 0 || *row % traits->block_bytes != 0 ||
        __builtin_mul_overflow(*row / traits->block_bytes, traits->block_size, row))
        return td_fail(err, TD_INVALID, "its rows are not U8 in whole blocks of %s", traits->name);
    info->dtype = dtype;
    return TD_OK;
}

td_status td_safetensors_describe(td_scanner *scanner, td_safetensors_tensor *tensor, td_error *err)
{
    *tensor = (td_safetensors_tensor){.text = scanner->at};
    tensor_fields found = {tensor};
    TD_TRY(td_scan_object(scanner, read_field, &found, err));
    if (!tensor->code.text[0] || !found.has_shape || found.offset_count != 2)
        return td_fail(err, TD_INVALID, "it lacks \"dtype\", \"shape\" or \"data_offsets\"");
    if (found.offsets[1] < found.offsets[0])
        return td_fail(err, TD_INVALID, "it ends before it begins");
    tensor->offset = (uint64_t)found.offsets[0];
    tensor->size = (uint64_t)(found.offsets[1] - found.offsets[0]);
    if (found.blocks)
        TD_TRY(read_as_blocks(&tensor->info, found.blocks, err));
    return tensor->info.dtype ? td_safetensors_measure(tensor, err) : TD_OK;
}

typedef struct header_walk {
    td_safetensors_visitor *visit;
    void *state;
} header_walk;

static td_status read_member(td_scanner *scanner, const char *key, void *state, td_error *err)
{
    const header_walk *walk = state;
    if (strcmp(key, TD_SAFETENSORS_METADATA) == 0)
        return td_scan_skip(scanner, err);
    td_safetensors_tensor tensor;
    if (td_safetensors_describe(scanner, &tensor, err) != TD_OK)
        return td_error_prefix(err, "tensor '%s'", td_excerpt_of_name(key).text);
    tensor.info.name = key;
    return walk->visit(walk->state, &tensor, err);
}

td_status td_safetensors_read(const char *header, td_safetensors_visitor *visit, void *state,
                              td_error *err)
{
    td_scanner scanner = {header, header};
    TD_TRY(td_scan_object(&scanner, read_member, &(header_walk){visit, state}, err));
    return td_scan_end(&scanner, err);
}

td_status td_safetensors_print_tensor(FILE *out, const td_array_info *info, uint64_t *offset,
                                      td_error *err)
{
    bool has_blocks = td_dtype_has_blocks(info->dtype);
    const char *code = td_traits(has_blocks ? TD_UINT8 : info->dtype)->safetensors;
    int64_t shape[TD_MAX_RANK];
    memcpy(shape, info->shape, sizeof shape);
    if (has_blocks)
        shape[info->rank - 1] =
            (int64_t)td_dtype_bytes(info->dtype, (uint64_t)shape[info->rank - 1]);
    if (strcmp(info->name, TD_SAFETENSORS_METADATA) == 0)
        return td_fail(err, TD_INVALID, "safetensors reserves the name '%s'", info->name);
    if (!code)
        return td_fail(err, TD_UNSUPPORTED, "safetensors has no %s", td_dtype_name(info->dtype));
    fputc(',', out);
    td_print_json_string(out, info->name);
    fprintf(out, ":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%" PRIu64 ",%" PRIu64 "]", code,
            td_shape_text(info->rank, shape).text, *offset, *offset + info->bytes);
    if (has_blocks)
        fprintf(out, ",\"" BLOCKS_KEY "\":\"%s\"", td_dtype_name(info->dtype));
    fputc('}', out);
    *offset += info->bytes;
    return TD_OK;
}

td_status td_safetensors_header(const char *metadata, const td_array_info *tensors, size_t count,
                                char **header, td_error *err)
{
    size_t length = 0;
    FILE *out = td_text_stream(header, &length);
    fprintf(out, "{\"" TD_SAFETENSORS_METADATA "\":%s", metadata);
    uint64_t offset = 0;
    td_status status = TD_OK;
    for (size_t i = 0; i < count && status == TD_OK; i++)
        status = td_safetensors_print_tensor(out, &tensors[i], &offset, err);
    fputc('}', out);
    while (ftell(out) % TD_SAFETENSORS_ALIGNMENT > 0 && !ferror(out))
        fputc(' ', out);
    bool failed = ferror(out);
    if (fclose(out) != 0 || failed || length > TD_SAFETENSORS_MAX_HEADER)
        return td_fail(err, TD_LIMIT, "the header for %zu tensors is too long", count);
    return status;
}

void td_safetensors_write(FILE *out, const char *header)
{
    uint64_t length = htole64(strlen(header));
    fwrite(&length, sizeof length, 1, out);
    fputs(header, out);
}
