#include "tests/unit/formats/fixture.h"

#include <dirent.h>
#include <ftw.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

void blob_add(blob *to, const void *bytes, size_t size)
{
    ck_assert_uint_le(to->size + size, sizeof to->bytes);
    memcpy(to->bytes + to->size, bytes, size);
    to->size += size;
}

void blob_add_number(blob *to, uint64_t value, size_t size)
{
    blob_add(to, &value, size);
}

blob blob_of_file(const char *path)
{
    blob read = {0};
    FILE *file = fopen(path, "r");
    ck_assert_ptr_nonnull(file);
    read.size = fread(read.bytes, 1, sizeof read.bytes - 1, file);
    fclose(file);
    return read;
}

blob blob_gzipped(const blob *plain)
{
    blob packed = {0};
    z_stream zlib = {.next_in = (const Bytef *)plain->bytes,
                     .avail_in = (uInt)plain->size,
                     .next_out = (Bytef *)packed.bytes,
                     .avail_out = sizeof packed.bytes};
    ck_assert_int_eq(deflateInit2(&zlib, 1, Z_DEFLATED, MAX_WBITS + 16, 1, 0), Z_OK);
    ck_assert_int_eq(deflate(&zlib, Z_FINISH), Z_STREAM_END);
    packed.size = zlib.total_out;
    deflateEnd(&zlib);
    return packed;
}

blob npy_blob(int version, const char *descr, const char *order, const char *shape,
              const void *data, size_t size)
{
    TD_AUTO_FREE char *header =
        td_format("{'descr': %s, 'fortran_order': %s, 'shape': %s, }  \n", descr, order, shape);
    blob file = {0};
    blob_add(&file, BYTES("\x93NUMPY"));
    blob_add_number(&file, (uint64_t)version, 2);
    blob_add_number(&file, strlen(header), version == 1 ? 2 : 4);
    blob_add(&file, header, strlen(header));
    blob_add(&file, data, size);
    return file;
}

blob safetensors_blob(const char *header, const void *data, size_t size)
{
    blob file = {0};
    blob_add_number(&file, strlen(header), 8);
    blob_add(&file, header, strlen(header));
    blob_add(&file, data, size);
    return file;
}

void save(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "w");
    ck_assert_ptr_nonnull(file);
    ck_assert_uint_eq(fwrite(bytes, 1, size, file), size);
    ck_assert_int_eq(fclose(file), 0);
}

size_t count_files(const char *folder)
{
    DIR *listing = opendir(folder);
    ck_assert_ptr_nonnull(listing);
    size_t count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count - 2;
}

uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state ^ (*state >> 32);
}

char *printed(td_print_style style, const td_array *array, const char *device)
{
    char *text;
    size_t length;
    FILE *out = open_memstream(&text, &length);
    td_print_tensor(out, style, &array->info, array->data, device);
    ck_assert_int_eq(fclose(out), 0);
    return text;
}

char *outcome(td_status status, const td_array *array, const td_error *err)
{
    if (status != TD_OK)
        return td_format("error %d: %s", status, err->message);
    TD_AUTO_FREE char *values = printed(TD_PRINT_PLAIN, array, NULL);
    return td_format("%s%s %s", td_dtype_name(array->info.dtype),
                     td_shape_text(array->info.rank, array->info.shape).text, values);
}

static td_status list_tensors(const char *path, const td_read_options *options, char **list,
                              td_error *err)
{
    TD_CLEANUP(td_reader_cleanup) td_reader *reader = NULL;
    TD_TRY(td_reader_open(path, options, &reader, err));
    for (size_t i = 0; i < td_reader_count(reader); i++) {
        TD_CLEANUP(td_array_clear) td_array array = {0};
        TD_TRY(td_reader_load(reader, i, &array, err));
        TD_AUTO_FREE char *text = outcome(TD_OK, &array, err);
        TD_AUTO_FREE char *before = *list;
        const char *name = td_reader_name(reader, i);
        *list =
            td_format("%s%s%s%s%s", before, i ? "; " : "", name ? name : "", name ? "=" : "", text);
    }
    return td_reader_finish(reader, err);
}

