/* .npy, IDX and safetensors, put together byte by byte. */
#include "tests/unit/formats/fixture.h"

static const struct {
    const char *descr, *order, *shape, *data;
    size_t size;
    const char *wanted;
    td_dtype dtype;
} arrays[] = {
    {"'<f4'", "False", "()", BYTES("\0\0\xc0\x3f"), "float32[] 1.5"},
    {"'>f8'", "True", "(1,)", BYTES("\xc0\4\0\0\0\0\0\0"), "float64[1] [-2.5]"},
    {"'<f2'", "False", "(1L, 1L)", BYTES("\0\x3c"), "float16[1,1] [[1.0]]"},
    {"'>i2'", "True", "(2, 2)", BYTES("\0\1\0\2\0\3\xff\xfc"), "int16[2,2] [[1, 3], [2, -4]]"},
    {"'|u1'", "True", "(2, 1, 3)", BYTES("\1\2\3\4\5\xff"),
     "uint8[2,1,3] [[[1, 3, 5]], [[2, 4, 255]]]"},
    {"'|b1'", "False", "(2,)", BYTES("\0\7"), "bool[2] [false, true]"},
    {"'<i8'", "True", "(0, 3)", BYTES(""), "int64[0,3] []"},
    {"'|i1'", "False", "(2,)", BYTES("\xff\2"), "float64[2] [-1.0, 2.0]", TD_FLOAT64},
    {"'>u2'", "False", "(1,)", BYTES("\xff\xfe"), "int32[1] [65534]", TD_INT32},
    {"'<u2'", "False", "(1,)", BYTES("\xff\xff"), "error 2: 65535 is out of range", TD_INT16},
    {"'<u2'", "False", "(1,)", BYTES("\1\0"), "error 8: uint16; convert it with --dtype int32"},
    {"'|O'", "False", "(1,)", BYTES("\x80\4"), "error 8: Python objects"},
    {"'<c8'", "False", "(0,)", BYTES(""), "error 8: complex numbers"},
    {"'<U3'", "False", "(0,)", BYTES(""), "error 8: strings"},
    {"[('a', '<i4')]", "False", "(0,)", BYTES(""), "error 8: records"},
    {"'|u1'", "False", "(3,)", BYTES("\1\2"), "error 2: cut short"},
    {"'|u1'", "False", "(1,)", BYTES("\1\2"), "error 2: more follow"},
    {"'|u1'", "Maybe", "(1,)", BYTES("\1"), "error 2: expected True or False"},
    {"'|u1'", "False", "(-1,)", BYTES(""), "error 2: expected a size"},
    {"'<f4'", "False", "(1000000000, 1000000000)", BYTES("\1"), "error 2: cut short"},
    {"'<f4'", "True", "(1000000000, 1000000000)", BYTES("\1"), "error 2: cut short"},
    {"'<f4'", "False", "(4294967296, 4294967296)", BYTES(""), "error 2: overflows"},
    {"'|u1'", "False", "(1,1,1,1,1,1,1,1,1,1,1,1,1)", BYTES("\1"), "error 7: 12 dimensions"},
};

START_TEST(npy_is_read_in_every_version)
{
    for (size_t i = 0; i < TD_COUNT(arrays); i++) {
        blob file = npy_blob(_i, arrays[i].descr, arrays[i].order, arrays[i].shape, arrays[i].data,
                             arrays[i].size);
        expect_read(file.bytes, file.size, &(td_read_options){arrays[i].dtype}, arrays[i].wanted);
    }
}
END_TEST

START_TEST(a_bad_npy_header_is_refused)
{
    expect_blob(npy_blob(4, "'|u1'", "False", "()", BYTES("\1")), "error 8: version 4");
    expect_read(BYTES("\x93NUMPY\2\0\xff\xff\xff\xff{"), NULL, "error 2: claims 4294967295 bytes");
    expect_read(BYTES("\x93NUMPY\1\0\2\0{}"), NULL, "error 2: lacks 'descr'");
    blob file = npy_blob(1, "'|u1'", "False", "()", BYTES("\1"));
    expect_read(file.bytes, file.size, &(td_read_options){.columns = "1"},
                "error 2: --columns is for CSV, and this is npy");
}
END_TEST

START_TEST(idx_is_read)
{
    expect_read(BYTES("\0\0\x08\2\0\0\0\1\0\0\0\2\7\xff"), NULL, "uint8[1,2] [[7, 255]]");
    expect_read(BYTES("\0\0\x0c\1\0\0\0\1\xff\xff\xff\xfe"), NULL, "int32[1] [-2]");
    expect_read(BYTES("\0\0\x0d\0\x3f\xc0\0\0"), NULL, "float32[] 1.5");
    expect_read(BYTES("\0\0\x0a\0\1"), NULL, "error 2: 0x0a is not a type");
    expect_read(BYTES("\0\0\x08\1\xff\xff\xff\xff\1"), NULL, "error 2: cut short");
}
END_TEST

#define TENSOR(name, dtype, shape, offsets) \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":" shape ",\"data_offsets\":" offsets "}"

