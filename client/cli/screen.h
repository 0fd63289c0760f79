/* A terminal that is drawn again and again, and left as it was found. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <termios.h>

typedef struct td_screen {
    int keys; /* the descriptor to watch for them, or -1 */
    struct termios before;
} td_screen;

void td_screen_open(td_screen *screen);
void td_screen_close(td_screen *screen);

size_t td_screen_width(void);

/* Replaces what it shows with as much of the lines as fits. Control characters become '?'. */
void td_screen_draw(const char *text);

/* Reads the keys that have come, and tells whether one of them asks to quit. */
bool td_screen_read_quit(td_screen *screen);
