/* The format of MNIST: two zeros, a type, a rank, then sizes and elements, all big-endian. */
#include <endian.h>

#include "client/formats/source.h"
#include "common/memory.h"

static td_status open_idx(td_source *source, const td_read_options *options, td_error *err)
{
    static const td_dtype dtypes[] = {[0x08] = TD_UINT8, [0x09] = TD_INT8,    [0x0b] = TD_INT16,
                                      [0x0c] = TD_INT32, [0x0d] = TD_FLOAT32, [0x0e] = TD_FLOAT64};
    uint8_t start[4];
    TD_TRY(td_input_read(source->input, start, sizeof start, err));
    td_array_info *info = &source->stored.info;
    info->dtype = start[2] < TD_COUNT(dtypes) ? dtypes[start[2]] : TD_NO_DTYPE;
    if (info->dtype == TD_NO_DTYPE)
        return td_fail(err, TD_INVALID, "0x%02x is not a type of IDX", start[2]);
    info->rank = start[3];
    for (size_t i = 0; i < info->rank && i < TD_MAX_RANK; i++) {
        uint32_t size;
        TD_TRY(td_input_read(source->input, &size, sizeof size, err));
        info->shape[i] = be32toh(size);
    }
    source->stored.big_endian = td_dtype_size(info->dtype) > 1;
    TD_TRY(td_source_measure(info, err));
    return td_source_ends_in(source, info->bytes, err);
}

const td_decoder td_idx_decoder = {.open = open_idx};
