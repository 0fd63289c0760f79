/* Archives without zip64, as other programs write them. Our writer's tests cover zip64. */
#include <zlib.h>

#include "tests/unit/formats/fixture.h"

typedef struct member {
    const char *name;
    uint16_t method, flags;
    uint32_t crc_error;
    bool at_start; /* the directory puts it at offset 0, wherever it is */
    const char *shape;
} member;

static void add_member(const member *item, blob *file, blob *directory)
{
    blob plain =
        npy_blob(1, "'|i1'", "True", item->shape ? item->shape : "(2, 2)", BYTES("\1\2\3\4"));
    blob gzipped = blob_gzipped(&plain);
    /* A bare deflate stream is gzip without its first 10 bytes and its last 8. */
    const char *content = item->method ? gzipped.bytes + 10 : plain.bytes;
    size_t size = item->method ? gzipped.size - 18 : plain.size;

    blob fields = {0};
    blob_add_number(&fields, 20, 2);
    blob_add_number(&fields, item->flags, 2);
    blob_add_number(&fields, item->method, 6);
    blob_add_number(&fields, crc32(0, (Bytef *)plain.bytes, (uInt)plain.size) ^ item->crc_error, 4);
    blob_add_number(&fields, size | plain.size << 32, 8);
    blob_add_number(&fields, strlen(item->name), 4);

    blob_add(directory, BYTES("PK\1\2\24\3"));
    blob_add(directory, fields.bytes, fields.size);
    blob_add(directory, BYTES("\0\0\0\0\0\0\0\0\0\0"));
    blob_add_number(directory, item->at_start ? 0 : file->size, 4);
    blob_add(directory, item->name, strlen(item->name));

    blob_add(file, BYTES("PK\3\4"));
    blob_add(file, fields.bytes, fields.size);
    blob_add(file, item->name, strlen(item->name));
    blob_add(file, content, size);
}

static blob archive(member second)
{
    blob file = {0};
    blob directory = {0};
    add_member(&(member){"a.npy"}, &file, &directory);
    add_member(&second, &file, &directory);
    size_t start = file.size;
    blob_add(&file, directory.bytes, directory.size);
    blob_add(&file, BYTES("PK\5\6\0\0\0\0\2\0\2\0"));
    blob_add_number(&file, directory.size | start << 32, 8);
    blob_add(&file, BYTES("\4\0note"));
    return file;
}

#define VALUES "=int8[2,2] [[1, 3], [2, 4]]"

static const struct {
    member second;
    const char *wanted;
} archives[] = {
    {{"h.0/w.npy"}, "a" VALUES "; h.0/w" VALUES},
    {{"b", .method = 8}, "a" VALUES "; b" VALUES},
    {{"folder/"}, "a" VALUES},
    {{"__MACOSX/._a.npy"}, "a" VALUES},
    {{"a.npy"}, "error 2: two tensors are named 'a'"},
    {{"b.npy", .crc_error = 1}, "error 2: tensor 'b': the data is damaged"},
    {{"b.npy", .method = 8, .crc_error = 1}, "error 2: checksum"},
    {{"b.npy", .at_start = true}, "error 2: members overlap"},
    {{"b.npy", .shape = "(999999999999,)"}, "error 2: its header promises"},
    {{"b.npy", .method = 12}, "error 8: method 12"},
    {{"b.npy", .flags = 1}, "error 8: encrypted"},
    {{"model/data.pkl"}, "error 8: torch.save()"},
    {{"[Content_Types].xml"}, "error 8: save it as CSV"},
};

START_TEST(archives_are_read)
{
    for (size_t i = 0; i < TD_COUNT(archives); i++)
        expect_blob(archive(archives[i].second), archives[i].wanted);
}
END_TEST

START_TEST(one_tensor_is_not_picked_from_several)
{
    blob file = archive((member){"b.npy"});
    save("two.npz", file.bytes, file.size);
}
END_TEST

START_TEST(a_piped_archive_leaves_no_copy_behind)
{
    blob file = archive((member){"b.npy"});
    setenv("TMPDIR", ".", 1);
    expect_blob(file, "a" VALUES "; b" VALUES);
    ck_assert_uint_eq(count_files("."), 2); /* the plain file and the gzipped one */
    setenv("TMPDIR", "missing", 1);
    expect(file_outcome("packed", NULL), "error 1: set TMPDIR");
    unsetenv("TMPDIR");
}
END_TEST

void add_npz_tests(TCase *tests)
{
    tcase_add_test(tests, archives_are_read);
    tcase_add_test(tests, one_tensor_is_not_picked_from_several);
    tcase_add_test(tests, a_piped_archive_leaves_no_copy_behind);
}
