#include "client/formats/values.h"

#include <math.h>

#include "common/memory.h"

void td_values_clear(td_values *values)
{
    free(TD_TAKE(values->elements));
}

static td_dtype stored_dtype(const td_values *values)
{
    if (values->dtype != TD_NO_DTYPE)
        return td_dtype_has_blocks(values->dtype) ? TD_FLOAT32 : values->dtype;
    return values->widest == TD_NUMBER_FLOAT || values->has_huge ? TD_FLOAT64 : TD_INT64;
}

static td_status resize(td_values *values, size_t capacity, td_dtype dtype, td_error *err)
{
    char *elements = reallocarray(values->elements, capacity, td_dtype_size(dtype));
    if (!elements)
        return td_fail(err, TD_LIMIT, "no memory for %zu values", capacity);
    values->elements = elements;
    values->capacity = capacity;
    return TD_OK;
}

static td_status convert_in_place(td_values *values, td_dtype from, td_dtype to, td_error *err)
{
    if (from == to)
        return TD_OK;
    return td_elements_convert(values->elements, from, false, values->elements, to, values->count,
                               err);
}

/* Identifiers, dates and timestamps are spoilt by rounding, and tools write them as floats too:
 * 20240101.0 or 2.0240101e+07. But the zeros that end a float, as in 1e11, claim no precision. */
static bool is_spoilt(td_number number, double rounded)
{
    if (!number.exact)
        return number.kind == TD_NUMBER_INTEGER ||
               (fabs(number.real) < 0x1p63 && fabs(rounded - number.real) >= 1);
    long double unit = 1;
    for (int64_t rest = number.integer; number.kind == TD_NUMBER_FLOAT && rest && rest % 10 == 0;
         rest /= 10)
        unit *= 10;
    return fabsl(rounded - (long double)number.integer) >= unit;
}

static void note_rounding(td_values *values, td_number number, const char *text, size_t length)
{
    if (fabs(number.real) <= 0x1p24 || !is_spoilt(number, (float)number.real))
        return;
    bool fits_float64 = number.kind == TD_NUMBER_FLOAT || !is_spoilt(number, number.real);
    if (values->rounded.text && (fits_float64 || !values->rounded.fits_float64))
        return;
    values->rounded.text = text;
    values->rounded.length = length;
    values->rounded.fits_float64 = fits_float64;
}

static td_status refuse_rounding(const td_values *values, td_error *err)
{
    return td_fail(err, TD_INVALID, "%s would change '%s'; %s",
                   values->rounded.fits_float64 ? "float32" : "even float64",
                   td_excerpt_of(values->rounded.text, values->rounded.length).text,
                   values->rounded.fits_float64
                       ? "give --dtype float64 to keep it, or --dtype float32 to round it"
                       : "read the integers apart from the floats, or give a floating --dtype to "
                         "round it");
}

td_status td_values_add(td_values *values, td_number number, const char *text, size_t length,
                        td_error *err)
{
    if (values->dtype == TD_NO_DTYPE && values->float_dtype == TD_FLOAT32 &&
        isfinite(number.real) && isinf((float)number.real))
        return td_fail(err, TD_INVALID,
                       "float32 cannot hold '%s'; give --dtype float64, or --dtype float32 to "
                       "make it infinite",
                       td_excerpt_of(text, length).text);
    if (values->from_file && values->dtype == TD_NO_DTYPE && values->float_dtype == TD_FLOAT32)
        note_rounding(values, number, text, length);
    td_dtype before = stored_dtype(values);
    values->widest = TD_MAX(values->widest, number.kind);
    if (number.kind == TD_NUMBER_INTEGER && !number.exact && !values->has_huge) {
        values->has_huge = true;
        values->huge = td_excerpt_of(text, length);
    }
    td_dtype dtype = stored_dtype(values);
    TD_TRY(convert_in_place(values, before, dtype, err));
    if (values->count == values->capacity)
        TD_TRY(resize(values, values->capacity * 2 + 16, dtype, err));

    bool fits = number.exact || dtype == TD_BOOL || td_dtype_is_floating(dtype);
    char *element = values->elements + values->count * td_dtype_size(dtype);
    if (!fits || !td_number_store(number, dtype, element))
        return td_fail(err, TD_INVALID, "%s cannot hold '%s'", td_dtype_name(dtype),
                       td_excerpt_of(text, length).text);
    values->count++;
    return TD_OK;
}

td_status td_values_finish(td_values *values, td_array *array, td_error *err)
{
    if (values->widest != TD_NUMBER_FLOAT)
        values->rounded.text = NULL;
    if (values->rounded.text)
        return refuse_rounding(values, err);
    td_dtype dtype = values->dtype;
    if (dtype == TD_NO_DTYPE) {
        if (values->widest == TD_NUMBER_FLOAT || values->count == 0)
            dtype = values->float_dtype;
        else if (values->has_huge)
            return td_fail(err, TD_INVALID, "int64 cannot hold '%s'; give a floating --dtype",
                           values->huge.text);
        else
            dtype = values->widest == TD_NUMBER_BOOL ? TD_BOOL : TD_INT64;
    }
    td_array_info *info = &array->info;
    TD_TRY(td_shape_bytes(dtype, info->rank, info->shape, &info->bytes, err));
    TD_TRY(convert_in_place(values, stored_dtype(values), dtype, err));
    TD_TRY(resize(values, TD_MAX(info->bytes, 1), TD_UINT8, err));
    info->dtype = dtype;
    array->data = TD_TAKE(values->elements);
    return TD_OK;
}
