#include "client/cli/cert/tar.h"

#include <string.h>
#include <time.h>

enum {
    BLOCK = 512
};

typedef struct header {
    char name[100], mode[8], uid[8], gid[8], size[12], mtime[12], checksum[8], type;
    char link[100], magic[6], version[2], user[32], group[32], major[8], minor[8];
    char prefix[155], padding[12];
} header;
_Static_assert(sizeof(header) == BLOCK, "a header is one block");

static const char zeros[2 * BLOCK];

/* Fills all of a field but its last byte. */
static void put_octal(char *field, size_t size, unsigned long long value)
{
    field[--size] = '\0';
    for (; size > 0; value >>= 3)
        field[--size] = (char)('0' + (value & 7));
}

void td_tar_add(FILE *out, const td_tar_entry *entry)
{
    size_t size = entry->name ? strlen(entry->text) : 0;
    header h = {.type = entry->name ? '0' : '5', .magic = "ustar", .version = {'0', '0'}};
    if (entry->name) {
        snprintf(h.prefix, sizeof h.prefix, "%s", entry->folder);
        snprintf(h.name, sizeof h.name, "%s", entry->name);
    } else {
        snprintf(h.name, sizeof h.name, "%s/", entry->folder);
    }
    snprintf(h.user, sizeof h.user, "%s", entry->owner);
    snprintf(h.group, sizeof h.group, "%s", entry->owner);
    put_octal(h.mode, sizeof h.mode, entry->mode);
    put_octal(h.uid, sizeof h.uid, 0);
    put_octal(h.gid, sizeof h.gid, 0);
    put_octal(h.size, sizeof h.size, size);
    /* tar complains of a time in the future, and a host's clock may be a little behind. */
    put_octal(h.mtime, sizeof h.mtime, (unsigned long long)time(NULL) - 60);
    memset(h.checksum, ' ', sizeof h.checksum);
    unsigned sum = 0;
    for (size_t i = 0; i < sizeof h; i++)
        sum += ((const unsigned char *)&h)[i];
    put_octal(h.checksum, sizeof h.checksum - 1, sum);
    fwrite(&h, sizeof h, 1, out);
    if (size) {
        fwrite(entry->text, 1, size, out);
        fwrite(zeros, 1, -size % BLOCK, out);
    }
}

void td_tar_end(FILE *out)
{
    fwrite(zeros, 1, sizeof zeros, out);
}
