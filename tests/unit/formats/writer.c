#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/formats/literal.h"
#include "tests/unit/formats/fixture.h"

static td_status write_literal(const char *path, const char *literal, td_dtype dtype, td_error *err)
{
    td_file_type type;
    TD_CLEANUP(td_array_clear) td_array array = {0};
    TD_TRY(td_literal_parse_tensor(literal, dtype, &array, err));
    TD_TRY(td_file_type_choose(path, NULL, &type, err));
    return write_array(path, type, &array, err);
}

static void expect_content(const char *path, const char *wanted)
{
    blob file = blob_of_file(path);
    ck_assert_str_eq(file.bytes, wanted);
}

START_TEST(the_type_comes_from_the_name_or_the_flag)
{
    td_error err;
    td_file_type type;
    ASSERT_OK(td_file_type_choose("a.json/b.TSV.gz", NULL, &type, &err));
    ck_assert(type.format == TD_FILE_TSV && type.gzip);
    ASSERT_OK(td_file_type_choose("a.csv", "npz", &type, &err));
    ck_assert(type.format == TD_FILE_NPZ && !type.gzip);
    ASSERT_FAILS(td_file_type_choose("npy", NULL, &type, &err), TD_INVALID, "--format");
    ASSERT_FAILS(td_file_type_choose("a.gz", NULL, &type, &err), TD_INVALID, "safetensors");
    ASSERT_FAILS(td_file_type_choose("a", "idx", &type, &err), TD_INVALID, "'idx'");
}
END_TEST

START_TEST(every_dtype_survives_every_format)
{
    static const char *const paths[] = {"t.npy",  "t.npz",    "t.safetensors", "t.csv",    "t.tsv",
                                        "t.json", "t.npy.gz", "t.npz.gz",      "t.json.gz"};
    td_dtype dtype = (td_dtype)_i;
    const char *literal = td_dtype_is_floating(dtype) ? "[[0.1, -0.0, nan], [1e-5, 3, -inf]]"
                                                      : "[[0, 1, 2], [127, 0, 5]]";
    td_error err;
    TD_CLEANUP(td_array_clear) td_array before = {0};
    ASSERT_OK(td_literal_parse(literal, dtype, &before, &err));
    TD_AUTO_FREE char *wanted = outcome(TD_OK, &before, &err);
    for (size_t i = 0; i < TD_COUNT(paths); i++) {
        ASSERT_OK(write_literal(paths[i], literal, dtype, &err));
        bool keeps_dtype = i == 2 || (paths[i][2] == 'n' && dtype != TD_BFLOAT16);
        td_read_options options = {keeps_dtype ? TD_NO_DTYPE : dtype};
        TD_CLEANUP(td_array_clear) td_array after = {0};
        expect(outcome(read_array(paths[i], &options, &after, &err), &after, &err), wanted);
    }
}
END_TEST

START_TEST(files_have_the_bytes_that_others_expect)
{
    td_error err;
    ASSERT_OK(write_literal("t.csv", "[[1, 2], [3, 4]]", TD_NO_DTYPE, &err));
    expect_content("t.csv", "1,2\n3,4\n");
    ASSERT_OK(write_literal("t.tsv", "[1, 2.5]", TD_NO_DTYPE, &err));
    expect_content("t.tsv", "1.0\n2.5\n");
    ASSERT_OK(write_literal("t.json", "[[true]]", TD_NO_DTYPE, &err));
    expect_content("t.json", "[[true]]\n");

    ASSERT_OK(write_literal("t.npy", "[7]", TD_INT16, &err));
    blob file = blob_of_file("t.npy");
    TD_AUTO_FREE char *header =
        td_format("%-117s\n\7", "{'descr': '<i2', 'fortran_order': False, 'shape': (1,), }");
    ck_assert_uint_eq(file.size, 130);
    ck_assert_mem_eq(file.bytes, "\x93NUMPY\1\0\x76\0", 10);
    ck_assert_str_eq(file.bytes + 10, header);
}
END_TEST

