#include "client/formats/number.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "client/formats/digits.h"
#include "common/blocks.h"
#include "common/memory.h"

enum {
    /* No boundary between two doubles has more significant digits than this. */
    KEPT_DIGITS = 780,
    INT64_DIGITS = 19,
    /* Larger than any text is long, so that capping an exponent changes no value. */
    EXPONENT_CAP_BITS = 40,
};

/* DIGITS times ten to the EXPONENT, with no zeros at either end of the digits. */
typedef struct numeral {
    char digits[KEPT_DIGITS + TD_DIGITS_SIZE + 2];
    size_t count;
    int64_t exponent;
    bool floating; /* it was written with a point or an exponent */
} numeral;

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

td_number td_number_of_integer(int64_t value)
{
    return (td_number){TD_NUMBER_INTEGER, true, value, (double)value};
}

td_number td_number_of_real(double value)
{
    return (td_number){TD_NUMBER_FLOAT, .real = value};
}

static td_number of_bool(bool value)
{
    return (td_number){TD_NUMBER_BOOL, true, value, value};
}

/* Not strncasecmp(), which follows the locale. */
static bool is_word(const char *text, const char *end, const char *word)
{
    for (; text < end && *word; text++, word++)
        if ((*text | 0x20) != *word)
            return false;
    return text == end && !*word;
}

static bool read_exponent(const char *at, const char *end, int64_t *exponent)
{
    bool negative = at < end && *at == '-';
    if (at < end && (*at == '-' || *at == '+'))
        at++;
    if (at == end)
        return false;
    int64_t value = 0;
    for (; at < end && is_digit(*at); at++)
        value = TD_MIN(value * 10 + (*at - '0'), INT64_C(1) << EXPONENT_CAP_BITS);
    *exponent += negative ? -value : value;
    return at == end;
}

static bool read_numeral(const char *at, const char *end, numeral *out)
{
    bool any = false;
    bool lost = false;
    out->count = 0;
    out->exponent = 0;
    out->floating = false;
    for (; at < end && (is_digit(*at) || (*at == '.' && !out->floating)); at++) {
        if (*at == '.') {
            out->floating = true;
            continue;
        }
        any = true;
        out->exponent -= out->floating;
        if (out->count == KEPT_DIGITS) {
            lost |= *at != '0';
            out->exponent++;
        } else if (out->count > 0 || *at != '0') {
            out->digits[out->count++] = *at;
        }
    }
    if (lost) { /* enough to break a tie the right way */
        out->digits[out->count++] = '1';
        out->exponent--;
    }
    for (; out->count > 0 && out->digits[out->count - 1] == '0'; out->count--)
        out->exponent++;
    if (!any || at == end)
        return any;
    out->floating = true;
    return (*at == 'e' || *at == 'E') && read_exponent(at + 1, end, &out->exponent);
}

static uint64_t numeral_significand(const numeral *in)
{
    uint64_t value = 0;
    for (size_t i = 0; i < in->count; i++)
        value = value * 10 + (uint64_t)(in->digits[i] - '0');
    return value;
}

static double numeral_real(numeral *in)
{
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                    1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                    1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if (in->count == 0)
        return 0;
    /* When both operands are exact, the one rounding is the right one. */
    if (in->count <= 15 && llabs(in->exponent) < (int64_t)TD_COUNT(powers)) {
        double value = (double)numeral_significand(in);
        return in->exponent < 0 ? value / powers[-in->exponent] : value * powers[in->exponent];
    }
    /* Without a decimal point, strtod() reads the same in every locale. */
    char *end = in->digits + in->count;
    *end++ = 'e';
    end[td_digits_of_integer(in->exponent, end)] = '\0';
    return strtod(in->digits, NULL);
}

static bool numeral_integer(const numeral *in, bool negative, int64_t *integer)
{
    *integer = 0;
    if (in->count == 0)
        return true;
    if (in->exponent < 0 || (int64_t)in->count + in->exponent > INT64_DIGITS)
        return false;
    uint64_t value = numeral_significand(in);
    for (int64_t i = 0; i < in->exponent; i++)
        value *= 10;
    *integer = (int64_t)(negative ? 0 - value : value);
    return value <= (uint64_t)INT64_MAX + negative;
}

bool td_number_parse(const char *text, size_t length, td_number *number)
{
    const char *end = text + length;
    if (length == 0)
        return false;
    bool negative = *text == '-';
    const char *at = text + (negative || *text == '+');
    numeral read;
    if (read_numeral(at, end, &read)) {
        number->kind = read.floating ? TD_NUMBER_FLOAT : TD_NUMBER_INTEGER;
        number->exact = numeral_integer(&read, negative, &number->integer);
        number->real = negative ? -numeral_real(&read) : numeral_real(&read);
    } else if (is_word(at, end, "nan")) {
        *number = td_number_of_real(NAN);
    } else if (is_word(at, end, "inf") || is_word(at, end, "infinity")) {
        *number = td_number_of_real(negative ? -INFINITY : INFINITY);
    } else if (is_word(text, end, "true") || is_word(text, end, "false")) {
        *number = of_bool(is_word(text, end, "true"));
    } else {
        return false;
    }
    return true;
}

