#include "common/excerpt.h"

#include <string.h>

#include "common/text.h"

td_excerpt td_excerpt_of(const char *text, size_t length)
{
    static const char ellipsis[] = "...";
    enum {
        LONGEST_CHARACTER = 4
    };
    td_excerpt excerpt = {""};
    size_t used = 0;
    size_t at = 0;
    while (at < length && used + LONGEST_CHARACTER + sizeof ellipsis <= sizeof excerpt.text) {
        uint32_t character;
        size_t size = td_utf8_read(text + at, length - at, &character);
        if (size > 0 && (character == '\n' || character == '\t'))
            character = ' ';
        else if (size == 0 || td_character_is_control(character))
            character = '?';
        used += td_utf8_write(character, excerpt.text + used);
        at += size > 0 ? size : 1;
    }
    if (at < length)
        memcpy(excerpt.text + used, ellipsis, sizeof ellipsis);
    return excerpt;
}

td_excerpt td_excerpt_of_name(const char *name)
{
    return td_excerpt_of(name, strlen(name));
}
