/* The file through which programs give their events to `tensorctl profile`. */
#include "client/lib/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lib/profile.h"
#include "common/file.h"
#include "common/memory.h"

/* The variable is "FLAGS:ID:PATH". */
td_spool *td_spool_join(void)
{
    const char *text = secure_getenv(TD_SPOOL_VARIABLE);
    if (!text)
        return NULL;
    char *id = NULL;
    uint64_t flags = strtoull(text, &id, 10);
    size_t length = *id == ':' ? strcspn(++id, ":") : 0;
    if (length == 0 || length >= TD_ID_SIZE || !id[length])
        return NULL;
    int fd = open(id + length + 1, O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return NULL;
    td_spool *spool = TD_NEW(td_spool);
    spool->fd = fd;
    spool->flags = flags;
    memcpy(spool->id, id, length);
    return spool;
}

/* Each write has whole frames, and O_APPEND keeps those of several programs apart. */
static void write_pages(td_spool *spool)
{
    for (ProtobufCBinaryData page; (page = td_events_page(&spool->events)).len;) {
        ssize_t written = write(spool->fd, page.data, page.len);
        if (written != (ssize_t)page.len) {
            td_events_add(&spool->events, page.data, page.len, 0);
            spool->full = true;
        }
        td_buffer_consume(&spool->events.frames, page.len);
        if (spool->full && td_buffer_size(&spool->events.frames) == 0)
            return;
    }
    spool->full |= lseek(spool->fd, 0, SEEK_CUR) > TD_MAX_PROFILE_BYTES;
}

void td_spool_add(td_spool *spool, const uint8_t *frames, size_t size)
{
    td_events_add(&spool->events, frames, size, spool->full ? 0 : SIZE_MAX);
    if (td_buffer_size(&spool->events.frames) > TD_EVENT_PAGE)
        write_pages(spool);
}

void td_spool_flush(td_spool *spool)
{
    /* A full file hears of losses ever more rarely, so that it all but stops growing. */
    if (spool->full && spool->events.dropped <= spool->reported)
        return;
    spool->reported += spool->events.dropped;
    write_pages(spool);
}

void td_spool_leave(td_spool *spool)
{
    if (!spool)
        return;
    write_pages(spool);
    close(spool->fd);
    td_buffer_clear(&spool->events.frames);
    free(spool);
}

td_status td_spool_create(const char *id, uint64_t flags, char **path, td_error *err)
{
    const char *folder = secure_getenv("TMPDIR");
    if (!folder || folder[0] != '/')
        folder = "/tmp";
    TD_AUTO_FREE char *made = td_format("%s/tensord-profile-XXXXXX", folder);
    int fd = mkostemp(made, O_CLOEXEC);
    if (fd < 0)
        return td_fail(err, TD_FAILED, "cannot make a file in %s: %s", folder,
                       td_system_text(errno).text);
    close(fd);
    TD_AUTO_FREE char *text = td_format("%" PRIu64 ":%s:%s", flags, id, made);
    setenv(TD_SPOOL_VARIABLE, text, 1);
    *path = TD_TAKE(made);
    return TD_OK;
}

td_status td_spool_drain(const char *path, td_events *events, td_error *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    unlink(path);
    struct stat file;
    void *frames = MAP_FAILED;
    if (fd >= 0 && fstat(fd, &file) == 0)
        frames =
            file.st_size ? mmap(NULL, (size_t)file.st_size, PROT_READ, MAP_PRIVATE, fd, 0) : NULL;
    int cause = errno;
    if (fd >= 0)
        close(fd);
    if (frames == MAP_FAILED)
        return td_fail(err, TD_FAILED, "cannot read the events in %s: %s", path,
                       td_system_text(cause).text);
    if (frames) {
        td_events_add(events, frames, (size_t)file.st_size, TD_MAX_PROFILE_BYTES);
        munmap(frames, (size_t)file.st_size);
    }
    return TD_OK;
}
