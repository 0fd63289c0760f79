#include "client/cli/progress.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "client/cli/output.h"
#include "common/clock.h"
#include "common/memory.h"

enum {
    LEAST_BYTES = 1 << 20,
    DELAY = TD_SECOND / 2,
    INTERVAL = TD_SECOND / 10,
};

/* A line that wraps cannot be redrawn. */
static int usable_columns(void)
{
    struct winsize size;
    return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col - 1 : 79;
}

static void draw(bool receiving, uint64_t bytes, uint64_t total, double seconds)
{
    char bar[] = "                    ";
    double part = TD_MIN((double)bytes / (double)total, 1.0);
    memset(bar, '#', (size_t)(part * (sizeof bar - 1)));
    char line[160];
    snprintf(line, sizeof line, "%s [%s] %3d%% of %s, %s/s",
             receiving ? "downloading" : "uploading", bar, (int)(part * 100),
             td_size_text(total).text, td_size_text((uint64_t)((double)bytes / seconds)).text);
    fprintf(stderr, "\r%.*s\033[K", usable_columns(), line);
}

void td_progress_show(td_progress *progress, bool receiving, uint64_t bytes, uint64_t total)
{
    bytes += progress->before;
    total = TD_MAX(progress->whole, progress->before + total);
    if (total < LEAST_BYTES)
        return;
    int64_t now = td_now();
    if (!progress->started) {
        const char *kind = getenv("TERM");
        bool able = isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
        progress->started = now;
        progress->next_draw = able ? now + DELAY : TD_NO_DEADLINE;
    }
    if (now < progress->next_draw)
        return;
    progress->next_draw = now + INTERVAL;
    progress->drawn = true;
    draw(receiving, bytes, total, (double)(now - progress->started) / TD_SECOND);
}

void td_progress_end(td_progress *progress)
{
    if (progress->drawn)
        fputs("\r\033[K", stderr);
    *progress = (td_progress){0};
}
