#include "tests/unit/formats/fixture.h"

static const char *const spellings[] = {
    "1.5,-2\n3,1234.5",
    "a,b\r\n1.5,-2\r\n3,1234.5\r\n",
    "\ufeffa,b\r1.5,-2\r3,1234.5\r",
    "gr\366\337e;\x80\n1,5;-2\n3;1234,5\n",
    "a;b\n1,5;\u22122\n3;1.234,5\n",
    "a;b\n1,5;-2\n3;1\u00a0234,5\n",
    "1.5;-2\n3;1'234.5\n",
    "a\tb c\n1,5\t-2\n3\t1 234,5\n",
    "a|b\n1.5|-2\n3|1234.5\n",
    "\"a\",\"b, \"\"or\"\"\nc\"\n\"1.5\",\"-2\"\n\"3\",\"1,234.5\"\n",
    "\"1,5\",-2\n3,\"1234,5\"\n",
    "a , b\n 1.5 ,\t-2\n\u00a0+3, \"1234.5\" \n",
    "a,b,\n1.5,-2,\n3,1234.5,\n",
    "a,b\n1.5,-2,\n3,1234.5,,\n",
    "\n\n1.5,-2\n\n  \n3,1234.5\n\"\",\"\"\n\n",
    ",,,\n,a,,b\n,1.5,,-2\n,3,,1234.5\n",
    ",1.5,-2\n,3,1234.5\n",
    "sep=:\na:b\n1.5:-2\n3:1234.5\n",
    "Title\n1.5,-2\n3,1234.5\n",
    "Results 2024;\n;\na;b\n1,5;-2\n3;1234,5\n",
    "2024 results\na,b\n1.5,-2\n3,1234.5\n",
    "[Data]\ntrue,predicted\n1.5,-2\n3,1234.5\n",
    "Export\nRows,2\nBy,someone\n\na,b\n1.5,-2\n3,1234.5\n",
    "Results for March 2024\n\na b\n1.5 -2\n3 1234.5\n",
    "My own results\n1.5 -2\n3 1234.5\n",
    "# a b\n1.500000000000000000e+00 -2.000000000000000000e+00\n3e0 1.2345e+03\n# end\n",
    "   1.5\t  -2  # note\n     3 1234.5\n",
    "#a,b\n1.5,-2\n# 9,9\n3,1234.5\n",
    "#,b\n1.5,-2\n3,1234.5\n",
    "1,5 -2\n3 1234,5\n",
    ",a,b\n0,1.5,-2\n1,3,1234.5\n",
    ",0,1\n0,1.5,-2\n1,3,1234.5\n",
    "Unnamed: 0,a,b\n0,1.5,-2\n1,3,1234.5\n",
    "\"\",\"a\",\"b\"\n\"1\",1.5,-2\n\"2\",3,1234.5\n",
    "\"a\" \"b\"\n\"1\" 1.5 -2\n\"2\" 3 1234.5\n",
    "\"a\";\"b\"\n\"1\";1,5;-2\n\"2\";3;1234,5\n",
    "\"Title\"\n\"1.5\",\"-2\"\n\"3\",\"1234.5\"\n",
    "```csv\na,b\n1.5,-2\n3,1234.5\n```\n",
};

START_TEST(one_table_is_read_however_it_was_saved)
{
    static const char wanted[] = "float32[2,2] [[1.5, -2.0], [3.0, 1234.5]]";
    for (size_t i = 0; i < TD_COUNT(spellings); i++)
        expect_read(spellings[i], strlen(spellings[i]), NULL, wanted);
    blob wide = {0};
    blob_add_number(&wide, 0xfeff, 2);
    for (const char *at = "a\tb\r\n1.5\t-2\r\n3\t1234.5\r\n"; *at; at++)
        blob_add_number(&wide, (uint64_t)*at, 2);
    expect_blob(wide, wanted);
}
END_TEST

typedef struct table {
    const char *text, *wanted;
    td_read_options options;
} table;

static void expect_tables(const table *tables, size_t count)
{
    for (size_t i = 0; i < count; i++)
        expect_read(tables[i].text, strlen(tables[i].text), &tables[i].options, tables[i].wanted);
}