static const struct {
    const char *header, *wanted;
} headers[] = {
    {"{" TENSOR("b\\u00e9", "BF16", "[]",
                "[2,4]") ",\"__metadata__\":{\"a\":\"}\"}," TENSOR("a", "I8", "[2]", "[0,2]") "}  ",
     "a=int8[2] [1, 2]; b\u00e9=bfloat16[] 1.5"},
    {"{" TENSOR("a", "U8", "[4]", "[0,4]") "," TENSOR("none", "F64", "[0]", "[0,0]") "}",
     "none=float64[0] []; a=uint8[4] [1, 2, 192, 63]"},
    {"{" TENSOR("a", "U8", "[3]", "[0,3]") "," TENSOR("b", "U8", "[2]", "[2,4]") "}",
     "error 2: 'b' overlaps"},
    {"{" TENSOR("a", "U8", "[2]", "[0,2]") "," TENSOR("a", "U8", "[2]", "[2,4]") "}",
     "error 2: two tensors are named 'a'"},
    {"{" TENSOR("a", "U8", "[3]", "[1,4]") "}", "error 2: after a hole"},
    {"{" TENSOR("a", "U8", "[3]", "[0,3]") "}", "error 2: more follow"},
    {"{" TENSOR("a", "U8", "[5]", "[0,5]") "}", "error 2: cut short"},
    {"{" TENSOR("a", "F32", "[2]", "[0,4]") "}", "error 2: F32 [2] takes 8 bytes, but it has 4"},
    {"{" TENSOR("a", "U8", "[4]", "[4,0]") "}", "error 2: ends before it begins"},
    {"{" TENSOR("a", "U8", "[4]", "[0,4,8]") "}", "error 2: data_offsets"},
    {"{" TENSOR("", "U8", "[4]", "[0,4]") "}", "error 2: no name"},
    {"{" TENSOR("\xff", "U8", "[4]", "[0,4]") "}", "error 2: not UTF-8"},
    {"{" TENSOR("a", "F4", "[8]", "[0,4]") "}", "error 8: tensor 'a': type 'F4'"},
    {"{" TENSOR("a", "F8_E4M3", "[4]", "[0,4]") "}",
     "error 8: tensor 'a': there is no dtype float8"},
    {"{" TENSOR("a", "U8", "[4]", "[0,4]"), "error 2: the text ends"},
};

START_TEST(safetensors_is_read)
{
    for (size_t i = 0; i < TD_COUNT(headers); i++)
        expect_blob(safetensors_blob(headers[i].header, BYTES("\1\2\xc0\x3f")), headers[i].wanted);
    expect_blob(safetensors_blob("{}", BYTES("")), "");
    expect_read(BYTES("\xff\xff\xff\x7f\0\0\0\0{}"), NULL, "error 2: the most is 100000000");
    expect_read(BYTES("\0\0\0\1\0\0\0\0{}"), NULL, "error 2: cut short");
}
END_TEST

START_TEST(a_header_length_is_not_taken_for_gzip)
{
    enum {
        LENGTH = 0x088b1f
    };
    TD_AUTO_FREE char *file = td_format("%-*s", LENGTH + 8, "        {}");
    memcpy(file, &(uint64_t){LENGTH}, 8);
    save("odd", file, LENGTH + 8);
    expect(file_outcome("odd", NULL), "");
}
END_TEST

START_TEST(tensors_may_be_passed_over)
{
    blob file = safetensors_blob(
        "{" TENSOR("odd", "F8_E5M2", "[1]", "[0,1]") "," TENSOR(
            "half", "F16", "[]", "[1,3]") "," TENSOR("byte", "I8", "[]",
                                                     "[3,4]") "," TENSOR("last", "I8", "[]",
                                                                         "[4,5]") "}",
        BYTES("\1\0\x3c\7\1"));
    blob packed = blob_gzipped(&file);
    packed.bytes[packed.size - 8] ^= (char)_i; /* the checksum, which comes after all of them */
    save("model", packed.bytes, packed.size);

    td_error err;
    TD_CLEANUP(td_reader_cleanup) td_reader *reader = NULL;
    td_read_options options = {TD_FLOAT32, .floats_only = true};
    td_status status = td_reader_open("model", &options, &reader, &err);
    for (size_t i = 1; i <= 2 && status == TD_OK; i++) {
        TD_CLEANUP(td_array_clear) td_array array = {0};
        ASSERT_OK(td_reader_load(reader, i, &array, &err));
        expect(outcome(TD_OK, &array, &err), i == 1 ? "float32[] 1.0" : "int8[] 7");
    }
    if (status == TD_OK)
        status = td_reader_finish(reader, &err);
    ck_assert_int_eq(status, _i ? TD_INVALID : TD_OK);
}
END_TEST

START_TEST(other_files_are_refused_by_kind)
{
    expect_read(BYTES(""), NULL, "error 2: it is empty");
    expect_read(BYTES("\x80\2}q\0"), NULL, "error 8: pickle");
    expect_read(BYTES("version https://git-lfs.github.com/spec/v1\n"), NULL,
                "error 8: git lfs pull");
    expect_read(BYTES("\177ELF\2\1\1"), NULL, "error 2: it is not .npy");
    expect(file_outcome("missing", NULL), "error 3: no such file");
    expect(file_outcome(".", NULL), "error 2: is a directory");
}
END_TEST

void add_binary_tests(TCase *tests)
{
    tcase_add_loop_test(tests, npy_is_read_in_every_version, 1, 4);
    tcase_add_test(tests, a_bad_npy_header_is_refused);
    tcase_add_test(tests, idx_is_read);
    tcase_add_test(tests, safetensors_is_read);
    tcase_add_test(tests, a_header_length_is_not_taken_for_gzip);
    tcase_add_loop_test(tests, tensors_may_be_passed_over, 0, 2);
    tcase_add_test(tests, other_files_are_refused_by_kind);
}
