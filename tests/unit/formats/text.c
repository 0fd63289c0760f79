#include "common/text.h"

#include "common/excerpt.h"
#include "tests/unit/formats/fixture.h"

static const struct {
    const char *bytes;
    size_t size;
    const char *wanted;
} decodings[] = {
    {BYTES(""), ""},
    {BYTES("a\r\nb\rc\nd\r\r\n"), "a\nb\nc\nd\n\n"},
    {BYTES("\xef\xbb\xbfx\n\xef\xbb\xbfy\x1a"), "x\ny"},
    {BYTES("\u00e9\U0001f600"), "\u00e9\U0001f600"},
    {BYTES("\x80\xe9\x96"), "\u20ac\u00e9\u2013"},
    {BYTES("1\x81\x9d\x80"), "1\xc2\x81\xc2\x9d\u20ac"},
    {BYTES("\xef\xbb\xbf\xf4\x90\x80\x80"), "error 2: not valid UTF-8"},
    {BYTES("\xff\xfex\0\r\0\n\0\x3d\xd8\x00\xde"), "x\n\U0001f600"},
    {BYTES("\xfe\xff\0x\x20\xac"), "x\u20ac"},
    {BYTES("x\0,\0y\0"), "x,y"},
    {BYTES("\0x\0,\0y"), "x,y"},
    {BYTES("\xff\xfe\0\0\0\xf6\1\0\0\xf6\1\0"), "\U0001f600\U0001f600"},
    {BYTES("\0\0\0x\0\0\0y"), "xy"},
    {BYTES("one\ntwo\0three"), "error 2: line 2 has a NUL"},
    {BYTES("\xef\xbb\xbf\n\n\xe9"), "error 2: line 3 is not valid UTF-8"},
    {BYTES("\xff\xfex\0\x3d\xd8y\0"), "error 2: not valid UTF-16"},
    {BYTES("\xff\xfex\0y"), "error 2: not valid UTF-16"},
    {BYTES("\xff\xfe\0\0\0\0\x11\0"), "error 2: not valid UTF-32"},
};

START_TEST(text_is_decoded)
{
    for (size_t i = 0; i < TD_COUNT(decodings); i++) {
        td_error err;
        char *text;
        size_t length;
        td_status status =
            td_text_decode(decodings[i].bytes, decodings[i].size, &text, &length, &err);
        ck_assert(status != TD_OK || length == strlen(text));
        expect(status == TD_OK ? text : outcome(status, NULL, &err), decodings[i].wanted);
    }
}
END_TEST

START_TEST(every_character_goes_through_utf8)
{
    for (uint32_t character = 0; character <= 0x10ffff; character++) {
        char bytes[4];
        uint32_t again = 0;
        size_t length = td_utf8_write(character, bytes);
        bool surrogate = character >= 0xd800 && character < 0xe000;
        size_t read = td_utf8_read(bytes, length, &again);
        if (surrogate ? read != 0 : read != length || again != character)
            ck_abort_msg("U+%04X", character);
    }
    ck_assert(!td_text_is_utf8(BYTES("\xc0\xaf")));
    ck_assert(!td_text_is_utf8(BYTES("\xf4\x90\x80\x80")));
    ck_assert(!td_text_is_utf8(BYTES("\xe2\x82")));
}
END_TEST

START_TEST(text_is_told_from_other_bytes)
{
    ck_assert(td_text_is_plausible(BYTES("a\tb\r\n\xe9")));
    ck_assert(td_text_is_plausible(BYTES("\xef\xbb\xbfx\xe2\x82")));
    ck_assert(td_text_is_plausible(BYTES("\xff\xfex\0")));
    ck_assert(!td_text_is_plausible(BYTES("\177ELF\2\1\1")));
}
END_TEST

START_TEST(excerpts_are_short_and_harmless)
{
    td_excerpt excerpt = td_excerpt_of_name("a\nb\033[0m\xff\u00e9");
    ck_assert_str_eq(excerpt.text, "a b?[0m?\u00e9");
    char euros[300];
    for (size_t i = 0; i < sizeof euros; i += 3)
        td_utf8_write(0x20ac, euros + i);
    excerpt = td_excerpt_of(euros, sizeof euros);
    ck_assert(td_text_is_utf8(excerpt.text, strlen(excerpt.text)));
    ck_assert_str_eq(excerpt.text + strlen(excerpt.text) - 3, "...");
}
END_TEST

void add_text_tests(TCase *tests)
{
    tcase_add_test(tests, text_is_decoded);
    tcase_add_test(tests, every_character_goes_through_utf8);
    tcase_add_test(tests, text_is_told_from_other_bytes);
    tcase_add_test(tests, excerpts_are_short_and_harmless);
}
