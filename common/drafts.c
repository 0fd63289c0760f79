#include "common/drafts.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/file.h"
#include "common/memory.h"

typedef struct td_draft {
    char *path;
    char *temporary; /* NULL once it is in place */
} td_draft;

static bool write_all(int fd, const char *text)
{
    for (size_t left = strlen(text); left > 0;) {
        ssize_t count = TEMP_FAILURE_RETRY(write(fd, text, left));
        if (count < 0)
            return false;
        text += count;
        left -= (size_t)count;
    }
    return true;
}

td_status td_drafts_add_text(td_drafts *drafts, const char *path, const char *text, mode_t mode,
                             td_error *err)
{
    /* A throwaway cluster's files replace whatever has their names. */
    TD_AUTO_FREE char *target = drafts->durable ? realpath(path, NULL) : NULL;
    if (!target)
        target = td_strdup(path);
    TD_AUTO_FREE char *temporary = td_format("%s.XXXXXX", target);
    int fd = mkostemp(temporary, O_CLOEXEC);
    if (fd < 0)
        return td_file_fail(path, err);
    TD_RESERVE(drafts->items, drafts->capacity, drafts->count + 1);
    drafts->items[drafts->count++] = (td_draft){TD_TAKE(target), TD_TAKE(temporary)};
    bool written =
        fchmod(fd, mode) == 0 && write_all(fd, text) && (!drafts->durable || fsync(fd) == 0);
    td_status status = written ? TD_OK : td_file_fail(path, err);
    return close(fd) == 0 || !written ? status : td_file_fail(path, err);
}

static void sync_folder_of(const char *path)
{
    TD_AUTO_FREE char *copy = td_strdup(path);
    int fd = open(dirname(copy), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

td_status td_drafts_commit(td_drafts *drafts, td_error *err)
{
    for (size_t i = 0; i < drafts->count; i++) {
        td_draft *draft = &drafts->items[i];
        if (rename(draft->temporary, draft->path) != 0)
            return td_file_fail(draft->path, err);
        free(TD_TAKE(draft->temporary));
    }
    for (size_t i = 0; drafts->durable && i < drafts->count; i++)
        sync_folder_of(drafts->items[i].path);
    return TD_OK;
}

void td_drafts_clear(td_drafts *drafts)
{
    for (size_t i = 0; i < drafts->count; i++) {
        if (drafts->items[i].temporary)
            unlink(drafts->items[i].temporary);
        free(drafts->items[i].temporary);
        free(drafts->items[i].path);
    }
    free(drafts->items);
    *drafts = (td_drafts){0};
}

td_status td_replace_file(const char *path, const char *text, td_error *err)
{
    TD_CLEANUP(td_drafts_clear) td_drafts drafts = {0};
    TD_TRY(td_drafts_add_text(&drafts, path, text, 0644, err));
    return td_drafts_commit(&drafts, err);
}