static const td_array_info several[] = {
    {"none", TD_FLOAT64, 2, {0, 3}},
    {"h.0/\"\u00e9\"", TD_BFLOAT16, 1, {3}},
    {"n", TD_INT8},
    {"last", TD_BOOL, 1, {0}},
};

START_TEST(several_tensors_go_under_their_names)
{
    static const char bytes[] = "\x80\x3f\0\x40\x40\x40\xff";
    td_file_format format = (td_file_format[]){TD_FILE_NPZ, TD_FILE_SAFETENSORS, TD_FILE_JSON}[_i];
    TD_AUTO_FREE char *wanted = td_format(
        "none=float64[0,3] []; h.0/\"\u00e9\"=%s[3] [1.0, 2.0, 3.0]; n=int8[] -1; last=bool[0] []",
        format == TD_FILE_NPZ ? "float32" : "bfloat16");
    for (size_t chunk = 1; chunk < sizeof bytes; chunk += 2) {
        td_error err;
        TD_CLEANUP(td_writer_cleanup) td_writer *writer = NULL;
        ASSERT_OK(td_writer_open("all", (td_file_type){format}, several, TD_COUNT(several), &writer,
                                 &err));
        for (size_t at = 0; at < sizeof bytes - 1; at += chunk)
            ASSERT_OK(
                td_writer_write(writer, bytes + at, TD_MIN(chunk, sizeof bytes - 1 - at), &err));
        ASSERT_OK(td_writer_commit(writer, &err));
        expect(file_outcome("all", NULL), wanted);
    }
    td_error err;
    TD_CLEANUP(td_writer_cleanup) td_writer *writer = NULL;
    ASSERT_OK(td_writer_open("all", (td_file_type){format}, NULL, 0, &writer, &err));
    ASSERT_OK(td_writer_commit(writer, &err));
    expect(file_outcome("all", NULL), "");
}
END_TEST

static void expect_refusal(td_file_format format, const td_array_info *tensors, size_t count,
                           const char *words)
{
    td_error err;
    td_writer *writer;
    ASSERT_FAILS(td_writer_open("no", (td_file_type){format}, tensors, count, &writer, &err),
                 TD_INVALID, words);
    ck_assert_uint_eq(count_files("."), 0);
}

START_TEST(what_a_format_cannot_hold_is_refused)
{
    expect_refusal(TD_FILE_NPY, several, 2, "no: npy holds one tensor, not 2");
    expect_refusal(TD_FILE_CSV, &(td_array_info){NULL, TD_BOOL, 3, {1, 2, 3}}, 1, "[1,2,3]");
    expect_refusal(TD_FILE_NPZ, (td_array_info[]){several[0], several[0]}, 2, "named 'none'");
    expect_refusal(TD_FILE_JSON, (td_array_info[]){several[0], {NULL, TD_BOOL}}, 2, "no name");
    expect_refusal(TD_FILE_SAFETENSORS, &(td_array_info){"__metadata__", TD_BOOL}, 1, "reserves");
    td_error err;
    ASSERT_FAILS(write_literal("missing/t.npy", "1", TD_NO_DTYPE, &err), TD_NOT_FOUND,
                 "missing/t.npy: ");
    ck_assert_int_eq(mkdir("folder.npy", 0700), 0);
    ASSERT_FAILS(write_literal("folder.npy", "1", TD_NO_DTYPE, &err), TD_INVALID, "directory");
}
END_TEST

/* Starts to replace "old" with a tensor of 1 MiB, and writes half of it. */
static td_status write_half(td_writer **writer, td_error *err)
{
    static const char zeros[1 << 19];
    td_array_info info = {NULL, TD_UINT8, 1, {2 * sizeof zeros}};
    TD_TRY(td_writer_open("old", (td_file_type){TD_FILE_NPY}, &info, 1, writer, err));
    return td_writer_write(*writer, zeros, sizeof zeros, err);
}

