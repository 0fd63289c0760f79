/* Members are stored, as numpy.savez() does. Small archives are zip64 too, so that the path that
 * large ones take is the one in daily use. */
#include <string.h>
#include <zlib.h>

#include "client/formats/npy.h"
#include "client/formats/sink.h"
#include "client/formats/zip.h"
#include "common/excerpt.h"
#include "common/memory.h"

static const char extension[] = ".npy";

enum {
    MADE_ON_UNIX = 3 << 8 | TD_ZIP64_VERSION,
    /* 1 January 1980, so that the same tensors give the same file. */
    FIRST_DATE = 1 << 5 | 1,
    FILE_MODE = 0100644,
};

/* The local header has no offset. */
typedef struct __attribute__((packed)) zip64_extra {
    uint16_t id, length;
    uint64_t size, packed_size, offset;
} zip64_extra;

typedef struct written_member {
    uint64_t offset, size;
    uint32_t crc;
} written_member;

typedef struct archive {
    uint64_t size;
    written_member members[];
} archive;

static void put(td_sink *sink, const void *bytes, size_t size)
{
    archive *file = sink->state;
    fwrite(bytes, 1, size, sink->out);
    file->size += size;
}

/* Whoever unzips the archive takes a name for a path. Windows reads backslashes and drives too. */
static bool leaves_folder(const char *name)
{
    if (strspn(name, "/\\") > 0 || (name[1] == ':' && strspn(name + 2, "/\\") > 0))
        return true;
    for (const char *end; (end = strpbrk(name, "/\\")); name = end + 1)
        if (end - name == 2 && strncmp(name, "..", 2) == 0)
            return true;
    return false;
}

static td_status check_paths(td_sink *sink, td_error *err)
{
    for (size_t i = 0; i < sink->count; i++)
        if (leaves_folder(sink->tensors[i].name))
            return td_fail(err, TD_INVALID,
                           "unzipped, the name '%s' would be a path outside the folder; give "
                           "another as NAME=REF, or use safetensors",
                           td_excerpt_of_name(sink->tensors[i].name).text);
    return TD_OK;
}

static void begin_file(td_sink *sink)
{
    sink->state = td_allocate(1, sizeof(archive) + sink->count * sizeof(written_member));
}

static written_member *member_at(const td_sink *sink, size_t index)
{
    return &((archive *)sink->state)->members[index];
}

static td_zip_member describe(const td_sink *sink, size_t index, size_t extra_length)
{
    return (td_zip_member){
        .version_needed = TD_ZIP64_VERSION,
        .flags = TD_ZIP_UTF8_NAME | (td_output_can_patch(sink->output) ? 0 : TD_ZIP_HAS_DESCRIPTOR),
        .method = TD_ZIP_STORED,
        .date = FIRST_DATE,
        .crc = member_at(sink, index)->crc,
        .packed_size = UINT32_MAX,
        .size = UINT32_MAX,
        .name_length = (uint16_t)(strlen(sink->tensors[index].name) + strlen(extension)),
        .extra_length = (uint16_t)extra_length,
    };
}

static void put_name_and_extra(td_sink *sink, size_t index, size_t extra_length)
{
    const written_member *item = member_at(sink, index);
    zip64_extra extra = {TD_ZIP64_EXTRA, (uint16_t)(extra_length - offsetof(zip64_extra, size)),
                         item->size, item->size, item->offset};
    put(sink, sink->tensors[index].name, strlen(sink->tensors[index].name));
    put(sink, extension, strlen(extension));
    put(sink, &extra, extra_length);
}

static void put_content(td_sink *sink, const void *bytes, size_t size)
{
    written_member *item = member_at(sink, sink->index);
    item->crc = (uint32_t)crc32_z(item->crc, bytes, size);
    put(sink, bytes, size);
}

static void begin_member(td_sink *sink)
{
    const td_array_info *info = &sink->tensors[sink->index];
    const archive *file = sink->state;
    td_npy_header header = td_npy_header_for(info);
    *member_at(sink, sink->index) = (written_member){file->size, header.size + info->bytes};
    size_t extra_length = offsetof(zip64_extra, offset);
    td_zip_local local = {TD_ZIP_LOCAL_MARK, describe(sink, sink->index, extra_length)};
    put(sink, &local, sizeof local);
    put_name_and_extra(sink, sink->index, extra_length);
    put_content(sink, header.bytes, header.size);
}

/* Readers that stream an archive need the CRC before a stored member, so it goes there if it can.
 */
static void end_member(td_sink *sink)
{
    const written_member *item = member_at(sink, sink->index);
    td_zip_descriptor descriptor = {TD_ZIP_DESCRIPTOR_MARK, item->crc, item->size, item->size};
    if (td_output_can_patch(sink->output))
        td_output_patch(sink->output, item->offset + offsetof(td_zip_local, member.crc), &item->crc,
                        sizeof item->crc);
    else
        put(sink, &descriptor, sizeof descriptor);
}

static void put_end64(td_sink *sink, uint64_t start, uint64_t stop)
{
    td_zip_end64 end64 = {
        .mark = TD_ZIP_END64_MARK,
        .length = sizeof end64 - offsetof(td_zip_end64, version_made),
        .version_made = MADE_ON_UNIX,
        .version_needed = TD_ZIP64_VERSION,
        .disk_count = sink->count,
        .count = sink->count,
        .directory_size = stop - start,
        .directory_offset = start,
    };
    td_zip_locator locator = {TD_ZIP_LOCATOR_MARK, .end64_offset = stop, .disks = 1};
    put(sink, &end64, sizeof end64);
    put(sink, &locator, sizeof locator);
}

static void put_directory(td_sink *sink)
{
    const archive *file = sink->state;
    uint64_t start = file->size;
    for (size_t i = 0; i < sink->count; i++) {
        td_zip_central record = {TD_ZIP_CENTRAL_MARK, MADE_ON_UNIX,
                                 describe(sink, i, sizeof(zip64_extra)),
                                 .external_attributes = (uint32_t)FILE_MODE << 16, UINT32_MAX};
        put(sink, &record, sizeof record);
        put_name_and_extra(sink, i, sizeof(zip64_extra));
    }
    uint64_t stop = file->size;
    /* An empty archive is recognised by starting with the last record. */
    if (sink->count > 0)
        put_end64(sink, start, stop);
    td_zip_end end = {
        .mark = TD_ZIP_END_MARK,
        .disk_count = (uint16_t)TD_MIN(sink->count, UINT16_MAX),
        .count = (uint16_t)TD_MIN(sink->count, UINT16_MAX),
        .directory_size = (uint32_t)TD_MIN(stop - start, UINT32_MAX),
        .directory_offset = (uint32_t)TD_MIN(start, UINT32_MAX),
    };
    put(sink, &end, sizeof end);
}

const td_encoder td_npz_encoder = {
    .numpy_dtypes = true,
    .needs_names = true,
    .prepare = check_paths,
    .begin_file = begin_file,
    .begin_tensor = begin_member,
    .write = put_content,
    .end_tensor = end_member,
    .end_file = put_directory,
};