START_TEST(shapes_and_dtypes_follow_the_cells)
{
    static const table tables[] = {
        {"1\n2\n", "int64[2] [1, 2]"},
        {"0,1,2\n3,4,5\n", "int64[2,3] [[0, 1, 2], [3, 4, 5]]"},
        {"1,2,3", "int64[1,3] [[1, 2, 3]]"},
        {"Sepal length\n5", "int64[1] [5]"},
        {"Title\n\"\"\nscore\n\"\"\n1\n", "float32[2] [NaN, 1.0]"},
        {"\"x\"\n\"1\" 7\n\"2\" 8\n", "int64[2] [7, 8]"},
        {"1 234\n5 678\n", "int64[2,2] [[1, 234], [5, 678]]"},
        {"TRUE,FALSE\n", "bool[1,2] [[true, false]]"},
        {"NA,,n/a\n#N/A,inf,1\n", "float32[2,3] [[NaN, NaN, NaN], [NaN, Infinity, 1.0]]"},
        {"a,b\n1,\n2,\n", "float32[2,2] [[1.0, NaN], [2.0, NaN]]"},
        {"1.0e+00 2.0e+00\n", "uint8[1,2] [[1, 2]]", {TD_UINT8}},
        {"a,b\n1,2.5\n", "error 2: line 2, column 2 (b): int64 cannot hold '2.5'", {TD_INT64}},
        {"a,b\n1,\n", "error 2: line 2, column 2 (b): the value is missing", {TD_INT64}},
        {"a,b\n", "error 2: no rows of numbers"},
        {"# note\n\n", "error 2: no rows of numbers"},
    };
    expect_tables(tables, TD_COUNT(tables));
    save("one.CSV", BYTES("5\n"));
    expect(file_outcome("one.CSV", NULL), "int64[1] [5]");
}
END_TEST

START_TEST(no_row_of_data_is_dropped)
{
    static const table tables[] = {
        {"a,b\nfoo,bar\n1,2\n", "error 2: line 2, column 1 (a): 'foo' is not a number"},
        {"score\nabsent\n5\n", "error 2: line 2, column 1 (score): 'absent'"},
        {"1,oops\n3,4\n", "error 2: line 1, column 2: 'oops'"},
        {"12kg\n5\n", "error 2: line 1, column 1: '12kg'"},
        {"$1,(2)\n3,4\n", "error 2: line 1, column 1: '$1'"},
        {"#DIV/0!\n5\n", "error 2: line 1, column 1: '#DIV/0!'"},
        {"1,2\na,b\n3,4\n", "error 2: line 2, column 1: 'a'"},
        {"7\n\na,b,c\n1,2,3\n", "error 2: line 3, column 2: the row has 3 cells"},
        {"1,2,3\n4,5\n", "error 2: line 2, column 3: the row has 2 cells, but line 1 has 3"},
        {"a,b\n1,5,2,5\n", "error 2: line 2, column 3: the row has 4 cells"},
        {"\"a\nb\",c\n1,2\n3,x\n", "error 2: line 4, column 2 (c): 'x'"},
        {"bob,1\nal,2\n", "int64[2] [1, 2]", {.columns = "2"}},
        {"#ff0000,1\n#00ff00,2\n", "int64[2] [1, 2]", {.columns = "2"}},
        {"\"bob,1\n\"al,2\n", "int64[2] [1, 2]", {.columns = "2"}},
    };
    expect_tables(tables, TD_COUNT(tables));
}
END_TEST