static void expect_old_file_alone(void)
{
    expect_content("old", "precious");
    ck_assert_uint_eq(count_files("."), 1);
}

START_TEST(an_unfinished_write_changes_nothing)
{
    save("old", BYTES("precious"));
    td_error err;
    td_writer *writer;
    ASSERT_OK(write_half(&writer, &err));
    ASSERT_FAILS(td_writer_commit(writer, &err), TD_INVALID, "never came");
    td_writer_free(writer);
    expect_old_file_alone();
}
END_TEST

START_TEST(a_full_disk_changes_nothing)
{
    save("old", BYTES("precious"));
    struct rlimit before;
    getrlimit(RLIMIT_FSIZE, &before);
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){100000, before.rlim_max});
    td_error err;
    td_writer *writer;
    td_status status = write_half(&writer, &err);
    setrlimit(RLIMIT_FSIZE, &before);
    ASSERT_FAILS(status, TD_FAILED, "old: cannot write: file too large");
    td_writer_free(writer);
    expect_old_file_alone();
}
END_TEST

START_TEST(a_killed_writer_leaves_nothing)
{
    int probe = open(".", O_TMPFILE | O_WRONLY, 0600);
    if (probe < 0) {
        puts("skipped a_killed_writer_leaves_nothing: this file system has no O_TMPFILE");
        return;
    }
    close(probe);
    save("old", BYTES("precious"));
    pid_t child = fork();
    if (child == 0) {
        td_error err;
        td_writer *writer;
        if (write_half(&writer, &err) == TD_OK)
            raise(SIGKILL);
        _exit(1);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFSIGNALED(status));
    expect_old_file_alone();
}
END_TEST

START_TEST(replacing_keeps_links_and_modes)
{
    td_error err;
    ck_assert_int_eq(mkdir("in", 0700), 0);
    ck_assert_int_eq(symlink("real", "in/link.json"), 0);
    ASSERT_OK(write_literal("in/link.json", "1", TD_NO_DTYPE, &err));
    ck_assert_int_eq(chmod("in/real", 0660), 0);
    ASSERT_OK(write_literal("in/link.json", "2", TD_NO_DTYPE, &err));
    expect_content("in/real", "2\n");
    struct stat facts;
    ck_assert_int_eq(stat("in/real", &facts), 0);
    ck_assert_uint_eq(facts.st_mode & 0777, 0660);
    ck_assert_uint_eq(count_files("in"), 2);
}
END_TEST

START_TEST(a_pipe_is_written_in_place)
{
    ck_assert_int_eq(mkfifo("pipe.npz", 0600), 0);
    int fd = open("pipe.npz", O_RDONLY | O_NONBLOCK);
    td_error err;
    ASSERT_OK(write_literal("pipe.npz", "[1]", TD_NO_DTYPE, &err));
    blob file = {0};
    file.size = (size_t)read(fd, file.bytes, sizeof file.bytes);
    close(fd);
    expect_blob(file, "tensor=int64[1] [1]");
}
END_TEST

void add_writer_tests(TCase *tests)
{
    tcase_add_test(tests, the_type_comes_from_the_name_or_the_flag);
    tcase_add_loop_test(tests, every_dtype_survives_every_format, TD_NO_DTYPE + 1, TD_BOOL + 1);
    tcase_add_test(tests, files_have_the_bytes_that_others_expect);
    tcase_add_loop_test(tests, several_tensors_go_under_their_names, 0, 3);
    tcase_add_test(tests, what_a_format_cannot_hold_is_refused);
    tcase_add_test(tests, an_unfinished_write_changes_nothing);
    tcase_add_test(tests, a_full_disk_changes_nothing);
    tcase_add_test(tests, a_killed_writer_leaves_nothing);
    tcase_add_test(tests, replacing_keeps_links_and_modes);
    tcase_add_test(tests, a_pipe_is_written_in_place);
}
