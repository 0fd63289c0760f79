#include "client/cli/screen.h"

#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/memory.h"
#include "common/text.h"

#define ENTER "\033[?1049h\033[?25l" /* the other screen, with no cursor */
#define LEAVE "\033[?25h\033[?1049l"
#define HOME "\033[H"
#define ERASE_LINE "\033[K"
#define ERASE_BELOW "\033[J"

void td_screen_open(td_screen *screen)
{
    screen->keys = tcgetattr(STDIN_FILENO, &screen->before) == 0 ? STDIN_FILENO : -1;
    if (screen->keys >= 0) {
        struct termios single = screen->before;
        single.c_lflag &= ~(tcflag_t)(ICANON | ECHO);
        single.c_cc[VMIN] = 1;
        single.c_cc[VTIME] = 0;
        /* These would hand the terminal back as it now is. */
        single.c_cc[VSUSP] = single.c_cc[VQUIT] = _POSIX_VDISABLE;
        tcsetattr(screen->keys, TCSANOW, &single);
    }
    fputs(ENTER, stdout);
}

void td_screen_close(td_screen *screen)
{
    fputs(LEAVE, stdout);
    fflush(stdout);
    if (screen->keys >= 0)
        tcsetattr(screen->keys, TCSANOW, &screen->before);
}

static void draw_line(const char *line, size_t length, size_t room)
{
    for (const char *end = line + length; line < end && room > 0; room--) {
        uint32_t c = 0;
        size_t size = td_utf8_read(line, (size_t)(end - line), &c);
        if (size == 0 || td_character_is_control(c))
            putchar('?');
        else
            fwrite(line, 1, size, stdout);
        line += TD_MAX(size, 1);
    }
    /* In the last column, erasing would take the last character along. */
    fputs(room ? ERASE_LINE "\n" : "\n", stdout);
}

static struct winsize measure(void)
{
    struct winsize size = {0};
    bool known = ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_row && size.ws_col;
    return known ? size : (struct winsize){24, 80};
}

size_t td_screen_width(void)
{
    return measure().ws_col;
}

void td_screen_draw(const char *text)
{
    struct winsize size = measure();
    fputs(HOME, stdout);
    for (int row = 1; *text && row < size.ws_row; row++) {
        size_t length = strcspn(text, "\n");
        draw_line(text, length, size.ws_col);
        text += length + (text[length] != '\0');
    }
    fputs(*text ? "..." ERASE_BELOW : ERASE_BELOW, stdout);
}

bool td_screen_read_quit(td_screen *screen)
{
    char keys[64];
    ssize_t count = read(screen->keys, keys, sizeof keys);
    return count <= 0 || memchr(keys, 'q', (size_t)count);
}
