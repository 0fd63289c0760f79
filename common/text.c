#include "common/text.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <string.h>

#include "common/memory.h"

enum {
    END_OF_FILE_MARK = 0x1a, /* what DOS tools put after the last line */
    SAMPLE_BYTES = 4096,
};

static bool is_character(uint32_t code)
{
    return code <= 0x10ffff && (code < 0xd800 || code >= 0xe000);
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

typedef struct text_encoding {
    const char *name; /* iconv's */
    size_t unit;      /* in bytes */
    const char *mark;
    size_t mark_size;
} text_encoding;

enum {
    UTF_8,
    UTF_32LE,
    UTF_32BE,
    UTF_16LE,
    UTF_16BE,
    WINDOWS_1252
};

/* UTF-32LE comes before UTF-16LE, whose mark is the start of its own. */
static const text_encoding encodings[] = {
    [UTF_8] = {"UTF-8", 1, "\xef\xbb\xbf", 3},
    [UTF_32LE] = {"UTF-32LE", 4, "\xff\xfe\0\0", 4},
    [UTF_32BE] = {"UTF-32BE", 4, "\0\0\xfe\xff", 4},
    [UTF_16LE] = {"UTF-16LE", 2, "\xff\xfe", 2},
    [UTF_16BE] = {"UTF-16BE", 2, "\xfe\xff", 2},
    [WINDOWS_1252] = {"Windows-1252", 1},
};

static const text_encoding *find_by_mark(const void *bytes, size_t size)
{
    for (const text_encoding *e = encodings; e->mark; e++)
        if (size >= e->mark_size && memcmp(bytes, e->mark, e->mark_size) == 0)
            return e;
    return NULL;
}

size_t td_text_mark_size(const void *bytes, size_t size)
{
    const text_encoding *marked = find_by_mark(bytes, size);
    return marked ? marked->mark_size : 0;
}

static const text_encoding *find_encoding(const uint8_t *in, size_t size)
{
    const text_encoding *marked = find_by_mark(in, size);
    if (marked)
        return marked;
    /* iconv must be told the width and the byte order, which show in the zeros beside ASCII. */
    size_t sample = TD_MIN(size, (size_t)SAMPLE_BYTES);
    size_t zeros[4] = {0};
    for (size_t i = 0; i < sample; i++)
        zeros[i % 4] += in[i] == 0;
    size_t even = zeros[0] + zeros[2];
    size_t odd = zeros[1] + zeros[3];
    if (sample >= 4 && sample % 4 == 0 && even + odd > sample * 5 / 8)
        return &encodings[zeros[0] > zeros[3] ? UTF_32BE : UTF_32LE];
    if (size % 2 == 0 && TD_MAX(even, odd) > sample / 4)
        return &encodings[even > odd ? UTF_16BE : UTF_16LE];
    return &encodings[td_text_is_utf8(in, size) ? UTF_8 : WINDOWS_1252];
}

/* Converts to UTF-8 up to the first damaged character, and leaves in `*left` the bytes from there
 * on. `*text` has room for a NUL, and the caller frees it, also after a failure. */
static td_status convert(const text_encoding *from, const void *bytes, size_t *left, char **text,
                         size_t *length, td_error *err)
{
    size_t growth = from == &encodings[UTF_8] ? 1 : TD_MAX(from->unit, 3);
    char *in = (char *)bytes, *out = *text = reallocarray(NULL, *left / from->unit + 1, growth);
    if (!out)
        return td_fail(err, TD_LIMIT, "no memory for %zu bytes of text", *left);
    iconv_t converter = iconv_open("UTF-8", from->name);
    if ((intptr_t)converter == -1)
        return td_fail(err, TD_UNSUPPORTED, "this system's iconv cannot read %s", from->name);
    size_t room = *left / from->unit * growth;
    /* Windows reads the five bytes that its code page leaves out as Latin-1. */
    while (iconv(converter, &in, left, &out, &room) == (size_t)-1 && errno == EILSEQ &&
           from == &encodings[WINDOWS_1252]) {
        out += td_utf8_write((uint8_t)*in++, out);
        room -= 2;
        --*left;
    }
    iconv_close(converter);
    *length = (size_t)(out - *text);
    return TD_OK;
}

bool td_text_is_plausible(const void *bytes, size_t size)
{
    TD_AUTO_FREE char *text = NULL;
    size_t length = 0;
    td_error ignored;
    if (convert(find_encoding(bytes, size), bytes, &size, &text, &length, &ignored) != TD_OK)
        return true; /* decoding will give the cause */
    for (size_t i = 0; i < length; i++) {
        uint8_t c = (uint8_t)text[i];
        if (c < ' ' && (c < '\t' || c > '\r') && c != END_OF_FILE_MARK)
            return false;
    }
    return size < 4; /* the sample may end inside a character */
}

td_status td_text_decode(const void *bytes, size_t size, char **text, size_t *length, td_error *err)
{
    const text_encoding *from = find_encoding(bytes, size), *utf8 = &encodings[UTF_8];
    TD_AUTO_FREE char *out = NULL;
    size_t end = 0;
    TD_TRY(convert(from, bytes, &size, &out, &end, err));
    end -= end > 0 && out[end - 1] == END_OF_FILE_MARK;

    size_t used = 0, line = 1;
    char previous = 0;
    for (size_t at = 0; at < end; at++) {
        char c = out[at];
        if (c == '\0')
            return td_fail(err, TD_INVALID, "line %zu has a NUL byte, so this is not text", line);
        /* Marks also turn up in the middle, where files were joined. */
        if (c == utf8->mark[0] && find_by_mark(out + at, end - at) == utf8) {
            at += utf8->mark_size - 1;
            continue;
        }
        if (c != '\n' || previous != '\r') {
            out[used++] = (char)(c == '\r' ? '\n' : c);
            line += c == '\r' || c == '\n';
        }
        previous = c;
    }
    /* iconv lets through what lies past U+10FFFF. */
    if (size > 0 || !td_text_is_utf8(out, used))
        return td_fail(err, TD_INVALID, "line %zu is not valid %s", line, from->name);
    out[used] = '\0';
    *text = TD_TAKE(out);
    if (length)
        *length = used;
    return TD_OK;
}
