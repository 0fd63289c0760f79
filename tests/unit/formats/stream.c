/* What is the same for every format: gzip, chunks, cuts and large tensors. */
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/formats/transpose.h"
#include "tests/unit/formats/fixture.h"

START_TEST(gzip_may_have_several_members)
{
    blob first = {"1,2\n", 4};
    blob second = {"3,4\n", 4};
    blob file = blob_gzipped(&first);
    second = blob_gzipped(&second);
    blob_add(&file, second.bytes, second.size);
    blob_add(&file, BYTES("\0\0\0"));
    save("joined", file.bytes, file.size);
    expect(file_outcome("joined", NULL), "int64[2,2] [[1, 2], [3, 4]]");
    blob_add(&file, BYTES("junk"));
    save("joined", file.bytes, file.size);
    expect(file_outcome("joined", NULL), "error 2: compressed data is damaged");
}
END_TEST

static const char *const binary_names[] = {"t.npy", "t.npz", "t.safetensors", "t.npy.gz",
                                           "t.csv.gz"};

START_TEST(a_file_cut_anywhere_is_refused)
{
    td_error err;
    td_file_type type;
    td_array array = {{.dtype = TD_INT16, .rank = 1, .shape = {3}}, (int16_t[]){1, 2, 3}};
    ASSERT_OK(td_file_type_choose(binary_names[_i], NULL, &type, &err));
    ASSERT_OK(write_array("whole", type, &array, &err));
    blob whole = blob_of_file("whole");
    for (size_t size = 0; size < whole.size; size++) {
        save("cut", whole.bytes, size);
        expect(file_outcome("cut", NULL), "error 2: cut: ");
    }
}
END_TEST

enum {
    ELEMENTS = 100000
};

static void write_counting(const char *path, td_file_type type)
{
    TD_AUTO_FREE int32_t *data = TD_NEW_ARRAY(int32_t, ELEMENTS);
    for (int32_t i = 0; i < ELEMENTS; i++)
        data[i] = i;
    td_error err;
    td_array array = {{.dtype = TD_INT32, .rank = 1, .shape = {ELEMENTS}}, data};
    ASSERT_OK(write_array(path, type, &array, &err));
}

START_TEST(conversion_takes_chunks_of_any_size)
{
    write_counting("counting", (td_file_type){TD_FILE_NPY});
    td_error err;
    td_array_info info;
    TD_CLEANUP(td_reader_cleanup) td_reader *reader = NULL;
    ASSERT_OK(td_reader_open("counting", &(td_read_options){TD_FLOAT64}, &reader, &err));
    ASSERT_OK(td_reader_select(reader, 0, &info, &err));
    TD_AUTO_FREE double *data = TD_NEW_ARRAY(double, ELEMENTS);
    for (size_t at = 0, size = 1; at < info.bytes; at += size, size = size * 3 % 70001)
        ASSERT_OK(td_reader_read(reader, (char *)data + at, TD_MIN(size, info.bytes - at), &err));
    for (int i = 0; i < ELEMENTS; i++)
        if (data[i] != i)
            ck_abort_msg("element %d is %g", i, data[i]);
}
END_TEST

START_TEST(damage_shows_before_the_last_byte)
{
    write_counting("counting", (td_file_type){TD_FILE_NPY, .gzip = true});
    int fd = open("counting", O_WRONLY);
    ck_assert_int_eq(pwrite(fd, "\0\0\0\0", 4, lseek(fd, -8, SEEK_END)), 4);
    close(fd);

    td_error err;
    td_array_info info;
    TD_CLEANUP(td_reader_cleanup) td_reader *reader = NULL;
    ASSERT_OK(td_reader_open("counting", NULL, &reader, &err));
    ASSERT_OK(td_reader_select(reader, 0, &info, &err));
    TD_AUTO_FREE char *data = td_allocate(info.bytes, 1);
    ASSERT_FAILS(td_reader_read(reader, data, info.bytes, &err), TD_INVALID, "damaged");
}
END_TEST

START_TEST(standard_input_is_read_from_where_it_stands)
{
    save("input", BYTES("skip[1]"));
    int fd = open("input", O_RDONLY);
    ck_assert_int_eq(lseek(fd, 4, SEEK_SET), 4);
    ck_assert_int_eq(dup2(fd, STDIN_FILENO), STDIN_FILENO);
    expect(file_outcome("-", NULL), "int64[1] [1]");
}
END_TEST

