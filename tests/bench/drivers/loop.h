/* The loop of a driver in C. loop.py describes what it reads and prints. */
#pragma once

#include <stddef.h>

typedef struct workload {
    const char *name;
    void (*once)(void *state);
    /* Optional. They are called before and after a run, and are not timed. */
    void (*begin)(void *state);
    void (*end)(void *state);
    /* Optional. The run lasts while this holds, instead of for a time. */
    int (*goes_on)(void *state);
} workload;

/* Does timed runs until standard input ends. */
void drive(const workload *workloads, size_t count, void *state);
