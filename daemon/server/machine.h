/* Asks the system for the memory, processors and files that this process may use, and uses. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/error.h"

/* Those that it may run on, but at most an equal share with so many workers. */
size_t td_machine_cpus(size_t sharers);

/* The physical memory, or less if a control group says so. */
uint64_t td_machine_memory(void);

/* The CUDA back end's path, to be freed, or NULL: $TENSORD_CUDA_MODULE, where "" means none, else
 * the one beside this program, else the installed one. */
char *td_machine_cuda_module(void);

/* Raises the limit of open files as far as is allowed. */
void td_machine_allow_more_files(void);

/* How many files it may have open. */
uint64_t td_machine_files(void);

/* The lock, not the file, says that the worker lives. It lasts until the process is gone. */
td_status td_machine_lock_pid_file(const char *path, td_error *err);

/* What this process uses: resident memory, and microseconds of CPU time so far. */
uint64_t td_machine_resident_bytes(void);
int64_t td_machine_cpu_time(void);
