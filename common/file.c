#include "common/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/text.h"

td_system_words td_system_text(int number)
{
    td_system_words words;
    char scratch[sizeof words.text];
    snprintf(words.text, sizeof words.text, "%s", strerror_r(number, scratch, sizeof scratch));
    words.text[0] = (char)tolower((unsigned char)words.text[0]);
    return words;
}

static td_status cannot_read(const char *path, int cause, td_error *err)
{
    td_status status = cause == ENOENT ? TD_NOT_FOUND : cause == EACCES ? TD_DENIED : TD_INVALID;
    return td_fail(err, status, "cannot read %s: %s", path, td_system_text(cause).text);
}

static td_status read_all(int fd, const char *path, size_t most, char **whole, size_t *size,
                          td_error *err)
{
    TD_AUTO_FREE char *bytes = NULL;
    size_t capacity = 0;
    for (*size = 0; *size <= most;) {
        TD_RESERVE(bytes, capacity, *size + 4096);
        ssize_t count = TEMP_FAILURE_RETRY(read(fd, bytes + *size, capacity - *size));
        if (count < 0)
            return cannot_read(path, errno, err);
        if (count == 0) {
            *whole = TD_TAKE(bytes);
            return TD_OK;
        }
        *size += (size_t)count;
    }
    return td_fail(err, TD_LIMIT, "%s is over the limit of %zu MiB", path, most >> 20);
}

td_status td_file_read(const char *path, size_t most, char **bytes, size_t *size, td_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return cannot_read(path, errno, err);
    td_status status = read_all(fd, path, most, bytes, size, err);
    close(fd);
    return status;
}

td_status td_file_read_text(const char *path, char **text, td_error *err)
{
    TD_AUTO_FREE char *bytes = NULL;
    size_t size = 0;
    TD_TRY(td_file_read(path, TD_MAX_TEXT_FILE_BYTES, &bytes, &size, err));
    if (td_text_decode(bytes, size, text, NULL, err) != TD_OK)
        return td_error_prefix(err, "%s", path);
    return TD_OK;
}

td_status td_file_fail(const char *path, td_error *err)
{
    int cause = errno;
    td_status status = cause == EACCES || cause == EPERM ? TD_DENIED
                       : cause == ENOENT                 ? TD_NOT_FOUND
                       : cause == ENOTDIR                ? TD_INVALID
                                                         : TD_FAILED;
    return td_fail(err, status, "%s: %s", path, td_system_text(cause).text);
}
