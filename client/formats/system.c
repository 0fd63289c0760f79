#include "client/formats/system.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#include "common/memory.h"

static td_status status_of(int number)
{
    switch (number) {
    case ENOENT:
    case ENOTDIR:
        return TD_NOT_FOUND;
    case EACCES:
    case EPERM:
    case EROFS:
        return TD_DENIED;
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
        return TD_INVALID;
    default:
        return TD_FAILED;
    }
}

td_status td_system_fail(td_error *err, const char *doing)
{
    int number = errno;
    char buffer[128];
    const char *words = strerror_r(number, buffer, sizeof buffer);
    int first = words[0] >= 'A' && words[0] <= 'Z' ? words[0] | 0x20 : words[0];
    return td_fail(err, status_of(number), "cannot %s: %c%s", doing, first, words + 1);
}

/* Whoever shares a pipe with us may have made it non-blocking. */
static bool should_retry(int fd, short events)
{
    if (errno == EAGAIN)
        return poll(&(struct pollfd){fd, events}, 1, -1) >= 0 || errno == EINTR;
    return errno == EINTR;
}

td_status td_system_read(int fd, int64_t offset, void *buffer, size_t size, size_t *got,
                         td_error *err)
{
    ssize_t count;
    do
        count = offset < 0 ? read(fd, buffer, size) : pread(fd, buffer, size, offset);
    while (count < 0 && should_retry(fd, POLLIN));
    *got = count < 0 ? 0 : (size_t)count;
    return count < 0 ? td_system_fail(err, "read") : TD_OK;
}

td_status td_system_write(int fd, int64_t offset, const void *bytes, size_t size, td_error *err)
{
    for (size_t done = 0; done < size;) {
        const char *rest = (const char *)bytes + done;
        ssize_t count = offset < 0 ? write(fd, rest, size - done)
                                   : pwrite(fd, rest, size - done, offset + (int64_t)done);
        if (count >= 0)
            done += (size_t)count;
        else if (!should_retry(fd, POLLOUT))
            return td_system_fail(err, "write");
    }
    return TD_OK;
}

td_status td_system_scratch(int *fd, td_error *err)
{
    const char *folder = secure_getenv("TMPDIR");
    if (!folder || !*folder)
        folder = access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
    *fd = open(folder, O_TMPFILE | O_RDWR | O_CLOEXEC, 0600);
    if (*fd >= 0)
        return TD_OK;
    TD_AUTO_FREE char *path = td_format("%s/tensorctl-XXXXXX", folder);
    *fd = mkostemp(path, O_CLOEXEC);
    if (*fd < 0) {
        td_system_fail(err, "make a temporary file");
        return td_fail(err, TD_FAILED, "%s: %s; set TMPDIR", folder, err->message);
    }
    unlink(path);
    return TD_OK;
}
