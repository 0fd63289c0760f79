#include "client/formats/output.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>
#define ZLIB_CONST
#include <zlib.h>

#include "client/formats/system.h"
#include "common/memory.h"

enum {
    BUFFER_SIZE = 64 * 1024,
    MOST_LINKS = 40,
    DEFLATE_MEMORY_LEVEL = 8, /* zlib's default */
};

struct td_output {
    FILE *stream;
    int fd;
    char *target;    /* the path to replace; NULL when writing in place */
    char *folder;    /* the one it is in */
    char *temporary; /* the file's name for now, if it has one */
    bool gzip;
    z_stream zlib;
    td_error failure; /* the first; its status is TD_OK until then */
    char buffer[BUFFER_SIZE];
};

static void put(td_output *output, int64_t offset, const void *bytes, size_t size)
{
    if (output->failure.status == TD_OK)
        td_system_write(output->fd, offset, bytes, size, &output->failure);
}

static void put_deflated(td_output *output, const void *bytes, size_t size, int flush)
{
    uint8_t packed[BUFFER_SIZE];
    output->zlib.next_in = bytes;
    output->zlib.avail_in = (uInt)size;
    do {
        output->zlib.next_out = packed;
        output->zlib.avail_out = sizeof packed;
        deflate(&output->zlib, flush);
        put(output, TD_NO_OFFSET, packed, sizeof packed - output->zlib.avail_out);
    } while (output->zlib.avail_out == 0);
}

static ssize_t write_stream(void *cookie, const char *bytes, size_t size)
{
    td_output *output = cookie;
    if (!output->gzip)
        put(output, TD_NO_OFFSET, bytes, size);
    for (size_t done = 0; output->gzip && done < size; done += BUFFER_SIZE)
        put_deflated(output, bytes + done, TD_MIN(size - done, BUFFER_SIZE), Z_NO_FLUSH);
    return (ssize_t)size;
}

static char *folder_of(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? td_format("%.*s", (int)(slash - path) + 1, path) : td_strdup("./");
}

/* Follows symbolic links, even to a file that is not there yet, so that they are not replaced. */
static void find_target(td_output *output, const char *path)
{
    output->target = td_strdup(path);
    output->folder = folder_of(path);
    char link[PATH_MAX];
    for (int i = 0; i < MOST_LINKS; i++) {
        ssize_t length = readlink(output->target, link, sizeof link);
        if (length <= 0)
            return;
        free(output->target);
        output->target = td_format("%s%.*s", *link == '/' ? "" : output->folder, (int)length, link);
        free(output->folder);
        output->folder = folder_of(output->target);
    }
}

static char *temporary_name(const td_output *output)
{
    uint64_t random;
    if (getrandom(&random, sizeof random, 0) < 0)
        random = (uint64_t)gettid();
    return td_format("%s.tensorctl-%016" PRIx64, output->folder, random);
}

