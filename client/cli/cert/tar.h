/* Writing a POSIX ustar archive of one folder of text files. libarchive would add its load time,
 * and that of its many libraries, to every run of tensorctl. */
#pragma once

#include <stdio.h>

typedef struct td_tar_entry {
    const char *folder; /* under 100 bytes, as is the name */
    const char *name;   /* NULL for the folder itself */
    const char *text;
    unsigned mode;
    const char *owner; /* the user and group. Where there is none of that name, root owns it. */
} td_tar_entry;

void td_tar_add(FILE *out, const td_tar_entry *entry);
void td_tar_end(FILE *out);
