#include "client/model/archive/members.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/formats/system.h"
#include "client/formats/tensor_names.h"
#include "common/memory.h"

enum {
    MOST_TEXT_MIB = 512,
    /* A graph's JSON deflates by some 100 times. Deflate itself can reach 1032. */
    MOST_INFLATION = 500,
    SMALL_TEXT_BYTES = 16 << 20,
};

#define HOW_TO_EXPORT "save the model with torch.export.save(torch.export.export(...), FILE)"

/* O_NONBLOCK, since opening a FIFO would wait for a writer. */
static td_status open_file(const char *path, td_pt2_members *members, td_error *err)
{
    static const char not_regular[] = "an archive is read out of order, so it must be a regular "
                                      "file and not a pipe or a device";
    if (strcmp(path, "-") == 0)
        return td_fail(err, TD_INVALID, "%s", not_regular);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return td_system_fail(err, "open");
    struct stat facts = {0};
    fstat(fd, &facts);
    members->region = (td_region){fd, 0, (uint64_t)facts.st_size};
    members->file = td_input_take_file(fd, members->region.size);
    if (S_ISDIR(facts.st_mode))
        return td_fail(err, TD_INVALID,
                       "it is a folder; give a .pt2 file, and a folder of weights with --weights");
    return S_ISREG(facts.st_mode) ? TD_OK : td_fail(err, TD_INVALID, "%s", not_regular);
}