/* An element in its dtype's compute dtype. */
typedef union wide_element {
    float single;
    double real;
    int64_t integer;
} wide_element;

td_number td_number_load(td_dtype dtype, const void *element)
{
    const td_dtype_traits *traits = td_traits(dtype);
    wide_element wide;
    traits->widen(1, &wide, element);
    if (traits->compute != TD_INT64)
        return td_number_of_real(traits->compute == TD_FLOAT32 ? wide.single : wide.real);
    return dtype == TD_BOOL ? of_bool(wide.integer != 0) : td_number_of_integer(wide.integer);
}

static bool store_integer(td_number number, td_dtype dtype, void *element)
{
    int64_t value = number.integer;
    if (!number.exact) {
        /* An integer just below int64's range has -2^63 as its nearest double. */
        if (number.kind == TD_NUMBER_INTEGER || !(number.real >= -0x1p63 && number.real < 0x1p63))
            return false;
        value = (int64_t)number.real;
    }
    td_traits(dtype)->narrow(1, element, &value);
    return td_number_load(dtype, element).integer == value;
}

bool td_number_store(td_number number, td_dtype dtype, void *element)
{
    /* The half types are reached by way of float32, as in PyTorch. */
    const td_dtype_traits *traits = td_traits(dtype);
    wide_element wide = {.real = number.real};
    if (traits->compute == TD_FLOAT32)
        wide.single = (float)number.real;
    else if (dtype == TD_BOOL)
        wide.integer = number.real != 0;
    else if (traits->compute == TD_INT64)
        return store_integer(number, dtype, element);
    traits->narrow(1, element, &wide);
    return true;
}

static td_number load_unsigned(const void *element, size_t size)
{
    uint64_t value = 0;
    memcpy(&value, element, size);
    return (td_number){TD_NUMBER_INTEGER, value <= INT64_MAX, (int64_t)value, (double)value};
}

static td_status out_of_range(td_number number, td_dtype dtype, td_error *err)
{
    char text[TD_DIGITS_SIZE];
    size_t length = number.exact ? td_digits_of_integer(number.integer, text)
                                 : td_digits_of_element(TD_FLOAT64, &number.real, text);
    return td_fail(err, TD_INVALID, "%.*s is out of range for %s", (int)length, text,
                   td_dtype_name(dtype));
}

// NOLINTBEGIN(misc-no-recursion): the inner calls have no blocks
static td_status convert_blocks(const char *in, td_dtype from, bool is_unsigned, char *out,
                                td_dtype to, size_t count, td_error *err)
{
    float floats[1024];
    for (size_t done = 0; done < count; done += TD_COUNT(floats)) {
        size_t part = TD_MIN(count - done, TD_COUNT(floats));
        const char *source = in + td_dtype_bytes(from, done);
        char *target = out + td_dtype_bytes(to, done);
        if (td_dtype_has_blocks(from))
            td_traits(from)->widen((int64_t)part, floats, source);
        else
            TD_TRY(td_elements_convert(source, from, is_unsigned, floats, TD_FLOAT32, part, err));
        TD_TRY(td_dtype_has_blocks(to)
                   ? td_quantize(to, (int64_t)part, target, floats, err)
                   : td_elements_convert(floats, TD_FLOAT32, false, target, to, part, err));
    }
    return TD_OK;
}

td_status td_elements_convert(const void *in, td_dtype from, bool is_unsigned, void *out,
                              td_dtype to, size_t count, td_error *err)
{
    if (td_dtype_has_blocks(from) || td_dtype_has_blocks(to))
        return convert_blocks(in, from, is_unsigned, out, to, count, err);
    size_t in_size = td_dtype_size(from);
    size_t out_size = td_dtype_size(to);
    if (td_compute_dtype(from) == TD_FLOAT32 && td_compute_dtype(to) == TD_FLOAT32) {
        float floats[1024];
        for (size_t done = 0; done < count; done += TD_COUNT(floats)) {
            int64_t part = (int64_t)TD_MIN(count - done, TD_COUNT(floats));
            td_traits(from)->widen(part, floats, (const char *)in + done * in_size);
            td_traits(to)->narrow(part, (char *)out + done * out_size, floats);
        }
        return TD_OK;
    }
    for (size_t i = 0; i < count; i++) {
        const char *element = (const char *)in + i * in_size;
        td_number number =
            is_unsigned ? load_unsigned(element, in_size) : td_number_load(from, element);
        if (!td_number_store(number, to, (char *)out + i * out_size))
            return out_of_range(number, to, err);
    }
    return TD_OK;
}
// NOLINTEND(misc-no-recursion)
