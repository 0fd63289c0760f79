/* The public names of what the whole project shares. */
#include "client/include/tensord.h"
#include "common/dtype.h"
#include "common/error.h"

_Static_assert((int)TENSORD_UNSUPPORTED == (int)TD_UNSUPPORTED, "statuses are the wire's");
_Static_assert((int)TENSORD_Q4_0 == (int)TD_Q4_0, "dtypes are the wire's");

const char *tensord_version(void)
{
    return TD_VERSION;
}

const char *tensord_status_name(tensord_status status)
{
    return td_status_name((td_status)status);
}

const char *tensord_dtype_name(tensord_dtype dtype)
{
    return td_dtype_is_valid(dtype) ? td_dtype_name((td_dtype)dtype) : NULL;
}

size_t tensord_dtype_size(tensord_dtype dtype)
{
    return td_dtype_has_blocks((td_dtype)dtype) ? 0 : td_dtype_size((td_dtype)dtype);
}

bool tensord_dequantize(const tensord_tensor *tensor, float *values)
{
    const td_dtype_traits *traits = td_traits((td_dtype)tensor->dtype);
    if (traits->kind != TD_KIND_QUANTIZED || (!tensor->data && tensor->bytes > 0))
        return false;
    traits->widen((int64_t)(tensor->bytes / traits->block_bytes * traits->block_size), values,
                  tensor->data);
    return true;
}
