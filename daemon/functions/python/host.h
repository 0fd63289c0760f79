/* Functions and PyTorch modules that the operator installed, run by child processes. Loop thread
 * only. */
#pragma once

#include "daemon/functions/function.h"

typedef struct td_python td_python;

/* The config's keys. The texts are borrowed, and may be NULL. Times are in microseconds. */
typedef struct td_python_settings {
    char *modules;
    char *path;
    char *instances;
    char *interpreter;
    uint64_t processes;
    uint64_t start_timeout;
    uint64_t max_time;
    uint64_t max_memory;
    uint64_t max_queue;
} td_python_settings;

/* Tells the operator why a process is being replaced. */
typedef struct td_python_log {
    void (*warn)(void *owner, const char *text);
    void *owner;
} td_python_log;

/* Starts the processes, adds their functions and creates the instances. It runs the loop meanwhile,
 * and returns early if that is broken. Free `*python` also after a failure. */
td_status td_python_start(td_functions *functions, const td_python_settings *settings,
                          td_python_log log, td_python **python, td_error *err);

/* Ends the processes. Call it once the worker has been freed. Accepts NULL. */
void td_python_free(td_python *python);
