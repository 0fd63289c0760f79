#include "common/text.h"

#include <inttypes.h>
#include <string.h>

#include "common/memory.h"

enum {
    BYTE_ORDER_MARK = 0xfeff,
    END_OF_FILE_MARK = 0x1a, /* what DOS tools put after the last line */
    HIGH_SURROGATES = 0xd800,
    LOW_SURROGATES = 0xdc00,
    SURROGATES_END = 0xe000,
    LAST_CHARACTER = 0x10ffff,
};

typedef struct encoding {
    const char *name;
    size_t unit; /* in bytes */
    bool big_endian;
    bool legacy;
} encoding;

static bool is_character(uint32_t code)
{
    return code <= LAST_CHARACTER && (code < HIGH_SURROGATES || code >= SURROGATES_END);
}

size_t td_utf8_read(const void *bytes, size_t size, uint32_t *character)
{
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *in = bytes;
    if (size == 0)
        return 0;
    *character = in[0];
    if (in[0] < 0x80)
        return 1;
    size_t length = in[0] >= 0xf0 ? 4 : in[0] >= 0xe0 ? 3 : 2;
    if (in[0] < 0xc0 || in[0] >= 0xf8 || size < length)
        return 0;
    uint32_t code = in[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((in[i] & 0xc0U) != 0x80)
            return 0;
        code = code << 6 | (in[i] & 0x3fU);
    }
    *character = code;
    return code >= smallest[length] && is_character(code) ? length : 0;
}

size_t td_utf8_write(uint32_t character, char *out)
{
    static const uint8_t leads[] = {0, 0, 0xc0, 0xe0, 0xf0};
    size_t length = character < 0x80 ? 1 : character < 0x800 ? 2 : character < 0x10000 ? 3 : 4;
    for (size_t i = length - 1; i > 0; i--, character >>= 6)
        out[i] = (char)(0x80U | (character & 0x3fU));
    out[0] = (char)(leads[length] | character);
    return length;
}

bool td_text_is_utf8(const void *bytes, size_t size)
{
    const uint8_t *in = bytes;
    for (size_t at = 0; at < size;) {
        uint32_t character;
        size_t length = in[at] < 0x80 ? 1 : td_utf8_read(in + at, size - at, &character);
        if (length == 0)
            return false;
        at += length;
    }
    return true;
}

bool td_character_is_control(uint32_t character)
{
    static const uint32_t ranges[][2] = {{0, 0x1f},        {0x7f, 0x9f},     {0x061c, 0x061c},
                                         {0x200e, 0x200f}, {0x2028, 0x202e}, {0x2066, 0x206f}};
    for (size_t i = 0; i < TD_COUNT(ranges) && character >= ranges[i][0]; i++)
        if (character <= ranges[i][1])
            return true;
    return false;
}

void td_print_visible(FILE *out, const char *text, bool keep_lines)
{
    for (const char *end = text + strlen(text); text < end;) {
        uint32_t character = 0;
        size_t length = td_utf8_read(text, (size_t)(end - text), &character);
        bool kept = keep_lines && (*text == '\n' || *text == '\t');
        if (length > 0 && (kept || !td_character_is_control(character)))
            fwrite(text, 1, length, out);
        else if (length > 1)
            fprintf(out, "\\u%04" PRIx32, character);
        else
            fprintf(out, *text == '\n' ? "\\n" : "\\x%02x", (unsigned char)*text);
        text += TD_MAX(length, 1);
    }
}

char *td_text_visible(const char *text, bool keep_lines)
{
    char *visible = NULL;
    size_t size = 0;
    FILE *out = td_text_stream(&visible, &size);
    td_print_visible(out, text, keep_lines);
    fclose(out);
    return visible;
}

static bool starts_with(const uint8_t *in, size_t size, const char *mark, size_t length)
{
    return size >= length && memcmp(in, mark, length) == 0;
}

static encoding detect_encoding(const uint8_t *in, size_t size)
{
    if (starts_with(in, size, "\xef\xbb\xbf", 3))
        return (encoding){"UTF-8", 1};
    if (starts_with(in, size, "\xff\xfe\0\0", 4) || starts_with(in, size, "\0\0\xfe\xff", 4))
        return (encoding){"UTF-32", 4, .big_endian = in[0] == 0};
    if (starts_with(in, size, "\xff\xfe", 2) || starts_with(in, size, "\xfe\xff", 2))
        return (encoding){"UTF-16", 2, .big_endian = in[0] == 0xfe};

    /* Without a mark, wide text shows in the zeros beside its digits, spaces and line ends. */
    size_t sample = TD_MIN(size, (size_t)4096);
    size_t zeros[4] = {0};
    for (size_t i = 0; i < sample; i++)
        zeros[i % 4] += in[i] == 0;
    size_t even = zeros[0] + zeros[2];
    size_t odd = zeros[1] + zeros[3];
    if (sample >= 4 && sample % 4 == 0 && even + odd > sample * 5 / 8)
        return (encoding){"UTF-32", 4, .big_endian = zeros[0] > zeros[3]};
    if (size % 2 == 0 && TD_MAX(even, odd) > sample / 4)
        return (encoding){"UTF-16", 2, .big_endian = even > odd};
    if (td_text_is_utf8(in, size))
        return (encoding){"UTF-8", 1};
    return (encoding){"Windows-1252", 1, .legacy = true};
}