char *file_outcome(const char *path, const td_read_options *options)
{
    td_error err;
    TD_AUTO_FREE char *list = td_strdup("");
    td_status status = list_tensors(path, options, &list, &err);
    if (status == TD_OK)
        return TD_TAKE(list);
    ck_assert_msg(strncmp(err.message, path, strlen(path)) == 0, "no file in '%s'", err.message);
    return outcome(status, NULL, &err);
}

void expect(char *got, const char *wanted)
{
    size_t prefix = strlen("error 2: ");
    bool matches = strncmp(wanted, "error ", 6) == 0
                       ? strncmp(got, wanted, prefix) == 0 && strstr(got, wanted + prefix)
                       : strcmp(got, wanted) == 0;
    ck_assert_msg(matches, "got <%s>, not <%s>", got, wanted);
    free(got);
}

void expect_read(const void *bytes, size_t size, const td_read_options *options, const char *wanted)
{
    save("plain", bytes, size);
    expect(file_outcome("plain", options), wanted);

    blob plain = {0};
    blob_add(&plain, bytes, size);
    blob packed = blob_gzipped(&plain);
    save("packed", packed.bytes, packed.size);
    expect(file_outcome("packed", options), wanted);

    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    ck_assert_int_eq(write(ends[1], bytes, size), size);
    close(ends[1]);
    TD_AUTO_FREE char *path = td_format("/dev/fd/%d", ends[0]);
    expect(file_outcome(path, options), wanted);
    close(ends[0]);
}

void expect_blob(blob file, const char *wanted)
{
    expect_read(file.bytes, file.size, NULL, wanted);
}

static void enter_folder(void)
{
    const char *top = getenv("TMPDIR");
    TD_AUTO_FREE char *folder = td_format("%s/formats-XXXXXX", top ? top : "/tmp");
    ck_assert_ptr_nonnull(mkdtemp(folder));
    ck_assert_int_eq(chdir(folder), 0);
}

static int remove_entry(const char *path, const struct stat *facts, int kind, struct FTW *walk)
{
    return remove(path);
}

static void leave_folder(void)
{
    TD_AUTO_FREE char *folder = getcwd(NULL, 0);
    ck_assert_ptr_nonnull(strstr(folder, "/formats-"));
    ck_assert_int_eq(chdir(".."), 0);
    ck_assert_int_eq(nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
}

void td_test_suites(SRunner *runner)
{
    static const struct {
        const char *name;
        void (*add)(TCase *);
    } parts[] = {
        {"text", add_text_tests},     {"literal", add_literal_tests}, {"print", add_print_tests},
        {"binary", add_binary_tests}, {"npz", add_npz_tests},         {"json", add_json_tests},
        {"csv", add_csv_tests},       {"stream", add_stream_tests},   {"writer", add_writer_tests},
    };
    Suite *suite = suite_create("formats");
    for (size_t i = 0; i < TD_COUNT(parts); i++) {
        TCase *tests = tcase_create(parts[i].name);
        tcase_add_checked_fixture(tests, enter_folder, leave_folder);
        parts[i].add(tests);
        suite_add_tcase(suite, tests);
    }
    srunner_add_suite(runner, suite);
}

td_status read_array(const char *path, const td_read_options *options, td_array *array,
                     td_error *err)
{
    TD_CLEANUP(td_reader_cleanup) td_reader *reader = NULL;
    TD_TRY(td_reader_open(path, options, &reader, err));
    ck_assert_uint_eq(td_reader_count(reader), 1);
    TD_TRY(td_reader_load(reader, 0, array, err));
    array->info.name = NULL;
    return TD_OK;
}

td_status write_array(const char *path, td_file_type type, const td_array *array, td_error *err)
{
    TD_CLEANUP(td_writer_cleanup) td_writer *writer = NULL;
    uint64_t bytes = 0;
    TD_TRY(td_shape_bytes(array->info.dtype, array->info.rank, array->info.shape, &bytes, err));
    TD_TRY(td_writer_open(path, type, &array->info, 1, &writer, err));
    TD_TRY(td_writer_write(writer, array->data, bytes, err));
    return td_writer_commit(writer, err);
}
