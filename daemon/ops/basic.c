#include "daemon/ops/basic.h"

#include "daemon/ops/compose.h"

td_status td_basic_pack(td_runtime *runtime, td_tensor *tensor, td_tensor **out, td_error *err)
{
    td_scope s;
    td_scope_open(&s, runtime, err);
    return td_scope_finish(&s, td_contiguous(&s, td_move(&s, tensor, tensor->dtype, TD_HOST)), out);
}

td_status td_basic_convert(td_runtime *runtime, td_tensor *tensor, td_dtype dtype, td_device device,
                           td_tensor **out, td_error *err)
{
    td_scope s;
    td_scope_open(&s, runtime, err);
    return td_scope_finish(&s, td_move(&s, tensor, dtype, device), out);
}

td_status td_basic_add(td_runtime *runtime, td_tensor *a, td_tensor *b, td_tensor **out,
                       td_error *err)
{
    td_scope s;
    td_scope_open(&s, runtime, err);
    return td_scope_finish(&s, td_add(&s, a, b), out);
}

td_status td_basic_scale(td_runtime *runtime, td_tensor *tensor, double factor, td_tensor **out,
                         td_error *err)
{
    td_scope s;
    td_scope_open(&s, runtime, err);
    return td_scope_finish(&s, td_mul(&s, tensor, factor), out);
}

td_status td_basic_full_like(td_runtime *runtime, const td_tensor *like, double value,
                             td_tensor **out, td_error *err)
{
    td_scope s;
    td_scope_open(&s, runtime, err);
    return td_scope_finish(&s, td_full_like(&s, like, value), out);
}

td_status td_basic_norm(td_runtime *runtime, td_tensor *tensor, double order, double *norm,
                        td_error *err)
{
    td_scope s;
    td_scope_open(&s, runtime, err);
    *norm = 0;
    if (tensor->count > 0) {
        td_tensor *total = td_do(&s, "vector_norm", tensor, TD_NONE, td_bool(false), order,
                                 td_dtype_arg(TD_FLOAT64));
        *norm = td_item(td_move(&s, total, TD_FLOAT64, TD_HOST)).real;
    }
    return td_scope_close(&s);
}
