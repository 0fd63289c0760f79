#include "client/formats/source.h"

#include "client/formats/tensor_names.h"
#include "common/memory.h"

td_status td_source_measure(td_array_info *info, td_error *err)
{
    td_status status = td_shape_bytes(info->dtype, info->rank, info->shape, &info->bytes, err);
    if (status == TD_LIMIT && info->rank <= TD_MAX_RANK)
        status = err->status = TD_INVALID;
    return status;
}

td_status td_source_add(td_source *source, const char *name, td_entry entry, td_error *err)
{
    if (source->count == TD_MAX_FILE_TENSORS)
        return td_fail(err, TD_LIMIT, "it has more than %d tensors", TD_MAX_FILE_TENSORS);
    TD_TRY(td_tensor_name_check(name, err));
    entry.name = td_strdup(name);
    TD_RESERVE(source->entries, source->capacity, source->count + 1);
    source->entries[source->count++] = entry;
    return TD_OK;
}

static int compare_places(const void *left, const void *right)
{
    const td_entry *a = left;
    const td_entry *b = right;
    if (a->offset != b->offset)
        return a->offset < b->offset ? -1 : 1;
    if (a->size != b->size)
        return a->size < b->size ? -1 : 1;
    return (a->description > b->description) - (a->description < b->description);
}

void td_source_sort(td_source *source)
{
    if (source->count > 1)
        qsort(source->entries, source->count, sizeof *source->entries, compare_places);
}

td_status td_source_ends_in(td_source *source, uint64_t size, td_error *err)
{
    source->end = td_input_position(source->input) + size;
    return td_input_expect_left(source->input, size, err);
}

void td_source_take_array(td_source *source, td_array *array)
{
    source->stored = (td_stored){array->info};
    source->member = td_input_take_memory(TD_TAKE(array->data), array->info.bytes);
}

void td_source_clear(td_source *source)
{
    for (size_t i = 0; i < source->count; i++)
        free(source->entries[i].name);
    free(source->entries);
    free(source->text);
    td_input_free(source->member);
    td_input_free(source->input);
}
