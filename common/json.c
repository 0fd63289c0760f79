#include "common/json.h"

#include <inttypes.h>
#include <string.h>

#include "common/memory.h"
#include "common/text.h"

void td_print_json_string(FILE *out, const char *text)
{
    static const char escaped[] = "\"\\\b\f\n\r\t";
    static const char letters[] = "\"\\bfnrt";
    fputc('"', out);
    for (const char *end = text + strlen(text); text < end;) {
        uint32_t character;
        size_t length = td_utf8_read(text, (size_t)(end - text), &character);
        const char *escape = strchr(escaped, *text);
        if (length == 0)
            fputs("\xef\xbf\xbd", out);
        else if (escape)
            fprintf(out, "\\%c", letters[escape - escaped]);
        else if (td_character_is_control(character))
            fprintf(out, "\\u%04" PRIx32, character);
        else
            fwrite(text, 1, length, out);
        text += TD_MAX(length, 1);
    }
    fputc('"', out);
}