static td_status check_start(td_region file, td_error *err)
{
    static const struct {
        size_t offset;
        const char *bytes, *what;
    } others[] = {
        {0, "\x80\x02\x8a", "a pickle from torch.save(); " HOW_TO_EXPORT},
        {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
        {0, "version https://git-lfs", "a Git LFS pointer; fetch the file with 'git lfs pull'"},
        {8, "{\"", "safetensors, which has no graph; give it with --weights, beside an export"},
    };
    char start[32] = "";
    if (file.size == 0)
        return td_fail(err, TD_INVALID, "the file is empty");
    TD_TRY(td_region_read(file, 0, start, TD_MIN(file.size, sizeof start), err));
    if (memcmp(start, "PK", 2) == 0)
        return TD_OK;
    for (size_t i = 0; i < TD_COUNT(others); i++)
        if (memcmp(start + others[i].offset, others[i].bytes, strlen(others[i].bytes)) == 0)
            return td_fail(err, TD_INVALID, "it is not a .pt2 archive, but %s", others[i].what);
    return td_fail(err, TD_INVALID, "it is not a .pt2 archive; " HOW_TO_EXPORT);
}

/* Every name gets a slash before it, so that one pattern finds it in any folder or in none. */
static td_status add_member(td_pt2_members *members, uint64_t *offset, td_error *err)
{
    td_zip_record record;
    TD_AUTO_FREE char *name = NULL;
    TD_TRY(td_zip_read_record(members->region, *offset, &record, &name, err));
    *offset = record.next;
    TD_AUTO_FREE char *path = td_format("/%s", name);
    for (char *slash = path; (slash = strchr(slash, '\\'));)
        *slash = '/';
    if (path[strlen(path) - 1] == '/' || strstr(path, "/__MACOSX/") || strstr(path, "/._"))
        return TD_OK;
    if (record.fields.method == TD_ZIP_STORED && record.size != record.packed_size &&
        !(record.fields.flags & TD_ZIP_ENCRYPTED))
        return td_zip_damaged("a stored member has two sizes", err);
    if (members->count == TD_MAX_FILE_TENSORS)
        return td_fail(err, TD_LIMIT, "it has more than %d members", TD_MAX_FILE_TENSORS);
    TD_RESERVE(members->items, members->capacity, members->count + 1);
    members->items[members->count++] = (td_pt2_member){td_pool_text(&members->pool, path), record};
    return TD_OK;
}

static int compare_offsets(const void *left, const void *right)
{
    const td_pt2_member *a = left, *b = right;
    return (a->record.offset > b->record.offset) - (a->record.offset < b->record.offset);
}

/* Members that shared their bytes would let a small file inflate without bound. */
static td_status check_apart(td_pt2_members *members, td_error *err)
{
    if (members->count > 1)
        qsort(members->items, members->count, sizeof *members->items, compare_offsets);
    for (size_t i = 1; i < members->count; i++) {
        const td_zip_record *before = &members->items[i - 1].record;
        if (before->offset + sizeof(td_zip_local) + before->packed_size >
            members->items[i].record.offset)
            return td_zip_damaged("its members overlap", err);
    }
    return TD_OK;
}

td_status td_pt2_refuse_older(td_error *err)
{
    return td_fail(err, TD_UNSUPPORTED,
                   "it has an older layout, whose weights are a pickle; save it again with "
                   "PyTorch 2.9 or later");
}

static td_status refuse_other_zip(const td_pt2_members *members, td_error *err)
{
    if (td_pt2_member_match(members, "*/serialized_exported_program.json", NULL))
        return td_pt2_refuse_older(err);
    if (td_pt2_member_match(members, "*/constants.pkl", NULL))
        return td_fail(err, TD_UNSUPPORTED, "it is a TorchScript file; " HOW_TO_EXPORT);
    if (td_pt2_member_match(members, "*/data.pkl", NULL))
        return td_fail(err, TD_UNSUPPORTED, "it is a pickle from torch.save(); " HOW_TO_EXPORT);
    if (td_pt2_member_match(members, "*.pt2", NULL))
        return td_fail(err, TD_INVALID, "it is a zip archive with a .pt2 file inside; unzip it");
    return td_fail(err, TD_INVALID,
                   "it is a zip archive, but no export: it has no archive_format; " HOW_TO_EXPORT);
}

/* The top folder is the one with archive_format. Members outside it are forgotten. */
static td_status strip_top_folder(td_pt2_members *members, td_error *err)
{
    size_t count = 0;
    const td_pt2_member *mark = td_pt2_member_match(members, "*/archive_format", &count);
    if (!mark)
        return refuse_other_zip(members, err);
    if (count > 1)
        return td_fail(err, TD_INVALID, "the zip archive holds %zu exports, not one", count);
    const char *top = mark->name;
    size_t length = strlen(top) - strlen("archive_format");
    count = 0;
    for (size_t i = 0; i < members->count; i++) {
        td_pt2_member member = members->items[i];
        if (strncmp(member.name, top, length) == 0)
            members->items[count++] = (td_pt2_member){member.name + length, member.record};
    }
    members->count = count;
    qsort(members->items, count, sizeof *members->items, td_tensor_names_compare);
    for (size_t i = 1; i < count; i++)
        if (strcmp(members->items[i - 1].name, members->items[i].name) == 0)
            return td_fail(err, TD_INVALID, "the zip archive has '%s' twice",
                           td_excerpt_of_name(members->items[i].name).text);
    return TD_OK;
}

td_status td_pt2_members_open(const char *path, td_pt2_members *members, td_error *err)
{
    TD_TRY(open_file(path, members, err));
    TD_TRY(check_start(members->region, err));
    uint64_t offset, stop;
    TD_TRY(td_zip_find_directory(members->region, &offset, &stop, err));
    while (offset < stop)
        TD_TRY(add_member(members, &offset, err));
    TD_TRY(check_apart(members, err));
    return strip_top_folder(members, err);
}

void td_pt2_members_clear(td_pt2_members *members)
{
    td_input_free(members->file);
    free(members->items);
    td_pool_clear(&members->pool);
}

const td_pt2_member *td_pt2_member_find(const td_pt2_members *members, const char *name)
{
    return bsearch(&name, members->items, members->count, sizeof *members->items,
                   td_tensor_names_compare);
}

const td_pt2_member *td_pt2_member_match(const td_pt2_members *members, const char *pattern,
                                         size_t *count)
{
    const td_pt2_member *first = NULL;
    size_t found = 0;
    for (size_t i = 0; i < members->count; i++)
        if (fnmatch(pattern, members->items[i].name, 0) == 0 && found++ == 0)
            first = &members->items[i];
    if (count)
        *count = found;
    return first;
}

static td_status read_text(td_region file, const td_zip_record *record, char **text, td_error *err)
{
    if (record->size > (uint64_t)MOST_TEXT_MIB << 20)
        return td_fail(err, TD_LIMIT, "its %" PRIu64 " bytes are over the limit of %d MiB",
                       record->size, MOST_TEXT_MIB);
    if (record->size > SMALL_TEXT_BYTES && record->size / MOST_INFLATION > record->packed_size)
        return td_fail(err, TD_LIMIT, "it would inflate to over %d times its size", MOST_INFLATION);
    TD_CLEANUP(td_input_cleanup) td_input *input = NULL;
    TD_AUTO_FREE char *bytes = NULL;
    size_t size = 0;
    TD_TRY(td_zip_open(file, record, &input, err));
    TD_TRY(td_input_read_up_to(input, record->size + 1, &bytes, &size, err));
    if (size != record->size)
        return td_zip_damaged("a member does not have the size that the directory says", err);
    if (strlen(bytes) != size)
        return td_fail(err, TD_INVALID, "it is not UTF-8 text: it has a NUL byte");
    *text = TD_TAKE(bytes);
    return TD_OK;
}

td_status td_pt2_member_text(const td_pt2_members *members, const td_pt2_member *member,
                             char **text, td_error *err)
{
    if (read_text(members->region, &member->record, text, err) == TD_OK)
        return TD_OK;
    return td_error_prefix(err, "%s", td_excerpt_of_name(member->name).text);
}

td_status td_pt2_count_storages(const td_pt2_members *members, const td_pt2_member *member,
                                size_t *count, td_error *err)
{
    TD_CLEANUP(td_input_cleanup) td_input *input = NULL;
    td_region inner;
    if (member->record.fields.method == TD_ZIP_STORED) {
        TD_TRY(td_zip_locate(members->region, &member->record, &inner, err));
    } else {
        TD_TRY(td_zip_open(members->region, &member->record, &input, err));
        TD_TRY(td_input_take_region(input, (uint64_t)MOST_TEXT_MIB << 20, &inner, err));
    }
    uint64_t offset, stop;
    TD_TRY(td_zip_find_directory(inner, &offset, &stop, err));
    for (*count = 0; offset < stop;) {
        td_zip_record record;
        TD_AUTO_FREE char *name = NULL;
        TD_TRY(td_zip_read_record(inner, offset, &record, &name, err));
        *count += fnmatch("*/data/*", name, 0) == 0;
        offset = record.next;
    }
    return TD_OK;
}
