/* A .npz file is a zip archive of .npy files, which its central directory lists. */
#include <inttypes.h>
#include <string.h>

#include "client/formats/bytes.h"
#include "client/formats/npy.h"
#include "client/formats/zip.h"
#include "common/excerpt.h"
#include "common/memory.h"

typedef struct zip_member {
    td_zip_member fields;
    uint64_t size, packed_size, offset;
    uint64_t next; /* where the directory's next record is */
} zip_member;

static td_status damaged(const char *what, td_error *err)
{
    return td_fail(err, TD_INVALID, "the zip archive is damaged: %s", what);
}

/* The last record is followed only by a comment of up to 64 KiB. */
static td_status find_end(td_region file, td_zip_end *end, uint64_t *offset, td_error *err)
{
    size_t size = TD_MIN(file.size, sizeof *end + UINT16_MAX);
    TD_AUTO_FREE uint8_t *tail = td_allocate(size, 1);
    TD_TRY(td_region_read(file, file.size - size, tail, size, err));
    for (size_t stop = size; stop >= sizeof *end; stop--) {
        memcpy(end, tail + stop - sizeof *end, sizeof *end);
        *offset = file.size - size + stop - sizeof *end;
        if (end->mark == TD_ZIP_END_MARK && end->comment_length <= size - stop)
            return TD_OK;
    }
    return td_fail(err, TD_INVALID, "the zip archive is cut short: its directory is missing");
}

static td_status find_directory(td_region file, uint64_t *start, uint64_t *stop, td_error *err)
{
    td_zip_end end;
    uint64_t offset;
    TD_TRY(find_end(file, &end, &offset, err));
    td_zip_end64 end64 = {
        .disk = end.disk,
        .directory_size = end.directory_size,
        .directory_offset = end.directory_offset,
    };
    td_zip_locator locator = {0};
    if (offset >= sizeof locator)
        TD_TRY(td_region_read(file, offset - sizeof locator, &locator, sizeof locator, err));
    if (locator.mark == TD_ZIP_LOCATOR_MARK) {
        offset = locator.end64_offset;
        TD_TRY(td_region_read(file, offset, &end64, sizeof end64, err));
        if (end64.mark != TD_ZIP_END64_MARK)
            return damaged("its zip64 record is missing", err);
    }
    if (end64.disk != 0)
        return td_fail(err, TD_UNSUPPORTED, "the zip archive is split into several files");
    *start = end64.directory_offset;
    *stop = offset;
    if (*start > *stop || *stop - *start != end64.directory_size)
        return damaged("its directory is not where it says", err);
    return TD_OK;
}

static void apply_zip64(const uint8_t *extra, size_t size, zip_member *found)
{
    uint64_t *const fields[] = {&found->size, &found->packed_size, &found->offset};
    for (size_t at = 0; at + 4 <= size;) {
        bool zip64 = td_little_endian(extra + at, 2) == TD_ZIP64_EXTRA;
        size_t stop = TD_MIN(size, at + 4 + td_little_endian(extra + at + 2, 2));
        at += 4;
        for (size_t i = 0; zip64 && i < TD_COUNT(fields) && at + 8 <= stop; i++) {
            if (*fields[i] == UINT32_MAX) {
                *fields[i] = td_little_endian(extra + at, 8);
                at += 8;
            }
        }
        at = stop;
    }
}

/* The caller frees `*name`. */
static td_status read_record(td_region file, uint64_t offset, zip_member *found, char **name,
                             td_error *err)
{
    td_zip_central record;
    TD_TRY(td_region_read(file, offset, &record, sizeof record, err));
    if (record.mark != TD_ZIP_CENTRAL_MARK)
        return damaged("its directory has a bad record", err);
    size_t name_length = record.member.name_length;
    size_t rest = name_length + record.member.extra_length;
    *name = td_allocate(rest + 1, 1);
    TD_TRY(td_region_read(file, offset + sizeof record, *name, rest, err));
    *found = (zip_member){record.member, record.member.size, record.member.packed_size,
                          record.offset, offset + sizeof record + rest + record.comment_length};
    apply_zip64((uint8_t *)*name + name_length, record.member.extra_length, found);
    (*name)[name_length] = '\0';
    if (strlen(*name) < name_length || found->offset > file.size || found->packed_size > file.size)
        return damaged("its directory has a bad record", err);
    return TD_OK;
}

static bool ends_with(const char *text, const char *ending)
{
    size_t length = strlen(text);
    return length >= strlen(ending) && strcmp(text + length - strlen(ending), ending) == 0;
}