/* `old` describes the file to be replaced, if there is one. */
static td_status create(td_output *output, const struct stat *old, td_error *err)
{
    if (old && access(output->target, W_OK) != 0)
        return td_system_fail(err, "replace it");
    mode_t mode = old ? old->st_mode & ACCESSPERMS : DEFFILEMODE;

    /* A file with no name goes away however we end. Giving it one later takes /proc. */
    if (access("/proc/self/fd", X_OK) == 0)
        output->fd = open(output->folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
    if (output->fd < 0) {
        TD_AUTO_FREE char *name = temporary_name(output);
        output->fd = open(name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
        if (output->fd < 0)
            return td_system_fail(err, "create it");
        output->temporary = TD_TAKE(name);
    }
    if (old) {
        /* If the file cannot stay with its group, another must not gain that group's rights. */
        if (fchown(output->fd, old->st_uid, old->st_gid) != 0 &&
            fchown(output->fd, (uid_t)-1, old->st_gid) != 0)
            mode &= ~(mode_t)S_IRWXG;
        fchmod(output->fd, mode);
    }
    return TD_OK;
}

/* Such a path may lead to a regular file, which its owner holds open and expects us to add to. */
static bool names_descriptor(const char *path)
{
    return strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0 ||
           strncmp(path, "/proc/self/fd/", 14) == 0;
}

static td_status open_file(td_output *output, const char *path, td_error *err)
{
    if (strcmp(path, "-") == 0 || strcmp(path, "/dev/stdout") == 0) {
        fflush(stdout);
        output->fd = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
        return output->fd < 0 ? td_system_fail(err, "write") : TD_OK;
    }
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (!exists && (errno != ENOENT || !*path))
        return td_system_fail(err, "create it");
    if (exists && (!S_ISREG(old.st_mode) || names_descriptor(path))) {
        output->fd = open(path, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY);
        return output->fd < 0 ? td_system_fail(err, "write") : TD_OK;
    }
    find_target(output, path);
    return create(output, exists ? &old : NULL, err);
}

static td_status open_stream(td_output *output, bool gzip, td_error *err)
{
    output->gzip = gzip && deflateInit2(&output->zlib, Z_DEFAULT_COMPRESSION, Z_DEFLATED,
                                        MAX_WBITS + 16, DEFLATE_MEMORY_LEVEL, 0) == Z_OK;
    output->stream = fopencookie(output, "w", (cookie_io_functions_t){.write = write_stream});
    if (output->gzip != gzip || !output->stream)
        return td_fail(err, TD_LIMIT, "no memory to write it");
    setvbuf(output->stream, output->buffer, _IOFBF, sizeof output->buffer);
    return TD_OK;
}

td_status td_output_open(const char *path, bool gzip, td_output **output, td_error *err)
{
    *output = TD_NEW(td_output);
    (*output)->fd = -1;
    if (open_file(*output, path, err) == TD_OK && open_stream(*output, gzip, err) == TD_OK)
        return TD_OK;
    td_output_free(TD_TAKE(*output));
    return err->status;
}

void td_output_free(td_output *output)
{
    if (!output)
        return;
    output->failure.status = TD_FAILED; /* so that closing writes nothing more */
    if (output->stream)
        fclose(output->stream);
    if (output->gzip)
        deflateEnd(&output->zlib);
    if (output->fd >= 0)
        close(output->fd);
    if (output->temporary)
        unlink(output->temporary);
    free(output->temporary);
    free(output->folder);
    free(output->target);
    free(output);
}

FILE *td_output_stream(const td_output *output)
{
    return output->stream;
}

td_status td_output_check(const td_output *output, td_error *err)
{
    if (output->failure.status != TD_OK)
        *err = output->failure;
    return output->failure.status;
}

bool td_output_can_patch(const td_output *output)
{
    return output->target && !output->gzip;
}

void td_output_patch(td_output *output, uint64_t offset, const void *bytes, size_t size)
{
    fflush(output->stream);
    put(output, (int64_t)offset, bytes, size);
}

static td_status move_into_place(td_output *output, td_error *err)
{
    if (!output->temporary) {
        TD_AUTO_FREE char *self = td_format("/proc/self/fd/%d", output->fd);
        if (linkat(AT_FDCWD, self, AT_FDCWD, output->target, AT_SYMLINK_FOLLOW) == 0)
            return TD_OK;
        /* Only rename() can replace a file, and it needs a name to start from. */
        TD_AUTO_FREE char *name = temporary_name(output);
        if (linkat(AT_FDCWD, self, AT_FDCWD, name, AT_SYMLINK_FOLLOW) != 0)
            return td_system_fail(err, "create it");
        output->temporary = TD_TAKE(name);
    }
    if (rename(output->temporary, output->target) != 0)
        return td_system_fail(err, "replace it");
    free(TD_TAKE(output->temporary));
    return TD_OK;
}

td_status td_output_commit(td_output *output, td_error *err)
{
    fflush(output->stream);
    if (output->gzip)
        put_deflated(output, NULL, 0, Z_FINISH);
    TD_TRY(td_output_check(output, err));
    if (!output->target)
        return TD_OK;
    if (fsync(output->fd) != 0 && errno != EINVAL)
        return td_system_fail(err, "write");

    /* A signal between the link and the rename would leave the temporary name behind. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    td_status status = move_into_place(output, err);
    pthread_sigmask(SIG_SETMASK, &before, NULL);

    /* The file is in place by now, so a folder that cannot be synced is no failure. */
    int folder = open(output->folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder >= 0) {
        fsync(folder);
        close(folder);
    }
    return status;
}
