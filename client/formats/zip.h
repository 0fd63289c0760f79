/* As much of zip as .npz and .pt2 need: zip64, members that are stored or deflated, and one disk.
 *
 * We do without libzip because it cannot stream: it pulls each member's bytes when the archive
 * closes, and seeks in its output, while ours arrive from the network and may go to a pipe. For
 * reading alone it would save little, and add itself and libbz2 to every start of tensorctl. */
#pragma once

#include <stdint.h>

enum {
    TD_ZIP_LOCAL_MARK = 0x04034b50,
    TD_ZIP_DESCRIPTOR_MARK = 0x08074b50,
    TD_ZIP_CENTRAL_MARK = 0x02014b50,
    TD_ZIP_END64_MARK = 0x06064b50,
    TD_ZIP_LOCATOR_MARK = 0x07064b50,
    TD_ZIP_END_MARK = 0x06054b50,

    TD_ZIP_STORED = 0,
    TD_ZIP_DEFLATED = 8,

    TD_ZIP_ENCRYPTED = 1 << 0,
    TD_ZIP_HAS_DESCRIPTOR = 1 << 3, /* the CRC follows the data */
    TD_ZIP_UTF8_NAME = 1 << 11,

    TD_ZIP64_EXTRA = 1,
    TD_ZIP64_VERSION = 45,
};

/* The records, as they lie in the file. A 32-bit field of all ones defers to a zip64 one. */

typedef struct __attribute__((packed)) td_zip_member {
    uint16_t version_needed, flags, method, time, date;
    uint32_t crc, packed_size, size;
    uint16_t name_length, extra_length;
} td_zip_member;

typedef struct __attribute__((packed)) td_zip_local {
    uint32_t mark;
    td_zip_member member;
} td_zip_local;

typedef struct __attribute__((packed)) td_zip_descriptor {
    uint32_t mark, crc;
    uint64_t packed_size, size;
} td_zip_descriptor;

typedef struct __attribute__((packed)) td_zip_central {
    uint32_t mark;
    uint16_t version_made;
    td_zip_member member;
    uint16_t comment_length, disk, internal_attributes;
    uint32_t external_attributes, offset;
} td_zip_central;

typedef struct __attribute__((packed)) td_zip_end64 {
    uint32_t mark;
    uint64_t length; /* of the rest of this record */
    uint16_t version_made, version_needed;
    uint32_t disk, directory_disk;
    uint64_t disk_count, count, directory_size, directory_offset;
} td_zip_end64;

typedef struct __attribute__((packed)) td_zip_locator {
    uint32_t mark, disk;
    uint64_t end64_offset;
    uint32_t disks;
} td_zip_locator;

typedef struct __attribute__((packed)) td_zip_end {
    uint32_t mark;
    uint16_t disk, directory_disk, disk_count, count;
    uint32_t directory_size, directory_offset;
    uint16_t comment_length;
} td_zip_end;
