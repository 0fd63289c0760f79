#include "daemon/ops/rules.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "daemon/ops/cpu/elements.h"

int td_dim(td_scope *s, int64_t dim, int rank)
{
    int places = TD_MAX(rank, 1);
    if (!TD_CHECK(s, dim >= -places && dim < places,
                  "dim %" PRId64 " is out of range: it must be from %d to %d", dim, -places,
                  places - 1))
        return 0;
    return (int)(dim < 0 ? dim + places : dim);
}

unsigned td_dim_mask(td_scope *s, const td_arg *dims, int rank)
{
    unsigned all = (1U << rank) - 1;
    if (dims->kind == TD_ARG_INT)
        return all & (1U << td_dim(s, dims->integer, rank));
    unsigned mask = 0;
    for (size_t i = 0; i < dims->count; i++) {
        int dim = td_dim(s, dims->ints[i], rank);
        if (!TD_CHECK(s, !(mask >> dim & 1), "dim %d is given twice", dim))
            return 0;
        mask |= 1U << dim;
    }
    return dims->count ? all & mask : all;
}

int td_choice(td_scope *s, const char *parameter, const char *string, const char *choices)
{
    int position = 0;
    for (const char *choice = choices; *choice; position++) {
        size_t length = strcspn(choice, "|");
        if (strlen(string) == length && strncmp(string, choice, length) == 0)
            return position;
        choice += length + (choice[length] == '|');
    }
    td_scope_fail(s, TD_INVALID, "%s must be one of %s, not '%.*s'", parameter, choices,
                  (int)TD_MIN(strcspn(string, "\r\n"), 60), string);
    return 0;
}

static bool sizes_agree(int64_t a, int64_t b)
{
    return a == b || a == 1 || b == 1;
}

td_shape td_broadcast(td_scope *s, size_t count, td_tensor *const *tensors)
{
    td_shape shape = {0};
    const td_tensor *sized_by[TD_MAX_RANK];
    for (size_t i = 0; i < count; i++)
        while (tensors[i] && shape.rank < tensors[i]->rank) {
            sized_by[shape.rank] = tensors[i];
            shape.sizes[shape.rank++] = 1;
        }
    for (size_t i = 0; i < count; i++)
        for (int d = 0; tensors[i] && d < tensors[i]->rank; d++) {
            int at = shape.rank - tensors[i]->rank + d;
            int64_t size = tensors[i]->shape[d];
            if (!TD_CHECK(s, sizes_agree(shape.sizes[at], size),
                          "shapes %s and %s do not broadcast", TD_SHAPE(sized_by[at]),
                          TD_SHAPE(tensors[i])))
                return shape;
            if (size != 1) {
                shape.sizes[at] = size;
                sized_by[at] = tensors[i];
            }
        }
    return shape;
}

bool td_broadcasts_to(const td_tensor *tensor, int rank, const int64_t *shape)
{
    if (tensor->rank > rank)
        return false;
    for (int d = 0; d < tensor->rank; d++)
        if (tensor->shape[d] != 1 && tensor->shape[d] != shape[rank - tensor->rank + d])
            return false;
    return true;
}

static int category(td_dtype dtype)
{
    return td_dtype_is_floating(dtype) ? 3 : dtype == TD_BOOL ? 1 : dtype == TD_NO_DTYPE ? 0 : 2;
}

/* Whether `a` has every value of `b`, which is of its category. */
static bool holds(td_dtype a, td_dtype b)
{
    const td_dtype_traits *x = td_traits(a), *y = td_traits(b);
    return x->digits >= y->digits && x->largest >= y->largest &&
           (x->kind == y->kind || x->kind == TD_KIND_SIGNED);
}

td_dtype td_promote(td_dtype a, td_dtype b)
{
    if (a == b || category(a) != category(b))
        return category(a) > category(b) ? a : b;
    const td_dtype candidates[] = {a, b, TD_INT16, TD_INT32, TD_INT64, TD_FLOAT32};
    for (size_t i = 0; i < TD_COUNT(candidates); i++)
        if (holds(candidates[i], a) && holds(candidates[i], b))
            return candidates[i];
    return TD_FLOAT64;
}

td_dtype td_result_type(size_t count, td_tensor *const *tensors)
{
    td_dtype sized = TD_NO_DTYPE;
    td_dtype zero_d = TD_NO_DTYPE;
    td_dtype bare = TD_NO_DTYPE;
    for (size_t i = 0; i < count; i++) {
        const td_tensor *tensor = tensors[i];
        if (!tensor)
            continue;
        if (tensor->role == TD_ROLE_NUMBER)
            bare = td_promote(bare, tensor->dtype == TD_FLOAT64 ? TD_FLOAT32 : tensor->dtype);
        else if (tensor->rank == 0)
            zero_d = td_promote(zero_d, tensor->dtype);
        else
            sized = td_promote(sized, tensor->dtype);
    }
    td_dtype weaker = category(bare) > category(zero_d) ? bare : zero_d;
    return category(weaker) > category(sized) ? weaker : sized;
}

bool td_check_floating(td_scope *s, const char *what, td_dtype dtype)
{
    return TD_CHECK(s, td_dtype_is_floating(dtype), "%s must be floating point, not %s", what,
                    td_dtype_name(dtype));
}

bool td_check_same_dtype(td_scope *s, const td_tensor *a, const td_tensor *b)
{
    return TD_CHECK(s, a->dtype == b->dtype, "dtypes %s and %s do not match",
                    td_dtype_name(a->dtype), td_dtype_name(b->dtype));
}

static bool fits(const td_arg *number, td_dtype dtype)
{
    double largest = td_traits(dtype)->largest;
    double value = number->real;
    if (td_dtype_is_floating(dtype))
        return !isfinite(value) || fabs(value) <= largest;
    if (dtype == TD_BOOL)
        return true;
    if (dtype == TD_INT64)
        return number->kind != TD_ARG_FLOAT || (value >= -largest && value < largest);
    /* PyTorch lets a negative int wrap into an unsigned dtype. */
    if (td_traits(dtype)->kind == TD_KIND_UNSIGNED)
        return value <= largest && value >= (number->kind == TD_ARG_FLOAT ? 0 : -largest);
    return value <= largest && value >= -largest - 1;
}

bool td_check_fits(td_scope *s, const char *what, const td_arg *number, td_dtype dtype)
{
    return TD_CHECK(s, fits(number, dtype), "%s %.15g does not fit in %s", what, number->real,
                    td_dtype_name(dtype));
}

td_arg td_item(const td_tensor *tensor)
{
    return tensor->data ? td_load_number(tensor->data, tensor->dtype) : td_int(0);
}

td_tensor *td_number(td_scope *s, td_arg number)
{
    td_dtype dtype = number.kind == TD_ARG_FLOAT  ? TD_FLOAT64
                     : number.kind == TD_ARG_BOOL ? TD_BOOL
                                                  : TD_INT64;
    td_tensor *tensor = td_new(s, dtype, 0, NULL, TD_HOST);
    if (!td_failed(s)) {
        td_store_number(tensor->data, dtype, &number);
        tensor->role = TD_ROLE_NUMBER;
    }
    return tensor;
}

bool td_check_factor(td_scope *s, const char *what, const td_arg *number, td_dtype dtype)
{
    if (td_dtype_is_floating(dtype))
        return td_check_fits(s, what, number, td_compute_dtype(dtype));
    return TD_CHECK(s, number->kind != TD_ARG_FLOAT, "%s is the float %g, but the result is %s",
                    what, number->real, td_dtype_name(dtype)) &&
           td_check_fits(s, what, number, dtype);
}
