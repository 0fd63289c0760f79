#include "client/formats/array.h"

#include <inttypes.h>

#include "client/formats/number.h"
#include "common/memory.h"

void td_array_clear(td_array *array)
{
    free(array->data);
    *array = (td_array){0};
}

td_status td_array_convert(td_array *array, td_dtype dtype, td_error *err)
{
    td_array_info *info = &array->info;
    if (dtype == info->dtype)
        return TD_OK;
    uint64_t bytes;
    TD_TRY(td_shape_bytes(dtype, info->rank, info->shape, &bytes, err));
    TD_AUTO_FREE void *data = malloc(TD_MAX(bytes, 1));
    if (!data)
        return td_fail(err, TD_LIMIT, "no memory for a tensor of %" PRIu64 " bytes", bytes);
    size_t count = bytes / td_dtype_size(dtype);
    TD_TRY(td_elements_convert(array->data, info->dtype, false, data, dtype, count, err));
    free(array->data);
    array->data = TD_TAKE(data);
    info->dtype = dtype;
    info->bytes = bytes;
    return TD_OK;
}
