/* What this process may use of the machine. */
#pragma once

#include <stddef.h>
#include <stdint.h>

size_t td_machine_cpus(void);

/* The physical memory, or less if a control group says so. */
uint64_t td_machine_memory(void);

/* Raises the limit of open files as far as is allowed. */
void td_machine_allow_more_files(void);
