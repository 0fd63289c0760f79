#include "client/formats/literal.h"

#include <inttypes.h>

#include "client/formats/number.h"
#include "tests/unit/formats/fixture.h"

static const struct {
    const char *text, *wanted;
    td_dtype dtype;
} literals[] = {
    {"3", "int64[] 3"},
    {"-9223372036854775808", "int64[] -9223372036854775808"},
    {"0.1", "float32[] 0.1"},
    {"True", "bool[] true"},
    {" [ [1,2] , [3,+4,], ] ", "int64[2,2] [[1, 2], [3, 4]]"},
    {"[true, 2]", "int64[2] [1, 2]"},
    {"[1, .5, 5., 1E3, -0.0]", "float32[5] [1.0, 0.5, 5.0, 1000.0, -0.0]"},
    {"[nan, -inf, NaN, Infinity, 1e999]", "float32[5] [NaN, -Infinity, NaN, Infinity, Infinity]"},
    {"[]", "float32[0] []"},
    {"[[], []]", "float32[2,0] [[], []]"},
    {"[99999999999999999999, 0.5]", "float32[2] [1e+20, 0.5]"},
    {"[0.1, 16777217]", "float64[2] [0.1, 16777217.0]", TD_FLOAT64},
    {"[9007199254740993.0, 1e18]", "int64[2] [9007199254740993, 1000000000000000000]", TD_INT64},
    {"[0, 2, 0.5]", "bool[3] [false, true, true]", TD_BOOL},
    {"[-128, 127]", "int8[2] [-128, 127]", TD_INT8},
    {"[70000, 0.1]", "float16[2] [Infinity, 0.1]", TD_FLOAT16},
    {"9223372036854775808", "error 2: int64 cannot hold '9223372036854775808'"},
    {"-9223372036854775809", "error 2: int64 cannot hold", TD_INT64},
    {"[1, 256]", "error 2: character 5: uint8 cannot hold '256'", TD_UINT8},
    {"-1", "error 2: uint8 cannot hold '-1'", TD_UINT8},
    {"1.5", "error 2: int32 cannot hold '1.5'", TD_INT32},
    {"nan", "error 2: int16 cannot hold 'nan'", TD_INT16},
    {"[[1,2],[3]]", "error 2: character 8: the lists are ragged"},
    {"[[1],2]", "error 2: ragged"},
    {"[1,[2]]", "error 2: ragged"},
    {"[[],[1]]", "error 2: ragged"},
    {"[1 2]", "error 2: character 4: expected ',' or ']', not '2'"},
    {"[1,", "error 2: the text ends"},
    {"[1]]", "error 2: nothing after the value"},
    {"[1,,2]", "error 2: expected a number"},
    {"[null]", "error 2: expected a number, not 'null'"},
    {"[[[[[[[[[[[[[1]]]]]]]]]]]]]", "error 7: 12 dimensions"},
};

START_TEST(literals_are_parsed)
{
    for (size_t i = 0; i < TD_COUNT(literals); i++) {
        td_error err;
        TD_CLEANUP(td_array_clear) td_array array = {0};
        td_status status =
            td_literal_parse_tensor(literals[i].text, literals[i].dtype, &array, &err);
        expect(outcome(status, &array, &err), literals[i].wanted);
    }
}
END_TEST

START_TEST(words_are_classified)
{
    static const char *const others[] = {"",    "-",     ".",     "e5",    "1e",   "1e+",  "0x10",
                                         "1,2", "1.2.3", "--dim", "-true", "info", "w0:x", " 1"};
    for (size_t i = 0; i < TD_COUNT(others); i++)
        ck_assert_msg(td_literal_classify(others[i]) == TD_LITERAL_NONE, "'%s'", others[i]);
    ck_assert_int_eq(td_literal_classify("None"), TD_LITERAL_NULL);
    ck_assert_int_eq(td_literal_classify("-1e-3"), TD_LITERAL_SCALAR);
    ck_assert_int_eq(td_literal_classify("[oops"), TD_LITERAL_LIST);
}
END_TEST

static void expect_as_libc(const char *text)
{
    td_number number;
    if (!td_number_parse(text, strlen(text), &number) || number.real != strtod(text, NULL))
        ck_abort_msg("%.100s", text);
}

START_TEST(numbers_round_as_libc_does)
{
    uint64_t state = 1;
    for (int i = 0; i < 50000; i++) {
        uint64_t whole = next_random(&state) >> (20 + i % 44);
        uint64_t fraction = next_random(&state) >> (20 + i % 43);
        int exponent = (int)(next_random(&state) % (i % 2 ? 700 : 60)) - (i % 2 ? 350 : 30);
        char text[80];
        snprintf(text, sizeof text, "%" PRIu64 ".%03" PRIu64 "e%d", whole, fraction, exponent);
        expect_as_libc(text);
    }
    /* Only the last digit says that this is above the midpoint of two doubles. */
    TD_AUTO_FREE char *tie = td_format("9007199254740993.%01000d", 1);
    expect_as_libc(tie);
    expect_as_libc("1e-99999999999999999999999");
}
END_TEST

static void expect_conversion(const char *text, td_dtype dtype, const char *wanted)
{
    td_error err;
    TD_CLEANUP(td_array_clear) td_array array = {0};
    ASSERT_OK(td_literal_parse(text, TD_NO_DTYPE, &array, &err));
    size_t count = array.info.bytes / td_dtype_size(array.info.dtype);
    TD_AUTO_FREE void *before = array.data;
    array.data = td_allocate(count, td_dtype_size(dtype));
    td_status status =
        td_elements_convert(before, array.info.dtype, false, array.data, dtype, count, &err);
    array.info.dtype = dtype;
    array.info.bytes = count * td_dtype_size(dtype);
    expect(outcome(status, &array, &err), wanted);
}

START_TEST(arrays_are_converted)
{
    expect_conversion("0.1234567890123", TD_FLOAT64, "float64[] 0.1234567890123");
    expect_conversion("[1.9, -1.9]", TD_INT8, "int8[2] [1, -1]");
    expect_conversion("[0, 0.1, nan]", TD_BOOL, "bool[3] [false, true, true]");
    expect_conversion("[257, 259]", TD_BFLOAT16, "bfloat16[2] [256.0, 260.0]");
    expect_conversion("[1, 32768]", TD_INT16, "error 2: 32768 is out of range for int16");
    expect_conversion("[nan]", TD_INT64, "error 2: NaN is out of range");
    expect_conversion("9223372036854775808.0", TD_INT64, "error 2: out of range");
}
END_TEST

void add_literal_tests(TCase *tests)
{
    tcase_add_test(tests, literals_are_parsed);
    tcase_add_test(tests, words_are_classified);
    tcase_add_test(tests, numbers_round_as_libc_does);
    tcase_add_test(tests, arrays_are_converted);
}