START_TEST(each_doubt_names_a_flag_that_settles_it)
{
    static const struct {
        const char *text, *doubt, *wanted;
        td_read_options options;
    } doubts[] = {
        {"w\n1,5\n", "--decimal", "float32[1] [1.5]", {.decimal = ","}},
        {"w\n1,5\n", "--delimiter ,", "int64[1,2] [[1, 5]]", {.delimiter = ","}},
        {"n\n1 234\n", "--delimiter ';'", "int64[1] [1234]", {.delimiter = ";"}},
        {"n\n1 234\n", "--delimiter space", "int64[1,2] [[1, 234]]", {.delimiter = "space"}},
        {"12 000\n", "--delimiter ';'", "int64[1] [12000]", {.delimiter = ";"}},
        {"n\n1,234,567\n", "--decimal", "int64[1] [1234567]", {.decimal = "."}},
        {"1e50\n2\n", "--dtype float64", "float64[2] [1e+50, 2.0]", {TD_FLOAT64}},
        {"\"a\" \"b\"\n\"Fiat 128\" 1 2\n", "--columns", "int64[1] [1]", {.columns = "a"}},
        {"1,05\n2,5\n", "--decimal", "float32[2] [1.05, 2.5]", {.decimal = ","}},
        {"1\n2,5\n", "--decimal ,", "float32[2] [1.0, 2.5]", {.decimal = ","}},
        {"1;1.234\n", "--decimal .", "float32[1,2] [[1.0, 1.234]]", {.decimal = "."}},
        {"1;1,234\n", "--decimal .", "int64[1,2] [[1, 1234]]", {.decimal = "."}},
        {"2,5;1.234\n", "--decimal ,", "float32[1,2] [[2.5, 1234.0]]", {.decimal = ","}},
        {"1\t4\n2\t2.000\n", "--decimal ,", "int64[2,2] [[1, 4], [2, 2000]]", {.decimal = ","}},
        {"1.5;2,5\n", "--columns", "float32[1] [2.5]", {.columns = "2"}},
        {"id,2019\n1,2\n", "--header", "int64[1,2] [[1, 2]]", {.header = TD_HEADER_PRESENT}},
        {"0,1\n0.5,1.5\n", "--header", "float32[1,2] [[0.5, 1.5]]", {.header = TD_HEADER_PRESENT}},
        {"0\n0.5\n", "--no-header", "float32[2] [0.0, 0.5]", {.header = TD_HEADER_ABSENT}},
        {"bob,NA\nal,2\n",
         "--no-header",
         "float32[2] [NaN, 2.0]",
         {.columns = "2", .header = TD_HEADER_ABSENT}},
        {",a\n5,1\n2,3\n", "--columns 2-", "int64[2] [1, 3]", {.columns = "2-"}},
        {"a,b\nm,kg\n1,2\n", "--skip-lines 2", "int64[1,2] [[1, 2]]", {.skip_lines = "2"}},
        {"1,2,3\nThe end\n\n", "--skip-footer", "int64[1,3] [[1, 2, 3]]", {.skip_footer = "1"}},
        {"x,1\nTotal:,1\n,\n", "--columns", "int64[1] [1]", {.columns = "2", .skip_footer = "1"}},
    };
    for (size_t i = 0; i < TD_COUNT(doubts); i++) {
        save("table", doubts[i].text, strlen(doubts[i].text));
        TD_AUTO_FREE char *wanted = td_format("error 2: %s", doubts[i].doubt);
        expect(file_outcome("table", NULL), wanted);
        expect(file_outcome("table", NULL), "error 2: , column ");
        expect(file_outcome("table", &doubts[i].options), doubts[i].wanted);
    }
}
END_TEST

