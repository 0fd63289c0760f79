/* The loop of a player in C. turns.py describes what it reads and prints. */
#pragma once

#include <stddef.h>

typedef struct workload {
    const char *name;
    void (*once)(void *state);
    /* Optional. They run before and after a turn, and are not timed. */
    void (*begin)(void *state);
    void (*end)(void *state);
    /* Optional. The turn lasts while this holds, instead of for a time. */
    int (*goes_on)(void *state);
} workload;

/* Plays turns until standard input ends. */
void play(const workload *workloads, size_t count, void *state);
