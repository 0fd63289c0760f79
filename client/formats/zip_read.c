#include "client/formats/zip_read.h"

#include <string.h>

#include "client/formats/bytes.h"
#include "common/memory.h"

td_status td_zip_damaged(const char *what, td_error *err)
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

td_status td_zip_find_directory(td_region file, uint64_t *start, uint64_t *stop, td_error *err)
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
            return td_zip_damaged("its zip64 record is missing", err);
    }
    if (end64.disk != 0)
        return td_fail(err, TD_UNSUPPORTED, "the zip archive is split into several files");
    *start = end64.directory_offset;
    *stop = offset;
    if (*start > *stop || *stop - *start != end64.directory_size)
        return td_zip_damaged("its directory is not where it says", err);
    return TD_OK;
}

static void apply_zip64(const uint8_t *extra, size_t size, td_zip_record *found)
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

td_status td_zip_read_record(td_region file, uint64_t offset, td_zip_record *found, char **name,
                             td_error *err)
{
    td_zip_central record;
    TD_TRY(td_region_read(file, offset, &record, sizeof record, err));
    if (record.mark != TD_ZIP_CENTRAL_MARK)
        return td_zip_damaged("its directory has a bad record", err);
    size_t name_length = record.member.name_length;
    size_t rest = name_length + record.member.extra_length;
    *name = td_allocate(rest + 1, 1);
    TD_TRY(td_region_read(file, offset + sizeof record, *name, rest, err));
    *found = (td_zip_record){record.member, record.member.size, record.member.packed_size,
                             record.offset, offset + sizeof record + rest + record.comment_length};
    apply_zip64((uint8_t *)*name + name_length, record.member.extra_length, found);
    (*name)[name_length] = '\0';
    if (strlen(*name) < name_length || found->offset > file.size || found->packed_size > file.size)
        return td_zip_damaged("its directory has a bad record", err);
    return TD_OK;
}

td_status td_zip_locate(td_region file, const td_zip_record *found, td_region *packed,
                        td_error *err)
{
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
        return td_zip_damaged("a member is not where the directory says", err);
    *packed = (td_region){file.fd, file.offset + start, found->packed_size};
    return TD_OK;
}

td_status td_zip_open(td_region file, const td_zip_record *found, td_input **input, td_error *err)
{
    td_region packed;
    TD_TRY(td_zip_locate(file, found, &packed, err));
    *input = td_input_of_region(packed);
    if (found->fields.method == TD_ZIP_DEFLATED)
        TD_TRY(td_input_inflate(input, false, err));
    td_input_expect_crc(*input, found->fields.crc);
    return TD_OK;
}
