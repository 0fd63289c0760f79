#include <math.h>

#include "client/formats/digits.h"
#include "client/formats/literal.h"
#include "client/formats/number.h"
#include "tests/unit/formats/fixture.h"

static void expect_printed(const char *literal, td_dtype dtype, td_print_style style,
                           const char *device, const char *wanted)
{
    td_error err;
    TD_CLEANUP(td_array_clear) td_array array = {0};
    ASSERT_OK(td_literal_parse(literal, dtype, &array, &err));
    expect(printed(style, &array, device), wanted);
}

START_TEST(floats_are_laid_out_as_in_python)
{
    static const char doubles[] = "[0.0, -0.0, 0.0001, 1e-05, 1000000000000000.0, 1e+16, 1e+23, "
                                  "5e-324, 1.7976931348623157e+308, 0.30000000000000004]";
    expect_printed(doubles, TD_FLOAT64, TD_PRINT_PLAIN, NULL, doubles);
    static const char floats[] = "[0.1, 16777216.0, 1e-45, 3.4028235e+38, 7.0385307e-26]";
    expect_printed(floats, TD_FLOAT32, TD_PRINT_PLAIN, NULL, floats);
    expect_printed("[3.14159, 6e-8]", TD_FLOAT16, TD_PRINT_PLAIN, NULL, "[3.14, 6e-08]");
}
END_TEST

static bool reads_back(const char *text, td_dtype dtype, uint64_t bits)
{
    uint64_t again = 0;
    td_number_store(td_number_of_real(strtod(text, NULL)), dtype, &again);
    return again == bits;
}

static void check_digits(td_dtype dtype, uint64_t bits)
{
    double value = td_number_load(dtype, &bits).real;
    if (!isfinite(value))
        return;
    char text[TD_DIGITS_SIZE] = "";
    td_digits_of_element(dtype, &bits, text);
    if (!reads_back(text, dtype, bits))
        ck_abort_msg("%s is not %s %a", text, td_dtype_name(dtype), value);

    int digits = 0;
    int significant = 0;
    for (const char *at = text + strspn(text, "-0."); *at && *at != 'e'; at++) {
        digits += *at != '.';
        significant = *at > '0' ? digits : significant;
    }
    char shorter[400];
    snprintf(shorter, sizeof shorter, "%.*e", TD_MAX(significant - 2, 0), value);
    if (significant > 1 && reads_back(shorter, dtype, bits))
        ck_abort_msg("%s %s could be %s", td_dtype_name(dtype), text, shorter);
}

START_TEST(digits_are_the_fewest_that_read_back)
{
    uint64_t state = 2;
    for (uint64_t i = 0; i <= UINT16_MAX; i++) {
        check_digits(TD_FLOAT16, i);
        check_digits(TD_BFLOAT16, i);
        check_digits(TD_FLOAT32, (uint32_t)next_random(&state));
        check_digits(TD_FLOAT64, next_random(&state));
    }
    for (uint64_t exponent = 0; exponent < 2048; exponent++) {
        check_digits(TD_FLOAT64, exponent << 52);
        check_digits(TD_FLOAT32, exponent % 256 << 23);
    }
}
END_TEST

START_TEST(json_is_strict)
{
    expect_printed("[[nan], [-inf], [3.14159]]", TD_BFLOAT16, TD_PRINT_JSON, "cpu",
                   "{\"dtype\": \"bfloat16\", \"shape\": [3, 1], \"device\": \"cpu\", "
                   "\"data\": [[\"NaN\"], [\"-Infinity\"], [3.140625]]}");
    expect_printed("true", TD_BOOL, TD_PRINT_JSON, NULL,
                   "{\"dtype\": \"bool\", \"shape\": [], \"data\": true}");
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    td_print_json_string(out, "a\"\\\n\1\xff\u00e9");
    td_print_double(out, TD_PRINT_JSON, INFINITY);
    td_print_double(out, TD_PRINT_PLAIN, 2);
    fclose(out);
    expect(text, "\"a\\\"\\\\\\n\\u0001\ufffd\u00e9\"\"Infinity\"2.0");
}
END_TEST

START_TEST(a_terminal_gets_aligned_values)
{
    expect_printed("[[1.5, -20], [0.123456789, 1234567]]", TD_FLOAT32, TD_PRINT_TERMINAL, "cuda:0",
                   "[[      1.5,          -20.0],\n"
                   " [      0.123457, 1234567.0]]\n"
                   "float32 [2, 2] on cuda:0");
    expect_printed("0.123456789", TD_FLOAT64, TD_PRINT_TERMINAL, "cpu", "0.123456789\nfloat64 []");
    expect_printed("[[], []]", TD_INT8, TD_PRINT_TERMINAL, NULL, "[]\nint8 [2, 0]");
}
END_TEST

START_TEST(chunks_of_any_size_print_the_same)
{
    int32_t data[1200];
    for (size_t i = 0; i < TD_COUNT(data); i++)
        data[i] = (int32_t)i;
    td_array array = {{.dtype = TD_INT32, .rank = 2, .shape = {2, 600}}, data};
    expect(printed(TD_PRINT_TERMINAL, &array, NULL), "[[   0,    1,    2, ...,  597,  598,  599],\n"
                                                     " [ 600,  601,  602, ..., 1197, 1198, 1199]]\n"
                                                     "int32 [2, 600]");
    for (td_print_style style = TD_PRINT_PLAIN; style <= TD_PRINT_TERMINAL; style++) {
        TD_AUTO_FREE char *text = NULL;
        size_t length;
        FILE *out = open_memstream(&text, &length);
        td_printer *printer = td_printer_new(out, style, &array.info, NULL);
        for (size_t at = 0, size = 1; at < sizeof data; at += size, size = size % 11 + 1)
            td_printer_push(printer, (char *)data + at, TD_MIN(size, sizeof data - at));
        td_printer_free(printer);
        fclose(out);
        expect(printed(style, &array, NULL), text);
    }
}
END_TEST

START_TEST(a_vast_empty_tensor_prints_at_once)
{
    td_array array = {{.dtype = TD_BOOL, .rank = 2, .shape = {INT64_MAX, 0}}, ""};
    expect(printed(TD_PRINT_PLAIN, &array, NULL), "[]");
}
END_TEST

void add_print_tests(TCase *tests)
{
    tcase_add_test(tests, floats_are_laid_out_as_in_python);
    tcase_add_test(tests, digits_are_the_fewest_that_read_back);
    tcase_add_test(tests, json_is_strict);
    tcase_add_test(tests, a_terminal_gets_aligned_values);
    tcase_add_test(tests, chunks_of_any_size_print_the_same);
    tcase_add_test(tests, a_vast_empty_tensor_prints_at_once);
}