START_TEST(rows_that_may_be_data_do_not_vanish)
{
    static const char gap[] = "a,b\n1,2\n,\n\n3,4\n", column[] = "1\n\n2\n";
    static const char tokens[] = "the 1 2\n# 3 4\nof 5 6\n";
    static const table tables[] = {
        {gap, "error 2: line 3, column 1: this empty row"},
        {gap, "float32[3,2] [[1.0, 2.0], [NaN, NaN], [3.0, 4.0]]", {.empty_rows = "keep"}},
        {gap, "int64[2,2] [[1, 2], [3, 4]]", {.empty_rows = "skip"}},
        {gap, "error 2: --empty-rows is 'keep' or 'skip'", {.empty_rows = "yes"}},
        {column, "error 2: line 2, column 1: this empty row"},
        {column, "float32[3] [1.0, NaN, 2.0]", {.empty_rows = "keep"}},
        {"a\n\n1\n", "error 2: line 2, column 1: this empty row"},
        {"\n1\n2\n\n", "int64[2] [1, 2]"},
        {"\t\n1\t2\n", "error 2: line 1, column 1: this empty row"},
        {"\t\n1\t2\n", "float32[2,2] [[NaN, NaN], [1.0, 2.0]]", {.empty_rows = "keep"}},
        {"a,b\n1,2\n\"\",\"\"\n3,4\n", "error 2: line 3, column 1: this empty row"},
        {"a,b\n1,\n,\n", "error 2: line 3, column 1: this empty row"},
        {"a,b\n1,2\n,\n", "float32[2,2] [[1.0, 2.0], [NaN, NaN]]", {.empty_rows = "keep"}},
        {tokens, "error 2: line 2, column 1: '#' could start", {.columns = "2"}},
        {tokens, "int64[3] [1, 3, 5]", {.columns = "2", .hash_rows = "keep"}},
        {tokens, "int64[2] [1, 5]", {.columns = "2", .hash_rows = "skip"}},
        {"#tag 1 2\nof 5 6\n", "error 2: line 1, column 1: '#tag'", {.columns = "2"}},
        {"k,v\nx,1\n#tag,NA\n", "error 2: line 3, column 1: '#tag'", {.columns = "2"}},
        {"k,v\n# of pets,1\nx,2\n", "error 2: line 2, column 1: '# of pets'", {.columns = "2"}},
        {"1\n#NV\n2\n", "error 2: line 2, column 1: '#NV'"},
        {"1\n# a note\n2\n", "int64[2] [1, 2]"},
        {"x 1\n# a longer note\ny 2\n", "int64[2] [1, 2]", {.columns = "2"}},
        {"1,2\n#3,4\n5,6\n", "int64[2,2] [[1, 2], [5, 6]]", {.hash_rows = "skip"}},
        {"1,?\n?,?\n", "float32[2,2] [[1.0, NaN], [NaN, NaN]]"},
    };
    expect_tables(tables, TD_COUNT(tables));
}
END_TEST

START_TEST(a_header_of_numbers_is_not_taken_for_data)
{
    static const char *const doubtful[] = {
        ",2019,2020\n0,1.5,2.5\n1,3.5,4.5\n",
        ",7,3\nNorth,1,2\n",
        "region,2019,2020\nNorth,15,25\n",
        "region,2019\nNorth,1.5\n",
        "region,1,2,3\nNorth,5,2,9\nSouth,4,4,1\n",
        "2020,2019\n1.5,2.5\n",
        "400.5,401.5\n0.1,0.3\n0.2,0.4\n",
        "10;20\n11,5;12,5\n13,5;14,5\n",
        "0,1,2\n5,9,3\n1,1,4\n",
        "\"7\",\"3\"\n1,2\n",
    };
    for (size_t i = 0; i < TD_COUNT(doubtful); i++) {
        save("table", doubtful[i], strlen(doubtful[i]));
        expect(file_outcome("table", &(td_read_options){.columns = "2-"}),
               "error 2: line 1, column 1: this row could be data, or a header");
    }
    static const table tables[] = {
        {",2019,2020\n0,1,2\n1,3,4\n",
         "int64[2,2] [[1, 2], [3, 4]]",
         {.header = TD_HEADER_PRESENT}},
        {"2019,2020\n1,2\n", "int64[2,2] [[2019, 2020], [1, 2]]", {.header = TD_HEADER_ABSENT}},
        {"1,2\n3.5,4.5\n", "float32[2,2] [[1.0, 2.0], [3.5, 4.5]]"},
        {"2019,5\n2020,7\n", "int64[2,2] [[2019, 5], [2020, 7]]"},
        {"# my data\n2019,2020\n1.5,2.5\n", "error 2: --header with --skip-lines 1"},
        {"2000\n3000\n", "int64[2] [2000, 3000]"},
        {"1,2,3\n2,4,6\n3,6,9\n", "int64[3,3] [[1, 2, 3], [2, 4, 6], [3, 6, 9]]"},
    };
    expect_tables(tables, TD_COUNT(tables));
}
END_TEST