static uint32_t read_unit(encoding from, const uint8_t *in)
{
    uint32_t unit = 0;
    for (size_t i = 0; i < from.unit; i++)
        unit = unit << 8 | in[from.big_endian ? i : from.unit - 1 - i];
    return unit;
}

static uint32_t from_windows_1252(uint8_t byte)
{
    /* The rest is Latin-1. */
    static const uint16_t from_0x80[32] = {
        0x20ac, 0x0081, 0x201a, 0x0192, 0x201e, 0x2026, 0x2020, 0x2021, 0x02c6, 0x2030, 0x0160,
        0x2039, 0x0152, 0x008d, 0x017d, 0x008f, 0x0090, 0x2018, 0x2019, 0x201c, 0x201d, 0x2022,
        0x2013, 0x2014, 0x02dc, 0x2122, 0x0161, 0x203a, 0x0153, 0x009d, 0x017e, 0x0178,
    };
    return byte >= 0x80 && byte < 0xa0 ? from_0x80[byte - 0x80] : byte;
}

/* How many bytes the character at `in` takes, or 0 if it is damaged. */
static size_t read_character(encoding from, const uint8_t *in, size_t size, uint32_t *character)
{
    if (from.unit == 1 && (from.legacy || in[0] < 0x80)) {
        *character = from_windows_1252(in[0]);
        return 1;
    }
    if (from.unit == 1)
        return td_utf8_read(in, size, character);
    if (size < from.unit)
        return 0;
    *character = read_unit(from, in);
    if (is_character(*character))
        return from.unit;
    if (from.unit != 2 || *character >= LOW_SURROGATES || size < 4)
        return 0;
    uint32_t low = read_unit(from, in + 2);
    if (low < LOW_SURROGATES || low >= SURROGATES_END)
        return 0;
    *character = 0x10000 + ((*character - HIGH_SURROGATES) << 10) + (low - LOW_SURROGATES);
    return 4;
}

bool td_text_is_plausible(const void *bytes, size_t size)
{
    const uint8_t *in = bytes;
    encoding from = detect_encoding(in, size);
    for (size_t at = 0; at < size;) {
        uint32_t character;
        size_t length = read_character(from, in + at, size - at, &character);
        if (length == 0)
            return size - at < 4; /* the sample may end inside a character */
        bool space = character >= '\t' && character <= '\r';
        if (character < ' ' && !space && character != END_OF_FILE_MARK)
            return false;
        at += length;
    }
    return true;
}

td_status td_text_decode(const void *bytes, size_t size, char **text, size_t *length, td_error *err)
{
    const uint8_t *in = bytes;
    encoding from = detect_encoding(in, size);
    /* The most bytes of UTF-8 that one unit can become. */
    size_t growth = from.legacy || from.unit == 2 ? 3 : from.unit;
    TD_AUTO_FREE char *out = reallocarray(NULL, size / from.unit + 1, growth);
    if (!out)
        return td_fail(err, TD_LIMIT, "no memory for %zu bytes of text", size);

    size_t used = 0;
    size_t line = 1;
    uint32_t previous = 0;
    for (size_t at = 0; at < size;) {
        uint32_t character;
        size_t taken = read_character(from, in + at, size - at, &character);
        if (taken == 0)
            return td_fail(err, TD_INVALID, "line %zu is not valid %s", line, from.name);
        if (character == 0)
            return td_fail(err, TD_INVALID, "line %zu has a NUL byte, so this is not text", line);
        at += taken;
        /* Marks also turn up in the middle, where files were joined. */
        if (character == BYTE_ORDER_MARK || (character == END_OF_FILE_MARK && at == size))
            continue;
        if (character == '\r' || (character == '\n' && previous != '\r')) {
            out[used++] = '\n';
            line++;
        } else if (character != '\n') {
            used += td_utf8_write(character, out + used);
        }
        previous = character;
    }
    out[used] = '\0';
    *text = TD_TAKE(out);
    if (length)
        *length = used;
    return TD_OK;
}