/* Much else is a zip archive too, and people will try it. */
static td_status refuse_other_archives(const char *name, td_error *err)
{
    if (ends_with(name, "/data.pkl"))
        return td_fail(err, TD_UNSUPPORTED,
                       "it is a pickle from torch.save(); save the tensors as safetensors");
    if (strcmp(name, "[Content_Types].xml") == 0 || strcmp(name, "META-INF/manifest.xml") == 0)
        return td_fail(err, TD_UNSUPPORTED, "it is a spreadsheet or a document; save it as CSV");
    return TD_OK;
}

static td_status add_member(td_source *source, uint64_t *offset, bool *has_arrays, td_error *err)
{
    zip_member found;
    TD_AUTO_FREE char *name = NULL;
    TD_TRY(read_record(source->region, *offset, &found, &name, err));
    TD_TRY(refuse_other_archives(name, err));
    td_entry entry = {NULL, found.offset, sizeof(td_zip_local) + found.packed_size, *offset};
    *offset = found.next;
    if (ends_with(name, "/") || strncmp(name, "__MACOSX/", 9) == 0)
        return TD_OK;
    if (ends_with(name, ".npy")) {
        *strrchr(name, '.') = '\0';
        *has_arrays = true;
    }
    return td_source_add(source, name, entry, err);
}

static td_status open_member(td_source *source, const zip_member *found, td_error *err)
{
    td_region file = source->region;
    if (found->fields.flags & TD_ZIP_ENCRYPTED)
        return td_fail(err, TD_UNSUPPORTED, "it is encrypted");
    if (found->fields.method != TD_ZIP_STORED && found->fields.method != TD_ZIP_DEFLATED)
        return td_fail(err, TD_UNSUPPORTED, "zip method %d is neither stored nor deflated",
                       found->fields.method);
    td_zip_local local;
    TD_TRY(td_region_read(file, found->offset, &local, sizeof local, err));
    uint64_t start =
        found->offset + sizeof local + local.member.name_length + local.member.extra_length;
    if (local.mark != TD_ZIP_LOCAL_MARK || start + found->packed_size > file.size)
        return damaged("a member is not where the directory says", err);
    source->member =
        td_input_of_region((td_region){file.fd, file.offset + start, found->packed_size});
    if (found->fields.method == TD_ZIP_DEFLATED)
        TD_TRY(td_input_inflate(&source->member, false, err));
    td_input_expect_crc(source->member, found->fields.crc);
    return TD_OK;
}

static td_status select_member(td_source *source, const td_entry *entry, td_error *err)
{
    zip_member found;
    TD_AUTO_FREE char *name = NULL;
    TD_TRY(read_record(source->region, entry->description, &found, &name, err));
    TD_TRY(open_member(source, &found, err));
    td_status status = td_npy_read_header(source->member, &source->stored, err);
    if (status == TD_INVALID && !ends_with(name, ".npy"))
        return td_fail(err, TD_INVALID,
                       "the zip archive holds '%s', which is not a .npy array; unzip it, or pipe "
                       "it through 'unzip -p'",
                       td_excerpt_of_name(name).text);
    TD_TRY(status);
    uint64_t size = td_input_position(source->member) + source->stored.info.bytes;
    if (size != found.size)
        return td_fail(err, TD_INVALID,
                       "its header promises %" PRIu64 " bytes, but it has %" PRIu64, size,
                       found.size);
    return TD_OK;
}

static td_status open_npz(td_source *source, const td_read_options *options, td_error *err)
{
    source->named = true;
    TD_TRY(td_input_take_region(source->input, UINT64_MAX, &source->region, err));
    source->end = source->region.size;
    uint64_t offset;
    uint64_t stop;
    TD_TRY(find_directory(source->region, &offset, &stop, err));
    bool has_arrays = false; /* by their names; if not, the first member has to show it */
    while (offset < stop)
        TD_TRY(add_member(source, &offset, &has_arrays, err));

    /* Members that shared their bytes would let a small file inflate without bound. */
    td_source_sort(source);
    for (size_t i = 1; i < source->count; i++)
        if (source->entries[i - 1].offset + source->entries[i - 1].size > source->entries[i].offset)
            return damaged("its members overlap", err);
    return source->count == 0 || has_arrays ? TD_OK : select_member(source, source->entries, err);
}

const td_decoder td_npz_decoder = {.open = open_npz, .select = select_member};
