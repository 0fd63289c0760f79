#include "tests/unit/formats/fixture.h"

/* Single quotes are read too, and keep these legible. */
static const struct {
    const char *text, *wanted;
    td_read_options options;
} documents[] = {
    {"2.5\n", "float32[] 2.5"},
    {"\xef\xbb\xbf[\r\n  [1, 2],\r\n  [3, 4],\r\n]\r\n", "int64[2,2] [[1, 2], [3, 4]]"},
    {"// note\n[1, /* two */ \"2\"] # end", "int64[2] [1, 2]"},
    {"```json\n[true]\n```\n", "bool[1] [true]"},
    {"[null, \"NaN\", -Infinity]", "float32[3] [NaN, NaN, -Infinity]"},
    {"[0.1]", "float64[1] [0.1]", {TD_FLOAT64}},
    {"{\"dtype\": \"int8\", \"shape\": [1], \"device\": \"cpu\", \"data\": [7]}", "int8[1] [7]"},
    {"{'data': [1, 2], 'shape': [2.0, 1]}", "int64[2,1] [[1], [2]]"},
    {"{'data': [], 'dtype': 'torch.half', 'shape': [0, 3]}", "float16[0,3] []"},
    {"{'data': [1.9], 'dtype': 'float32'}", "int32[1] [1]", {TD_INT32}},
    {"{'w': [0.5], 'b': {'dtype': 'uint8', 'data': 3}}", "w=float32[1] [0.5]; b=uint8[] 3"},
    {"{'data': [1], 'target': [2]}", "data=int64[1] [1]; target=int64[1] [2]"},
    {"{'x': [0.1234567891], 'n': 2}",
     "x=float64[1] [0.1234567891]; n=int64[] 2",
     {TD_FLOAT64, .floats_only = true}},
    {"{'\\ud83d\\ude00\\t': 1}", "\U0001f600\t=int64[] 1"},
    {"{}", ""},
    {"[[1, 2],\n [3]]", "error 2: line 2, column 2: the lists are ragged"},
    {"[1,\n \"n/a\"]", "error 2: line 2, column 2: expected a number, not '\"n/a\"'"},
    {"[1]\n[2]\n", "error 2: line 2, column 1: expected nothing after"},
    {"[{'a': 1}]", "error 2: expected a number, not '{'"},
    {"{'a': [1, 2", "error 2: the text ends"},
    {"{'a': 1, 'a': 2}", "error 2: two tensors are named 'a'"},
    {"{'data': [1], 'data': [2], 'dtype': 'int8'}", "error 2: only once"},
    {"{'a': 'text'}", "error 2: tensor 'a': line 1, column 7: expected a number"},
    {"{'a': {'0': 1}}", "error 2: tensor 'a': this object lacks"},
    {"{'\\u0000': 1}", "error 2: no NUL"},
    {"{'\\ud83d': 1}", "error 2: valid escapes"},
    {"{'data': [[1, 2]], 'shape': [2, 1]}", "error 2: is [2,1], but the data has shape [1,2]"},
    {"{'data': [1], 'dtype': 'complex64'}", "error 8: no dtype 'complex64'"},
};

START_TEST(json_is_read)
{
    for (size_t i = 0; i < TD_COUNT(documents); i++)
        expect_read(documents[i].text, strlen(documents[i].text), &documents[i].options,
                    documents[i].wanted);
}
END_TEST

START_TEST(deep_nesting_is_refused)
{
    char text[1000] = "{'a':";
    memset(text + 5, '[', sizeof text - 5);
    expect_read(text, sizeof text, NULL, "error 2: 64 levels");
}
END_TEST

void add_json_tests(TCase *tests)
{
    tcase_add_test(tests, json_is_read);
    tcase_add_test(tests, deep_nesting_is_refused);
}
