#include "client/formats/detect.h"

#include <string.h>

#include "client/formats/bytes.h"
#include "client/formats/number.h"
#include "common/memory.h"
#include "common/scanner.h"
#include "common/text.h"

enum {
    SAMPLE_SIZE = 1024,
    TAR_MARK_OFFSET = 257,
};

#define MARK(text) text, sizeof(text) - 1

static const struct {
    const char *mark;
    size_t length;
    const char *words;
} foreign[] = {
    {MARK("\x80\x02"), "a Python pickle; save the tensors as safetensors or .npz"},
    {MARK("\x80\x03"), "a Python pickle; save the tensors as safetensors or .npz"},
    {MARK("\x80\x04"), "a Python pickle; save the tensors as safetensors or .npz"},
    {MARK("\x80\x05"), "a Python pickle; save the tensors as safetensors or .npz"},
    {MARK("\x89HDF"), "HDF5; save the tensors as safetensors or .npz"},
    {MARK("GGUF"), "GGUF; save the tensors as safetensors or .npz"},
    {MARK("MATLAB 5.0 MAT-file"), "a MATLAB file; save the tensors as CSV or .npz"},
    {MARK("PAR1\x15"), "Parquet; save it as CSV"},
    {MARK("\xd0\xcf\x11\xe0"), "an Excel workbook; save it as CSV"},
    {MARK("\x28\xb5\x2f\xfd"), "compressed with zstd; pipe it through zstdcat"},
    {MARK("\xfd\x37zXZ"), "compressed with xz; pipe it through xzcat"},
    {MARK("BZh91AY"), "compressed with bzip2; pipe it through bzcat"},
    {MARK("7z\xbc\xaf"), "a 7-Zip archive; unpack it"},
    {MARK("Rar!\x1a"), "a RAR archive; unpack it"},
    {MARK("\x1f\x8b\x08"), "gzipped twice; pipe it through zcat"},
    {MARK("version https://git-lfs"), "a Git LFS pointer; fetch the file with 'git lfs pull'"},
    {MARK("<!DOCTYPE html"), "a web page"},
    {MARK("<!doctype html"), "a web page"},
    {MARK("<html"), "a web page"},
};

static bool starts_with(const uint8_t *bytes, size_t size, const char *mark, size_t length)
{
    return size >= length && memcmp(bytes, mark, length) == 0;
}

/* It starts with a length, which can look like any other mark, so ask this first. */
static bool is_safetensors(const uint8_t *bytes, size_t size)
{
    size_t brace = 8;
    while (brace < size && (bytes[brace] == ' ' || bytes[brace] == '\n'))
        brace++;
    return brace < size && bytes[brace] == '{' && td_little_endian(bytes, 8) <= UINT32_MAX;
}

static bool is_idx(const uint8_t *bytes, size_t size)
{
    return size >= 4 && bytes[0] == 0 && bytes[1] == 0 && bytes[2] >= 0x08 && bytes[2] <= 0x0e;
}

static td_status detect_text(const uint8_t *bytes, size_t size, td_error *err)
{
    if (size == 0)
        return td_fail(err, TD_INVALID, "it is empty");
    for (size_t i = 0; i < TD_COUNT(foreign); i++)
        if (starts_with(bytes, size, foreign[i].mark, foreign[i].length))
            return td_fail(err, TD_UNSUPPORTED, "it is %s", foreign[i].words);
    if (size > TAR_MARK_OFFSET &&
        starts_with(bytes + TAR_MARK_OFFSET, size - TAR_MARK_OFFSET, MARK("ustar")) &&
        memchr(bytes, '\0', TAR_MARK_OFFSET))
        return td_fail(err, TD_INVALID, "it is a tar archive; unpack it");
    if (!td_text_is_plausible(bytes, size))
        return td_fail(err, TD_INVALID,
                       "it is not .npy, .npz, safetensors or IDX, and has control characters that "
                       "CSV or JSON would not");
    return TD_OK;
}

td_status td_detect_format(td_input **input, td_file_format *format, td_error *err)
{
    const uint8_t *bytes;
    size_t size;
    TD_TRY(td_input_peek(*input, SAMPLE_SIZE, &bytes, &size, err));
    if (!is_safetensors(bytes, size) && starts_with(bytes, size, MARK("\x1f\x8b"))) {
        TD_TRY(td_input_inflate(input, true, err));
        TD_TRY(td_input_peek(*input, SAMPLE_SIZE, &bytes, &size, err));
    }
    if (starts_with(bytes, size, MARK("\x93NUMPY")))
        *format = TD_FILE_NPY;
    else if (is_safetensors(bytes, size))
        *format = TD_FILE_SAFETENSORS;
    else if (starts_with(bytes, size, MARK("PK\3\4")) || starts_with(bytes, size, MARK("PK\5\6")))
        *format = TD_FILE_NPZ;
    else if (is_idx(bytes, size))
        *format = TD_FILE_IDX;
    else
        *format = TD_FILE_CSV;
    return *format == TD_FILE_CSV ? detect_text(bytes, size, err) : TD_OK;
}

/* A table's title or header can start with a bracket too: "[Data]", "[s],[m/s]". */
static bool opens_list(td_scanner scanner)
{
    scanner.at++;
    char first = td_scan_peek(&scanner);
    size_t length = strcspn(scanner.at, ",] \t\n");
    td_number number;
    return strchr("[]{\"'", first) || td_number_parse(scanner.at, length, &number) ||
           strncmp(scanner.at, "null", 4) == 0 || strncmp(scanner.at, "None", 4) == 0;
}

bool td_detect_json(const char *text, bool prefer_table)
{
    td_scanner scanner = {text, text};
    char first = td_scan_peek(&scanner);
    if (first == '{' || (first == '[' && opens_list(scanner)))
        return true;
    /* Comments are not passed here, since "#N/A" above a number is a row. */
    const char *word = text + strspn(text, " \t\n");
    size_t length = strcspn(word, " \t\n");
    const char *rest = word + length;
    td_number number;
    return !prefer_table && td_number_parse(word, length, &number) &&
           rest[strspn(rest, " \t\n")] == '\0';
}