static void check_transposition(td_array_info info, size_t tile_bytes)
{
    td_error err;
    ASSERT_OK(td_shape_bytes(info.dtype, info.rank, info.shape, &info.bytes, &err));
    size_t count = info.bytes / sizeof(int16_t);
    int16_t *columns = TD_NEW_ARRAY(int16_t, count);
    for (size_t i = 0; i < count; i++) {
        int64_t row_major = 0;
        for (int64_t dim = 0, rest = (int64_t)i; dim < (int64_t)info.rank;
             rest /= info.shape[dim++])
            row_major = row_major * info.shape[dim] + rest % info.shape[dim];
        columns[i] = (int16_t)row_major;
    }
    td_input *input = td_input_take_memory(columns, info.bytes);
    td_input *rows;
    TD_AUTO_FREE int16_t *result = TD_NEW_ARRAY(int16_t, count);
    ASSERT_OK(td_transpose(input, &info, tile_bytes, &rows, &err));
    ASSERT_OK(td_input_read(rows, result, info.bytes, &err));
    for (size_t i = 0; i < count; i++)
        if (result[i] != (int16_t)i)
            ck_abort_msg("%s in tiles of %zu", td_shape_text(info.rank, info.shape).text,
                         tile_bytes);
    td_input_free(rows);
    td_input_free(input);
}

START_TEST(columns_become_rows_tile_by_tile)
{
    static const td_array_info shapes[] = {
        {NULL, TD_INT16, 2, {37, 23}},        {NULL, TD_INT16, 2, {2, 301}},
        {NULL, TD_INT16, 2, {301, 2}},        {NULL, TD_INT16, 3, {3, 50, 3}},
        {NULL, TD_INT16, 5, {3, 1, 7, 5, 2}},
    };
    for (size_t i = 0; i < TD_COUNT(shapes); i++)
        for (size_t tile_bytes = 2; tile_bytes < 5000; tile_bytes *= 3)
            check_transposition(shapes[i], tile_bytes);
}
END_TEST

static long peak_kib(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

START_TEST(memory_does_not_grow_with_the_file)
{
    enum {
        CHUNK = 1 << 20,
        CHUNKS = 128
    };
    blob header = npy_blob(1, "'<f4'", "False", "(128, 262144)", BYTES(""));
    save("large", header.bytes, header.size);
    ck_assert_int_eq(truncate("large", (off_t)header.size + CHUNK * CHUNKS), 0);
    TD_AUTO_FREE char *chunk = td_allocate(CHUNK, 1);
    long before = peak_kib();

    td_error err;
    td_array_info info;
    TD_CLEANUP(td_reader_cleanup) td_reader *reader = NULL;
    TD_CLEANUP(td_writer_cleanup) td_writer *writer = NULL;
    ASSERT_OK(td_reader_open("large", NULL, &reader, &err));
    ASSERT_OK(td_reader_select(reader, 0, &info, &err));
    ASSERT_OK(td_writer_open("copy", (td_file_type){TD_FILE_NPZ}, &info, 1, &writer, &err));
    for (int i = 0; i < CHUNKS; i++) {
        ASSERT_OK(td_reader_read(reader, chunk, CHUNK, &err));
        ASSERT_OK(td_writer_write(writer, chunk, CHUNK, &err));
    }
    ck_assert_int_lt(peak_kib() - before, CHUNKS * 1024 / 4);
}
END_TEST

void add_stream_tests(TCase *tests)
{
    tcase_add_test(tests, gzip_may_have_several_members);
    tcase_add_loop_test(tests, a_file_cut_anywhere_is_refused, 0, TD_COUNT(binary_names));
    tcase_add_test(tests, conversion_takes_chunks_of_any_size);
    tcase_add_test(tests, damage_shows_before_the_last_byte);
    tcase_add_test(tests, standard_input_is_read_from_where_it_stands);
    tcase_add_test(tests, columns_become_rows_tile_by_tile);
    tcase_add_test(tests, memory_does_not_grow_with_the_file);
}