START_TEST(float32_is_not_chosen_if_it_spoils_a_value)
{
    static const table tables[] = {
        {"id,x\n1,0.5\n16777217,1\n", "error 2: line 3, column 1 (id): float32 would change"},
        {"day\n20240101\nNA\n", "error 2: '20240101'; give --dtype float64"},
        {"day\n20240101\nNA\n", "float64[2] [20240101.0, NaN]", {TD_FLOAT64}},
        {"day\n20240101\nNA\n", "float32[2] [20240100.0, NaN]", {TD_FLOAT32}},
        {"day\n20240101\n", "int64[1] [20240101]"},
        {"day\n20240101.0\n", "error 2: float32 would change '20240101.0'"},
        {"day\n2.024010100000e+07\n", "error 2: float32 would change"},
        {"time\n1700000003.25\n", "error 2: float32 would change"},
        {"16777217,0.5\n9007199254740993,1\n", "error 2: line 2, column 1: even float64 would"},
        {"x\n18446744073709551615\n0.5\n", "error 2: even float64 would"},
        {"x\n16777218\n1e11\n123456790.0\n",
         "float32[3] [16777218.0, 100000000000.0, 123456790.0]"},
        {"x\n6.02214076e23\n", "float32[1] [6.0221406e+23]"},
        {"[0.5,\n -16777217]", "error 2: line 2, column 2: float32 would change '-16777217'"},
        {"{'t': [null, 1700000001]}", "error 2: tensor 't': line 1, column 14: float32 would"},
    };
    expect_tables(tables, TD_COUNT(tables));
}
END_TEST

START_TEST(columns_are_picked)
{
    static const char people[] = "name,Age,\"x, y\",2019,n,n\n12 High St,1,2,3,4,5\n";
    static const table tables[] = {
        {people,
         "int64[1,3] [[3, 1, 2]]",
         {.columns = "2019, age,\"x, y\"", .header = TD_HEADER_PRESENT}},
        {people, "int64[1,4] [[1, 2, 4, 5]]", {.columns = "2-3,5-", .header = TD_HEADER_PRESENT}},
        {people,
         "error 2: columns 5 and 6 are both named 'n'",
         {.columns = "n", .header = TD_HEADER_PRESENT}},
        {"alpha,beta\n1,2\n",
         "error 2: among alpha, beta; did you mean 'beta'?",
         {.columns = "betta"}},
        {"# made today\n# a b\n1,2\n", "int64[1] [2]", {.columns = "b"}},
        {"# a b\n1,2\n", "int64[1,2] [[1, 2]]", {.header = TD_HEADER_PRESENT}},
        {"Group,,\nname,a,b\nbob,1,2\n", "int64[1] [2]", {.columns = "b"}},
        {"x,1\nTotal,1\n",
         "error 2: line 2, column 1: 'Total' may mark a summary",
         {.columns = "2"}},
        {"x;1\nSumme;1\n", "error 2: 'Summe' may mark a summary", {.columns = "2"}},
        {"x,1\nTotal,1\n", "int64[2] [1, 1]", {.columns = "2", .skip_footer = "0"}},
        {"1,2\n", "error 2: there is no header", {.columns = "a"}},
        {"1,2\n", "error 2: they go from 1 to 2", {.columns = "0"}},
        {"1,2\n", "error 2: they go from 1 to 2", {.columns = "2-99999999999999999999"}},
        {"1,2\n", "error 2: empty item", {.columns = "1,,2"}},
        {"1,2\n", "error 2: --delimiter is", {.delimiter = "::"}},
        {"1,2\n", "error 2: --decimal is", {.decimal = ";"}},
        {"1,2\n", "error 2: --skip-lines is a count", {.skip_lines = "-1"}},
    };
    expect_tables(tables, TD_COUNT(tables));
}
END_TEST

START_TEST(rows_past_the_sample_count_too)
{
    blob file = {0};
    for (int i = 0; i < 300; i++)
        blob_add(&file, BYTES("1;2\n"));
    blob_add(&file, BYTES("3;4,5\n6;7.5\n"));
    expect_blob(file, "error 2: line 302, column 2: '7.5' has another decimal mark than '4,5'");
}
END_TEST

void add_csv_tests(TCase *tests)
{
    tcase_add_test(tests, one_table_is_read_however_it_was_saved);
    tcase_add_test(tests, shapes_and_dtypes_follow_the_cells);
    tcase_add_test(tests, no_row_of_data_is_dropped);
    tcase_add_test(tests, each_doubt_names_a_flag_that_settles_it);
    tcase_add_test(tests, rows_that_may_be_data_do_not_vanish);
    tcase_add_test(tests, a_header_of_numbers_is_not_taken_for_data);
    tcase_add_test(tests, float32_is_not_chosen_if_it_spoils_a_value);
    tcase_add_test(tests, columns_are_picked);
    tcase_add_test(tests, rows_past_the_sample_count_too);
}
